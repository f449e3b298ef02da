import random
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pprmctl
from pprmctl.evaluation.processbench import evaluate_first_errors
from pprmctl.evaluation.selection import best_of, pass_at_k, subsets_of, vote
from pprmctl.records.signals import Signal
from tests.support.helpers import data_file, read_jsonl, run

LEVELS = st.sampled_from([0.0, 0.25, 0.5, 0.75, 1.0])


def _f1s(result):
    return [round(subset["f1"], 4) for subset in result["subsets"].values()] + [round(result["mean_f1"], 4)]


def test_processbench_s_known_answers():
    qwen, skywork = (data_file(f"prm-scores/{name}-prm-7b.jsonl") for name in ("qwen", "skywork"))
    assert _f1s(run("eval", "processbench", qwen).result) == [0.8365, 0.7446, 0.6665, 0.6759, 0.7309]
    assert _f1s(run("eval", "processbench", skywork).result) == [0.6873, 0.4659, 0.2364, 0.1722, 0.3904]
    tuned = run("eval", "processbench", "--threshold", "tune", skywork).result
    assert _f1s(tuned)[0] == 0.7534
    assert _f1s(run("eval", "processbench", "--threshold", tuned["threshold"], skywork).result) == _f1s(tuned)


def test_processbench_by_hand():
    rows = [
        (1, [0.9, 0.1]),
        (1, [0.1, 0.1]),
        (0, [None, 0.1]),
        (0, [0.49]),
        (-1, [None, 0.5]),
        (-1, [0.2]),
        (-1, [0.5]),
        (-1, [1]),
    ]
    records = [
        {"id": f"gsm8k-{index}", "label": label, "step_scores": scores} for index, (label, scores) in enumerate(rows)
    ]
    records += [
        {"id": "math-0", "label": 0, "step_scores": [1]},
        {"id": "math-1", "label": -1, "step_scores": [0]},
        {"id": "math-2", "step_scores": [1], "branch": 2},
        {"id": 7, "subset": "only sound", "step_labels": [1], "step_scores": [1]},
    ]
    result = run("eval", "processbench", feed=records).result
    gsm8k = result["subsets"]["gsm8k"]
    assert (gsm8k["n"], gsm8k["error_accuracy"], gsm8k["correct_accuracy"], gsm8k["f1"]) == (8, 0.5, 0.75, 0.6)
    assert (result["subsets"]["math"]["f1"], result["subsets"]["only sound"]["f1"], result["mean_f1"]) == (
        0,
        None,
        None,
    )
    assert pprmctl.eval_processbench(records[:-1])["mean_f1"] == 0.3
    assert (result["threshold"], result["counts"]["left out as not independent"]) == (0.5, 1)
    assert run("eval", "processbench", feed=records[::-1]).result == result


def _first_bad(values, signal):
    flagged = (index for index, value in enumerate(values) if value is not None and not signal.is_good(value))
    return next(flagged, None if values[-1] is None else -1)


def _plain_f1(rows, signal):
    errors, sound = (
        [_first_bad(v, signal) == label for label, v in rows if (label >= 0) == wanted] for wanted in (True, False)
    )
    return 2 * fmean(errors) * fmean(sound) / ((fmean(errors) + fmean(sound)) or 1)


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(-1, 2), st.lists(st.none() | LEVELS, min_size=3, max_size=3))), LEVELS, st.booleans()
)
def test_f1_and_tuning_agree_with_a_plain_loop(rows, threshold, monte_carlo):
    rows = [*rows, (-1, [0.75]), (0, [0.25])]
    records = [{"id": n, "label": label, "s": values} for n, (label, values) in enumerate(rows)]
    signal = Signal("s", threshold, monte_carlo)
    assert evaluate_first_errors(records, signal).result["mean_f1"] == pytest.approx(_plain_f1(rows, signal))
    best = max(_plain_f1(rows, Signal("s", level / 8, monte_carlo)) for level in range(9))
    assert evaluate_first_errors(records, signal, "all").result["mean_f1"] == pytest.approx(best)


def test_the_f1_interval_has_the_width_that_the_delta_method_gives():
    # With both accuracies 0.8 on 200 each, F1's standard error is sqrt(0.8 x 0.2 / 400) = 0.02.
    records = [
        {"id": "x", "label": label, "s": [float((index < 160) == (label < 0))]}
        for label in (-1, 0)
        for index in range(200)
    ]
    interval = evaluate_first_errors(records, Signal("s")).result["mean_f1_interval"]
    assert interval == pytest.approx([0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02], abs=0.006)


@pytest.mark.parametrize(
    ("arguments", "feed", "status", "message"),
    [
        (["processbench"], [], 1, "no solution"),
        (["bon"], [], 1, "no graded"),
        (["processbench"], [{"step_scores": [1]}], 1, "`label` is missing"),
        (["processbench", "--threshold", "best"], [], 2, "a number, tune or official"),
        (["processbench", "--threshold", "tune"], [{"label": 0, "step_scores": [1]}], 1, "--tune-on one of: all"),
        (["bon", "--truth", "absent"], [{"problem": "p", "steps": []}], 1, "`absent`"),
    ],
)
def test_what_cannot_be_evaluated_is_said(arguments, feed, status, message):
    assert message in run("eval", *arguments, feed=feed, status=status).stderr


def test_best_of_n_s_known_answers_in_any_order():
    path, flags = data_file("best-of-n/math-100x8.jsonl"), ("--signal", "step_rewards", "--truth", "reference_correct")
    result = run("eval", "bon", *flags, path).result
    assert [row["n"] for row in result["results"]] == [1, 2, 4, 8]
    assert [result["results"][-1][key] for key in ("pass_at_1", "best", "pass_at_n")] == pytest.approx(
        [0.91, 0.94, 0.96]
    )
    assert run("eval", "bon", *flags, feed=random.Random(0).sample(read_jsonl(path), 800)).result == result


def test_a_result_can_go_to_a_file(tmp_path):
    feed = [{"label": -1, "step_scores": [1]}]
    assert run("eval", "processbench", "-o", tmp_path / "result.json", feed=feed).stdout == ""
    assert read_jsonl(tmp_path / "result.json") == [run("eval", "processbench", feed=feed).result]


def _candidates(*rows):
    return [{"problem": "p", "answer": "0.5", "steps": ["a", text], "step_scores": scores} for text, scores in rows]


def test_votes_go_to_equivalent_answers_and_never_to_none():
    halves = [(rf"\boxed{{{answer}}}", [0.1, 0.1]) for answer in ("1/2", "0.5", r"2^{-1}")]
    records = _candidates(*halves, *[(r"\boxed{7}", [0.2, 0.2])] * 2, *[("I do not know.", [0.9, 0.9])] * 4)
    *_, last = run("eval", "bon", feed=records).result["results"]
    assert [last[key] for key in ("n", "majority", "weighted", "best", "pass_at_n")] == [9, 1, 0, 0, 1]
    assert last["pass_at_1"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(("aggregate", "best"), [("min", 1), ("prod", 0), ("last", 0), ("mean", 0)])
def test_aggregation(aggregate, best):
    records = _candidates((r"\boxed{0.5}", [0.5, 0.5]), (r"\boxed{1}", [0.4, 0.9]), (r"\boxed{2}", [None, None]))
    assert run("eval", "bon", "--aggregate", aggregate, feed=records).result["results"][-1]["best"] == best


def test_without_a_signal_only_what_needs_none_is_given():
    records = [{"problem": "p", "steps": ["1"], "correct": correct} for correct in (True, None)]
    result = run("eval", "bon", feed=[*records, {**records[0], "correct": False, "branch": 1}]).result
    assert [(row["n"], row["majority"], row["best"]) for row in result["results"]] == [(1, 1, None)]


@given(st.lists(st.tuples(st.sampled_from([None, 0, 1, 2]), LEVELS), min_size=1, max_size=7), st.integers(1, 7))
def test_selectors_equal_their_mean_over_all_subsets(solutions, n):
    n, (groups, scores) = min(n, len(solutions)), zip(*solutions, strict=True)
    correct = [group == 0 for group in groups]
    subsets = list(combinations(solutions, n))

    def winners(subset):
        totals = {g: sum(score for group, score in subset if group == g) for g, _ in subset if g is not None}
        return [group == 0 for group, total in totals.items() if total == max(totals.values())] or [False]

    tops = ([group == 0 for group, score in subset if score == max(s for _, s in subset)] for subset in subsets)
    assert best_of(n, correct, scores) == pytest.approx(fmean(map(fmean, tops)))
    assert pass_at_k(n, correct) == pytest.approx(fmean(any(group == 0 for group, _ in subset) for subset in subsets))
    weighted = vote(subsets_of(n, len(solutions), 0), correct, groups, scores)
    assert weighted == pytest.approx(fmean(fmean(winners(subset)) for subset in subsets))


def test_sampled_subsets_cover_every_solution_equally():
    subsets = subsets_of(16, 64, seed=1)
    assert {len(set(members)) for members in subsets} == {16} and len(set(np.bincount(np.ravel(subsets)))) == 1
    assert len(set(np.bincount(np.ravel(subsets_of(32, 4096, seed=1))))) == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["eval", "bon", "--device", "cpu"], "--device has no effect without --comparer"),
        (["eval", "bon", "--comparer", "./absent", "--aggregate", "last"], "has no effect without --signal"),
        (["judge", "-m", "./absent", "--style", "yes-no", "--votes", 3], "--votes has no effect without a --style"),
        (["judge", "-m", "./absent", "--top-p", 0.5], "--top-p has no effect without a --temperature above 0"),
    ],
)
def test_a_flag_that_cannot_affect_a_ranking_or_a_verdict_is_refused(arguments, complaint):
    assert complaint in run(*arguments, feed=[{"problem": "p", "steps": ["a"]}], status=2).stderr
