"""`select-uncertain`: ActivePRM's rule, and the choice of the most uncertain solutions."""

import pytest

import pprmctl
from tests.support.helpers import run


def solution(name, scores, **fields):
    return {"id": name, "problem": "p", "steps": ["s"] * len(scores), "step_scores": scores, **fields}


SCORED = [
    solution("sure", [0.99, 0.95]),
    solution("near", [0.99, 0.55]),
    solution("doubt after the error", [0.02, 0.5]),
    solution("far", [0.8, 0.95]),
    solution("spread", [0.99, 0.97], step_scores_uncertainty=[0, 0.05]),
    solution("on its own threshold", [0.96, 0.99], step_scores_threshold=0.95),
]


def test_only_doubt_up_to_the_first_predicted_error_selects():
    done = run("select-uncertain", feed=SCORED[:5])
    assert {each["id"]: each["uncertainty"] for each in done.records} == pytest.approx(
        {"near": 0.9, "far": 0.4, "spread": 0.1}
    )
    assert "2 left out as more certain" in done.stderr
    assert [each["id"] for each in pprmctl.select_uncertain(SCORED[:5], confidence=0.7, spread=0.1)] == ["near"]


def test_doubt_is_measured_from_the_signal_s_threshold():
    [kept] = pprmctl.select_uncertain(SCORED[5:])
    assert kept["uncertainty"] == pytest.approx(0.8)


def test_the_most_uncertain_keep_their_order():
    done = run("select-uncertain", "-n", 2, feed=SCORED[:5][::-1])
    assert [each["id"] for each in done.records] == ["far", "near"]
    assert "5 read, 2 written" in done.stderr


def test_signals_that_disagree_select():
    records = [solution("agree", [0.99], other=[0.99]), solution("differ", [1.0], other=[0.9])]
    [kept] = pprmctl.select_uncertain(records, signal=["step_scores", "other"])
    assert (kept["id"], kept["uncertainty"]) == ("differ", pytest.approx(0.1))
    refused = run("select-uncertain", "--signal", "step_rewards", feed=[solution("a", [1], step_rewards=[3])], status=2)
    assert "raw rewards" in refused.stderr
