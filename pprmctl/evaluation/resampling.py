"""95% intervals and paired tests by resampling, with a fixed seed so that a result is the same on every run.

scipy.stats.bootstrap gives the same figures, but takes five times as long, and importing it doubles the start-up of an
evaluation (0.6 s to 1.3 s).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.records.fields import Record

RESAMPLES = 2000
_Array = NDArray[np.float64]
# The headline figure from each stratum's mean, for many resamples at once; None if the strata cannot give it.
Headline = Callable[[dict[Any, _Array]], _Array | None]
# An item's success; or several counts, for a figure that pools them. A stratum's mean then has a column for each.
ItemOutcome = float | tuple[float, ...]


def central_interval(draws: _Array) -> list[float]:
    """Returns the 2.5th and 97.5th percentiles of bootstrap draws."""
    return [float(bound) for bound in np.quantile(draws, [0.025, 0.975])]


def unseen_rates(generator: np.random.Generator, size: int) -> _Array:
    """Draws rates for an event seen in none of `size` items. Their 97.5th percentile is the exact binomial bound."""
    shares = generator.permutation(np.linspace(0, 1, RESAMPLES, endpoint=False))
    return np.where(shares < 0.5, 0, 1 - (1 - shares) ** (1 / size))


def rate_interval(draws: _Array, size: int) -> list[float]:
    """Returns a rate's 95% interval: by percentiles, or the exact binomial one if all `size` items agree."""
    low, high = central_interval(draws)
    unseen = 1 - 0.025 ** (1 / size)
    return [0.0, unseen] if high == 0 else [1 - unseen, 1.0] if low == 1 else [low, high]


def resampled_sums(values: NDArray[np.number]) -> _Array:
    """Resamples the rows (problems) with replacement, and returns the column sums of each resample."""
    generator, rows = np.random.default_rng(0), len(values)
    return np.array(
        [np.bincount(generator.integers(rows, size=rows), minlength=rows) @ values for _ in range(RESAMPLES)]
    )


def mean_intervals(values: _Array) -> list[list[float]]:
    """Returns a 95% bootstrap interval for the mean of each column."""
    return [rate_interval(column / len(values), len(values)) for column in resampled_sums(values).T]


def mean_of_strata(means: dict[Any, _Array]) -> _Array | None:
    """Averages the strata's means with equal weights (a macro average)."""
    return np.mean(list(means.values()), axis=0) if means else None


@dataclass
class Evaluation:
    """One run's result. `outcomes` holds each item's stratum and success, under a key that other runs share."""

    result: dict[str, Any]
    outcomes: dict[str, tuple[Hashable, ItemOutcome]]
    headline: Headline = mean_of_strata
    predictions: list[Record] = field(default_factory=list)
    # For a plot: a curve's name, its x values and its y values.
    curves: dict[str, tuple[list[float], list[float]]] = field(default_factory=dict)


def paired_test(run: Evaluation, baseline: Evaluation) -> dict[str, Any]:
    """Compares two runs on the items that they share: the difference, its 95% interval and a two-sided p-value."""
    # Items with the same two outcomes are interchangeable, so a resample draws one count for each such kind. scipy's
    # bootstrap and permutation_test draw items: 1.8 s against 0.01 s for 3,400, and other figures for the same seed.
    kinds: dict[Hashable, Counter[tuple[ItemOutcome, ItemOutcome]]] = defaultdict(Counter)
    for key in run.outcomes.keys() & baseline.outcomes.keys():
        kinds[run.outcomes[key][0]][run.outcomes[key][1], baseline.outcomes[key][1]] += 1
    generator, sides = np.random.default_rng(0), {}
    for stratum in sorted(kinds, key=str):
        ordered = sorted(kinds[stratum])
        pairs, counts = np.array(ordered), np.array([kinds[stratum][kind] for kind in ordered])
        resampled = generator.multinomial(counts.sum(), counts / counts.sum(), RESAMPLES)
        swapped = generator.binomial(counts, 0.5, (RESAMPLES, len(counts)))
        permuted = np.tensordot(counts - swapped, pairs, 1) + np.tensordot(swapped, pairs[:, ::-1], 1)
        sides[stratum] = np.concatenate([np.tensordot([counts, *resampled], pairs, 1), permuted]) / counts.sum()
    own, other = (run.headline({stratum: means[:, side] for stratum, means in sides.items()}) for side in (0, 1))
    shared = sum(counts.total() for counts in kinds.values())
    if own is None or other is None:
        return {"items": shared, "difference": None, "difference_interval": None, "p_value": None}
    [observed], bootstrap, null = np.split(own - other, [1, 1 + RESAMPLES])
    return {
        "items": shared,
        "difference": float(observed),
        "difference_interval": central_interval(bootstrap),
        "p_value": float((1 + np.sum(abs(null) >= abs(observed) - 1e-12)) / (1 + RESAMPLES)),
    }


def side_by_side(runs: dict[str, Evaluation]) -> dict[str, Any]:
    """Lists the runs' results and tests each later run against the first. A single run's result is returned as is."""
    (first, baseline), *others = runs.items()
    if not others:
        return baseline.result
    return {
        "runs": [{"name": name, **run.result} for name, run in runs.items()],
        "comparisons": [{"name": name, "against": first, **paired_test(run, baseline)} for name, run in others],
    }
