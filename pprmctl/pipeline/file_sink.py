"""`-o FILE`: output that is either whole or absent, and that survives a kill.

Records go to FILE.partial as they finish. FILE.partial.log opens with the run's header, and then has a line for each
finished unit: its position, a digest of its input, and the size and checksum of its output. The checksums decide what
survived a crash, so nothing has to be synced along the way.

A run whose budget is spent stays unfinished in the same way, and FILE is a copy of its records so far.
"""

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from pprmctl.files.atomic import lock_exclusively
from pprmctl.files.json_text import encode
from pprmctl.files.scratch import scratch_database
from pprmctl.hashing import digest
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.headers import changes_since, refusal, run_header
from pprmctl.pipeline.journal import Journal
from pprmctl.pipeline.ledger import Ledger
from pprmctl.pipeline.migrations import as_once_read, migrated
from pprmctl.pipeline.run_file import make_way
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row

# After damage, a unit's output is looked for at this many line starts, and for this many units in a row.
_LINES_SEARCHED, _UNITS_SEARCHED = 4096, 16
_NOTES_AT_ONCE = 1024


@dataclass(frozen=True, slots=True)
class IntactUnit:
    """A unit's position and input digest, where its output lies, and where its line of the log ends."""

    position: int
    input_digest: str
    start: int
    size: int
    log_end: int


def _entry(line: bytes) -> tuple[int, str, int, int] | None:
    with contextlib.suppress(ValueError, TypeError):
        position, input_digest, size, checksum = orjson.loads(line)
        if type(input_digest) is str and all(type(n) is int and 0 <= n < 2**40 for n in (position, size, checksum)):
            return position, input_digest, size, checksum
    return None


def _line_starts(output: IO[bytes], start: int) -> list[int]:
    output.seek(start)
    starts = [start]
    for line in islice(output, _LINES_SEARCHED):
        starts.append(starts[-1] + len(line))
    return starts


def intact_units(log: IO[bytes], output: IO[bytes]) -> Iterator[IntactUnit | None]:
    """Yields each unit that the rest of the log lists, or None if it is damaged. A line cut short is passed over."""
    length = output.seek(0, 2)

    def holds(start: int, size: int, checksum: int) -> bool:
        output.seek(start)
        return start + size <= length and zlib.crc32(output.read(size)) == checksum

    log_end, sound_end, expected, lost = log.tell(), 0, 0, 0
    for line in log:
        log_end += len(line)
        if not line.endswith(b"\n"):
            return
        if (entry := _entry(line)) is None:
            lost += 1
            yield None
            continue
        position, input_digest, size, checksum = entry
        start: int | None = expected if size else sound_end
        if not holds(expected if size else sound_end, size, checksum):
            start = None
        if start is None and 0 < lost <= _UNITS_SEARCHED:
            start = next((each for each in _line_starts(output, sound_end) if holds(each, size, checksum)), None)
        if start is None:
            expected, lost = expected + size, lost + 1
        elif size:
            sound_end, expected, lost = start + size, start + size, 0
        yield None if start is None else IntactUnit(position, input_digest, start, size, log_end)


@dataclass(frozen=True, slots=True)
class Unit:
    """The `position`-th piece of a stage's input: one record, or all those of a problem."""

    position: int
    rows: list[Row]
    journal: Journal | None = None
    budget: Budget | None = None

    @property
    def records(self) -> list[Record]:
        """The records without their places."""
        return [row.record for row in self.rows]


class FileSink:
    """Writes a stage's output to a file, and resumes an unfinished one. `identify` digests a unit's input."""

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        *,
        restart: bool = False,
        identify: Callable[[list[Record]], str] = digest,
    ) -> None:
        self.path, self._identify, self._restart = path, identify, restart
        # The units that an earlier run finished, and that have been seen again.
        self.resumed = 0
        self._partial_path = path.with_name(path.name + ".partial")
        self._log_path = path.with_name(path.name + ".partial.log")
        self._done = scratch_database("CREATE TABLE done (position INTEGER PRIMARY KEY, input, start, size);")
        self._notes: list[tuple[int, str, int, int]] = []
        self._size, self._last, self._in_order = 0, -1, True
        path.parent.mkdir(parents=True, exist_ok=True)
        self._log = self._log_path.open("a+b")
        lock_exclusively(self._log, path)
        self._partial = self._partial_path.open("a+b")
        # The run as it is described today. `_header` may become that of an earlier start.
        self.header = run_header(settings)
        self._header, self._replacement = self.header, None
        self._log_size = 0 if restart else self._recover()
        self._resumed_up_to = self._last
        self.journal = Journal(path.with_name(path.name + ".partial.samples"), self._header)
        self.ledger = Ledger(path.with_name(path.name + ".partial.tokens"), self._header)
        if restart:
            self.journal.discard()
            self.ledger.discard()
        self._store_notes()
        if self._last < 0:
            self._log.truncate(0)
            self._log.write(encode([self._header]))
            self._log.flush()
            self._log_size = self._log.tell()
        self._trimmed = False

    @property
    def has_work(self) -> bool:
        """Whether any unit has been finished, or has samples."""
        return self._last >= 0 or self.journal.has_samples

    @property
    def _holds_untouched_damage(self) -> bool:
        """Whether an earlier run's output is there that could not be recovered, and that no new work has replaced."""
        return not (self._trimmed or self._restart) and self._partial_path.stat().st_size > 0

    def _recover(self) -> int:
        """Notes each unit whose output is intact, and returns the length of the log up to the last of them."""
        self._log.seek(0)
        self._partial.seek(0)
        try:
            earlier = orjson.loads(self._log.readline())
        except orjson.JSONDecodeError:
            if self._partial.read(1):
                raise refusal(
                    self._partial_path, f"{self._log_path.name}, which says what it holds, is missing or damaged"
                ) from None
            return 0
        changes = changes_since(self._log_path, earlier, self._header)
        intact, damaged = self._log.tell(), 0
        for unit in intact_units(self._log, self._partial):
            if unit is None:
                damaged += 1
            else:
                self._note(unit.position, unit.input_digest, unit.start, unit.size)
                intact = unit.log_end
        if changes and (self._last >= 0 or self._partial_path.stat().st_size):
            raise refusal(self._partial_path, changes)
        if not changes and (self._last >= 0 or earlier["version"] < self._header["version"]):
            # The journal's keys hang on the header as it was written.
            self._header, self._replacement = earlier, migrated(earlier)["replacement"]
        count(Count.DAMAGED, damaged)
        return intact

    def _note(self, position: int, input_digest: str, start: int, size: int) -> None:
        self._notes.append((position, input_digest, start, size))
        if len(self._notes) == _NOTES_AT_ONCE:
            self._store_notes()
        self._in_order &= position > self._last and start == self._size
        self._size, self._last = start + size, max(self._last, position)

    def _store_notes(self) -> None:
        self._done.executemany("INSERT OR REPLACE INTO done VALUES (?, ?, ?, ?)", self._notes)
        self._notes.clear()

    def _trim(self) -> None:
        """Cuts off what a kill left half written; not before the input is known to be the same."""
        if not self._trimmed:
            self._partial.truncate(self._size)
            self._log.truncate(self._log_size)
            self._trimmed = True

    def unfinished(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """Yields the units that no earlier run finished."""
        units = iter(units)
        waiting, position = [], -1
        # No new work starts until every finished unit has been seen again, unchanged.
        while position < self._resumed_up_to:
            if (unit := next(units, None)) is None:
                raise refusal(self._partial_path, "its input was longer")
            position = unit.position
            done = self._done.execute("SELECT input FROM done WHERE position = ?", [position]).fetchone()
            if done is None:
                waiting.append(unit)
            elif done[0] == self._identify(unit.records) or done[0] == self._identify(as_once_read(unit.records)):
                self.resumed += 1
                count(Count.RESUMED)
            else:
                raise refusal(self._partial_path, f"its input differed at {unit.rows[0].place}")
        yield from waiting
        yield from units

    def write(self, unit: Unit, records: list[Record]) -> None:
        """Appends a finished unit's records, and logs them."""
        self._trim()
        if self._replacement:
            records = [{**record, "resumed_with": self._replacement} for record in records]
        output, input_digest = encode(records), self._identify(unit.records)
        self._partial.write(output)
        self._partial.flush()
        self._log.write(orjson.dumps([unit.position, input_digest, len(output), zlib.crc32(output)]) + b"\n")
        self._log.flush()
        self._note(unit.position, input_digest, self._size, len(output))
        self.journal.forget(unit.position)

    def _output_in_order(self, before: int | None) -> Iterator[bytes]:
        self._store_notes()
        wanted = "SELECT start, size FROM done WHERE position < ? ORDER BY position"
        for start, size in self._done.execute(wanted, [self._last + 1 if before is None else before]):
            self._partial.seek(start)
            yield self._partial.read(size)

    def outputs(self, before: int | None = None) -> Iterator[list[Record]]:
        """Yields the records of each finished unit, or of those `before` a position."""
        return (list(map(json.loads, output.splitlines())) for output in self._output_in_order(before))

    def outputs_by_position(self) -> dict[int, list[Record]]:
        """Returns the records of every finished unit."""
        self._store_notes()
        positions = [position for (position,) in self._done.execute("SELECT position FROM done ORDER BY position")]
        return dict(zip(positions, self.outputs(), strict=True))

    def would_empty_a_file(self, before: int | None = None) -> bool:
        """Says whether the run has no output, and a file that holds something has its name."""
        return not any(self._output_in_order(before)) and self.path.is_file() and self.path.stat().st_size > 0

    def _copy_in_order(self, target: Path, before: int | None) -> None:
        with target.open("wb") as file:
            compressed = self.path.suffix == ".gz"
            with gzip.GzipFile("", "wb", 6, file, mtime=0) if compressed else contextlib.nullcontext(file) as stream:
                stream.writelines(self._output_in_order(before))
            file.flush()
            os.fsync(file.fileno())

    def _rename(self, whole: Path, description: Record | None) -> None:
        make_way(self.path, whole, description)
        whole.touch()  # a resumed run may have added nothing, and Make must see that the file is new
        whole.replace(self.path)

    def publish(self, before: int | None, description: Record | None = None) -> None:
        """Copies the units `before` a position, or all, to the final name. The run can still be resumed."""
        ordered = self._partial_path.with_name(self._partial_path.name + ".ordered")
        try:
            self._copy_in_order(ordered, before)
            self._rename(ordered, description)
        finally:
            ordered.unlink(missing_ok=True)

    def complete(self, description: Record | None = None) -> None:
        """Puts the output in the order of the input, under its final name, and ends the run."""
        self._trim()
        self.ledger.discard()  # first, or a kill could leave a run that has paid for everything and holds nothing
        if self._in_order and self.path.suffix != ".gz":
            os.fsync(self._partial.fileno())
            self._rename(self._partial_path, description)
        else:
            self.publish(None, description)
        self.journal.discard()
        self._remove_working_files()

    def _remove_working_files(self) -> None:
        self._partial_path.unlink(missing_ok=True)
        self._log_path.unlink(missing_ok=True)

    def close(self) -> None:
        """Releases the files, and removes them if they hold nothing worth resuming."""
        self.journal.close()
        self.ledger.close()
        if not (self.has_work or self._holds_untouched_damage):
            self.ledger.discard()
            self._remove_working_files()
        for file in (self._partial, self._log):
            with contextlib.suppress(OSError):  # a full disk has been reported already
                file.close()
