"""Feeds the server's rater in batches of a bounded size, so that no caller can exhaust its memory or hold it."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pprmctl.errors import PprmctlError
from pprmctl.records.fields import Record
from pprmctl.records.observations import in_context
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.rater import Rater, Rating

# A tokenizer needs up to 400 bytes for each character that it is given at once.
_CHARACTERS_IN_A_BATCH = 1_000_000


def characters(solution: Record) -> int:
    """Returns the length of the text that a rater reads."""
    return len(solution["problem"]) + sum(map(len, in_context(solution)))


@dataclass(frozen=True)
class _Portion:
    solutions: Sequence[Record]
    characters: int
    # Cancelled if the caller has gone.
    ratings: asyncio.Future[list[Rating]]


def _portions(solutions: Sequence[Record]) -> Iterator[_Portion]:
    start = size = 0
    for end, solution in enumerate(solutions, 1):
        size += characters(solution)
        if end == len(solutions) or size + characters(solutions[end]) > _CHARACTERS_IN_A_BATCH:
            yield _Portion(solutions[start:end], size, asyncio.Future())
            start, size = end, 0


class RatingQueue(SharedRater):
    """Rates what its callers ask for together. A large request goes a portion at a time, and takes turns with others.

    A caller gets only its own solutions' errors, and the waiting solutions of one that is cancelled are never rated.
    """

    def __init__(self, rater: Rater) -> None:
        super().__init__(rater)
        self._portions: deque[_Portion] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def rate_independently(self, solutions: Sequence[Record]) -> list[Rating]:
        ratings: list[Rating] = []
        for portion in _portions(solutions):
            self._portions.append(portion)
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            ratings += await portion.ratings
        return ratings

    async def _work(self) -> None:
        while self._portions:
            batch = [self._portions.popleft()]
            room = _CHARACTERS_IN_A_BATCH - batch[0].characters
            while self._portions and (room := room - self._portions[0].characters) >= 0:
                batch.append(self._portions.popleft())
            await self._rate(batch)

    def _ratings(self, batch: list[_Portion]) -> list[list[Rating]]:
        try:
            ratings = iter(self.rater.ratings([solution for portion in batch for solution in portion.solutions]))
        except SystemExit:
            raise PprmctlError(f"{self.rater.name} called sys.exit()") from None
        return [[next(ratings) for _ in portion.solutions] for portion in batch]

    async def _rate(self, batch: list[_Portion]) -> None:
        if not (batch := [portion for portion in batch if not portion.ratings.done()]):
            return
        try:
            rated = await asyncio.to_thread(self._ratings, batch)
        except Exception as error:
            if len(batch) > 1:  # find whose fault it is
                for portion in batch:
                    await self._rate([portion])
            elif not batch[0].ratings.done():
                batch[0].ratings.set_exception(error)
            return
        for portion, ratings in zip(batch, rated, strict=True):
            if not portion.ratings.done():
                portion.ratings.set_result(ratings)
