"""Runs a stage over its input. Validation, rejects, order, resuming, progress and counts all happen here."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from pprmctl.errors import RecordError, UsageError
from pprmctl.files.json_text import encode
from pprmctl.files.layouts import TextRules
from pprmctl.files.reading import STDIN, Check, Reader, Source, fail_at, source_name
from pprmctl.files.settings import InputSettings
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.cut import Cut
from pprmctl.pipeline.file_sink import FileSink, Unit
from pprmctl.pipeline.outputs import Outputs
from pprmctl.pipeline.server_notes import ServerNotes, taking_notes
from pprmctl.pipeline.work import Finished, Results
from pprmctl.records import limits
from pprmctl.records.counts import Count, count, counting, doubts, summary
from pprmctl.records.fields import Record, Row

_log = logging.getLogger(__name__)


class Progress:
    """Receives a run's progress, and by default shows nothing."""

    def start(self, total: int | None, unit: str, done: int = 0) -> None:
        """Begins a phase of `total` units, of which an earlier run has finished `done`."""

    def advance(self, count: int = 1, note: str = "") -> None:
        """Reports more finished units."""

    def close(self) -> None:
        """Removes any bar from the screen."""


def _reject_line(row: Row, error: RecordError) -> bytes:
    reason = {"reject_reason": f"{row.place}: {error}"}
    try:
        limits.check_nesting(row.record.values())
    except RecordError:  # too deep to write again
        return encode([reason])
    return encode([{**row.record, **reason}])


class Run(contextlib.ExitStack):
    """One run of one stage, as a context manager that closes whatever the stage enters into it.

    A command gives it `stdout`, and reads standard input when no file is named. A Python function does neither.
    """

    def __init__(
        self, progress: Progress | None = None, stdout: IO[bytes] | None = None, spell: Callable[[str], str] = str
    ) -> None:
        super().__init__()
        # Rewrites the keywords in a text as this caller would type them.
        self.spell = spell
        self.progress, self.outputs = progress or Progress(), Outputs(stdout)
        self.rejected, self.server_notes = 0, ServerNotes()
        # The names of the sources that it has read, as the keys.
        self.inputs: dict[str, None] = {}
        self._reading, self._rejects_lock = InputSettings(), threading.Lock()
        self._rejects: IO[bytes] | None = None
        self._rejects_file = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.counts, self._started = self.enter_context(counting()), time.monotonic()
        self.enter_context(taking_notes(self.server_notes))
        self.push(self._log_summary)
        self.callback(self.progress.close)
        self.push(self._rejects_file)
        return self

    def _log_summary(self, failure: object, *_: Any) -> None:
        if self.counts and not failure:
            for doubt in doubts():
                _log.warning("%s", doubt)
            _log.info("%s in %.1f s", summary() or "done", time.monotonic() - self._started)

    def reader(self, sources: Sequence[Source], rules: TextRules, check: Check, settings: InputSettings) -> Reader:
        """Opens the sources, once it is sure that the run will not write over them."""
        if not (sources or self.outputs.stdout):
            raise UsageError("no input: give records, a path or a data set's name")
        self._reading = settings
        self.inputs |= dict.fromkeys(map(source_name, sources or [STDIN]))
        reader = self.enter_context(Reader(sources or [STDIN], rules, check, settings, self.reject))
        opens_rejects = settings.rejects is not None and self._rejects is None
        self.outputs.claim(settings.rejects if opens_rejects else None)
        self.outputs.protect(reader)
        if opens_rejects:
            self._rejects = self._rejects_file.enter_context(self.outputs.open_whole(settings.rejects))
        return reader

    def reject(self, row: Row, error: RecordError) -> None:
        """Stops the run at a bad record, or under `on_error='skip'` counts it and sets it aside."""
        if self._reading.on_error == "fail":
            fail_at(row, error, "(`on_error='skip'` carries on past such records.)")
        with self._rejects_lock:
            self.rejected += 1
            count(Count.SKIPPED)
            if self._rejects:
                self._rejects.write(_reject_line(row, error))
                self._rejects.flush()

    def process(
        self,
        groups: Iterable[list[Row]],
        work: Callable[[Iterable[Unit]], Finished],
        unit_name: str,
        total: int | None = None,
        sink: FileSink | None = None,
        cut: Cut | None = None,
    ) -> Results:
        """Works through the groups of rows that `sink` does not hold yet, and yields each unit as it finishes.

        `work` loads the models, and is not called if there is nothing left to do. `cut` holds the run's budget.
        """
        journal, budget = (sink.journal, Budget(ledger=sink.ledger)) if sink else (None, None)
        budget = cut.budget if cut else budget
        if sink:
            self.server_notes.keep_in(sink.ledger)
        numbered: Iterable[Unit] = (Unit(*each, journal, budget) for each in enumerate(groups))
        numbered = cut.counting(numbered) if cut else numbered
        first, units = peek(sink.unfinished(numbered) if sink else numbered)
        self.progress.start(len(groups) if isinstance(groups, Sized) else total, unit_name, sink.resumed if sink else 0)
        if first is not None:
            keep = partial(self._kept, sink=sink)
            yield from cut.results(units, work, keep) if cut else keep(work(units))

    def _kept(self, finished: Finished, sink: FileSink | None) -> Results:
        with contextlib.closing(finished):
            for unit, outcome in finished:
                if isinstance(outcome, RecordError):  # the sink does not note it, so a resumed run tries it again
                    for row in unit.rows:
                        self.reject(row, outcome)
                    if sink:
                        sink.ledger.note("rejected", unit.position, str(outcome) or "refused")
                elif sink:
                    sink.write(unit, outcome)
                self.progress.advance()
                yield unit, None if isinstance(outcome, RecordError) else outcome

    def unwritten(self) -> list[Path]:
        """Lists the files of results that the run has claimed and not written."""
        return [path for path in self.outputs.unwritten() if path != self._reading.rejects]

    def keep_earlier_rejects(self) -> None:
        """Leaves an existing file of rejects as it is, in a run that turns out to have nothing to do."""
        if self._reading.rejects and self._reading.rejects.is_file():
            self._rejects_file.__exit__(GeneratorExit, GeneratorExit(), None)

    def complete(self, sink: FileSink, before: int | None = None, description: Record | None = None) -> None:
        """Gives the output its final name; the rejects get theirs first, so that whoever finds one finds both.

        If a budget has cut the output `before` a position, the run stays unfinished, for a larger one to go on with.
        A `description` goes into FILE.run.json.
        """
        self._rejects_file.close()
        if before is None:
            sink.complete(description)
        else:
            sink.publish(before, description)


def in_order(results: Results) -> Generator[list[Record]]:
    """Yields each unit's records in the order of the input, holding back those that finish ahead of their turn."""
    early: dict[int, list[Record]] = {}
    turn = 0
    try:
        with contextlib.closing(results):
            for unit, records in results:
                early[unit.position] = records or []
                while turn in early:
                    yield early.pop(turn)
                    turn += 1
    except (Exception, KeyboardInterrupt, SystemExit):  # what finished early is still worth having
        yield from (early[position] for position in sorted(early))
        raise
