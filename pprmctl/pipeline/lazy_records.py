"""The iterator that a Python caller gets from a stage that writes records."""

import contextvars
import threading
import weakref
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Self

from pprmctl.records.fields import Record


class _Stream:
    """A generator in its run's context. The next stage's thread may be waiting in it when it is closed."""

    def __init__(self, records: Generator[Record], context: contextvars.Context) -> None:
        self._records, self._context, self._turn, self._closing = records, context, threading.Lock(), False

    def next(self) -> Record:
        try:
            with self._turn:
                return self._context.run(next, self._records)
        finally:
            if self._closing:
                self.close()

    def close(self) -> None:
        self._closing = True
        if self._turn.acquire(blocking=False):  # else whoever is reading closes it
            try:
                self._context.run(self._records.close)
            finally:
                self._turn.release()


class Records(Iterator[Record]):
    """The records that a stage writes, made as they are asked for. They can be read once; `list()` keeps them.

    `counts` holds what the command's summary line would say, and is complete once the records are. Reading to the end
    unloads the stage's models, and so does `close` or leaving a `with` block.
    """

    def __init__(self, records: Generator[Record], context: contextvars.Context, counts: Counter[str]) -> None:
        self._stream, self.counts = _Stream(records, context), counts
        # This also runs before the interpreter freezes the threads that closing has to wait for.
        weakref.finalize(self, self._stream.close)

    def __next__(self) -> Record:
        return self._stream.next()

    def close(self) -> None:
        """Stops the stage, and unloads its models."""
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
