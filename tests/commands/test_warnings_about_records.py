"""Records that would give a wrong figure are refused or counted."""

import random

import pytest

from tests.support.helpers import CPU, as_lines, read_jsonl, run
from tests.support.scored_records import SCORED


def test_clean_records_give_no_warning_even_with_the_missing_fields_of_pandas():
    outcome = run("eval", "processbench", "-q", feed=[{**record, "note": float("nan")} for record in SCORED])
    assert outcome.stderr == ""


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


@pytest.mark.parametrize("seed", range(5))
def test_every_record_read_is_written_or_counted_as_set_aside(tmp_path, seed):
    generator, good = random.Random(seed), {"problem": "p", "answer": "1", "response": "It is 1."}
    lines = [as_lines([good]), "{\n", "[1]\n", as_lines([{"problem": "p"}]), as_lines([{**good, "label": 9}])]
    feed = [lines[0], *generator.choices(lines, k=40)]
    outcome = run("grade", "--on-error", "skip", "--rejects", tmp_path / "rejects", feed="".join(feed))
    set_aside = len(read_jsonl(tmp_path / "rejects"))
    assert (len(outcome.records), set_aside) == (feed.count(lines[0]), len(feed) - feed.count(lines[0]))
    assert f"{set_aside} skipped as bad" in outcome.stderr


def test_repair_does_not_call_a_wrong_solution_sound(policy):
    solutions = [{"problem": "1+2", "answer": "3", "steps": [rf"\boxed{{{answer}}}"]} for answer in (3, 4)]
    summary = run("repair", "-m", policy, *CPU, feed=solutions).stderr
    assert "1 sound as they were" in summary and "1 wrong with no failed step" in summary
