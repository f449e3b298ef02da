"""What rollouts say about a solution's first error.

State k is the problem with the solution's first k steps. Rollouts succeed at some rate from the states up to a *drop*,
and at a share of that rate from those after it. Neither is known, so all is summed over a grid of both.

The drop need not be at the first error, since a model may mend a slip, or be lost before it errs. The more often a
problem is solved, the likelier the two are to coincide. Otherwise the drop lies anywhere.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from pprmctl.signals.labelling.positions import Array

# Each grid maps its values to their prior weights.
_RATES_BEFORE = {0.01: 3, 0.05: 2, 0.15: 2, 0.3: 2, 0.5: 2, 0.7: 2, 0.9: 2}
_SHARES_AFTER = {0.01: 8, 0.1: 7, 0.4: 5}
# A state's own rate scatters around the common one, as a Beta distribution with either sum of parameters.
_STEADINESS = (4.0, 40.0)
# The drop is at the first error with this chance, times the square root of the rate before it.
_DROP_IS_THE_ERROR = 0.9


@dataclass(frozen=True)
class RolloutCounts:
    """The graded rollouts from each state of a solution, from the bare problem to the whole solution."""

    successes: Array
    failures: Array

    @property
    def has_inner_states(self) -> bool:
        """Whether any rollout began after a step. Those from the bare problem say nothing about where an error is."""
        return bool((self.successes + self.failures)[1:].any())


class _Grid(NamedTuple):
    before: Array
    after: Array
    steadiness: Array
    weight: Array
    drop_is_the_error: Array


@cache
def _grid(guess_rate: float) -> _Grid:
    """A model may or may not guess, so each point comes with and without that floor under its rates."""
    grids = _RATES_BEFORE.items(), _SHARES_AFTER.items(), _STEADINESS, sorted({0.0, guess_rate})
    rows = [
        (rate, share, steadiness, floor, rate_weight * share_weight)
        for (rate, rate_weight), (share, share_weight), steadiness, floor in product(*grids)
    ]
    rates, shares, steadiness, floors, weights = np.array(rows).T
    before, after = (floors + (1 - floors) * each for each in (rates, rates * shares))
    return _Grid(before, after, steadiness, weights, _DROP_IS_THE_ERROR * np.sqrt(rates))


class RateModel:
    """Weighs one solution's rollouts. `usual` has the chance of each position before any rater has been heard.

    `likelihood` is that of the counts under each position of the first error, up to a factor.
    """

    def __init__(self, counts: RolloutCounts, usual: Array, guess_rate: float) -> None:
        self._counts, self._grid = counts, _grid(guess_rate)
        before, after = self._log_likelihoods(self._grid.before), self._log_likelihoods(self._grid.after)
        logs = np.cumsum(before - after, axis=0) + after.sum(axis=0)
        # A row for each position of the drop, and a column for each point of the grid.
        weights = np.exp(logs - logs.max()) * self._grid.weight
        self._at_the_error = weights * self._grid.drop_is_the_error
        self._anywhere = usual[:, None] * (weights - self._at_the_error)
        self.likelihood: Array = self._at_the_error.sum(axis=1) + self._anywhere.sum()

    def _log_likelihoods(self, rates: Array) -> Array:
        """The beta-binomial likelihood of each state's counts, under each of the rates."""
        alpha, beta = rates * self._grid.steadiness, (1 - rates) * self._grid.steadiness
        with_counts = betaln(alpha + self._counts.successes[:, None], beta + self._counts.failures[:, None])
        logs: Array = with_counts - betaln(alpha, beta)
        return logs

    def next_successes(self, states: NDArray[np.intp]) -> Array:
        """Returns the chance that the next rollout succeeds: a row for each of the states, by position of the error."""
        successes, failures = self._counts.successes[states, None], self._counts.failures[states, None]
        grid = self._grid
        before, after = (
            (successes + rates * grid.steadiness) / (successes + failures + grid.steadiness)
            for rates in (grid.before, grid.after)
        )
        is_before = states[:, None] <= np.arange(len(self.likelihood))
        at_the_error, anywhere = (
            np.where(is_before, before @ weights.T, after @ weights.T)
            for weights in (self._at_the_error, self._anywhere)
        )
        chances: Array = (at_the_error + anywhere.sum(axis=1, keepdims=True)) / self.likelihood
        return chances

    def best_accuracy(self, prior: Array) -> float:
        """Returns how often the label would be right if endless rollouts showed the drop, given the other evidence."""
        at_the_error, anywhere = self._at_the_error.sum(axis=1), self._anywhere.sum(axis=1)
        best = np.maximum(prior * (at_the_error + anywhere), prior.max() * anywhere)
        return float(best.sum() / (prior @ self.likelihood))
