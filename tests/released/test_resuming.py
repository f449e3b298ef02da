"""Runs that the release left unfinished go on from where they were killed."""

import json
import shutil

import pytest

from tests.helpers import read_jsonl
from tests.released.cases import KILLED, KILLED_TRAINING, ROUNDED
from tests.released.observing import UNFINISHED, differences, furnish, read_json, run_line, summary_counts


def _as_left(name, folder):
    return shutil.copytree(UNFINISHED / name, furnish(folder), dirs_exist_ok=True)


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_resumes_to_the_output_of_an_unbroken_one(tmp_path, name):
    folder = _as_left(name, tmp_path)
    sizes = [json.loads(line)[2] for line in (folder / "out.jsonl.partial.log").read_bytes().split(b"\n")[1:-1]]
    finished = (folder / "out.jsonl.partial").read_bytes()[: sum(sizes)].splitlines()
    counts = summary_counts(run_line(f"{KILLED[name]} -o out.jsonl", folder).stderr)
    assert counts["done before resuming"] == len(sizes) > 0 < counts["written"]
    output, complete = folder / "out.jsonl", folder / "complete.jsonl"
    if name in ROUNDED:
        assert set(finished) < set(output.read_bytes().splitlines())
        assert differences(read_jsonl(complete), read_jsonl(output)) == []
    else:
        assert output.read_bytes() == complete.read_bytes()
    assert list(folder.glob("out.jsonl.*")) == []


@pytest.mark.parametrize(("name", "saved_at", "updates"), [("dpo", 4, 12), ("ccpo", 16, 24)])
def test_killed_training_resumes_from_its_checkpoint(tmp_path, name, saved_at, updates):
    work, model = _as_left(name, tmp_path) / "model.partial", tmp_path / "model"
    # The same seed would give the same numbers again, so a mark tells resuming from starting over.
    before = [{**line, "marked": True} for line in read_jsonl(work / "metrics.jsonl")]
    (work / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in before))
    played = {path.relative_to(work): path.read_bytes() for path in work.glob("round-*/*.jsonl")}
    assert summary_counts(run_line(KILLED_TRAINING[name], tmp_path).stderr)["updates"] == updates
    after = read_jsonl(model / "metrics.jsonl")
    assert [line["step"] for line in after] == list(range(1, updates + 1))
    assert [line for line in after if "marked" in line] == before[:saved_at]
    assert {path: (model / path).read_bytes() for path in played} == played
    assert read_json(model / "pprmctl-policy.json")["updates"] == updates
    assert (model / "model.safetensors").exists() and not work.exists()
