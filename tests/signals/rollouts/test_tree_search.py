"""The tree search, against a simulated completer whose truth is known."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pprmctl.models.solver import Solution
from pprmctl.signals.rollouts.tree_search import exploration_bonus
from tests.support.completer import PROBLEM, Completer, first_slip, search


def test_the_exploration_bonus_by_hand():
    assert exploration_bonus(picks=3, all_picks=16, weight=0.125) == 0.125  # 0.125 x 4 / 4
    assert exploration_bonus(picks=0, all_picks=9, weight=0.5) == 1.5
    assert exploration_bonus(picks=0, all_picks=0, weight=0.125) == 0


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["bisect", "every"]))
def test_search_invariants(seed, locate):
    completer, tally = Completer(seed), Counter()
    records = search(completer, tally=tally, searches=10, locate=locate)
    assert records == search(Completer(seed), searches=10, locate=locate)
    assert len(completer.calls) == len(set(completer.calls)), "a state was estimated twice"
    assert len({record["id"] for record in records}) == len(records)
    roots = [record for record in records if record["branch"] == 0]
    assert len(roots) == 16
    values = {}
    for record in records:
        assert record["root_value"] == sum(root["correct"] for root in roots) / 16
        assert (record["topic"], record["step_values"][-1]) == ("kept", record["correct"])
        for depth, value in enumerate(record["step_values"], 1):
            assert values.setdefault(tuple(record["steps"][:depth]), value) == value
            assert record["step_rollouts"][depth - 1] == (16 if value is not None and depth < 8 else 0)
    searched = {tuple(r["steps"]) for r in records if not r["correct"] and r["branch"]}
    assert len(searched) <= tally["searches"] <= 10
    for steps in searched:
        error = first_slip(steps)
        assert values[steps[: error + 1]] == 0
        assert error == 0 or values[steps[:error]] > 0
        assert any(state[:-1] == steps[:error] and value for state, value in values.items()), "no sibling"


def test_no_wrong_rollout_is_taken_twice():
    tally = Counter()
    records = search(Completer(depth=3, slip=0.2), tally=tally, k=4, searches=1000, keep_rollouts=True)
    value = {tuple(r["steps"][:d]): v for r in records for d, v in enumerate([r["root_value"], *r["step_values"]])}
    eligible = {tuple(r["steps"]) for r in records if not r["correct"] and value[tuple(r["steps"][: r["branch"]])]}
    assert 1 < tally["searches"] == len(eligible) < 1000


class Scripted(Completer):
    """Gives each state the rollouts in a table, as (next steps, tokens)."""

    def __init__(self, table):
        super().__init__()
        self.table = table

    def _solution(self, prefix, index):
        steps, tokens = self.table.get(prefix, [(("slip",), 1)] * 4)[index]
        return Solution((*prefix, *steps), len(prefix), tokens, "stop", self._grade((*prefix, *steps)))


@pytest.mark.parametrize(("tokens", "second"), [(400, ("fine", "slip c")), (600, ("slip b",))])
def test_selection_weighs_value_length_and_exploration(tokens, second):
    # After the shortest wrong root rollout, the next scores 0.5^0.5 x 0.9^(100/500) + 0.125/2 = 0.7548. The one below
    # "fine" scores 0.5^0.5 x 0.9^(tokens/500) + 0.125, which is 0.7749 at 400 tokens and 0.7481 at 600.
    right = (("fine", "fine"), 5)
    table = {
        (): [(("slip b", "x"), 100), (("slip a", "x"), 50), right, right],
        ("fine",): [(("slip c", "x"), tokens), (("slip d", "x"), 900), (("fine",), 5), (("fine",), 5)],
    }
    completer = Scripted(table)
    search(completer, k=4, searches=2)
    assert [state for state, _ in completer.calls] == [(), ("slip a",), ("fine",), second]


@pytest.mark.parametrize(("slip", "counted"), [(0, "problems always solved"), (1, "problems never solved")])
def test_a_problem_without_mixed_samples_is_not_searched(slip, counted):
    completer, tally = Completer(slip=slip), Counter()
    assert len(search(completer, tally=tally)) == 16
    assert (len(completer.calls), tally[counted]) == (1, 1)


def test_ungraded_rollouts_count_in_neither_part():
    records = search(Completer(ungraded=0.4), searches=0)
    verdicts = Counter(record["correct"] for record in records)
    assert verdicts[None] and records[0]["root_value"] == verdicts[True] / (verdicts[True] + verdicts[False])
    assert all(record["step_values"][-1] is None for record in records if record["correct"] is None)


@settings(max_examples=25)
@given(st.integers(96, 9000), st.sampled_from(["bisect", "every"]))
def test_the_token_budget_is_never_passed_and_changes_no_value(budget, locate):
    completer, tally = Completer(), Counter()
    records = search(completer, tally=tally, max_tokens_per_problem=budget, locate=locate)
    assert budget - completer.max_tokens < completer.spent <= budget
    assert tally["problems stopped by the token budget"] == 1
    assert {count for record in records for count in record["step_rollouts"]} <= {0, 16}


def _given(error, depth=16):
    steps = [f"{'slip' if index == error else 'fine'} given" for index in range(depth)]
    return {**PROBLEM, "id": f"given {error}", "problem_id": "p", "steps": steps, "note": error}


@pytest.mark.parametrize("error", range(16))
def test_bisection_finds_the_error_of_a_given_solution_in_four_probes(error):
    completer = Completer(depth=16, slip=0.02)
    (record,) = search(completer, [_given(error)])
    assert (record["step_values"].index(0), record["note"], record["id"]) == (error, error, f"given {error}")
    assert len(completer.calls) == 1 + 4


def test_every_labels_all_steps_and_solutions_share_their_estimates():
    completer = Completer(depth=16, slip=0.02)
    records = search(completer, [_given(-1), _given(14)], locate="every")
    assert all(None not in record["step_values"] for record in records)
    assert len(completer.calls) == 1 + 15 + 1


def test_given_solutions_get_siblings_on_request():
    wrong, _, sibling = search(Completer(depth=16, slip=0.02), [_given(5), _given(-1)], siblings=True)
    assert (sibling["steps"][:5], sibling["branch"]) == (wrong["steps"][:5], 5)
    assert sibling["step_values"][5] > 0 and (sibling["topic"], "note" in sibling) == ("kept", False)


def test_a_state_too_long_to_continue_is_unknown_not_wrong():
    tally = Counter()
    (record,) = search(Completer(depth=16, slip=0.02, longest_prefix=9), [_given(14)], tally)
    assert record["step_values"].index(0) == 15
    assert tally["states too long to continue"] == 1


def test_an_empty_gold_answer_costs_nothing():
    completer, tally = Completer(), Counter()
    assert search(completer, [{**PROBLEM, "answer": ""}], tally) == completer.calls == []
    assert tally["problems without a gold answer"] == 1
