"""The papers' ways to find the first bad step of a wrong solution: the first whose value is at or below a threshold."""

import asyncio

from pprmctl.records.fields import Steps
from pprmctl.signals.rollouts.estimates import Estimator
from pprmctl.signals.settings import SearchSettings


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


LOCATORS = {"bisect": Bisection, "every": EveryStep}
