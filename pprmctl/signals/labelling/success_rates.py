"""What rollouts say about a solution's first error.

State k is the problem with the solution's first k steps. Rollouts succeed at some rate from the states up to a *drop*,
and at a share of that rate from those after it. Neither is known, so all is summed over a grid of both. The drop is at
the first error most of the time. Otherwise it lies anywhere: a model may mend a slip, or be lost before it errs.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from pprmctl.signals.labelling.positions import Array

# Each grid maps its values to their prior weights.
_RATES_BEFORE = {0.01: 3, 0.05: 2, 0.15: 2, 0.3: 2, 0.5: 2, 0.7: 2, 0.9: 2}
_SHARES_AFTER = {0.01: 8, 0.1: 7, 0.4: 5}
# A state's own rate scatters around the common one, as a Beta distribution with this sum of parameters.
_STEADINESS = {4.0: 1, 40.0: 1}
_DROP_IS_ELSEWHERE = 0.3


@dataclass(frozen=True)
class RolloutCounts:
    """The graded rollouts from each state of a solution, from the bare problem to the whole solution."""

    successes: Array
    failures: Array


@cache
def _grid(guess_rate: float) -> tuple[Array, Array, Array, Array]:
    """The rates before and after the drop, the steadiness and the log of the weight. A model may or may not guess."""
    grids = _RATES_BEFORE.items(), _SHARES_AFTER.items(), _STEADINESS.items(), sorted({0.0, guess_rate})
    rows = [
        (floor + (1 - floor) * rate, floor + (1 - floor) * rate * share, steadiness, first * second * third)
        for (rate, first), (share, second), (steadiness, third), floor in product(*grids)
    ]
    before, after, steadiness, weights = np.array(rows).T
    return before, after, steadiness, np.log(weights)


class RateModel:
    """Weighs one solution's rollouts. `usual` has the chance of each position before any rater has been heard."""

    def __init__(self, counts: RolloutCounts, usual: Array, guess_rate: float) -> None:
        self._counts, self._usual = counts, usual
        self._before, self._after, self._steadiness, log_weights = _grid(guess_rate)
        before, after = self._log_likelihoods(self._before), self._log_likelihoods(self._after)
        logs = np.cumsum(before - after, axis=0) + after.sum(axis=0) + log_weights
        # A row for each position of the drop, and a column for each point of the grid.
        self._weights = np.exp(logs - logs.max())
        self.drop_likelihood: Array = self._weights.sum(axis=1)
        self.likelihood = self._by_error(self.drop_likelihood)

    def _log_likelihoods(self, rates: Array) -> Array:
        """The beta-binomial likelihood of each state's counts, under each of the rates."""
        alpha, beta = rates * self._steadiness, (1 - rates) * self._steadiness
        logs: Array = betaln(alpha + self._counts.successes[:, None], beta + self._counts.failures[:, None])
        return logs - betaln(alpha, beta)

    def _by_error(self, by_drop: Array) -> Array:
        """Turns weights for each position of the drop, in the last axis, into those for each position of the error."""
        return (1 - _DROP_IS_ELSEWHERE) * by_drop + _DROP_IS_ELSEWHERE * (by_drop @ self._usual)[..., None]

    def next_successes(self, states: NDArray[np.intp]) -> Array:
        """Returns the chance that the next rollout succeeds: a row for each of the states, by position of the error."""
        successes, failures = self._counts.successes[states, None], self._counts.failures[states, None]
        before, after = (
            (successes + rates * self._steadiness) / (successes + failures + self._steadiness) @ self._weights.T
            for rates in (self._before, self._after)
        )
        is_before = states[:, None] <= np.arange(len(self._usual))
        return self._by_error(np.where(is_before, before, after)) / self.likelihood

    def best_accuracy(self, prior: Array) -> float:
        """Returns how often the label would be right if endless rollouts showed the drop, given the other evidence."""
        elsewhere = _DROP_IS_ELSEWHERE * self._usual
        best = np.maximum(prior * (1 - _DROP_IS_ELSEWHERE + elsewhere), prior.max() * elsewhere)
        return float(best @ self.drop_likelihood / (prior @ self.likelihood))
