"""The probability of each position of a solution's first error, before any rollouts.

Every array over positions has an entry for each step, and a last one for "no error". A step's *hazard* is the chance
that it is wrong if the steps before it are sound.

The constants of this package were set on half of the solutions that `python -m tests.bench locating` measures, and on
published scores and our checks of other labelled solutions. Nothing is fitted to a user's data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

Array = NDArray[np.float64]

# Errors strike at a steady rate for each character, at which this share of solutions would reach their end.
_SURVIVAL = 0.2
# A first step often just restates the problem, so its characters count for less.
_FIRST_STEP_WEIGHT = 0.5
# The hazard of a step that nothing is known about. A rater's opinion is measured from here.
_USUAL_HAZARD = 0.1
# How often a faulty solution ends right all the same, where the answer cannot be guessed.
_RIGHT_DESPITE_AN_ERROR = 0.15
# How often a check fails on a step before the first error, at it, and after it.
_CHECK_FAILS = np.array([0.002, 0.2, 0.02])
# In place of 0, so that people's labels can overrule anything.
_NEXT_TO_NOTHING = 1e-30


def normalised(weights: Array) -> Array:
    """Scales weights so that they add up to 1, with none quite 0."""
    kept: Array = np.maximum(weights / weights.max(), _NEXT_TO_NOTHING)
    return kept / float(kept.sum())


def hazards_by_length(lengths: Sequence[int]) -> Array:
    """Returns each step's hazard when nothing is known but the characters in each step."""
    exposure = np.array(lengths, dtype=np.float64) + 1
    exposure[0] *= _FIRST_STEP_WEIGHT
    return -np.expm1(math.log(_SURVIVAL) * exposure / float(exposure.sum()))


def pooled_hazards(opinions: Array) -> Array:
    """Pools the hazards that raters give, a row for each rater, with NaN where one has no opinion.

    Their log-odds add up. Raters make much the same mistakes, so m of them count as the square root of m.
    """
    evidence = np.nansum(logit(opinions) - logit(_USUAL_HAZARD), axis=0)
    raters = np.maximum(np.isfinite(opinions).sum(axis=0), 1)
    hazards: Array = expit(logit(_USUAL_HAZARD) + evidence / np.sqrt(raters))
    return hazards


def position_chances(hazards: Array, faulty: float) -> Array:
    """Shares the chance `faulty` of any error among the steps, in proportion to (1 - h[0]) ... (1 - h[e-1]) h[e]."""
    logs = np.log(hazards) + np.cumsum([0, *np.log1p(-hazards[:-1])])
    return np.append(faulty * normalised(np.exp(logs - logs.max())), 1 - faulty)


def grade_likelihood(steps: int, correct: bool | None, guess_rate: float) -> Array:
    """Returns the grade's chance under each position. A wrong answer needs an error, and a right one may hide one."""
    if correct is None:
        return np.ones(steps + 1)
    lucky = guess_rate + (1 - guess_rate) * _RIGHT_DESPITE_AN_ERROR
    return np.append(np.full(steps, lucky if correct else 1 - lucky), float(correct))


def failed_check_likelihood(steps: int, failed: int) -> Array:
    """Returns the chance, under each position, that a check fails on this step."""
    return _CHECK_FAILS.take(1 + np.sign(failed - np.arange(steps + 1)))


def positions_left_by(labels: Sequence[float | None]) -> NDArray[np.bool_]:
    """Marks the positions that agree with people's labels: none at a right step, and none after a wrong one."""
    possible = np.array([label != 1 for label in (*labels, None)])
    if 0 in labels:
        possible[labels.index(0) + 1 :] = False
    return possible


@dataclass(frozen=True)
class Label:
    """Where a solution first goes wrong: a step from 0, or -1 for nowhere."""

    first_error: int
    probability: float
    # For each step, the chance that the solution is sound up to and including it.
    soundness: list[float]

    @classmethod
    def of(cls, chances: Array) -> "Label":
        """Names no error if the solution is more likely sound than not, and otherwise the likeliest step."""
        error = -1 if chances[-1] >= 0.5 else int(chances[:-1].argmax())
        later = np.cumsum(chances[::-1])[::-1][1:]
        return cls(error, round(float(chances[error]), 6), later.round(6).tolist())
