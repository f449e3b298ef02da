"""Keeps work in flight while input trickles in. A thread does the reading, so a slow pipe never stalls the work."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

Item = TypeVar("Item")

_PAUSE_SECONDS = 0.25
# Results wait in memory for the oldest unfinished item, so the others may run only this many rounds ahead of it.
_LEAD = 64


def peek(items: Iterable[Item]) -> tuple[Item | None, Iterator[Item]]:
    """The first item, if there is one, and then all the items."""
    items = iter(items)
    first = next(items, None)
    return first, chain([] if first is None else [first], items)


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Batches of `size`; a shorter one as soon as the input pauses, ends or fails."""
    arrivals: queue.SimpleQueue[tuple[Item] | BaseException | None] = queue.SimpleQueue()
    # Room is granted for `size` items at a time: a bounded queue would wake a thread for each one.
    room, taken = threading.Semaphore(1), 0

    def read() -> None:
        try:
            for index, item in enumerate(items):
                if index % size == 0:
                    room.acquire()
                arrivals.put((item,))
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch: list[Item] = []
    while True:
        try:
            arrival = arrivals.get(timeout=_PAUSE_SECONDS if batch else None)
        except queue.Empty:
            yield batch
            batch = []
            continue
        if isinstance(arrival, tuple):
            batch += arrival
            if (taken := taken + 1) % size == 0:
                room.release()
        if batch and (len(batch) == size or not isinstance(arrival, tuple)):
            yield batch
            batch = []
        if isinstance(arrival, BaseException):
            raise arrival
        if arrival is None:
            return


class _Window:
    """Admits an item when there is room, and when the oldest unfinished one is not too far behind."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._running: dict[int, None] = {}
        self._changed = threading.Condition()

    def _has_room_for(self, index: int) -> bool:
        return len(self._running) < self._width and index - next(iter(self._running), index) < self._width * _LEAD

    def enter(self, index: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._has_room_for(index))
            self._running[index] = None

    def leave(self, index: int) -> None:
        with self._changed:
            del self._running[index]
            self._changed.notify()


async def _run_all(items: Iterable[Item], work: Callable[[Item], Awaitable[None]], width: int) -> None:
    loop, window = asyncio.get_running_loop(), _Window(width)
    arrivals: asyncio.Queue[tuple[int, Item] | BaseException | None] = asyncio.Queue()

    def read() -> None:
        ending: BaseException | None = None
        try:
            for index, item in enumerate(items):
                window.enter(index)
                loop.call_soon_threadsafe(arrivals.put_nowait, (index, item))
        except BaseException as error:
            ending = error
        with contextlib.suppress(RuntimeError):  # the loop has ended on a failure
            loop.call_soon_threadsafe(arrivals.put_nowait, ending)

    async def run(index: int, item: Item) -> None:
        await work(item)
        window.leave(index)

    threading.Thread(target=read, daemon=True).start()
    try:
        async with asyncio.TaskGroup() as group:
            while isinstance(arrival := await arrivals.get(), tuple):
                group.create_task(run(*arrival))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    if arrival is not None:  # bad input, reported once the work before it is safe
        raise arrival


def run_concurrently(items: Iterable[Item], work: Callable[[Item], Awaitable[None]], width: int) -> None:
    """Awaits `work` for every item, `width` at a time."""
    asyncio.run(_run_all(items, work, width))
