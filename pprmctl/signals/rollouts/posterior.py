"""A probability for each place of a wrong solution's first error, and the probe that would tell most about it.

Before the error a state succeeds at a rate of its own, near one that the solution's states share. From the error on,
it is rescued at a low rate. Neither rate is known, so the posterior is over a grid of both, and estimates them along
with the place. The rescue rate is the problem's: each of its searches starts from what the last one learnt.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

_SOUND_RATES = np.array([0.05, 0.1, 0.17, 0.26, 0.38, 0.52, 0.66, 0.8, 0.93])[:, None]
_RESCUE_RATES = np.array([0.002, 0.03, 0.1])
# Few rescues are ever seen in one search, so it is the prior that keeps a single success from being trusted.
_RESCUE_PRIOR = np.array([0.1, 0.8, 0.1])
# A sound state's rate is as sure as if the shared one had been seen in this many rollouts.
_LIKENESS = 30.0
# Rates that could not be told apart by any number of rollouts that we would pay for are left out.
_DISTINCT = _SOUND_RATES > 2 * _RESCUE_RATES


def _entropy(chance: _Array) -> _Array:
    chance = chance.clip(1e-9, 1 - 1e-9)
    return -chance * np.log(chance) - (1 - chance) * np.log(1 - chance)


class ErrorPosterior:
    """Of `states` prefixes in order, some first ones are sound and the rest bad; the answer is how many are sound.

    `known` is the successes and failures from the last state that is known to be sound.
    """

    def __init__(self, states: int, known: tuple[int, int], rescue_prior: _Array | None = None) -> None:
        rescue = _RESCUE_PRIOR if rescue_prior is None else rescue_prior
        # Axes: how many states are sound, the shared rate, the rescue rate.
        # If every step slips with the same chance, an early slip is the likelier to be the first.
        places = _SOUND_RATES ** (np.arange(states + 1) / (states + 1))[:, None, None]
        self._joint: _Array = places / places.sum(axis=0) * _DISTINCT * rescue
        self._counts = np.zeros((states, 2))
        self._is_sound = np.arange(states + 1) > np.arange(states)[:, None]
        seen = np.zeros(2)
        for outcome in [True] * known[0] + [False] * known[1]:
            self._weigh(self._sound_chance(seen), outcome)
            seen[int(not outcome)] += 1

    @staticmethod
    def _sound_chance(counts: _Array) -> _Array:
        """That a sound state's next rollout succeeds, for each shared rate."""
        successes, trials = counts[..., 0, None, None], counts.sum(-1)[..., None, None]
        chance: _Array = (_LIKENESS * _SOUND_RATES + successes) / (_LIKENESS + trials)
        return chance

    def _weigh(self, chance: _Array, success: bool) -> None:
        self._joint = self._joint * (chance if success else 1 - chance)
        self._joint /= self._joint.sum()

    def observe(self, state: int, success: bool) -> None:
        sound = self._is_sound[state][:, None, None]
        self._weigh(np.where(sound, self._sound_chance(self._counts[state]), _RESCUE_RATES), success)
        self._counts[state, int(not success)] += 1

    def best(self) -> tuple[int, float]:
        """The likeliest number of sound states, and its probability."""
        places = self._joint.sum(axis=(1, 2))
        return int(places.argmax()), float(places.max() / places.sum())

    def rescue_belief(self) -> _Array:
        """For the problem's next search. A little of the prior stays, since solutions differ."""
        belief: _Array = 0.9 * self._joint.sum(axis=(0, 1)) / self._joint.sum() + 0.1 * _RESCUE_PRIOR
        return belief

    def next_probe(self, costs: Sequence[float]) -> int:
        """The state whose next rollout tells most about the place, for its cost."""
        places = self._joint.sum(axis=(1, 2))
        if_sound = self._sound_chance(self._counts)[..., 0] @ self._joint.sum(axis=2).T
        if_bad = self._joint.sum(axis=1) @ _RESCUE_RATES
        success = np.where(self._is_sound, if_sound, if_bad)  # jointly with each place
        information = (
            _entropy(success.sum(axis=1) / places.sum()) - _entropy(success / (places + 1e-300)) @ places / places.sum()
        )
        return int((information / np.array(costs)).argmax())
