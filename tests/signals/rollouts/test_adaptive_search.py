"""`--locate adaptive`, the spreading of searches over depth, and `--dry-run`."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pprmctl.signals.rollouts.probing import ProbePlan
from tests.support.completer import PROBLEM, Completer, first_slip, search
from tests.support.curves import Curve, Replay, accuracy, scan_curves, verdicts
from tests.support.helpers import data_file, read_jsonl, run, write_jsonl
from tests.support.simulated import POLICIES, grow_trees

FALLING = Curve((0.9, 0.9, 0.9, 0.3, 0.3, 0, 0, 0), (40,) * 8, 4)


def assert_values_are_observed_shares(record):
    rows = zip(record["step_values"], record["step_successes"], record["step_rollouts"], strict=True)
    assert all(value is None or value == successes / rollouts for value, successes, rollouts in list(rows)[:-1])


def test_the_positions_by_hand():
    """At k = 4 a sound state's rate is 0.8 or 0.4, at odds of 2 to 1, and a wrong one's is 0.002."""
    plan = ProbePlan([1.0, 0.5], 0.8, 0.0, k=4, limit=12)
    plan.observe(1, [False, None, False])
    sound = (2 * 0.2**2 + 0.6**2) / 3 / 0.998**2
    assert plan.positions() == pytest.approx([1 / (2 + sound), 1 / (2 + sound), sound / (2 + sound)])
    plan.observe(0, [True])
    assert plan.positions() == pytest.approx([0, 1 / (1 + sound), sound / (1 + sound)])


def test_it_goes_back_when_the_step_before_the_candidate_may_have_been_rescued():
    plan = ProbePlan([0.6, 0.5], 0.8, 0.2, k=16, limit=48)
    plan.observe(0, [True, False, False])
    plan.observe(1, [False] * 16)
    assert plan.next_probe(0.92, 1)[0] == 0


def test_a_fall_in_value_is_the_error_only_if_it_passes_the_threshold():
    replay = Replay([FALLING] * 60)
    assert accuracy(replay) > 0.9
    assert replay.rounds.total() < 60 * 10 and 3 * replay.spent.total() < 60 * FALLING.every_step_tokens(16)
    assert verdicts(replay.in_process(threshold=0.6), 0.6).count(2) > 48


def test_a_threshold_sees_through_rescues():
    replay = Replay([FALLING.changed(rescue=0.05)] * 60)
    assert accuracy(replay, 0.125) > 0.8 > 0.6 > accuracy(replay)


def test_real_curves_are_located_cheaply_and_also_at_half_their_rates():
    curves = scan_curves(data_file("value-curves/scan.jsonl")) * 10
    replay, halved = Replay(curves), Replay([curve.changed(scale=0.5) for curve in curves])
    assert accuracy(replay) >= 0.95
    assert sum(curve.every_step_tokens(16) for curve in curves) >= 7.5 * replay.spent.total()
    assert accuracy(halved) >= accuracy(halved, locate="bisect")


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 0.05, 0.3, 0.9, 1]), min_size=1, max_size=9),
    st.sampled_from([0, 1 / 16, 0.5, 0.99]),
    st.sampled_from([1, 2, 16]),
    st.sampled_from([1, 5]),
)
def test_on_any_curve_the_values_are_shares_and_agree_with_the_verdict(rates, threshold, k, probe_size):
    replay = Replay([Curve(tuple(rates), (9,) * len(rates), 0)])
    [record] = replay.in_process(threshold=threshold, k=k, probe_size=probe_size)
    assert_values_are_observed_shares(record)
    [error] = verdicts([record], threshold)
    assert all(value is None or value <= threshold for value in record["step_values"][error:])
    assert max(record["step_rollouts"]) <= 3 * k


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([None, 3000]), st.sampled_from([0, 0.3]))
def test_invariants_of_a_whole_search(seed, budget, ungraded):
    options = {"locate": "adaptive", "spread": True, "searches": 8, "max_tokens_per_problem": budget}
    completer = Completer(seed, ungraded=ungraded)
    records = search(completer, **options)
    assert records == search(Completer(seed, ungraded=ungraded), **options)
    assert len(set(completer.calls)) == len(completer.calls) and completer.spent <= (budget or 10**9)
    for record in records:
        assert_values_are_observed_shares(record)
        assert all(first_slip(record["steps"][:d]) < 0 for d, value in enumerate(record["step_values"], 1) if value)


def _given(error):
    return {**PROBLEM, "steps": [f"{'slip' if index == error else 'fine'} given" for index in range(16)]}


def test_an_error_gets_a_sibling_that_has_succeeded_twice():
    wrong, sibling = search(Completer(depth=16, slip=0.02), [_given(5)], locate="adaptive", siblings=True)
    assert (wrong["step_values"].index(0), sibling["steps"][:5]) == (5, wrong["steps"][:5])
    assert sibling["step_values"][5] > 0 and sibling["step_successes"][5] >= 2


@pytest.mark.parametrize(("error", "first_zero"), [(2, 2), (12, 15)])
def test_states_too_long_to_continue_hide_only_an_error_among_them(error, first_zero):
    completer, tally = Completer(depth=16, slip=0.02, longest_prefix=5), Counter()
    [record] = search(completer, [_given(error)], tally, locate="adaptive")
    assert record["step_values"].index(0) == first_zero and tally["states too long to continue"]


def test_rollouts_that_cannot_be_graded_give_no_value():
    [record] = search(Completer(depth=16, ungraded=1), [_given(3)], locate="adaptive", k=2)
    assert record["step_values"] == [None] * 15 + [0]


def test_searches_spread_over_depth_unless_told_not_to():
    def share_at_the_end(spread):
        trees = grow_trees(POLICIES["frequent slips"], 4, spread=spread)
        errors = [first_slip(r["steps"]) for tree in trees for r in tree if r["branch"] and not r["correct"]]
        return errors.count(6) / len(errors)

    assert share_at_the_end(True) < 0.25 < share_at_the_end(False)


def test_the_command_gives_the_same_labels_and_resumes_with_them(tmp_path):
    curves = [FALLING, FALLING.changed(rescue=0.1)] * 3
    replay, output = Replay(curves), tmp_path / "labelled.jsonl"
    solutions = write_jsonl(tmp_path / "solutions.jsonl", replay.solutions())
    with replay.served() as (server, model):
        command = ("rollout", *model, "--retries", 0, "--batch-size", 1, solutions, "-o", output)
        answer = server.answer
        server.answer = lambda body: (401, {}) if 5 in replay.spent else answer(body)
        run(*command, status=1)
        server.answer = answer
        assert "done before resuming" in run(*command).stderr
    for field in ("step_values", "step_rollouts"):
        assert [r[field] for r in read_jsonl(output)] == [r[field] for r in Replay(curves).in_process()]


def test_a_dry_run_loads_no_model_and_comes_near_the_real_cost(policy, problems, tmp_path):
    flags = ("-k", 8, "--searches", 4, "--max-tokens", 48, "--limit", 24, problems)
    estimate = run(
        "rollout", "-m", "./absent", *flags, "--dry-run", "--solution-tokens", 28, "-o", tmp_path / "o"
    ).result
    assert (estimate["problems"], estimate["tokens_without_searches"]) == (24, 24 * 8 * 28)
    assert not list(tmp_path.iterdir())
    run(
        "rollout", "-m", policy, "--device", "cpu", "--batch-size", 256, "--keep-rollouts", *flags, "-o", tmp_path / "o"
    )
    assert 0.5 < estimate["tokens"] / sum(record["tokens"] for record in read_jsonl(tmp_path / "o")) < 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--locate", "bisect", "--confidence", 0.99], "--confidence has no effect without --locate adaptive"),
        (["--locate", "every", "--probe-size", 1], "--probe-size has no effect without --locate adaptive"),
        (["--searches", 0, "--q-alpha", 0.3], "--q-alpha has no effect without --searches above 0"),
        (["--solution-tokens", 28], "--solution-tokens has no effect without --dry-run"),
    ],
)
def test_a_flag_that_cannot_affect_the_search_is_refused(flags, complaint):
    assert complaint in run("rollout", "-m", "./absent", *flags, feed=[PROBLEM], status=2).stderr
