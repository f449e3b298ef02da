"""The three ways to schedule a stage's function over its units: one by one, in batches, or many in flight at once."""

import contextlib
from collections.abc import Awaitable, Callable, Generator, Iterable

from pprmctl.errors import RecordError
from pprmctl.pipeline.budget import Budget, OutOfTokensError, spending
from pprmctl.pipeline.concurrency import as_completed, in_batches
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.journal import journalling
from pprmctl.records.fields import Record

# Each unit as it finishes, with its records or with the reason why it cannot be used.
Finished = Generator[tuple[Unit, list[Record] | RecordError]]
# Each unit as it finishes, with its records; None if it was rejected.
Results = Generator[tuple[Unit, list[Record] | None]]
# Takes a batch of records, and yields the index and the result of each, in any order.
ProcessBatch = Callable[[list[Record]], Iterable[tuple[int, Record]]]


def one_by_one(units: Iterable[Unit], process: Callable[[list[Record]], list[Record]]) -> Finished:
    """Calls `process` on each unit's records in turn."""
    for unit in units:
        try:
            yield unit, process(unit.records)
        except RecordError as error:
            yield unit, error


def batched(units: Iterable[Unit], process: ProcessBatch, size: int) -> Finished:
    """Calls `process` on the records of `size` units at a time.

    If it raises `RecordError`, the unfinished units are tried again in halves, until the one at fault stands alone.
    """
    with contextlib.closing(in_batches(units, size)) as batches:
        for batch in batches:
            yield from _finished_batch(batch, process)


def _finished_batch(batch: list[Unit], process: ProcessBatch) -> Finished:
    owners = [unit for unit in batch for _ in unit.rows]
    results: dict[int, dict[int, Record]] = {}
    try:
        for index, record in process([row.record for unit in batch for row in unit.rows]):
            own = results.setdefault(owners[index].position, {})
            own[index] = record
            if len(own) == len(owners[index].rows):
                yield owners[index], [own[place] for place in sorted(own)]
    except RecordError as error:
        left = [unit for unit in batch if len(results.get(unit.position, ())) < len(unit.rows)]
        if len(batch) == 1:
            yield batch[0], error
        else:
            for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
                yield from _finished_batch(half, process)


def concurrently(
    units: Iterable[Unit],
    process: Callable[[list[Record]], Awaitable[list[Record]]],
    width: int,
    *,
    asks_once: bool = False,
) -> Finished:
    """Awaits `process` on `width` units at once, which keeps a generator's batch full.

    What they generate is charged to the run's budget, and a unit that it leaves undone is not yielded. `asks_once`
    says that `process` begins with its only request, so that the budget need keep nothing back for further ones.
    """

    async def processed(unit: Unit) -> list[Record]:
        with (unit.budget or Budget()).account(unit.position, asks_once=asks_once):
            if not asks_once:
                async with spending(0, 0):  # a unit that could not ask for anything does not begin
                    pass
            with journalling(unit.journal, unit.position):
                return await process(unit.records)

    with contextlib.closing(as_completed(units, processed, width)) as finished:
        for unit, outcome in finished:
            if not isinstance(error := outcome.exception(), OutOfTokensError):
                yield unit, error if isinstance(error, RecordError) else outcome.result()
