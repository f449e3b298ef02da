"""Lets each unit of a run ask a generative rater for itself, even where a search or a combination stands between them.

In a call that several units share, no reply has an owner: a budget cannot put it in its turn, and a resumed run cannot
find it again. The engine batches the requests anyway.
"""

import asyncio
from collections.abc import Sequence
from typing import Self

from pprmctl.records.fields import Record
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.combining.combined_rater import CombinedByName
from pprmctl.signals.judges.verifier import ConcurrentRater
from pprmctl.signals.rater import Rater, Rating
from pprmctl.tasks.solutions import as_solution


class _AskedByEach(SharedRater):
    rater: ConcurrentRater

    async def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        return await asyncio.gather(*map(self.rater.rate_one, map(as_solution, solutions)))

    async def rate_independently(self, solutions: Sequence[Record]) -> list[Rating]:
        return await self.rate(solutions)


def shared_by_units(rater: Rater) -> SharedRater:
    """Returns the means for the coroutines of a run's units to share a rater."""
    return _AskedByEach(rater) if isinstance(rater, ConcurrentRater) else SharedRater(rater)


class CombinedWithVerifier(CombinedByName, ConcurrentRater):
    """A combination of raters of which at least one generates. The others still work in batches."""

    def __enter__(self) -> Self:
        super().__enter__()
        self._shared = list(map(shared_by_units, self._raters))
        return self

    @property
    def _in_flight(self) -> int:
        return max(rater._in_flight for rater in self._raters if isinstance(rater, ConcurrentRater))

    async def rate_one(self, solution: Record) -> Rating:
        solution = as_solution(solution)
        rated = await asyncio.gather(*(shared.rate_independently([solution]) for shared in self._shared))
        return self._combined(solution, [rating for [rating] in rated])
