"""The mathematics of the filter: a step's risk (CCPO, Eq. 4), and the threshold on it (Algorithm 1, Theorem 1).

With c the signal, s(v) = (1 - beta) c(v) + beta x the mean of c over v's ancestors, and risk = 1 - s. The paper has one
symbol for consistency and for its opposite; we flip after the mean, since flipping first lets a bad premise vanish.

A labelled solution's score is the level at which its first unsound step would enter. The threshold is the
floor(alpha (n + 1))-th smallest of n scores, and a step is kept if it enters below it. A new solution that is
exchangeable with those n then keeps an unsound step with probability at most alpha.

Signals tie often, so a level is compared together with a hash of its solution's id, here and only here: calibrating
with the hash and filtering without it, or the reverse, breaks the guarantee.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean, geometric_mean
from typing import NamedTuple

from pprmctl.errors import PprmctlError
from pprmctl.filtering.graph.parents import Parents, ancestors, distances
from pprmctl.filtering.settings import AncestorMean
from pprmctl.hashing import digest


def _harmonic_mean(values: Sequence[float]) -> float:
    return len(values) / sum(1 / value for value in values)


def _ancestor_means(values: Sequence[float], parents: Parents, mean: AncestorMean) -> list[float | None]:
    """None for a step without ancestors. Table 7 gives no weights for `weighted`; ours are 1 / distance."""
    if mean == "weighted":
        return [
            fmean([values[step] for step in above], [1 / edges for edges in above.values()]) if above else None
            for above in distances(parents)
        ]
    means: list[float | None] = []
    for above in ancestors(parents):
        ancestor_values = [values[step] for step in sorted(above)]
        if not ancestor_values:
            means.append(None)
        elif mean == "arithmetic":
            means.append(fmean(ancestor_values))
        elif 0 in ancestor_values:
            means.append(0.0)
        else:
            means.append(_harmonic_mean(ancestor_values) if mean == "harmonic" else geometric_mean(ancestor_values))
    return means


def blended_scores(
    values: Sequence[float | None], parents: Parents, beta: float = 0, mean: AncestorMean = "harmonic"
) -> list[float]:
    """Returns each step's score s (Eq. 4): its signal blended with its ancestors' mean. A null counts as 0."""
    own = [float(value or 0) for value in values]
    if beta == 0:
        return own
    above = _ancestor_means(own, parents, mean)
    return [c if m is None else (1 - beta) * c + beta * m for c, m in zip(own, above, strict=True)]


def step_risks(
    values: Sequence[float | None], parents: Parents, beta: float = 0, mean: AncestorMean = "harmonic"
) -> list[float]:
    """Returns each step's risk 1 - s; infinite if its own signal is 0 or null, so that no threshold keeps it."""
    scores = blended_scores(values, parents, beta, mean)
    return [1 - score if value else math.inf for value, score in zip(values, scores, strict=True)]


def entry_levels(risks: Sequence[float], parents: Parents) -> list[float]:
    """Returns the largest risk among each step and its ancestors: the level at which Algorithm 1 first keeps it."""
    levels: list[float] = []
    for risk, step_parents in zip(risks, parents, strict=True):
        levels.append(max([risk, *(levels[parent] for parent in step_parents)]))
    return levels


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
