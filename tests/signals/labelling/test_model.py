"""The probability model of `label`, against values that are worked out here by other means."""

import math
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import betabinom

import pprmctl
from pprmctl.signals.labelling.evidence import labelled
from pprmctl.signals.labelling.success_rates import RateModel, RolloutCounts
from pprmctl.tasks.guessing import guess_rate
from tests.support.curves import human_curves, is_solvable, with_all_evidence
from tests.support.helpers import data_file

STEPS = ["one", "two", "six"]


def label(**fields):
    return labelled({"steps": STEPS, **fields})


def chances(record):
    soundness = [1, *record["step_soundness"]]
    return [*(before - after for before, after in pairwise(soundness)), soundness[-1]]


def test_a_rater_and_a_wrong_answer_by_hand():
    hazards = [0.003 + 0.967 * (1 - score) for score in (0.9, 0.4, 0.2)]
    weights = hazards[0], (1 - hazards[0]) * hazards[1], (1 - hazards[0]) * (1 - hazards[1]) * hazards[2]
    found = label(step_scores=[0.9, 0.4, 0.2], correct=False)
    assert chances(found) == pytest.approx([*(each / sum(weights) for each in weights), 0], abs=1e-5)
    assert (found["first_error"], found["first_error_probability"]) == (1, pytest.approx(0.5731, abs=1e-4))


def test_a_right_answer_makes_an_error_less_likely_and_can_still_hide_one():
    doubt = 0.003 + 0.967 * 0.6
    found = label(step_scores=[1, 0.4, 1], correct=True)
    assert (found["first_error"], found["first_error_probability"]) == (
        -1,
        pytest.approx((1 - doubt) / (1 - doubt + 0.15 * doubt), abs=1e-5),
    )
    assert label(step_scores=[1, 0.4, 1])["first_error"] == 1
    assert label(step_scores=[1, 0.01, 1], correct=True)["first_error"] == 1
    assert label(step_checks=[None, 0, 1], correct=True)["first_error"] == 1
    assert label(step_scores=[1, 0.2, 1], correct=True, answer="B")["first_error"] == 1


def test_without_a_rater_an_error_is_likelier_in_a_long_step_and_early():
    found = labelled({"steps": ["a" * 19, "b" * 29, "c" * 9], "correct": False})  # exposures of 10, 30 and 10
    left = [0.2 ** (share / 5) for share in (0, 1, 4, 5)]
    assert chances(found) == pytest.approx([*((a - b) / 0.8 for a, b in pairwise(left)), 0], abs=1e-5)


def test_a_failed_check_by_hand():
    before, after = (chances(label(correct=False, step_checks=[None, check, 1])) for check in (None, 0))
    weights = np.array(before) * [0.02, 0.2, 0.002, 0.002]
    assert after == pytest.approx(weights / weights.sum(), abs=1e-5)


@pytest.mark.parametrize("failed", range(8))
def test_a_failed_check_alone_names_its_own_step(failed):
    checks = [0 if step == failed else None for step in range(8)]
    assert labelled({"steps": ["step"] * 8, "step_checks": checks, "correct": False})["first_error"] == failed


def test_the_rollouts_likelihood_by_enumeration():
    successes, rollouts, usual = [3, 2, 0, 0], [4, 4, 6, 0], np.array([0.5, 0.3, 0.1, 0.1])
    rates = {0.01: 3, 0.05: 2, 0.15: 2, 0.3: 2, 0.5: 2, 0.7: 2, 0.9: 2}
    expected = np.zeros(4)
    for drop, rate, (share, weight), size in product(range(4), rates, ((0.01, 8), (0.1, 7), (0.4, 5)), (4, 40)):
        means = np.array([rate if state <= drop else rate * share for state in range(3)])
        likelihoods = betabinom.pmf(successes[:3], rollouts[:3], means * size, (1 - means) * size)
        for error in range(4):
            chance_of_drop = 0.9 * rate**0.5 * (drop == error) + (1 - 0.9 * rate**0.5) * usual[drop]
            expected[error] += rates[rate] * weight * chance_of_drop * likelihoods.prod()
    counts = RolloutCounts(np.array(successes), np.array(rollouts) - successes)
    found = RateModel(counts, usual, 0).likelihood
    assert found / found.sum() == pytest.approx(expected / expected.sum())


def test_the_chance_of_a_next_success_is_the_ratio_of_two_likelihoods():
    usual, successes, failures = np.array([0.5, 0.3, 0.1, 0.1]), np.array([3, 2, 0, 0]), np.array([1, 2, 6, 0])
    model = RateModel(RolloutCounts(successes, failures), usual, 0.25)
    [chance], one_more = model.next_successes(np.array([1])), np.array([0, 1, 0, 0])
    for expected, counts in (chance, (successes + one_more, failures)), (1 - chance, (successes, failures + one_more)):
        ratio = RateModel(RolloutCounts(*counts), usual, 0.25).likelihood / model.likelihood
        assert ratio / ratio.sum() == pytest.approx(expected / expected.sum())


def test_one_lucky_rollout_does_not_clear_a_step():
    counts = {"step_rollouts": [16, 16, 0], "step_successes": [1, 0, 0], "root_value": 0.75, "root_rollouts": 16}
    assert label(correct=False, step_values=[1 / 16, 0, 0], **counts)["first_error"] == 0
    assert label(correct=False, step_values=[0.75, 0.125, 0], root_value=0.75)["first_error"] == 1  # with no counts


def test_imported_values_end_in_the_grade():
    assert [label(step_values=[0.5, 0.5, last])["first_error"] for last in (0, 1)] == [2, -1]


def test_raters_that_agree_are_surer_than_one_and_raters_that_differ_less_so():
    def sureness(*others):
        fields = {f"judge_{number}": values for number, values in enumerate(others)}
        sources = dict.fromkeys(fields, "judge some-model review votes=1")
        return label(correct=False, step_scores=[0.7, 0.2, 0.5], sources=sources, **fields)["first_error_probability"]

    assert sureness([1, 0, None], [1, 0, None]) > sureness([1, 0, None]) > sureness() > sureness([1, 1, 0])


def test_a_stored_threshold_moves_a_rater_s_scale():
    assert label(step_scores=[0.99, 0.8, 0.99])["first_error"] == -1
    assert label(step_scores=[0.99, 0.8, 0.99], step_scores_threshold=0.9)["first_error"] == 1


def test_no_opinion_counts_twice():
    solution = {"problem": "p", "steps": ["2 + 2 = 4", "4 * 3 = 13"], "step_scores": [0.3, 0.6], "correct": False}
    [checked] = pprmctl.verify([solution])
    once = labelled({**solution, "step_checks": [1, 0]})["step_soundness"]
    assert labelled(labelled(next(pprmctl.combine([checked]))))["step_soundness"] == once


def test_an_answer_that_was_cut_off_or_an_error_that_is_corrected_is_no_sign_of_one():
    assert label(step_scores=[1, 1, 1], correct=False, finish="length")["first_error"] == -1
    assert label(step_scores=[1, 1, 1], correct=False)["first_error"] >= 0
    assert label(step_verdicts=[1, 0, 1], step_verdicts_recoveries=[False, False, True])["first_error"] == -1


def test_people_overrule_everything_and_their_gaps_are_filled():
    against = {"correct": False, "step_scores": [0, 0, 0], "step_checks": [0, 0, 0]}
    assert [label(**against, label=-1)[name] for name in ("first_error", "first_error_probability")] == [-1, 1]
    assert label(step_scores=[0.1, 0.2, 1], step_labels=[1, None, 0])["first_error"] == 1


@pytest.mark.parametrize(
    ("problem", "gold", "rate"),
    [
        ("Which?\nA. 1\nB. 2\nC. 3\nD. 4\nE. 5", "C", 0.2),
        ("Which?\n(A) 7\n(B) 9", "9", 0.5),
        (None, r"\text{(B)}", 0.25),
        ("Is it prime?", "Yes", 0.5),
        ("(a) Find x. (b) Double it.", "12", 0),
        ("Simplify.", "x", 0),
    ],
)
def test_the_chance_of_a_right_guess(problem, gold, rate):
    assert guess_rate(problem, gold) == rate


@settings(max_examples=60)
@given(st.integers(1, 6), st.sampled_from([True, False, None]), st.data())
def test_any_evidence_gives_a_distribution_that_agrees_with_the_label(steps, correct, data):
    def each(values):
        return data.draw(st.lists(values, min_size=steps, max_size=steps))

    share = st.sampled_from([None, 0, 1]) | st.floats(0, 1)
    record = {"steps": each(st.text(max_size=5)), "correct": correct, "step_rollouts": each(st.integers(0, 10**6))}
    record |= {"step_scores": [0.5, *each(share)[1:]], "step_verdicts": each(share), "step_values": each(share)}
    found = labelled(record | {"step_checks": each(st.sampled_from([None, 0, 1]))})
    assert all(math.isfinite(chance) and chance >= -2e-6 for chance in chances(found))
    assert found["first_error_probability"] == pytest.approx(chances(found)[found["first_error"]], abs=2e-6)
    assert correct is not False or found["first_error"] >= 0


def test_a_very_long_solution_neither_underflows_nor_loses_its_error():
    scores = [0.9999] * 3000
    scores[100] = 0
    counts = {"step_values": [1] * 100 + [0] * 2900, "step_rollouts": [64] * 3000}
    assert labelled({"steps": ["step"] * 3000, "step_scores": scores, "correct": False, **counts})["first_error"] == 100


def test_it_agrees_with_experts_and_knows_how_often():
    rows = human_curves(data_file("human-curves/curves.jsonl.gz"))
    found = list(pprmctl.label(list(map(with_all_evidence, rows))))
    hits = np.array([each["first_error"] == row["label"] for each, row in zip(found, rows, strict=True)])
    probabilities = np.array([each["first_error_probability"] for each in found])
    assert hits.mean() >= 0.7 and hits[list(map(is_solvable, rows))].mean() >= 0.81
    assert hits[probabilities >= np.median(probabilities)].mean() >= 0.88
    assert abs(probabilities.mean() - hits.mean()) <= 0.05
