"""Plans the rollouts of `locate='adaptive'`: which state of a solution to probe next, and when to stop.

The belief about the first error is that of `label`. Each probe goes to the state whose next rollout says most about
that position for its tokens.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from pprmctl.signals.labelling.evidence import Evidence
from pprmctl.signals.labelling.positions import Array, normalised
from pprmctl.signals.labelling.success_rates import RateModel, RolloutCounts
from pprmctl.signals.settings import SearchSettings

# What a probe costs beyond the text that it writes, as a share of the whole solution: its prompt must be read.
_OVERHEAD = 0.05
# A probe must be expected to bring this many nats of information for the tokens of a whole solution.
_PRICE = 0.003
# A search may cost as much as this many times -k whole solutions.
_COST_LIMIT = 4
# A long solution has only this many states weighed in a round, which lie where the error is likely.
_CANDIDATES = 32


def _entropy(chances: Array) -> Array:
    nats: Array = entr(chances) + entr(np.maximum(1 - chances, 0))
    return nats


def information(successes: Array, chances: Array) -> Array:
    """Returns the mutual information between a rollout's outcome and the error's position, in nats.

    `successes` has a row for each state, with its chance of success under each position. `chances` has the positions'.
    """
    return _entropy(successes @ chances) - _entropy(successes) @ chances


class ProbePlan:
    """Chooses the probes of one solution. `evidence` is all that is known of it apart from this search's rollouts."""

    def __init__(self, evidence: Evidence, settings: SearchSettings) -> None:
        self._settings, self._guess_rate = settings, evidence.guess_rate
        self._prior, self._usual = evidence.chances(), evidence.usual_chances()
        sizes = np.array(evidence.lengths) + 1.0
        self._costs = np.cumsum(sizes[::-1])[::-1] / sizes.sum() + _OVERHEAD
        # Where guesses succeed, each rollout says less, and so more of them are needed.
        effort = (1 - evidence.guess_rate) ** -4
        self._price, self._allowance = _PRICE / effort, _COST_LIMIT * settings.rollouts * effort
        self._open_states = len(sizes)

    def pay_for(self, state: int, *, is_too_long: bool = False) -> None:
        """Takes note of a probe. If the state was too long to continue, it and all later ones are not tried again."""
        self._allowance -= self._settings.probe_size * self._costs[state]
        self._open_states = state if is_too_long else self._open_states

    def _candidates(self, chances: Array) -> NDArray[np.intp]:
        states = np.arange(self._open_states)
        if len(states) > _CANDIDATES:
            quantiles = np.searchsorted(np.cumsum(chances), (np.arange(_CANDIDATES // 2) + 0.5) / (_CANDIDATES // 2))
            states = np.intersect1d(states, [0, *quantiles, *(quantiles + 1)])
        return states

    def next_probe(self, counts: RolloutCounts) -> int | None:
        """Returns the number of steps in the state to probe, or None if more rollouts would not be worth their cost."""
        model = RateModel(counts, self._usual, self._guess_rate)
        chances = normalised(self._prior * model.likelihood)
        if self._allowance <= 0 or chances.max() >= self._settings.confidence * model.best_accuracy(self._prior):
            return None
        states = self._candidates(chances)
        worth = information(model.next_successes(states), chances) / self._costs[states]
        return int(states[worth.argmax()]) if worth.max(initial=0) >= self._price else None
