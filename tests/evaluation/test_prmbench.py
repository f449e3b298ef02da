"""PRMBench's metric: the benchmark's known figures, a case worked by hand, and a plain count on random cases."""

import random

import pytest

import pprmctl
from tests.support.helpers import data_file, read_jsonl, run


def solution(labels, scores, name="p", **fields):
    return {"problem": name, "steps": ["s"] * len(labels), "step_labels": labels, "step_scores": scores, **fields}


def test_calling_every_step_correct_gives_the_published_score():
    rows = pprmctl.read_records(data_file("prmbench/prmbench.jsonl.gz"))
    result = pprmctl.eval_prmbench({**row, "step_scores": [1] * len(row["steps"])} for row in rows)
    assert (result["n"], result["correct_steps"], result["wrong_steps"]) == (6211, 70222, 13149)
    assert (round(result["f1"], 4), result["negative_f1"], round(result["prm_score"], 4)) == (0.9144, 0, 0.4572)
    assert len(result["categories"]) == 9
    assert result["categories"]["multi_solutions"]["negative_f1"] is None


def test_the_benchmark_counts_its_error_steps_from_one():
    row = {"modified_question": "q", "modified_process": ["a", "", "c"], "error_steps": [3, 9], "idx": "x_1"}
    [record] = pprmctl.read_records([{**row, "classification": "circular", "question": "the original"}])
    assert (record["id"], record["subset"], record["problem"]) == ("circular_x_1", "circular", "q")
    assert record["step_labels"] == [1, 1, 0]


def test_a_case_worked_by_hand(tmp_path):
    # Right steps: 3 passed and 1 flagged. Wrong steps: 2 flagged and 1 passed. A step with no label does not count.
    records = [
        solution([1, 1, 0, 0], [0.9, 0.2, 0.7, 0.1], "a", subset="one"),
        solution([1, 0, 1, None], [None, 0.4, 0.5, 0.0], "b", subset="two"),
    ]
    result = run("eval", "prmbench", "--predictions", tmp_path / "each.jsonl", feed=records).result
    assert (result["f1"], result["negative_f1"]) == pytest.approx((6 / 8, 4 / 6))
    assert result["prm_score"] == pytest.approx(17 / 24)
    assert (result["first_error_accuracy"], result["step_accuracy"]) == pytest.approx((1 / 2, 5 / 7))
    assert [part["prm_score"] for part in result["categories"].values()] == [0.5, 1]
    assert [each["prediction"] for each in read_jsonl(tmp_path / "each.jsonl")] == [[1, 0, 1, 0], [1, 0, 1, 0]]
    assert "| pooled | 2 |" in run("eval", "prmbench", "--markdown", feed=records).stdout


def test_a_solution_without_a_verdict_misses_every_step():
    sources = {"sources": {"step_scores": "judge model"}}
    records = [solution([1, 0], [1, 0], "a", **sources), solution([1, 0], [None, None], "b", **sources)]
    result = pprmctl.eval_prmbench(records)
    assert (result["n"], result["unreadable"], result["prm_score"]) == (2, 1, 0.5)
    assert "no labelled solution with a verdict" in run("eval", "prmbench", feed=records[1:], status=1).stderr
    assert "`step_labels` is missing" in run("eval", "prmbench", feed=[{"steps": ["a"]}], status=1).stderr


def test_runs_are_compared_on_the_pooled_score():
    generator, records = random.Random(0), []
    for index in range(80):
        labels = [int(generator.random() < 0.7) for _ in range(5)]
        noise, better = [generator.random() for _ in labels], [0.3 * x + 0.7 * generator.random() for x in labels]
        records.append(solution(labels, noise, f"p{index}", better=better))
    result = pprmctl.eval_prmbench(records, signal=["step_scores", "better"])
    first, second = (each["prm_score"] for each in result["runs"])
    [test] = result["comparisons"]
    assert test["difference"] == pytest.approx(second - first)
    assert 0 < test["difference_interval"][0] < test["difference"] and test["p_value"] < 0.01
