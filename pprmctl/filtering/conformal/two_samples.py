"""Tests of whether new solutions are exchangeable with a calibration's. Each is exact, however few there are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pprmctl.filtering.conformal.traits import Histogram

_BINS = 20
_BATCHES, _SHUFFLES_A_BATCH = 40, 500


class Gap(NamedTuple):
    """Where two histograms differ most: by how much, at which value, and the share of each that is at most that."""

    size: float
    value: float
    shares: tuple[float, float]


def _counts_up_to(histogram: Histogram, limits: ArrayLike) -> NDArray[np.int64]:
    values = sorted(histogram)
    return np.cumsum([0, *(histogram[value] for value in values)])[np.searchsorted(values, limits, side="right")]


def widest_gap(first: Histogram, second: Histogram, slack: float = 0, ratio: float = 1) -> Gap:
    """Returns the Kolmogorov-Smirnov distance that is left if any value x may move as far as `ratio` x + `slack`."""
    values = np.array(sorted({*first, *second}))
    exact, moved = (
        np.array([_counts_up_to(each, limits) / sum(each.values()) for each in (first, second)])
        for limits in (values, values * ratio + slack + 1e-9)
    )
    gaps = (exact - moved[::-1]).max(axis=0)
    at = gaps.argmax()
    return Gap(float(gaps[at]), float(values[at]), (float(exact[0, at]), float(exact[1, at])))


def differ(first: Histogram, second: Histogram, level: float) -> bool:
    """Says whether two samples differ at a significance level, by a permutation test of Anderson and Darling's sum.

    That sum notices a shifted centre almost as well as a sum of ranks does, and also a changed spread or tail. scipy's
    version needs the samples themselves, and takes seconds to shuffle them.
    """
    values, size = sorted({*first, *second}), sum(second.values())
    own, others = _counts_up_to(second, values), _counts_up_to(first, values)
    pooled, total = own + others, own[-1] + others[-1]
    # The bins follow from the pooled sample alone, so that shuffling leaves them as they are.
    at = np.searchsorted(pooled, np.arange(1, _BINS) * total / _BINS)
    cuts = np.intersect1d([*at, *(at - 1)], range(len(values) - 1)).astype(int)
    cuts = cuts[np.unique(pooled[cuts] * _BINS // total, return_index=True)[1]]
    below = pooled[cuts]
    bins = np.diff([0, *below, total])
    weights = (bins[:-1] + bins[1:]) / (below * (total - below))

    def distance(counts: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.asarray((counts - below * size / total) ** 2 @ weights)

    observed, generator, as_far = distance(own[cuts]) * (1 - 1e-9), np.random.default_rng(0), 1
    for _ in range(_BATCHES):
        shuffled = generator.multivariate_hypergeometric(bins, size, _SHUFFLES_A_BATCH).cumsum(axis=1)[:, :-1]
        as_far += int((distance(shuffled) >= observed).sum())
        if as_far > level * (1 + _BATCHES * _SHUFFLES_A_BATCH):
            return False
    return True


def chance_of_misses(misses: int, solutions: int, rank: int, n: int, worst_rate: float) -> float:
    """Returns the chance of so many misses among new solutions, under the `rank`-th of n exchangeable scores.

    That threshold's own rate of misses has a beta distribution, which is wide if n is small. A rate above `worst_rate`
    is never excused as its bad luck.
    """
    from scipy.stats import betabinom, binom  # slow to import, and needed only once there are many misses

    lucky_or_not = betabinom.sf(misses - 1, solutions, rank, n + 1 - rank)
    return float(min(lucky_or_not, binom.sf(misses - 1, solutions, min(worst_rate, 1))))
