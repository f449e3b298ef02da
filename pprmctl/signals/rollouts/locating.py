"""Three ways to find the first bad step of a wrong solution: estimate every step, bisect, or follow a posterior."""

import asyncio
from dataclasses import replace
from typing import Any

from pprmctl.records.fields import Tally
from pprmctl.records.tree import Steps
from pprmctl.signals.rollouts.estimates import Estimator
from pprmctl.signals.rollouts.posterior import ErrorPosterior
from pprmctl.signals.settings import SearchSettings

# A search that is still unsure after this many times -k rollouts takes its likeliest place.
_PATIENCE = 5
# What a probe costs beyond the text that it writes, as a share of the whole solution: its prompt must be read.
_OVERHEAD = 0.05


class Bisection:
    def __init__(self, estimator: Estimator, settings: SearchSettings, tally: Tally) -> None:
        self._estimator, self._settings, self._tally = estimator, settings, tally

    def is_good(self, state: Steps) -> bool:
        value = self._estimator.value(state)
        return value is not None and value > self._settings.threshold

    def _bounds(self, steps: Steps, start: int) -> tuple[int, int]:
        """The depths of the last good and the first bad prefix. Earlier searches narrow the range for nothing."""
        valued = [depth for depth in range(start + 1, len(steps)) if self._estimator.value(steps[:depth]) is not None]
        bad = next((depth for depth in valued if not self.is_good(steps[:depth])), len(steps))
        return max((depth for depth in valued if depth < bad), default=start), bad

    async def first_bad_depth(self, steps: Steps, start: int) -> int | None:
        """The length of a wrong solution's shortest bad prefix beyond `start`; None if a probe gave no value."""
        good, bad = self._bounds(steps, start)
        while bad - good > 1:
            middle = (good + bad) // 2
            if await self._estimator.estimate(steps[:middle]) is None:
                return None
            good, bad = (middle, bad) if self.is_good(steps[:middle]) else (good, middle)
        return bad

    async def rate_sibling(self, state: Steps) -> None:
        await self._estimator.estimate(state)

    async def label_correct(self, steps: Steps) -> None:
        """A right solution has no error to find."""


class EveryStep(Bisection):
    async def _estimate_every(self, steps: Steps, start: int) -> None:
        states = [steps[:depth] for depth in range(start + 1, len(steps))]
        if self._settings.max_tokens_per_problem is None:
            await asyncio.gather(*map(self._estimator.estimate, states))
        else:
            for state in states:
                await self._estimator.estimate(state)

    async def first_bad_depth(self, steps: Steps, start: int) -> int | None:
        await self._estimate_every(steps, start)
        return await super().first_bad_depth(steps, start)

    async def label_correct(self, steps: Steps) -> None:
        await self._estimate_every(steps, 0)


class Posterior(Bisection):
    """A few rollouts say little by their share alone, so a state's value follows the verdict: 0 from the error on,
    where any success was a rescue; before it the share, or null if that would not read as good."""

    _rescue: Any = None

    def _settle(self, state: Steps, *, good: bool) -> None:
        estimate = self._estimator.so_far(state)
        if estimate.value is not None:
            reads_good = estimate.value > self._settings.threshold
            self._estimator.known[state] = replace(
                estimate, value=(estimate.value if reads_good else None) if good else 0.0
            )

    async def first_bad_depth(self, steps: Steps, start: int) -> int | None:
        good, bad = self._bounds(steps, start)
        states, settings = [steps[:depth] for depth in range(good + 1, bad)], self._settings
        if not states:
            return bad
        anchor = self._estimator.so_far(steps[:good])
        posterior = ErrorPosterior(len(states), (anchor.successes, anchor.graded - anchor.successes), self._rescue)
        sizes = [len(step) + 1 for step in steps]
        costs = [sum(sizes[len(state) :]) / sum(sizes) + _OVERHEAD for state in states]
        news = [
            (place, rollout) for place, state in enumerate(states) for rollout in self._estimator.so_far(state).rollouts
        ]
        for spent in range(0, _PATIENCE * settings.k + settings.probe_size, settings.probe_size):
            for place, rollout in news:
                if rollout.grade.correct is not None:
                    posterior.observe(place, rollout.grade.correct)
            place = posterior.next_probe(costs)
            # Near the end of a solution probes are cheap, so more certainty is worth having.
            sure = 1 - posterior.best()[1] <= (1 - settings.confidence) * min(costs[place], 1)
            if sure or spent >= _PATIENCE * settings.k:
                break
            if not (news := [(place, new) for new in await self._estimator.sample(states[place], settings.probe_size)]):
                return None
        sound, chance = posterior.best()
        self._rescue = posterior.rescue_belief()
        self._tally["searches that ended unsure"] += chance < settings.confidence
        if chance < 0.5:
            return None
        for place, state in enumerate(states):
            self._settle(state, good=place < sound)
        return good + sound + 1

    async def rate_sibling(self, state: Steps) -> None:
        """It led to a right answer once already, so two more successes settle it."""
        k, threshold = self._settings.k, self._settings.threshold
        while state not in self._estimator.known:
            estimate = self._estimator.so_far(state)
            room = min(k - len(estimate.rollouts), 2 * self._settings.probe_size)
            sure = estimate.successes >= 2 and estimate.successes > threshold * estimate.graded
            if sure or room <= 0 or not await self._estimator.sample(state, room):
                self._estimator.known[state] = estimate


LOCATORS = {"bisect": Bisection, "every": EveryStep, "posterior": Posterior}
