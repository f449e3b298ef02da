"""Advantages, pair losses, the contest of self-play and the warnings, against values worked without the code."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pprmctl.signals.checker import verify_solutions
from pprmctl.signals.comparer import BradleyTerry
from pprmctl.training.policy.offline.pair_training import chances_of_winning, dpo_loss, ipo_loss, sppo_loss
from pprmctl.training.policy.online.advantages import outcome_advantages, reward_matrix, step_advantages
from pprmctl.training.policy.online.online_training import group_advantages
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.run import Passes, Schedule
from pprmctl.training.policy.self_play.winners import best_and_worst, strength
from pprmctl.training.policy.settings import UpdateSettings
from tests.support.policy_runs import GROUPS, ONLINE


def _flat(rows):
    return [value for row in rows for value in row]


@pytest.mark.parametrize(
    ("algo", "expected"),
    [
        ("grpo-p", [0.4167, -0.0749, -0.3418]),
        ("grpo", [1.0911, -0.2182, -0.8729]),  # the mean is 1/3, and the deviation sqrt(7/3)
        ("rloo", [2.5, -0.5, -2]),
        ("remax", [3, 1, 0]),
    ],
)
def test_one_step(algo, expected):
    assert _flat(step_advantages(algo, [[2], [0], [-1]])) == pytest.approx(expected, abs=1e-4)


def test_a_solution_that_has_ended_keeps_its_last_reward():
    assert step_advantages("rloo", [[1], [0, 4, -2], [2, 1]]) == [
        pytest.approx(row) for row in ([0], [-1.5, 3, -3], [1.5, -1.5])
    ]


@given(GROUPS, st.floats(-50, 50))
def test_grpo_p_sums_to_zero_and_ignores_a_shift(group, shift):
    whole = reward_matrix(group).tolist()
    assert np.sum(step_advantages("grpo-p", whole), 0) == pytest.approx(0, abs=1e-9)
    shifted = [[reward + shift for reward in rewards] for rewards in group]
    assert _flat(step_advantages("grpo-p", shifted)) == pytest.approx(_flat(step_advantages("grpo-p", group)), abs=1e-9)


@pytest.mark.parametrize("algo", ONLINE)
def test_equal_rewards_give_no_advantage(algo):
    assert _flat(step_advantages(algo, [[0.1, 7.0]] * 3)) == pytest.approx([0] * 6, abs=1e-12)
    assert outcome_advantages(algo, [True] * 3) == outcome_advantages(algo, [None, None, False]) == [0] * 3
    assert _flat(step_advantages(algo, [[], [None]])) == [0, 0]


def test_what_was_not_scored():
    outcome_model, too_long, empty = [None, None, 3], [5, -1, None], []
    assert reward_matrix([outcome_model, too_long, empty, [-4, 0]]).tolist() == [
        [3, 3, 3],
        [5, -1, -4],
        [-4, -4, -4],
        [-4, 0, 0],
    ]


def test_credit():
    assert reward_matrix([[2, -1, 3, -2]], "min").tolist() == [[2, -1, -1, -2]]
    assert reward_matrix([[2, -1, 3, -2]], "worst").tolist() == [[-2] * 4]


@pytest.mark.parametrize("algo", ONLINE)
def test_padding_and_splitting_earn_an_advantage_unless_credit_is_worst(algo):
    honest = [3, -3]
    for credit in ("step", "min"):
        assert step_advantages(algo, [[3, 3, -3], honest, honest], credit)[0][1] > 0.4
    assert step_advantages(algo, [[3, 3, -3], honest, honest], "worst")[0] == [0, 0, 0]
    assert step_advantages(algo, [[3, -3, -3, -3], honest, honest])[0] == [0] * 4, "rewards are never summed"


@given(GROUPS, st.sampled_from(ONLINE), st.integers(0, 5), st.floats(-30, 30))
def test_with_worst_credit_no_added_step_raises_an_advantage(group, algo, place, reward):
    padded = [[*group[0][:place], reward, *group[0][place:]], *group[1:]]
    before, after = (step_advantages(algo, rewards, "worst")[0] for rewards in (group, padded))
    assert max(after) <= min(before) + 1e-6 or (algo == "grpo" and before == [0] * len(before))


def test_the_final_answer_alone_and_beside_step_rewards():
    assert outcome_advantages("rloo", [True, None, False, False]) == pytest.approx([1, 0, -0.5, -0.5])
    group = [
        {"steps": ["a", "b"], "step_rewards": [1, 0], "correct": True},
        {"steps": ["a"], "step_rewards": [3], "correct": False},
        {"steps": [], "step_rewards": [], "correct": None},
    ]
    greedy = {"steps": ["a"], "step_rewards": [2], "correct": True}
    found = group_advantages(group, [greedy], Online(algo="remax", outcome_weight=4, credit="step"))
    assert found == [[-1 + 2, -2 + 2], [1 - 2], [-2]]


def test_pair_losses():
    log_ratios = torch.tensor([[1.0, -2.0], [0.0, 0.0]])
    assert dpo_loss(log_ratios, 0.5).tolist() == pytest.approx([math.log(1 + math.exp(-1.5)), math.log(2)])
    lengths = torch.tensor([[2.0, 4.0], [1.0, 1.0]])
    assert ipo_loss(log_ratios, lengths, 0.1).tolist() == pytest.approx([(1 - 5) ** 2, 25])
    odds = torch.tensor([[0.9, 0.2], [1.0, 0.0]])
    assert sppo_loss(log_ratios, odds, 10).tolist() == pytest.approx([(3**2 + 1**2) / 2, 25])
    assert chances_of_winning(0.9, 0.2) == (0.9, 0.2)
    assert chances_of_winning(0.25, 0.0) == (0.625, 0.375)
    assert chances_of_winning(None, 0.0) == (1, 0)


def test_chances_of_winning_count_a_solution_against_itself():
    assert BradleyTerry(float).win_rates([math.log(3), 0, -math.inf]) == pytest.approx(
        [(0.5 + 0.75 + 1) / 3, (0.25 + 0.5 + 1) / 3, 0.5 / 3]
    )


def _verified(*texts):
    common = {"problem_id": "p", "problem": "Add 7, 5 and 3.", "finish": "stop", "final_answer": "15"}
    return verify_solutions([{**common, "id": str(i), "steps": text.split("|")} for i, text in enumerate(texts)])


def test_a_solution_wins_neither_by_claiming_nothing_nor_by_padding():
    right, wrong = r"7 + 5 = 12|12 + 3 = 15|\boxed{15}", r"7 + 5 = 13|13 + 3 = 16|\boxed{16}"
    solutions = _verified(r"\boxed{15}", wrong, "1 + 1 = 2|Let us see.|" + right, right, right)
    silent, failed, padded, plain, _ = map(strength, solutions)
    assert silent == failed == -math.inf < padded <= plain
    assert strength({**solutions[-1], "final_answer": None}) == -math.inf
    assert best_and_worst(_verified(r"\boxed{15}", wrong)) is best_and_worst(_verified(right, right)) is None
    pair = best_and_worst(_verified(wrong, right))
    assert (pair["chosen"][0], pair["chosen_value"], pair["rejected_value"]) == ("7 + 5 = 12", 0.75, 0.25)
    filtered = best_and_worst(_verified(wrong, right), lambda _: [0, 1])
    assert (len(filtered["chosen"]), filtered["chosen_finish"], pair["chosen_finish"]) == (2, "filtered", "stop")
    assert best_and_worst(_verified(wrong, right), lambda _: []) is None


def test_by_a_reward_model_a_solution_without_an_answer_loses_and_a_tie_goes_to_the_earliest():
    def sides(*rated):
        common = {"problem_id": "p", "problem": "p", "finish": "stop"}
        pair = best_and_worst(
            [
                {**common, "steps": [str(index)] * 2, "final_answer": answer, "step_rewards": rewards}
                for index, (answer, rewards) in enumerate(rated)
            ]
        )
        return pair and (int(pair["chosen"][0]), int(pair["rejected"][0]))

    assert sides(("1", [-2, 9]), (None, [5, 5]), ("1", [0, 0])) == (2, 1)
    assert sides(("1", [-2, 9]), ("1", [0, 1]), ("1", [-2, 0]), ("1", [0, 9])) == (1, 0)
    assert sides(("1", [0, 1]), ("1", [0, 9])) is sides((None, [0, 0]), (None, [5, 5])) is None


def test_every_example_comes_once_an_epoch():
    schedule = Schedule.of(10, UpdateSettings(batch_size=4, epochs=2))
    seen = _flat(schedule.batch(update) for update in range(schedule.updates))
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10)) and seen[:10] != seen[10:]
    assert Passes.of(1024, 3, 4) == Passes(86, 4) and Passes.of(10, 1, 4) == Passes(3, 4)
