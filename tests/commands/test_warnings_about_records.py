"""Input that would give a wrong figure is refused or counted, and finished work is neither lost nor mixed."""

import json
import random
import shutil
import signal
import sys

import pytest

import pprmctl
from pprmctl.reports import progress_meter
from tests.support.helpers import CPU, as_lines, read_jsonl, run, start, wait_until

SCORED = [
    {"id": index, "problem": f"p{index}", "steps": ["a", "b"], "label": 1, "correct": False, "step_scores": [0.9, 0.1]}
    for index in range(4)
]
FROM_TWO = [{**record, "sources": {"step_scores": f"score model-{record['id'] // 3}"}} for record in SCORED]
WITHOUT_IDS = [{**record, "id": None} for record in SCORED]


@pytest.mark.parametrize("command", ["bon", "processbench"])
@pytest.mark.parametrize(
    ("feed", "label", "times"),
    [
        (
            [*SCORED[1:], {**SCORED[0], "step_scores": [float("nan"), float("-inf")]}],
            "NaN or infinite values read as null",
            2,
        ),
        ([*SCORED[1:], {**SCORED[0], "step_scores": [0.9]}], "lists of step values padded with nulls", 1),
        (SCORED * 2, "duplicates of an earlier record", 4),
        (WITHOUT_IDS * 2, "with the text of an earlier solution", 4),
        ([{**record, "id": 0} for record in SCORED], "with the id of another record", 3),
        (FROM_TWO, "rated by another source than the first", 1),
    ],
)
def test_doubtful_records_are_counted_in_the_summary_and_in_json(command, feed, label, times):
    outcome = run("eval", command, "--json", feed=feed)
    assert outcome.result["counts"][label] == times and f"{times} {label}" in outcome.stderr


def test_clean_records_give_no_warning_even_with_the_missing_fields_of_pandas():
    outcome = run("eval", "processbench", "-q", feed=[{**record, "note": float("nan")} for record in SCORED])
    assert outcome.stderr == ""


def test_filter_warns_of_equal_ids(tmp_path):
    pprmctl.calibrate(SCORED, alpha=0.5, output=tmp_path / "calibration.json")
    same = [{**record, "id": "same"} for record in SCORED]
    assert "ids break ties" in run("filter", "-q", "--calibration", tmp_path / "calibration.json", feed=same).stderr


@pytest.mark.parametrize(
    "before",
    [["So we go on. " * 500] * 12, ["So we go on. " * 6000], ["So we go on.\n" * 3] * 2000],
    ids=["long steps", "one step", "many steps"],
)
def test_arithmetic_is_checked_however_late_it_comes(before):
    late = [{"problem": "p", "steps": [*before[:-1], before[-1] + f"Then 7 * 8 = {value}."]} for value in (54, 56)]
    outcome = run("verify", feed=late)
    assert [record["step_checks"][-1] for record in outcome.records] == [0, 1]
    assert "steps past the limits" in outcome.stderr


def test_a_run_in_which_no_record_got_a_result_fails_until_that_is_allowed(tmp_path):
    without_gold, command = [{"problem": "p", "response": "It is 3."}], ("grade", "-o", tmp_path / "out")
    for _ in range(2):  # the second resumes the first
        assert "--allow-empty" in run(*command, feed=without_gold, status=1).stderr
    assert not (tmp_path / "out").exists()
    run(*command, "--allow-empty", feed=without_gold)
    assert read_jsonl(tmp_path / "out")[0]["final_answer"] == "3"
    assert "1 skipped as bad" in run("grade", "--on-error", "skip", feed="{}\n", status=1).stderr


def test_empty_input_does_not_replace_a_finished_file(tmp_path):
    (done := tmp_path / "done").write_text("finished\n")
    assert "left as it was" in run("grade", "-o", done, status=1).stderr
    assert (done.read_text(), list(tmp_path.iterdir())) == ("finished\n", [done])
    run("grade", "-o", done, "--allow-empty")
    assert done.read_text() == ""


@pytest.mark.parametrize("seed", range(5))
def test_every_record_read_is_written_or_counted_as_set_aside(tmp_path, seed):
    generator, good = random.Random(seed), {"problem": "p", "answer": "1", "response": "It is 1."}
    lines = [as_lines([good]), "{\n", "[1]\n", as_lines([{"problem": "p"}]), as_lines([{**good, "label": 9}])]
    feed = [lines[0], *generator.choices(lines, k=40)]
    outcome = run("grade", "--on-error", "skip", "--rejects", tmp_path / "rejects", feed="".join(feed))
    set_aside = len(read_jsonl(tmp_path / "rejects"))
    assert (len(outcome.records), set_aside) == (feed.count(lines[0]), len(feed) - feed.count(lines[0]))
    assert f"{set_aside} skipped as bad" in outcome.stderr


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


SLOW_RATER = """
import hashlib, pathlib, pprmctl

class Slow(pprmctl.Rater):
    def rate(self, solutions):
        pathlib.Path("started").touch()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # one call of many minutes, like a forward pass
"""


def test_sigterm_ends_a_command_that_is_inside_one_long_call(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_RATER)
    (tmp_path / "in.jsonl").write_text(json.dumps(SCORED[0]))
    with start("score", "-m", "slow.py:Slow", *CPU, "in.jsonl", cwd=tmp_path) as process:
        try:
            wait_until((tmp_path / "started").exists)
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 128 + signal.SIGTERM
        finally:
            process.kill()


def test_progress_is_shown_while_no_unit_finishes(monkeypatch, tmp_path):
    monkeypatch.setattr(progress_meter, "_SECONDS_TO_FIRST_LINE", 0.01)
    with (tmp_path / "log").open("w", buffering=1) as log:
        monkeypatch.setattr(sys, "stderr", log)
        meter = progress_meter.ProgressMeter("score")
        meter.start(5, "records")
        wait_until(lambda: "0/5" in (tmp_path / "log").read_text())
        meter.close()


def test_repair_does_not_call_a_wrong_solution_sound(policy):
    solutions = [{"problem": "1+2", "answer": "3", "steps": [rf"\boxed{{{answer}}}"]} for answer in (3, 4)]
    summary = run("repair", "-m", policy, *CPU, feed=solutions).stderr
    assert "1 sound as they were" in summary and "1 wrong with no failed step" in summary
