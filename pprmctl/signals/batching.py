"""Lets many coroutines share one rater."""

import asyncio
import math
from collections.abc import Sequence

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record
from pprmctl.records.signals import AGGREGATES, Aggregate
from pprmctl.signals.rater import Rater, Rating, signal_of


class SharedRater:
    """Gathers whatever coroutines ask for while the rater is busy into its next call."""

    def __init__(self, rater: Rater) -> None:
        self.rater, self._turn = rater, asyncio.Lock()
        self._waiting: list[Record] = []
        self._next_call: asyncio.Task[list[Rating]] | None = None

    def score(self, rating: Rating, aggregate: Aggregate) -> float:
        """Returns the score that ranks a rated solution, which is minus infinity if the rater missed a step."""
        values = signal_of(self.rater).ranked_values(rating.values, rating.recoveries)
        return AGGREGATES[aggregate](values) if values else -math.inf

    async def _call(self) -> list[Rating]:
        async with self._turn:
            together, self._waiting, self._next_call = self._waiting, [], None
            return await asyncio.to_thread(self.rater.ratings, together)

    async def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        """Returns the solutions' ratings. If the shared call fails, every caller gets its error."""
        start = len(self._waiting)
        self._waiting += solutions
        self._next_call = self._next_call or asyncio.create_task(self._call())
        # Shielded, so that one caller's cancellation does not cancel the others' call.
        return (await asyncio.shield(self._next_call))[start : start + len(solutions)]

    async def rate_independently(self, solutions: Sequence[Record]) -> list[Rating]:
        """Returns the solutions' ratings, and raises `RecordError` only if one of these is at fault."""
        try:
            return await self.rate(solutions)
        except RecordError:
            async with self._turn:
                return await asyncio.to_thread(self.rater.ratings, solutions)
