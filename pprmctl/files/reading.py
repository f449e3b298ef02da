"""Reads records from files or standard input: any format and layout, validated, with ids."""

import contextlib
import io
import os
import shutil
import stat
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.atomic import whole_file, working_files
from pprmctl.files.catalogue import DataSet, named_set
from pprmctl.files.formats import Unreadable, read_values
from pprmctl.files.hub import hub_values
from pprmctl.files.layouts import to_records
from pprmctl.files.scratch import Occurrences
from pprmctl.files.settings import InputSettings
from pprmctl.hashing import digest
from pprmctl.pipeline.sinks import encode
from pprmctl.records import limits
from pprmctl.records.fields import Record, Row, Tally, is_pair, is_solution, problem_key, validate

STDIN = "-"
Source = str | Path | DataSet
Check = Callable[[Record], object]


def _resolved(source: Source) -> str | DataSet:
    """A file comes before a data set of the same name."""
    if isinstance(source, DataSet):
        return source
    return (isinstance(source, str) and not Path(source).is_file() and named_set(source)) or str(source)


def _mapped(row: Record, entries: tuple[str, ...]) -> Record:
    """A dot in the column's name reaches into an object."""
    added = {}
    for field, _, column in (entry.partition("=") for entry in entries):
        value: Any = row
        for name in [column] if column in row else column.split("."):
            if not isinstance(value, dict) or name not in value:
                raise RecordError(f"--map needs the column `{column}` (the record has: {', '.join(row):.200})")
            value = value[name]
        added[field] = value
    return row | added


def _reject_line(row: Row, error: RecordError) -> bytes:
    reason = {"reject_reason": f"{row.place}: {error}"}
    try:
        limits.check_nesting(row.record.values())
    except RecordError:  # too deep to write again
        return encode([reason])
    return encode([{**row.record, **reason}])


class Reader:
    """Iterates over `Row`s. `check` raises `RecordError` for a record that the command cannot use.

    Skipped rows go to the stream `rejects`, if one is given, in place of the file that the settings name.
    """

    def __init__(
        self,
        files: Sequence[Source] = (),
        check: Check | None = None,
        settings: InputSettings | None = None,
        tally: Tally | None = None,
        rejects: IO[bytes] | None = None,
    ) -> None:
        self._sources = [_resolved(file) for file in files] or [STDIN]
        self._files = [source for source in self._sources if isinstance(source, str)]
        self._check = check
        self._settings = settings or InputSettings()
        self._tally: Tally = Counter() if tally is None else tally
        self._occurrences = Occurrences()
        self._spooled: dict[str, IO[bytes]] = {}
        self._rejects, self._open_files = rejects, contextlib.ExitStack()
        self._rejects_lock = threading.Lock()
        for file in self._files:
            if file == STDIN and os.isatty(0):
                raise UsageError("no input: name a file, or pipe records in")
            if file != STDIN and (not Path(file).exists() or Path(file).is_dir()):
                raise PprmctlError(f"{file}: {'is a folder' if Path(file).is_dir() else 'no such file'}")
        self.protect_from(self._settings.rejects)
        if self._settings.rejects and rejects is None:
            self._rejects = self._open_files.enter_context(whole_file(self._settings.rejects))

    def _status(self, file: str) -> os.stat_result:
        return os.fstat(0) if file == STDIN else Path(file).stat()

    def _pipes(self) -> list[str]:
        return [file for file in self._files if not stat.S_ISREG(self._status(file).st_mode)]

    def reads(self, status: os.stat_result) -> bool:
        """Whether this is a file on disk that is among the inputs."""
        return stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, self._status(f)) for f in self._files)

    def protect_from(self, output: Path | None) -> None:
        """Refuses an output if it, or a file that writing it needs, is also an input."""
        for path in (output, *working_files(output)) if output else ():
            if path.is_file() and self.reads(path.stat()):
                raise UsageError(f"{path} is both input and output; write to another file")

    def spool(self) -> None:
        """Copies piped input to disk until it ends, so that the stage before this one has finished."""
        for file in self._pipes():
            with self._open(file) as pipe:
                copy = self._open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(pipe, copy)
                copy.seek(0)
            self._spooled[file] = copy

    def estimate_count(self) -> int | None:
        """The number of records, for the progress bar, if the input is JSON Lines on disk."""
        limit, lines = self._settings.limit, 0
        if self._pipes() or not all(str(source).endswith(".jsonl") for source in self._sources):
            return limit and limit // self._settings.share[1]
        for file in self._files:
            with self._open(file) as stream:
                lines += sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(1 << 20), b""))
        return (lines if limit is None else min(lines, limit)) // self._settings.share[1]

    def _open(self, file: str) -> io.BufferedReader:
        # Never sys.stdin: a thread blocked on it would hold its lock while the interpreter shuts down.
        if file in self._spooled or file == STDIN:
            return open(self._spooled[file].fileno() if file in self._spooled else 0, "rb", closefd=False)
        return Path(file).open("rb")

    def reject(self, row: Row, error: RecordError) -> None:
        """Stops the run, or under `--on-error skip` counts the row and sets it aside."""
        if self._settings.on_error == "fail":
            sentence = str(error) if str(error).endswith("?") else f"{error}."
            raise PprmctlError(f"{row.place}: {sentence} (--on-error skip carries on past such records.)") from error
        with self._rejects_lock:
            self._tally["skipped as bad"] += 1
            if self._rejects:
                self._rejects.write(_reject_line(row, error))
                self._rejects.flush()

    def _supply_ids(self, record: Record) -> Record:
        if record.get("id") is not None and record.get("problem_id") is not None:
            return record
        derived: Record = {}
        of_a_problem = is_solution(record) or is_pair(record)
        if record.get("id") is None:
            content = [record.get(name) for name in ("steps", "chosen", "rejected")] if of_a_problem else []
            own = digest(record["problem"], *content) if record.get("problem") else digest(record)
            times = self._occurrences.add(own)
            derived["id"] = own if times == 1 else f"{own}~{times}"
        if of_a_problem and record.get("problem_id") is None and record.get("problem"):
            derived["problem_id"] = digest(record["problem"])
        return {"id": None, **derived, **record, **derived} if derived else record

    def _records(self, value: Any) -> list[Record]:
        if isinstance(value, Unreadable):
            raise RecordError(value.reason)
        if not isinstance(value, dict):
            raise RecordError(f"expected a JSON object with named fields, not {value!r:.60}")
        records = to_records(_mapped(value, self._settings.map) if self._settings.map else value)
        for record in records:
            validate(record)
            if self._check:
                self._check(record)
        return [self._supply_ids(record) for record in records]

    def _values(self, source: str | DataSet, name: str) -> Iterator[tuple[int, Any]]:
        if isinstance(source, DataSet):
            yield from hub_values(source)
        else:
            with self._open(source) as stream:
                yield from read_values(stream, name)

    def _rows(self) -> Iterator[Row]:
        for source in self._sources:
            name = source.repository if isinstance(source, DataSet) else "<stdin>" if source == STDIN else source
            for line, value in self._values(source, name):
                try:
                    records = self._records(value)
                except RecordError as error:
                    raw = value.text.rstrip("\n") if isinstance(value, Unreadable) else value
                    self.reject(Row(raw if isinstance(raw, dict) else {"row": raw}, f"{name}:{line}"), error)
                    continue
                for record in records:
                    yield Row(record, f"{name}:{line}")

    def __iter__(self) -> Iterator[Row]:
        rows, (index, count) = islice(self._rows(), self._settings.limit), self._settings.share
        return rows if count == 1 else (row for row in rows if int(problem_key(row.record), 16) % count == index)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open_files.__exit__(*failure)


def read_records(*files: str | Path) -> Iterator[Record]:
    """The records in these files, or in standard input."""
    with Reader(files) as reader:
        for row in reader:
            yield row.record
