"""Where a stage's records go. Work may finish in any order; the output is always in the order of the input."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Protocol

import orjson

from pprmctl.records.fields import Record, Row


@dataclass(frozen=True, slots=True)
class Task:
    """The `position`-th piece of input: one record, or all those of a problem."""

    position: int
    rows: list[Row]

    @property
    def records(self) -> list[Record]:
        return [row.record for row in self.rows]


def encode(records: Iterable[Record]) -> bytes:
    lines = []
    for record in records:
        try:
            lines.append(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        except TypeError:  # an integer beyond 64 bits
            lines.append(json.dumps(record, separators=(",", ":")).encode() + b"\n")
    return b"".join(lines)


class Sink(Protocol):
    def unfinished(self, tasks: Iterable[Task]) -> Iterator[Task]:
        """The tasks that an earlier run did not finish."""

    def write(self, task: Task, records: list[Record] | None) -> None:
        """Takes a task's output; None if the task was rejected, and is to be tried again on resuming."""

    def complete(self) -> None:
        """Called only once all input is done."""

    def close(self) -> None: ...


class StreamSink:
    """Writes to a pipe or a device, holding back what finishes ahead of its turn."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._early: dict[int, bytes] = {}
        self._next = 0

    def unfinished(self, tasks: Iterable[Task]) -> Iterator[Task]:
        return iter(tasks)

    def write(self, task: Task, records: list[Record] | None) -> None:
        self._early[task.position] = encode(records or ())
        while self._next in self._early:
            self._stream.write(self._early.pop(self._next))
            self._next += 1
        self._stream.flush()

    def complete(self) -> None:
        assert not self._early

    def close(self) -> None:
        """After a failure, what finished early is still worth having."""
        for position in sorted(self._early):
            self._stream.write(self._early.pop(position))
        self._stream.flush()
