"""Files that release 0.1.0 wrote, which every later release must open. Add new ones; never change these."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pprmctl.records.fields import KNOWN
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import Signal
from pprmctl.settings import by_flag, describe_changes
from pprmctl.signals.settings import PairSettings
from tests.helpers import read_jsonl, run

STORED = Path(__file__).parent / "stored"
RECORDS = STORED / "records-1.jsonl"
RESUME = ("select-pairs", "solutions.jsonl", "--seed", 7, "-o", "pairs.jsonl")


def test_records_of_every_kind_come_back_byte_for_byte():
    assert run("data", RECORDS).stdout == RECORDS.read_text(encoding="utf-8")


def test_the_stored_records_have_every_documented_field():
    manual = (STORED.parents[1] / "docs" / "records.md").read_text(encoding="utf-8").partition("## Signals")[0]
    documented = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (`[^|]*)", manual)))) - {"reject_reason"}
    stored = {name for path in STORED.glob("records-*.jsonl") for record in read_jsonl(path) for name in record}
    assert {*KNOWN, *documented} - stored == set()
    assert [name for name in stored if f"`{name}`" not in manual] == []


def test_stored_recoveries_and_thinking_keep_their_meaning():
    path = STORED / "records-recoveries.jsonl"
    assert run("data", path).records == read_jsonl(path)
    thought, criticised = run("grade", path).records
    assert (thought["correct"], Signal("step_verdicts").standing_values(thought)) == (True, [None, 1])
    assert provenance_of(criticised, "step_scores").family == "thinkprm"


def test_stored_records_of_the_other_tasks_keep_their_meaning():
    path = STORED / "records-tasks.jsonl"
    assert run("data", path).records == read_jsonl(path)
    assert run("stats", path).result["signals"]["step_proved"]["sources"] == {"grade lean": 1}


def test_stored_signals_and_pairs_keep_their_meaning():
    _, solution, _, pair = read_jsonl(RECORDS)
    (made,) = run("select-pairs", "--signal", "step_labels", feed=[solution]).records
    assert (made["chosen"], made["rejected"]) == (pair["chosen"], pair["rejected"])
    (row,) = run("export", "--to", "trl-stepwise", "--signal", "step_values", feed=[solution]).records
    assert row["labels"] == [True, False, False]


@pytest.fixture
def folder(tmp_path):
    """A run that was killed as it logged the third of four problems."""
    return shutil.copytree(STORED / "unfinished-1", tmp_path / "run")


def _change_header(folder, change):
    header, rest = (folder / "pairs.jsonl.partial.log").read_text().split("\n", 1)
    change(header := json.loads(header))
    (folder / "pairs.jsonl.partial.log").write_text(f"{json.dumps(header)}\n{rest}")


def test_an_unfinished_run_resumes(folder):
    finished = read_jsonl(folder / "pairs.jsonl.partial")[:2]
    assert "2 done before resuming" in run(*RESUME, cwd=folder).stderr
    pairs = read_jsonl(folder / "pairs.jsonl")
    assert (pairs[:2], [pair["chosen"] for pair in pairs]) == (finished, [[f"It is {n}."] for n in range(2, 6)])


def test_a_flag_that_the_earlier_release_lacked_is_no_change_at_its_default(folder):
    _change_header(folder, lambda header: header["settings"].pop("--max-pairs"))
    assert "--max-pairs was None and is now 3" in run(*RESUME, "--max-pairs", 3, cwd=folder, status=1).stderr
    assert "2 done before resuming" in run(*RESUME, cwd=folder).stderr


def test_only_new_flags_are_excused():
    now = {**by_flag(PairSettings(spread=False)), "abstract": False}
    assert describe_changes({}, now) == ""
    assert describe_changes({"--max-pairs": 3}, now) == "`max_pairs=` was 3 and is now 64"
    assert describe_changes({}, {"abstract": True}) == "abstract was None and is now True"


def test_a_later_release_s_run_is_left_alone(folder):
    _change_header(folder, lambda header: header.update(version=999))
    assert "a newer pprmctl wrote it" in run(*RESUME, cwd=folder, status=1).stderr
    assert read_jsonl(folder / "pairs.jsonl.partial") == read_jsonl(STORED / "unfinished-1" / "pairs.jsonl.partial")
