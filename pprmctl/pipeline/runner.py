"""What every command that turns records into records shares: numbering, resuming, rejecting, progress and output."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from typing import Protocol

from pprmctl.errors import RecordError
from pprmctl.files.reading import Reader
from pprmctl.pipeline.concurrency import peek, run_concurrently
from pprmctl.pipeline.sinks import Sink, Task
from pprmctl.records.fields import Record, Row, Tally


class Progress(Protocol):
    def start(self, total: int | None, unit: str, done: int = 0) -> None: ...

    def advance(self, count: int = 1, note: str = "") -> None: ...


class Stage:
    def __init__(self, reader: Reader, sink: Sink, tally: Tally, progress: Progress) -> None:
        self.reader, self.tally = reader, tally
        self._sink, self._progress = sink, progress

    def tasks(self, groups: Iterable[list[Row]], unit: str, total: int | None = None) -> Iterator[Task] | None:
        """The work that is left, or None if there is none: then no model needs loading."""
        first, tasks = peek(self._sink.unfinished(Task(*numbered) for numbered in enumerate(groups)))
        self._progress.start(
            len(groups) if isinstance(groups, Sized) else total, unit, self.tally["done before resuming"]
        )
        return None if first is None else tasks

    def record_tasks(self) -> Iterator[Task] | None:
        """A task for each record."""
        return self.tasks(([row] for row in self.reader), "records", self.reader.estimate_count())

    def finish(self, task: Task, records: list[Record]) -> None:
        self._sink.write(task, records)
        self.tally["read"] += len(task.rows)
        self.tally["written"] += len(records)
        self._progress.advance()

    @contextlib.contextmanager
    def blaming(self, task: Task) -> Iterator[None]:
        """Treats a `RecordError` inside as bad input, at the task's place."""
        try:
            yield
        except RecordError as error:
            for row in task.rows:
                self.reader.reject(row, error)
            self._sink.write(task, None)
            self._progress.advance()

    def run(self, tasks: Iterable[Task], work: Callable[[list[Record]], Awaitable[list[Record]]], width: int) -> None:
        """Keeps `width` tasks in flight, and writes each one's records as it finishes."""

        async def run_one(task: Task) -> None:
            with self.blaming(task):
                self.finish(task, await work(task.records))

        run_concurrently(tasks, run_one, width)
