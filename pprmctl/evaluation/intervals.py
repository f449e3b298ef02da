"""95% intervals by the bootstrap, with a fixed seed so that a result is the same on every run."""

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
_Array = NDArray[np.float64]


def central_interval(draws: _Array) -> list[float]:
    return [float(bound) for bound in np.quantile(draws, [0.025, 0.975])]


def unseen_rates(generator: np.random.Generator, size: int) -> _Array:
    """Stands in for resamples of what happened to none of `size` items; its 97.5% point is the exact bound."""
    shares = generator.permutation(np.linspace(0, 1, RESAMPLES, endpoint=False))
    return np.where(shares < 0.5, 0, 1 - (1 - shares) ** (1 / size))


def rate_interval(draws: _Array, size: int) -> list[float]:
    """Where all `size` items agree, resampling shows no doubt at all; the exact binomial bound stands in."""
    low, high = central_interval(draws)
    unseen = 1 - 0.025 ** (1 / size)
    return [0.0, unseen] if high == 0 else [1 - unseen, 1.0] if low == 1 else [low, high]


def mean_intervals(values: _Array) -> list[list[float]]:
    """An interval for the mean of each column, resampling the rows (problems)."""
    generator, rows = np.random.default_rng(0), len(values)
    means = np.array(
        [np.bincount(generator.integers(rows, size=rows), minlength=rows) @ values for _ in range(RESAMPLES)]
    )
    return [rate_interval(column / rows, rows) for column in means.T]
