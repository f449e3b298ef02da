"""Finished work is neither lost nor mixed with another run's."""

import shutil

import pytest

import pprmctl
from tests.support.helpers import read_jsonl, run
from tests.support.scored_records import SCORED


def test_empty_input_does_not_replace_a_finished_file(tmp_path):
    (done := tmp_path / "done").write_text("finished\n")
    assert "left as it was" in run("grade", "-o", done, status=1).stderr
    assert (done.read_text(), list(tmp_path.iterdir())) == ("finished\n", [done])
    run("grade", "-o", done, "--allow-empty")
    assert done.read_text() == ""


PROBLEMS = [{"id": index, "problem": f"problem {index}"} for index in range(20)]


def _unfinished(path, records=PROBLEMS):
    with pytest.raises(pprmctl.PprmctlError):
        pprmctl.data([*records, {}], output=path)
    return path.with_suffix(".partial"), path.with_suffix(".partial.log")


@pytest.mark.parametrize("damage", ["changed", "cut out", "put in", "line of the log"])
@pytest.mark.parametrize("line", [0, 7])
def test_the_sound_records_of_a_damaged_run_are_kept_and_recovered(tmp_path, damage, line):
    partial, log = _unfinished(tmp_path / "out")
    lines = (damaged := log if damage == "line of the log" else partial).read_bytes().splitlines(keepends=True)
    line += damaged == log
    lines[line] = {"cut out": b"", "put in": b"??"}.get(damage, b"?") + lines[line][1:]
    damaged.write_bytes(b"".join(lines))
    before = partial.read_bytes()
    assert "another run" in run("grade", "-o", tmp_path / "out", feed=SCORED, status=1).stderr
    assert partial.read_bytes() == before
    _unfinished(tmp_path / "out", [*PROBLEMS, {"problem": "more"}])  # a second kill, after work beyond the damage
    assert (
        "21 done before resuming" in run("data", "-o", tmp_path / "out", feed=[*PROBLEMS, {"problem": "more"}]).stderr
    )
    assert read_jsonl(tmp_path / "out")[:20] == PROBLEMS


@pytest.mark.parametrize("stage", [pprmctl.sample, pprmctl.rollout, pprmctl.repair])
def test_resuming_notices_other_weights_in_the_same_folder(tmp_path, policy, stage):
    folder = shutil.copytree(policy, tmp_path / "model")
    records = [{"problem": "1+2", "answer": "3", "steps": [r"\boxed{3}"] if stage is pprmctl.repair else None}, {}]
    options = {"model": folder, "device": "cpu", "max_tokens": 4, "output": tmp_path / "out"}
    with pytest.raises(pprmctl.PprmctlError, match="<records>:2"):
        stage(records, **options)
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-3] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    with pytest.raises(pprmctl.PprmctlError, match=r"the weights in .*model have changed"):
        stage(records[:1], **options)
