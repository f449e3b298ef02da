"""The filter on combined signals and without a model, and the retention that it reports."""

import json
import random
from pathlib import Path

import pytest

import pprmctl
from pprmctl.filtering.conformal.refinement import shipped_weights
from tests.support.calibration_records import NINE
from tests.support.helpers import data_file, run

STORED = Path(__file__).parents[2] / "stored" / "calibration-2.json"


def stories(count):
    """Each has an error that no check finds, at a step that is no different from the others."""
    generator = random.Random(0)
    for index in range(count):
        steps = [" ".join(str(generator.randrange(999)) for _ in range(generator.randint(1, 9))) for _ in range(4)]
        yield {"id": index, "problem": f"Story {index}.", "steps": steps, "label": generator.randrange(4)}


@pytest.fixture(scope="module")
def verified():
    return list(pprmctl.verify(stories(20)))


def test_a_refined_filter_covers_exactly_as_promised(verified):
    """Of n + 1 solutions, each filtered by the calibration of the others, exactly floor(alpha (n + 1)) miss."""
    missed = 0
    for held in verified:
        others = [each for each in verified if each is not held]
        calibration = pprmctl.read_calibration(pprmctl.calibrate(others, alpha=0.25, refine=True))
        assert calibration.weights is not None
        missed += held["label"] in calibration.kept(held)
    assert missed == 5


def test_only_verify_s_signal_is_refined_and_only_on_request(verified):
    refined, plain = (run("calibrate", *flags, feed=verified).result for flags in (("--refine",), ()))
    assert refined["weights"]["text"] == shipped_weights().text
    assert (plain["threshold"], "weights" in plain) == (0.5, False)
    assert "only a signal of `pprmctl verify`" in run("calibrate", "--refine", feed=NINE, status=1).stderr
    renamed = pprmctl.calibrate(pprmctl.verify(stories(20), field="mine"), signal="mine", refine=True)
    assert (renamed["threshold"], renamed["retention"]) == (refined["threshold"], refined["retention"])


def test_a_stored_refined_calibration_filters_as_worked_by_hand():
    """A step with d digits has the risk 1 / (1 + e^3 / (1 + d)), which is below 0.25 up to 5 digits."""
    solutions = [
        {"problem": str(i), "steps": ["Take 12345.", last]} for i, last in enumerate(["123456", "1 + 1 = 3", "7"])
    ]
    filtered = run("filter", "--calibration", STORED, feed=list(pprmctl.verify(solutions)))
    assert [record["kept"] for record in filtered.records] == [[0], [0], [0, 1]]
    assert "calibrated for 90% coverage, at which it kept 50% of the sound steps" in filtered.stderr
    bare = [{"steps": ["a"], "step_consistency": [1]}]
    assert "`step_checks` is missing" in run("filter", "--calibration", STORED, feed=bare, status=1).stderr


def test_calibrate_and_filter_report_retention_beside_coverage(tmp_path):
    """Of 13 sound steps, the threshold drops one. Of the nine wrong steps, it keeps the two that score above 0.7."""
    sound = [{"problem": str(score), "steps": ["a", "b"], "step_scores": [1, score], "label": -1} for score in (0.5, 1)]
    outcome = run("calibrate", "--alpha", 0.25, feed=NINE + sound)
    assert (outcome.result["threshold"], outcome.result["retention"]) == pytest.approx((0.3, 12 / 13))
    assert "at least 75%" in outcome.stderr and "keeps 92% of the sound steps" in outcome.stderr
    (tmp_path / "calibration.json").write_text(outcome.stdout)
    others = [record | {"problem": f"other {record['problem']}"} for record in NINE + sound]
    summary = run("filter", "--calibration", tmp_path / "calibration.json", feed=others + NINE).stderr
    assert "9 of problems" in summary  # the calibration's own, which would flatter it
    assert "12 steps labelled sound and kept, 1 steps labelled sound and dropped" in summary
    assert "2 solutions that keep a step not labelled sound" in summary


def test_a_combination_is_calibrated_by_default_and_held_to_its_parts():
    def rated(model):
        return pprmctl.combine(
            r | {"step_checks": [None, 1], "sources": {"step_scores": f"score {model}"}} for r in NINE
        )

    calibration = pprmctl.calibrate(rated("one"), alpha=0.3)
    assert (calibration["signal"], calibration["threshold"]) == ("step_combined", pytest.approx(0.3))
    with pytest.raises(pprmctl.PprmctlError, match="but the calibration is for"):
        list(pprmctl.filter(rated("another"), calibration=calibration))


def test_checks_do_not_hide_that_a_part_stops_at_the_true_error():
    longer = {"steps": ["a", "b", "c"], "step_checks": [1, 1, 1], "parents": [[], [], []]}
    combined = list(pprmctl.combine(record | longer for record in NINE))
    with pytest.raises(pprmctl.PprmctlError, match="`step_scores` stops at the true first error"):
        pprmctl.calibrate(combined, method="graph")
    assert pprmctl.calibrate(combined, method="chain")["n"] == 9


def test_the_problems_that_were_fitted_on_are_left_out():
    rows = list(pprmctl.combine(NINE, weights=pprmctl.combine(NINE[:4], fit=True)))
    outcome = run("calibrate", "--alpha", 0.5, feed=rows)
    assert outcome.result == pprmctl.calibrate(rows[4:], alpha=0.5) and "4 left out as seen" in outcome.stderr
    result = pprmctl.eval_coverage(rows, alpha=0.5)
    assert (result["problems"], result["fitted_on"]) == (5, 4)
    assert "all 4 are of problems that the signal's model" in run("calibrate", feed=rows[:4], status=1).stderr


def test_the_shipped_weights_know_their_own_solutions_and_not_others_of_the_same_problems():
    solutions = json.loads(data_file("labelled/mr-gsm8k.json").read_text())[:50]
    assert any(map(shipped_weights().saw, solutions))
    assert not any(shipped_weights().saw(solution | {"steps": ["Another."]}) for solution in solutions)


def test_refining_keeps_more_of_real_solutions_than_a_fixed_number_of_steps():
    solutions = json.loads(data_file("processbench/gsm8k.json").read_text())
    rows = [row | {"first": [1 / (2 + i) for i in range(len(row["steps"]))]} for row in pprmctl.verify(solutions)]
    refined, first = (
        pprmctl.eval_coverage(rows, alpha=0.1, **each) for each in ({"refine": True}, {"signal": "first"})
    )
    assert (refined["refined_by"], refined["fitted_on"], first["refined_by"]) == (shipped_weights().name, 0, None)
    assert refined["results"][0]["coverage"] == pytest.approx(0.9, abs=0.015)
    assert refined["results"][0]["retention"] > first["results"][0]["retention"] + 0.1
