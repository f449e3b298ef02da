"""The ways to find the first bad step of a wrong solution, one for each value of `locate`."""

import asyncio
from dataclasses import replace

from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Steps
from pprmctl.signals.rollouts.estimates import Estimator
from pprmctl.signals.rollouts.probing import ProbePlan
from pprmctl.signals.settings import SearchSettings

# What a probe costs beyond the text that it writes, as a share of the whole solution: its prompt must be read.
_OVERHEAD = 0.05
# `Adaptive` gives one state at most this many times -k rollouts.
_STATE_LIMIT = 3


def _probe_costs(steps: Steps, states: list[Steps]) -> list[float]:
    """What a rollout from each state is expected to cost, as a share of the whole solution."""
    sizes = [len(step) + 1 for step in steps]
    return [sum(sizes[len(state) :]) / sum(sizes) + _OVERHEAD for state in states]


class Bisection:
    """Finds the first error by binary search, with k rollouts a probe."""

    def __init__(self, estimator: Estimator, settings: SearchSettings) -> None:
        self._estimator, self._settings = estimator, settings

    def is_good(self, state: Steps) -> bool:
        """Says whether a state is settled with a value above the threshold."""
        value = self._estimator.value(state)
        return value is not None and value > self._settings.threshold

    def _bounds(self, steps: Steps, start: int) -> tuple[int, int]:
        """The depths of the last good and the first bad prefix. Earlier searches narrow the range for nothing."""
        valued = [depth for depth in range(start + 1, len(steps)) if self._estimator.value(steps[:depth]) is not None]
        bad = next((depth for depth in valued if not self.is_good(steps[:depth])), len(steps))
        return max((depth for depth in valued if depth < bad), default=start), bad

    async def first_bad_depth(self, steps: Steps, start: int) -> int | None:
        """Returns the length of a wrong solution's shortest bad prefix beyond `start`; None if a probe fails."""
        good, bad = self._bounds(steps, start)
        while bad - good > 1:
            middle = (good + bad) // 2
            if await self._estimator.estimate(steps[:middle]) is None:
                return None
            good, bad = (middle, bad) if self.is_good(steps[:middle]) else (good, middle)
        return bad

    async def rate_sibling(self, state: Steps) -> None:
        """Estimates the state that is to be an error's sound partner."""
        await self._estimator.estimate(state)

    async def label_correct(self, steps: Steps) -> None:
        """Estimates the states of a right solution, which only `EveryStep` does."""


class EveryStep(Bisection):
    """Estimates every step of a solution."""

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


class Adaptive(Bisection):
    """Finds the first error by probing whichever state is most in doubt, until none is.

    Every value is a state's observed share of successes. A share on the wrong side of the threshold for the verdict is
    left null: that of a sound state whose few rollouts failed, or of a lucky one after the error.
    """

    def _plan(self, steps: Steps, good: int, states: list[Steps]) -> ProbePlan:
        sound = [self._estimator.so_far(steps[:depth]) for depth in range(good + 1)]
        base_rate = (sum(each.successes for each in sound) + 1) / (sum(each.graded for each in sound) + 2)
        k = self._settings.k
        plan = ProbePlan(_probe_costs(steps, states), base_rate, self._settings.threshold, k, _STATE_LIMIT * k)
        for place, state in enumerate(states):
            plan.observe(place, [rollout.grade.correct for rollout in self._estimator.so_far(state).rollouts])
        return plan

    def _settle(self, state: Steps, *, good: bool) -> None:
        estimate, k = self._estimator.so_far(state), self._settings.k
        if estimate.value is not None:
            agrees = (estimate.value > self._settings.threshold) == good
            self._estimator.known[state] = estimate if agrees else replace(estimate, value=None)
            count(Count.RARE_SUCCESSES, good and agrees and estimate.successes == 1 and estimate.graded > k / 2)

    async def first_bad_depth(self, steps: Steps, start: int) -> int | None:
        good, bad = self._bounds(steps, start)
        states, settings = [steps[:depth] for depth in range(good + 1, bad)], self._settings
        if not states:
            return bad
        plan = self._plan(steps, good, states)
        while probe := plan.next_probe(settings.confidence, settings.probe_size):
            place, size = probe
            if rollouts := await self._estimator.sample(states[place], size):
                plan.observe(place, [rollout.grade.correct for rollout in rollouts])
            else:
                plan.close_from(place)
        sound, chance = plan.verdict()
        count(Count.UNSURE_SEARCHES, chance < settings.confidence)
        if sound is None:
            return None
        for place, state in enumerate(states):
            self._settle(state, good=place < sound)
        return good + sound + 1

    async def rate_sibling(self, state: Steps) -> None:
        """Samples until two more successes settle the state, since it has led to a right answer once already.

        The state is left null if it succeeds only once, as a wrong one does when it is rescued.
        """
        if self._estimator.value(state) is not None:
            return
        self._estimator.known.pop(state, None)  # another search may have left it null
        settings = self._settings
        while True:
            estimate = self._estimator.so_far(state)
            room = min(settings.k - len(estimate.rollouts), 2 * settings.probe_size)
            sure = estimate.successes >= 2 and estimate.successes > settings.threshold * estimate.graded
            if sure or room <= 0 or not await self._estimator.sample(state, room):
                break
        self._estimator.known[state] = estimate
        if self.is_good(state) and estimate.successes < min(2, estimate.graded):
            self._estimator.known[state] = replace(estimate, value=None)


LOCATORS = {"adaptive": Adaptive, "bisect": Bisection, "every": EveryStep}
