"""95% intervals by the bootstrap, with a fixed seed so that a result is the same on every run.

scipy.stats.bootstrap gives the same figures, but takes five times as long, and importing it doubles the start-up of an
evaluation (0.6 s to 1.3 s).
"""

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
_Array = NDArray[np.float64]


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
