"""`--locate adaptive`, the spreading of a tree's searches over depth, and `--dry-run`."""

import asyncio
import math
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pprmctl
from pprmctl.signals.rollouts.probing import information
from tests.support.completer import PROBLEM, Completer, first_slip, search
from tests.support.curves import (
    Curve,
    Replay,
    human_curves,
    is_solvable,
    planted_curves,
    replayable,
    verdicts,
)
from tests.support.helpers import CPU, data_file, read_jsonl, run, write_jsonl
from tests.support.simulated import POLICIES, grow_trees

FALLING = Curve((0.9, 0.9, 0.9, 0.8, 0.8, 0, 0, 0), (40,) * 8, 4)


def assert_values_are_observed_shares(record):
    rows = zip(record["step_values"], record["step_successes"], record["step_rollouts"], strict=True)
    assert all(value is None or value == successes / rollouts for value, successes, rollouts in list(rows)[:-1])


def _given(error, name="given", **fields):
    steps = [f"{'slip' if index == error else 'fine'} {name}" for index in range(16)]
    return {**PROBLEM, "problem_id": "p", "steps": steps, **fields}


def test_the_information_in_a_rollout_by_hand():
    """A rollout that tells two even positions apart brings a bit, and one that cannot brings nothing."""
    found = information(np.array([[1.0, 0.0], [0.3, 0.3], [0.5, 0.0]]), np.array([0.5, 0.5]))
    quarter = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert found == pytest.approx([math.log(2), 0, quarter - math.log(2) / 2], abs=1e-12)


@pytest.mark.parametrize(("after", "lowest_rate", "answer"), [(0.03, 0.4, "1"), (0.1, 0.4, "1"), (0.25, 0.5, "B")])
def test_planted_errors_are_found_despite_rescues_and_guesses(after, lowest_rate, answer):
    replay = Replay(planted_curves(100, after, lowest_rate, answer))
    records = replay.in_process()
    assert replay.accuracy(verdicts(records)) >= 0.8
    assert [each["first_error"] for each in pprmctl.label(records)] == verdicts(records)


def test_real_curves_are_located_cheaply_and_more_so_with_scores():
    rows = list(filter(is_solvable, human_curves(data_file("human-curves/curves.jsonl.gz"))))
    for fields, least_accuracy, most_tokens in ((), 0.5, 8500), (("step_scores",), 0.78, 2200):
        replay = Replay([replayable(row, *fields) for row in rows])
        assert replay.accuracy(verdicts(replay.in_process())) > least_accuracy
        assert replay.spent.total() < most_tokens * len(rows)


def test_rollouts_go_only_where_a_rater_leaves_doubt():
    sure, torn = ([0.02 if step == 5 else 0.999 for step in range(16)] for _ in range(2))
    torn[2] = 0.5
    completer = Completer(depth=16, slip=0.02)
    [record] = search(completer, [_given(5, step_scores=sure)], locate="adaptive")
    assert (verdicts([record]), completer.spent) == ([5], 0)
    [record] = search(completer, [_given(5, step_scores=torn)], locate="adaptive")
    assert verdicts([record]) == [5] and sum(record["step_rollouts"][2:5]) == sum(record["step_rollouts"]) > 0


def test_a_right_answer_is_searched_only_if_a_rater_doubts_it():
    completer = Completer(depth=16, slip=0.02)
    assert (verdicts(search(completer, [_given(-1)], locate="adaptive")), completer.spent) == ([-1], 0)
    doubted = _given(-1, step_scores=[0.08 if step == 5 else 0.999 for step in range(16)])
    assert verdicts(search(completer, [doubted], locate="adaptive")) == [-1] and completer.spent


def test_people_s_labels_do_not_steer_the_search():
    plain, told = (search(Completer(depth=16), [_given(5, **label)], locate="adaptive") for label in ({}, {"label": 1}))
    assert told == [{**plain[0], "label": 1}]


def test_a_problem_s_solutions_are_searched_at_once():
    class Watched(Completer):
        waiting = most = 0

        async def solve(self, *arguments):
            self.waiting += 1
            self.most = max(self.most, self.waiting)
            await asyncio.sleep(0)
            self.waiting -= 1
            return await super().solve(*arguments)

    completer = Watched(depth=16, slip=0.01)
    records = search(completer, [_given(error, error) for error in range(2, 14)], locate="adaptive")
    assert completer.most == 12
    assert sum(found == error for found, error in zip(verdicts(records), range(2, 14), strict=True)) >= 10


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 0.05, 0.3, 0.9, 1]), min_size=1, max_size=9),
    st.sampled_from([0, 1 / 16, 0.5, 0.99]),
    st.sampled_from([1, 2]),
    st.sampled_from([1, 5]),
)
def test_on_any_curve_the_values_are_shares_and_agree_with_the_verdict(rates, threshold, k, probe_size):
    replay = Replay([Curve(tuple(rates), (9,) * len(rates), 0)])
    [record] = replay.in_process(threshold=threshold, k=k, probe_size=probe_size)
    assert_values_are_observed_shares(record)
    [error] = verdicts([record])
    known = [(step, value) for step, value in enumerate(record["step_values"]) if value is not None]
    assert all((value > threshold) == (step < error) for step, value in known)
    assert threshold or replay.spent.total() <= (4 * k + probe_size) * 9 * len(rates)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([None, 1500]), st.sampled_from([0, 0.3]))
def test_invariants_of_a_whole_search(seed, budget, ungraded):
    options = {"locate": "adaptive", "max_tokens_per_problem": budget}
    completer, tally = Completer(seed, ungraded=ungraded), Counter()
    records = search(completer, tally=tally, **options)
    assert records == search(Completer(seed, ungraded=ungraded), **options)
    assert len(set(completer.calls)) == len(completer.calls) and completer.spent <= (budget or 10**9)
    assert tally["searches"] <= 4 and len({record["id"] for record in records}) == len(records)
    for record in records:
        assert_values_are_observed_shares(record)
        assert all(first_slip(record["steps"][:d]) < 0 for d, value in enumerate(record["step_values"], 1) if value)


def test_a_wrong_solution_that_was_not_searched_gives_no_labels():
    records = search(Completer(slip=0.15), locate="adaptive", k=16, searches=1, siblings=False)
    wrong = [record for record in pprmctl.label(records) if not record["correct"]]
    assert len(wrong) > 4 and len(list(pprmctl.export(wrong, to="trl-stepwise"))) == 1


def test_an_error_gets_a_sibling_for_nothing():
    alone, completer = Completer(depth=16, slip=0.02), Completer(depth=16, slip=0.02)
    search(alone, [_given(5)], locate="adaptive")
    wrong, sibling = search(completer, [_given(5)], locate="adaptive", siblings=True)
    assert (verdicts([wrong, sibling]), sibling["steps"][:5]) == ([5, -1], wrong["steps"][:5])
    pairs = [(pair["chosen"], pair["rejected"]) for pair in pprmctl.select_pairs([wrong, sibling])]
    assert pairs == [(sibling["steps"][:6], wrong["steps"][:6]), (sibling["steps"], wrong["steps"])]
    assert completer.spent == alone.spent


@pytest.mark.parametrize("error", [2, 12])
def test_states_too_long_to_continue_hide_only_an_error_among_them(error):
    completer, tally = Completer(depth=16, slip=0.02, longest_prefix=5), Counter()
    [found] = verdicts(search(completer, [_given(error)], tally, locate="adaptive"))
    assert min(found, 5) == min(error, 5) and tally["states too long to continue"]


def test_rollouts_that_cannot_be_graded_give_no_value():
    [record] = search(Completer(depth=16, ungraded=1), [_given(3)], locate="adaptive", k=2)
    assert record["step_values"] == [None] * 15 + [0] and "step_values_label" not in record


def test_the_paper_s_threshold_travels_with_its_records_and_an_earlier_verdict_does_not():
    replay = Replay([Curve((1, 1, 0.3, 0), (9,) * 4, 1, fields={"step_values_label": 3})])
    [record] = replay.in_process(locate="every", k=64, threshold=0.6)
    assert next(pprmctl.export([record], to="trl-stepwise"))["labels"] == [True, False, False, False]


def test_searches_spread_over_depth_unless_told_not_to():
    def share_at_the_end(spread):
        trees = grow_trees(POLICIES["frequent slips"], 3, locate="bisect", spread=spread)
        errors = [first_slip(r["steps"]) for tree in trees for r in tree if r["branch"] and not r["correct"]]
        return errors.count(6) / len(errors)

    assert share_at_the_end(True) < 0.25 < share_at_the_end(False)


def test_the_command_gives_the_same_labels_and_resumes_with_them(tmp_path):
    curves = [FALLING] * 5 + [Curve((1, 1, 0), (40,) * 3, 1, fields={"answer": "B"})]
    replay, output = Replay(curves), tmp_path / "labelled.jsonl"
    solutions = write_jsonl(tmp_path / "solutions.jsonl", replay.solutions())
    with replay.served() as (server, model):
        command = ("rollout", *model, "--retries", 0, "--batch-size", 1, solutions, "-o", output)
        answer = server.answer
        server.answer = lambda body: (401, {}) if 5 in replay.spent else answer(body)
        run(*command, status=1)
        server.answer = answer
        assert "done before resuming" in run(*command).stderr
    for field in ("step_values", "step_rollouts", "step_values_label"):
        assert [r[field] for r in read_jsonl(output)] == [r[field] for r in Replay(curves).in_process()]


def test_a_reward_model_scores_every_record_that_is_written(policy, prm, problems):
    flags = ("-m", policy, *CPU, "--max-tokens", 48, "--limit", 3, "--keep-rollouts", problems)
    records = run("rollout", *flags, "--reward-model", prm).records
    assert all(len(each["step_scores"]) == len(each["steps"]) and "step_values_label" in each for each in records)
    assert [each["first_error"] for each in pprmctl.label(records)] == verdicts(records)


def test_a_dry_run_loads_no_model_and_comes_near_the_real_cost_and_labels(policy, problems, tmp_path):
    flags = ("--max-tokens", 48, "--limit", 12, problems, "-o", tmp_path / "o")
    dry = ("rollout", "-m", "./absent", *flags, "--dry-run", "--solution-tokens", 28)
    outcome = run(*dry)
    estimate = outcome.result
    assert (estimate["problems"], estimate["tokens_without_searches"]) == (12, 12 * 8 * 28)
    assert not list(tmp_path.iterdir()) and "searches" not in outcome.stderr
    halved = run(*dry, "--budget", estimate["tokens"] // 2 + 1).result
    assert halved["problems"] == 6 and halved["labels"] == pytest.approx(estimate["labels"] / 2, abs=1)
    summary = run("rollout", "-m", policy, *CPU, "--batch-size", 256, *flags).stderr
    assert 0.4 < estimate["tokens"] / int(re.search(r"([\d,]+) tokens", summary)[1].replace(",", "")) < 2.5
    errors = sum(each.get("step_values_label", -1) >= 0 for each in read_jsonl(tmp_path / "o"))
    assert 0.4 < estimate["errors_located"] / errors < 2.5


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--locate", "bisect", "--confidence", 0.99], "--confidence has no effect without --locate adaptive"),
        (["--locate", "every", "--reward-model", "verify"], "--reward-model has no effect without --locate adaptive"),
        (["--no-spread"], "has no effect without --locate bisect or --locate every"),
        (["--locate", "bisect", "--searches", 0, "--q-alpha", 0.3], "--q-alpha has no effect without --searches above"),
        (["--solution-tokens", 28], "--solution-tokens has no effect without --dry-run"),
    ],
)
def test_a_flag_that_cannot_affect_the_search_is_refused(flags, complaint):
    assert complaint in run("rollout", "-m", "./absent", *flags, feed=[PROBLEM], status=2).stderr
