"""Keeps work in flight while input trickles in. A thread does the reading, so a slow pipe never stalls the work."""

import contextlib
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PAUSE_SECONDS = 0.25
# Results wait in memory for the oldest unfinished item, so the others may run only this many rounds ahead of it.
_LEAD = 64


def peek(items: Iterable[Item]) -> tuple[Item | None, Iterator[Item]]:
    """Returns the first item, if there is one, and an iterator over all the items."""
    items = iter(items)
    first = next(items, None)
    return first, chain([] if first is None else [first], items)


def _in_background(read: Callable[[], None]) -> None:
    """The thread is a daemon because a read from a pipe cannot be interrupted."""
    threading.Thread(target=contextvars.copy_context().run, args=[read], daemon=True).start()


def in_batches(items: Iterable[Item], size: int) -> Generator[list[Item]]:
    """Yields batches of `size`, and a shorter one as soon as the input pauses, ends or fails."""
    # Fed from a thread, anyio's streams cost about 180 microseconds an item: twice what grading a number does.
    arrivals: queue.SimpleQueue[tuple[Item] | BaseException | None] = queue.SimpleQueue()
    # Room is granted for `size` items at a time: a bounded queue would wake a thread for each one.
    room, taken, abandoned = threading.Semaphore(1), 0, threading.Event()

    def read() -> None:
        try:
            for index, item in enumerate(items):
                if index % size == 0 and room.acquire() and abandoned.is_set():
                    return
                arrivals.put((item,))
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    _in_background(read)
    batch: list[Item] = []
    try:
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
    finally:
        abandoned.set()
        room.release()


class _Window:
    """Admits an item when there is room, and when the oldest unfinished one is not too far behind."""

    def __init__(self, width: int) -> None:
        self._width, self._open = width, True
        self._running: dict[int, None] = {}
        self._changed = threading.Condition()

    def _has_room_for(self, index: int) -> bool:
        return len(self._running) < self._width and index - next(iter(self._running), index) < self._width * _LEAD

    def enter(self, index: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._has_room_for(index) or not self._open)
            self._running[index] = None
            return self._open

    def leave(self, index: int) -> None:
        with self._changed:
            del self._running[index]
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify()


def as_completed(
    items: Iterable[Item], work: Callable[[Item], Awaitable[Result]], width: int
) -> Generator[tuple[Item, Future[Result]]]:
    """Runs `work` on `width` items at a time, and yields each item with its outcome as it finishes.

    The event loop has a thread of its own, so the caller may be inside another loop.
    """
    from anyio.from_thread import start_blocking_portal

    # Finished work; and, once the input has ended or failed, the number of items that were started.
    events: queue.SimpleQueue[tuple[int, Item, Future[Result]] | int] = queue.SimpleQueue()
    failures: list[BaseException] = []

    def start(index: int, item: Item) -> None:
        portal.start_task_soon(work, item).add_done_callback(lambda outcome: events.put((index, item, outcome)))

    def feed() -> None:
        started = 0
        try:
            for item in items:
                if not window.enter(started):
                    return
                start(started, item)
                started += 1
        except BaseException as error:
            failures.append(error)
        events.put(started)

    with start_blocking_portal() as portal, contextlib.closing(_Window(width)) as window:
        _in_background(feed)
        finished, total = 0, None
        while finished != total:
            if isinstance(event := events.get(), int):
                total = event
            else:
                finished += 1
                window.leave(event[0])
                yield event[1:]
    if failures:  # bad input, reported once the work before it is safe
        raise failures[0]


def map_concurrently(items: Sequence[Item], work: Callable[[Item], Awaitable[Result]], width: int) -> list[Result]:
    """Runs `work` on `width` items at a time, and returns the results in the items' order."""
    with contextlib.closing(as_completed(range(len(items)), lambda index: work(items[index]), width)) as finished:
        results = {index: outcome.result() for index, outcome in finished}
    return [results[index] for index in range(len(items))]
