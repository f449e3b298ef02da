"""The conformal threshold (CCPO, Definition 4 and Theorem 1).

A labelled solution's score is the level at which its first unsound step would enter. The threshold is the
floor(alpha (n + 1))-th smallest of n scores, and a step is kept if it enters below it. A new solution that is
exchangeable with those n then keeps an unsound step with probability at most alpha.

Signals tie often, so a level is compared together with a hash of its solution's id, here and only here: calibrating
with the hash and filtering without it, or the reverse, breaks the guarantee.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from pprmctl.errors import PprmctlError
from pprmctl.hashing import digest


class Level(NamedTuple):
    """A risk paired with a tie-breaking hash, and ordered by risk first."""

    risk: float
    tie_break: str


def tie_break(solution_id: object) -> str:
    """Returns the hash of a solution's id that orders solutions of equal risk."""
    return digest("tie", str(solution_id))


def nonconformity_score(levels: Sequence[float], sound: Sequence[bool]) -> float:
    """Returns the nonconformity score: the lowest entry level of an unsound step; infinite if none can enter."""
    return min((level for level, good in zip(levels, sound, strict=True) if not good), default=math.inf)


def threshold_rank(alpha: float, n: int) -> int:
    """Returns the threshold's 1-based rank among n scores, floor(alpha (n + 1)); 0 if n is too small."""
    return math.floor(Fraction(str(alpha)) * (n + 1))  # exact, since 0.29 x 100 is below 29 in floats


def min_calibration_size(alpha: float) -> int:
    """Returns the smallest calibration set size that gives a threshold at this alpha."""
    return math.ceil(1 / Fraction(str(alpha))) - 1


def conformal_threshold(scores: Sequence[Level], alpha: float) -> Level:
    """Returns the split-conformal threshold for calibration scores; raises if there are too few for alpha."""
    if not (rank := threshold_rank(alpha, len(scores))):
        raise PprmctlError(
            f"alpha {alpha:g} needs labelled solutions of at least {min_calibration_size(alpha):,} different problems, "
            f"and there are {len(scores):,}; label more, or raise `alpha=`"
        )
    return sorted(scores)[rank - 1]


def kept_steps(levels: Sequence[float], tie: str, threshold: Level) -> list[int]:
    """Returns the indices of the steps whose entry level, paired with `tie`, is finite and below the threshold."""
    return [step for step, level in enumerate(levels) if level < math.inf and Level(level, tie) < threshold]
