"""95% intervals by the bootstrap, with a fixed seed so that a result is the same on every run."""

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
_Array = NDArray[np.float64]


def central_interval(draws: _Array) -> list[float]:
    return [float(bound) for bound in np.quantile(draws, [0.025, 0.975])]


def mean_intervals(values: _Array) -> list[list[float]]:
    """An interval for the mean of each column, resampling the rows (problems)."""
    generator, rows = np.random.default_rng(0), len(values)
    means = np.array(
        [np.bincount(generator.integers(rows, size=rows), minlength=rows) @ values for _ in range(RESAMPLES)]
    )
    return [central_interval(column / rows) for column in means.T]
