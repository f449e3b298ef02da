"""Plans the rollouts of `locate='adaptive'`: which state to probe next, how many times, and when to stop.

The states before a solution's first error are sound, and each has a success rate of its own: that of the problem, or a
half of it, a quarter, and so on. The states from the error on have a rate at or below the threshold. The counts of
rollouts then give each position of the error a probability, and the search probes the state that is most in doubt.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

# A wrong state's rate is never taken to be exactly 0, so that one lucky rollout cannot outweigh every failure.
_LEAST_RESCUE = 0.002
# A problem that is seldom solved from its start may be solved more often from further in.
_LEAST_BASE_RATE = 0.25
# A round has as many rollouts as are expected to give this many successes, since those after a success are wasted.
_SUCCESSES_PER_ROUND = 0.25


@dataclass(frozen=True)
class _Rates:
    """A prior over one state's success rate."""

    rates: _Array
    weights: _Array

    def after(self, successes: _Array, failures: _Array) -> tuple[_Array, _Array]:
        """Returns each state's log-likelihood of its counts, and the chance that its next rollout succeeds."""
        logs = (
            np.log(self.weights) + np.outer(successes, np.log(self.rates)) + np.outer(failures, np.log1p(-self.rates))
        )
        total: _Array = np.logaddexp.reduce(logs, axis=1)
        return total, np.exp(logs - total[:, None]) @ self.rates


class ProbePlan:
    """The belief about one solution's first error, and the probes that it calls for.

    `costs` has the cost of a rollout from each state, as a share of a whole solution. `base_rate` is the problem's rate
    of success. A state takes at most `limit` rollouts, and a sound state's lowest rate is 2/`k` of the base rate.
    """

    def __init__(self, costs: Sequence[float], base_rate: float, threshold: float, k: int, limit: int) -> None:
        self._costs, self._threshold = np.array(costs), threshold
        self._successes, self._failures = np.zeros(len(costs)), np.zeros(len(costs))
        self._room = np.full(len(costs), limit)
        shares = 0.5 ** np.arange(max(int(math.log2(k)), 1))
        margin = max(base_rate - threshold, _LEAST_BASE_RATE * (1 - threshold))
        self._sound = _Rates(threshold + margin * shares, shares / shares.sum())
        self._wrong = _Rates(np.maximum(threshold * np.array([0.25, 0.75]), _LEAST_RESCUE), np.array([0.5, 0.5]))

    def observe(self, state: int, verdicts: Sequence[bool | None]) -> None:
        """Takes in the verdicts of new rollouts from a state. An ungraded one only uses up room."""
        self._successes[state] += verdicts.count(True)
        self._failures[state] += verdicts.count(False)
        self._room[state] = max(self._room[state] - len(verdicts), 0)

    def close_from(self, state: int) -> None:
        """Rules out probes of this state and of all later ones."""
        self._room[state:] = 0

    def positions(self) -> _Array:
        """Returns the probability that each state is the first wrong one, and last that none of them is."""
        counts = self._successes, self._failures
        logs = np.cumsum([0, *(self._sound.after(*counts)[0] - self._wrong.after(*counts)[0])])
        # The verdict must be a state whose share of successes is, or can still come to be, within the threshold.
        logs[:-1][self._successes > self._threshold * (self._successes + self._failures + self._room)] = -np.inf
        chances: _Array = np.exp(logs - np.logaddexp.reduce(logs))
        return chances

    def _can_be_verdict(self, state: int) -> bool:
        """Says whether a state's rollouts read as bad. The end of the states is known to be bad."""
        if state == len(self._costs):
            return True
        graded = self._successes[state] + self._failures[state]
        return bool(graded and self._successes[state] / graded <= self._threshold)

    def next_probe(self, confidence: float, least_size: int) -> tuple[int, int] | None:
        """Returns the state to probe and the number of rollouts, or None if the search is over.

        A state is in doubt while its less likely side, sound or wrong, has more than (1 - `confidence`) x its cost.
        So cheap states near the end are settled more firmly than dear ones.
        """
        positions = self.positions()
        wrong, allowed = positions.cumsum()[:-1], (1 - confidence) * self._costs
        doubt = np.minimum(wrong, 1 - wrong)
        if (in_doubt := (doubt > allowed) & (self._room > 0)).any():
            state = int(np.where(in_doubt, doubt / np.sqrt(self._costs), 0).argmax())
            size = self._round_size(state, wrong[state], allowed[state])
        else:
            state, size = int(positions.argmax()), 1
            if self._can_be_verdict(state) or not self._room[state]:
                return None
        return state, min(max(size, least_size), int(self._room[state]))

    def verdict(self) -> tuple[int | None, float]:
        """Returns the likeliest number of sound states, or None if no rollouts show it, and its probability."""
        positions = self.positions()
        best = int(positions.argmax())
        return best if self._can_be_verdict(best) else None, float(positions[best])

    def _round_size(self, state: int, wrong: float, allowed: float) -> int:
        """Sizes a round by the chance of a success, but to no more failures than would remove the doubt."""
        failures = self._failures[state] + np.arange(self._room[state] + 1)
        successes = np.full_like(failures, self._successes[state])
        if_sound, sound_rate = self._sound.after(successes, failures)
        if_wrong, wrong_rate = self._wrong.after(successes, failures)
        evidence = if_sound - if_wrong
        sound = (1 - wrong) * np.exp(evidence - evidence[0])
        needed = (sound > allowed * (sound + wrong))[:-1].sum()
        chance = (1 - wrong) * sound_rate[0] + wrong * wrong_rate[0]
        return int(min(needed, _SUCCESSES_PER_ROUND / chance))
