from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pprmctl.records.counts import counting
from pprmctl.records.signals import Signal
from pprmctl.signals.pairs import q_chosen, q_rejected, select_pairs
from pprmctl.signals.settings import PairSettings, QSettings
from tests.support.helpers import data_file, run
from tests.support.simulated import POLICIES, grow_trees, pairs_of

VALUES, VERDICTS = Signal("step_values", 0.0, monte_carlo=True), Signal("step_verdicts")


def solution(steps, values, tokens=100, field="step_values", problem="p"):
    return {
        "id": steps,
        "problem_id": problem,
        "problem": problem,
        "steps": list(steps),
        field: values,
        "tokens": tokens,
    }


def sides(solutions, signal=VALUES, **options):
    pairs = select_pairs(solutions, signal, PairSettings(**options), QSettings())
    return [("".join(pair["chosen"]), "".join(pair["rejected"])) for pair in pairs]


def test_q_values_by_hand():
    assert q_chosen(0.75, 250, 0.5, 0.9, 500) == pytest.approx(0.840896 * 0.948683, abs=1e-6)
    assert q_rejected(0.25, 1000, 0.5, 0.9, 500) == pytest.approx(0.840896 * 0.81, abs=1e-6)


def test_siblings_come_first_and_then_the_highest_q():
    solutions = [
        solution("ax", [None, 0.0]),
        solution("ab", [None, 0.25]),  # Q 0.582
        solution("cd", [None, 1.0], tokens=3000),  # Q 0.531
        solution("ef", [None, 0.5]),  # Q 0.692
        solution("g", [1.0]),
    ]
    assert sides(solutions) == [("ab", "ax"), ("ef", "ax"), ("cd", "ax")]
    assert sides(solutions, max_pairs=1) == [("ab", "ax")]
    assert sides(solutions, min_gap=0.5) == [("ef", "ax"), ("cd", "ax")]
    assert sides(solutions, Signal("step_values", 0.25, True)) == [
        ("ef", "ax"),
        ("ef", "ab"),
        ("cd", "ax"),
        ("cd", "ab"),
    ]


def test_sampling_draws_in_proportion_to_q():
    solutions = [solution("x", [0.0]), solution("a", [1.0]), solution("b", [0.01], tokens=100)]
    drawn = Counter(sides(solutions, sample=True, max_pairs=1, seed=seed)[0][0] for seed in range(2000))
    assert drawn["a"] / 2000 == pytest.approx(1 / (1 + 0.5**0.99), abs=0.03)


def test_verdicts_are_cut_after_the_first_wrong_step_and_need_a_partner_that_long():
    rated = {"abcd": [1, 1, 1, 1], "xyzw": [1, 0, 0, 1], "klmno": [1, 1, 1, 1, 0]}
    solutions = [solution(steps, values, field="step_verdicts") for steps, values in rated.items()]
    assert sorted(sides(solutions, VERDICTS)) == [("ab", "xy"), ("kl", "xy")]


def test_trajectories_pair_whole_solutions_of_any_length():
    solutions = [solution("abc", [0.5, None, 1.0]), solution("x", [0.0]), solution("ay", [0.5, None])]
    assert sides(solutions, level="trajectory") == [("abc", "x")]


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, 0, 0.3, 1])), max_size=4), min_size=1),
    st.sampled_from([VALUES, VERDICTS]),
    st.sampled_from(["step", "trajectory"]),
    st.randoms(use_true_random=False),
)
def test_pairs_are_valid_distinct_and_the_same_in_any_order(rated, signal, level, generator):
    solutions = [solution("".join(s for s, _ in row), [v for _, v in row], field=signal.field) for row in rated]
    settings = PairSettings(level=level, sample=True, max_pairs=5)
    pairs = select_pairs(solutions, signal, settings, QSettings())
    assert pairs == select_pairs(generator.sample(solutions, len(solutions)), signal, settings, QSettings())
    assert len({pair["id"] for pair in pairs}) == len(pairs) <= 5
    for pair in pairs:
        assert pair["chosen"] != pair["rejected"]
        assert signal.is_good(pair["chosen_value"]) and not signal.is_good(pair["rejected_value"])
        assert level == "trajectory" or len(pair["chosen"]) == len(pair["rejected"])


def _branches(errors, length=7):
    """A right solution, and for each depth as many wrong ones that leave it there as `errors` says."""
    right = "r" * length
    wrong = [(depth, chr(ord("A") + n)) for depth, many in enumerate(errors) for n in range(many)]
    return [solution(right, [1.0] * length)] + [
        solution(right[:depth].ljust(length, step), [1.0] * depth + [0.0] + [None] * (length - depth - 1))
        for depth, step in wrong
    ]


def _depths(pairs):
    return Counter(len(rejected) for _, rejected in pairs)


def test_a_crowded_position_gives_at_most_a_fifth_or_one_and_a_half_even_shares():
    # The share is 1.5 / 7. With 3 pairs at the last step, 3 / 15 is within it; with 4, 4 / 16 is not.
    tree = _branches([2, 2, 2, 2, 2, 2, 20])
    with counting() as counts:
        assert _depths(sides(tree)) == {1: 2, 2: 2, 3: 2, 4: 2, 5: 2, 6: 2, 7: 3}
    assert counts["pairs left out at crowded steps"] == 17
    assert _depths(sides(tree, spread=False))[7] == 20
    assert _depths(sides(tree, max_pairs=7)) == dict.fromkeys(range(1, 8), 1)


def test_few_pairs_favour_no_position():
    tree = _branches([3] * 7)
    taken = _depths(sides(tree, max_pairs=1, seed=seed)[0] for seed in range(210))
    assert len(taken) == 7 and max(taken.values()) < 50


def test_the_last_steps_of_solutions_of_any_length_are_one_position():
    tree = _branches([1, 1, 1, 1, 1, 0, 0], length=12)
    tree += [solution("x" * n, [None] * (n - 1) + [0.0]) for n in range(6, 12)]
    assert sum(rejected.startswith("x") for _, rejected in sides(tree)) == 1


def test_nothing_is_left_out_of_verdicts_or_of_solutions_that_were_not_searched():
    judged = [{**record, "step_verdicts": record["step_values"]} for record in _branches([1, 0, 0, 0, 0, 0, 20])]
    assert _depths(sides(judged, VERDICTS)) == {1: 1, 7: 20}
    graded = [{**r, "step_values": [None] * 6 + r["step_values"][-1:]} for r in _branches([0] * 6 + [20])]
    assert len(sides(graded)) == 20


@pytest.mark.parametrize("policy", ["even slips", "early slips", "late slips", "three wordings"])
def test_no_step_holds_over_a_quarter_of_a_tree_s_pairs(policy):
    pairs = pairs_of(grow_trees(POLICIES[policy], 6, locate="bisect", searches=20))
    assert len(pairs) > 6 * 16
    assert max(Counter(len(pair["rejected"]) for pair in pairs).values()) <= len(pairs) / 4


def test_the_default_search_s_pairs_are_at_the_errors_that_it_located():
    [tree] = grow_trees(POLICIES["even slips"], 1, k=16, searches=3)
    errors = {tuple(r["steps"][: r["step_values_label"] + 1]) for r in tree if r.get("step_values_label", -1) >= 0}
    rejected = {tuple(pair["rejected"]) for pair in pairs_of([tree])}
    assert rejected >= errors and len(errors) == 3
    assert len(rejected - errors) <= 1 and rejected - errors <= {tuple(r["steps"]) for r in tree if not r["correct"]}
    assert len({tuple(pair["rejected"]) for pair in pairs_of([tree], level="trajectory", max_pairs=999)}) == sum(
        not record["correct"] for record in tree
    )


def test_located_errors_get_one_pair_of_endings_unless_a_pair_has_a_sound_one():
    def located(*labelled):
        return [
            solution(steps, [0.5] * len(steps), field="step_soundness") | {"first_error": at} for steps, at in labelled
        ]

    soundness, early = Signal("step_soundness"), located(("abc", -1), ("axy", 1), ("azzz", 1))
    assert sorted(sides(early, soundness)) == [("ab", "ax"), ("ab", "az"), ("abc", "axy")]
    assert sorted(sides(early, soundness, max_pairs=2)) == [("ab", "ax"), ("ab", "az")]
    assert sorted(sides(early, soundness, spread=False)) == [("ab", "ax"), ("ab", "az")]
    assert sorted(sides(located(("abc", -1), ("axy", 1), ("abz", 2)), soundness)) == [("ab", "ax"), ("abc", "abz")]


def test_the_command_spreads_a_crowded_tree_unless_told_not_to():
    records = [r for tree in grow_trees(POLICIES["even slips"], 6, locate="bisect", spread=False) for r in tree]
    for flags, least, most in (((), 0, 0.25), (("--no-spread",), 0.5, 1)):
        depths = Counter(len(pair["rejected"]) for pair in run("select-pairs", *flags, feed=records).records)
        assert least < max(depths.values()) / depths.total() <= most


SCATTERED = [
    {**solution(steps, [value], problem=problem), "topic": "sums", "own": steps}
    for steps, value in (("a", 1), ("b", 0))
    for problem in "pq"
]


def test_the_command_gathers_scattered_solutions_unless_told_they_are_grouped():
    first, second = run("select-pairs", feed=SCATTERED).records
    assert second["problem_id"] == "q"
    assert first == {
        "id": first["id"],
        "problem_id": "p",
        "problem": "p",
        "topic": "sums",
        "chosen": ["a"],
        "rejected": ["b"],
        "chosen_value": 1,
        "rejected_value": 0,
    }
    assert "<stdin>:3: problem p comes back" in run("select-pairs", "--grouped", feed=SCATTERED, status=1).stderr
    grouped = sorted(SCATTERED, key=lambda record: record["problem"])
    assert run("select-pairs", "--grouped", feed=grouped).records == [first, second]


def test_several_signals_need_the_flag():
    both = [{**record, "step_scores": [1 - record["step_values"][0]]} for record in SCATTERED]
    assert "--signal" in run("select-pairs", feed=both, status=2).stderr
    assert run("select-pairs", "--signal", "step_scores", feed=both).records[0]["chosen"] == ["b"]
    assert "no signal" in run("select-pairs", feed=[{"problem": "p", "steps": ["a"]}], status=1).stderr


def test_prm800k_s_rated_alternatives_give_sibling_pairs():
    pairs = run("select-pairs", data_file("layouts/prm800k_phase1.jsonl")).records
    assert pairs and all(pair["chosen"][:-1] == pair["rejected"][:-1] for pair in pairs)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--agree-threshold", 0.3], "--agree-threshold has no effect without --agree"),
        (["--level", "trajectory", "--no-spread"], "has no effect without --level step"),
    ],
)
def test_a_flag_that_cannot_affect_the_pairs_is_refused(flags, complaint):
    assert complaint in run("select-pairs", *flags, feed=[solution("a", [1])], status=2).stderr
