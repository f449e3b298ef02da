"""A step's risk (CCPO, Eq. 4), and the level at which it enters the filtered solution (Algorithm 1).

With c the signal, s(v) = (1 - beta) c(v) + beta x the mean of c over v's ancestors, and risk = 1 - s. The paper has one
symbol for consistency and for its opposite; we flip after the mean, since flipping first lets a bad premise vanish.
"""

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean

from pprmctl.filtering.graph.parents import Parents, ancestors, distances
from pprmctl.filtering.settings import AncestorMean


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
