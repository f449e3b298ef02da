"""Step-level advantages (PPRM, Eq. 11 and 12), for the solutions of one problem.

The paper is silent on solutions of unequal length: here one that has ended keeps its last reward in later comparisons.
Arrays are (solutions, steps).

Comparing steps by index, as the paper's `step` and also `min` do, pays a solution for putting off its error, and `step`
pays for filler that is rated highly too. The credits that go by a solution's lowest reward do neither.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise as neighbours
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from pprmctl.signals.solution_reward import Standing
from pprmctl.training.policy.online.settings import Credit

Matrix = NDArray[np.float64]
Rewards = Sequence[float | None]

# Rewards that differ by less than this are equal but for float32's rounding, which standardising must not blow up.
_NO_SPREAD = 1e-5
# The least lead of each standing, in units of a right answer's. Answering at all is worth less, or guessing would pay.
_WORTH = {Standing.UNANSWERED: -0.25, Standing.IMPLIED: -0.125, Standing.STATED: 0.0, Standing.RIGHT: 1.0}


def pairwise(rewards: Matrix) -> Matrix:
    """Computes GRPO-P's advantage: the mean over the others of sigmoid(own - other's) - 1/2, by way of tanh."""
    leads: Matrix = np.tanh((rewards[:, None] - rewards[None]) / 2).sum(1)
    return leads / (2 * (len(rewards) - 1))


def standardised(rewards: Matrix) -> Matrix:
    """Computes GRPO's advantage: the rewards standardised within the group, at each step."""
    spread = rewards.std(0, ddof=1)
    scaled: Matrix = (rewards - rewards.mean(0)) / np.where(spread > _NO_SPREAD, spread, np.inf)
    return scaled


def leave_one_out(rewards: Matrix) -> Matrix:
    """Computes RLOO's advantage: each reward less the mean of the others."""
    centred: Matrix = rewards - rewards.mean(0)
    return centred * len(rewards) / (len(rewards) - 1)


def against_the_last(rewards: Matrix) -> Matrix:
    """Computes ReMax's advantage: each reward less that of the greedy solution, which is the last row."""
    leads: Matrix = rewards - rewards[-1]
    return leads


ESTIMATORS: dict[str, Callable[[Matrix], Matrix]] = {
    "grpo-p": pairwise,
    "grpo": standardised,
    "rloo": leave_one_out,
    "remax": against_the_last,
}


def _lowest(group: Sequence[Rewards]) -> float:
    return min((reward for rewards in group for reward in rewards if reward is not None), default=0.0)


def filled_rewards(rewards: Rewards, floor: float) -> list[float]:
    """Gives an unscored step the next reward, as an outcome model needs, or `floor` if none follows."""
    filled, following = [], floor
    for reward in reversed(rewards):
        following = following if reward is None else reward
        filled.append(following)
    return filled[::-1] or [floor]


def reward_matrix(group: Sequence[Rewards], credit: Credit = "step") -> Matrix:
    """Pads a group's rewards to one length. An empty solution and steps that were not read get the lowest one."""
    floor = _lowest(group)
    if credit == "until-error":  # or with an outcome model, the first step would pass for the error
        top = max((reward for rewards in group for reward in rewards if reward is not None), default=floor)
        group = [[*(top if reward is None else reward for reward in own[:-1]), *own[-1:]] for own in group]
    rows = [filled_rewards(rewards, floor) for rewards in group]
    width = max(map(len, rows))
    matrix: Matrix = np.array([row + row[-1:] * (width - len(row)) for row in rows], dtype=np.float64)
    if credit == "worst":
        return np.repeat(matrix.min(1, keepdims=True), width, 1)
    lowest_so_far: Matrix = np.minimum.accumulate(matrix, 1)
    return lowest_so_far if credit == "min" else matrix


def until_error(estimate: Callable[[Matrix], Matrix], rewards: Matrix) -> Matrix:
    """Computes each solution's advantage from its worst reward, less at each step what earlier steps already lost.

    So the steps after an error get nothing. What is subtracted depends only on the steps before, which makes it a
    baseline: the gradient is less noisy than the worst reward's alone, and padding earns no more than it does there.
    Sparing the steps before an error would not do, since it would pay to put the error off.
    """
    so_far = np.minimum.accumulate(rewards, 1)
    worst = so_far[:, -1:]
    own_row = np.eye(len(rewards), dtype=bool)[:, :, None]
    if_ended = np.array([estimate(np.where(own, so_far, worst))[row] for row, own in enumerate(own_row)])
    already_lost = np.pad(np.minimum(if_ended[:, :-1], 0), ((0, 0), (1, 0)))
    advantages: Matrix = if_ended[:, -1:] - already_lost
    return advantages


def step_advantages(algo: str, group: Sequence[Rewards], credit: Credit = "step") -> list[list[float]]:
    """Computes an advantage for each step. An empty solution has one, for its end token."""
    estimate, matrix = ESTIMATORS[algo], reward_matrix(group, credit)
    advantages = until_error(estimate, matrix) if credit == "until-error" else estimate(matrix)
    return [row[: len(rewards) or 1].tolist() for row, rewards in zip(advantages, group, strict=True)]


def with_unanswered_last(group: Sequence[Rewards], answered: Sequence[bool]) -> Sequence[Rewards]:
    """Gives the last step of a solution without an answer the group's lowest reward, if another solution has one.

    Otherwise a solution that pads until it is cut off would win, since it never reaches a step that could be wrong.
    """
    if not any(answered):
        return group
    floor = _lowest(group)
    return [own if has_answer else [*own[:-1], floor] for own, has_answer in zip(group, answered, strict=True)]


def outcome_advantages(algo: str, correct: Sequence[bool | None]) -> list[float]:
    """Computes advantages with 1 and 0 as the only rewards. A solution that could not be graded gets 0."""
    graded = [[float(value)] for value in correct if value is not None]
    if len(graded) < 2 or (algo == "remax" and correct[-1] is None):
        return [0.0] * len(correct)
    advantages = iter(step_advantages(algo, graded))
    return [0.0 if value is None else next(advantages)[0] for value in correct]


def outcome_leads(correct: Sequence[bool | None]) -> list[float]:
    """Computes what `outcome_weight` multiplies: correct, less the share correct among the graded solutions."""
    graded = [value for value in correct if value is not None]
    return [0.0 if value is None else value - sum(graded) / len(graded) for value in correct]


def outcome_first(
    algo: str, advantages: Sequence[Sequence[float]], standings: Sequence[Standing], lead: float
) -> list[list[float]]:
    """Shifts each solution's advantages, so that every step of a right one leads every step of the others by `lead`.

    Solutions with an answer lead those without one likewise. Those of one standing are shifted alike, so the rater
    still ranks them. The shifts have a mean of 0, unless under ReMax a solution would then gain although its
    standing is below that of the greedy one, which is the last, or lose although it is above.
    """
    steps: dict[Standing, list[float]] = {standing: [] for standing in sorted(standings)}
    for standing, own in zip(standings, advantages, strict=True):
        steps[standing] += own
    shifts = {min(steps): 0.0}
    for lower, higher in neighbours(steps):
        overlap = max(max(steps[lower]) - min(steps[higher]), 0.0)
        shifts[higher] = shifts[lower] + overlap + lead * (_WORTH[higher] - _WORTH[lower])
    baseline = fmean(map(shifts.__getitem__, standings))
    if algo == "remax":  # the greedy solution's own shift as the baseline would only ever punish, which learns less
        greedy = standings[-1]
        for other in steps.keys() - {greedy}:
            nearest = shifts[other] + (max if other < greedy else min)(steps[other])
            baseline = (max if other < greedy else min)(baseline, (nearest + shifts[greedy]) / 2)
    rows = zip(standings, advantages, strict=True)
    return [[value + shifts[standing] - baseline for value in own] for standing, own in rows]
