"""Reads records from files, standard input, data sets or Python objects: any format and layout, validated, with ids."""

import contextlib
import io
import os
import pickle
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from pathlib import Path
from typing import IO, Any, NoReturn, Self

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.atomic import working_files
from pprmctl.files.catalogue import DataSet, Purpose, hub_values, named_set, refuse_default_split
from pprmctl.files.copies import IdOrigin, without_copies
from pprmctl.files.formats import read_values
from pprmctl.files.gold_answers import check_gold
from pprmctl.files.harness_logs import each_sample_once
from pprmctl.files.image_loading import ImageUse, with_image_columns, with_images_read
from pprmctl.files.joining import JoinedFile, joined_row
from pprmctl.files.json_text import Unreadable, through_json
from pprmctl.files.layouts import TextRules, to_records
from pprmctl.files.samples import ListReader
from pprmctl.files.scratch import Occurrences
from pprmctl.files.settings import InputSettings
from pprmctl.files.spreadsheets import TableRow
from pprmctl.hashing import digest
from pprmctl.records.fields import OBSERVATIONS, Record, Row, is_pair, is_solution, problem_key, validate
from pprmctl.records.observations import is_run

STDIN = "-"
_DERIVED_ID = re.compile(r"([0-9a-f]{16})(?:~[0-9]+)?")
# A path, the name of a data set, or the records themselves.
Source = str | os.PathLike[str] | DataSet | Iterable[Mapping[str, Any]]
Check = Callable[[Record], object]
_Values = Iterator[tuple[int, Any]]


class NamedRecords(list[Record]):
    """Records in memory that keep the name of the file that they came from."""

    def __init__(self, name: str, records: Iterable[Record]) -> None:
        super().__init__(records)
        self.name = name


def source_name(source: Source) -> str:
    """Returns what messages call a source."""
    if isinstance(source, DataSet):
        return source.repository
    if isinstance(source, str | os.PathLike):
        return "<stdin>" if source == STDIN else os.fspath(source)
    return source.name if isinstance(source, NamedRecords) else "<records>"


def _resolved(source: Source) -> Source:
    """A file comes before a data set of the same name."""
    if isinstance(source, str) and not Path(source).is_file():
        return named_set(source) or source
    if not isinstance(source, os.PathLike | DataSet | Iterable):
        raise UsageError(f"the input must be a path, a data set's name or dictionaries, not {source!r:.60}")
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # an array or a number of NumPy or torch
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}, which JSON has no form for")


def _object_values(records: Iterable[Any], name: str) -> _Values:
    """Each record goes through JSON, so it reads as it would from a file, and the caller's is never changed."""
    for number, record in enumerate(records, 1):
        yield number, through_json(with_image_columns(record), f"{name}:{number}", _plain)


def _derived_id(record: Record) -> str:
    content = [record.get(name) for name in (*OBSERVATIONS, *(OBSERVATIONS.values() if is_run(record) else ()))]
    of_a_problem = is_solution(record) or is_pair(record)
    return digest(record["problem"], *(content if of_a_problem else ())) if record.get("problem") else digest(record)


def _has_a_derived_id(record: Record) -> bool:
    """Without a problem's text, the id came of all the fields that the record had then, so only its form is known."""
    found = _DERIVED_ID.fullmatch(str(record["id"]))
    return found is not None and (not record.get("problem") or found[1] == _derived_id(record))


def _delimiter_of_gold(record: Record, row: Record, joined: list[JoinedFile]) -> str | None:
    """The delimiter of the table that the gold answer came from, if it came from one."""
    if (joined or isinstance(row, TableRow)) and record.get("answer") in row.values():
        return row.delimiter if isinstance(row, TableRow) else None
    return next((file.delimiter for file in joined if file.delimiter), None)


def unpickled(file: IO[bytes]) -> Iterator[Any]:
    """Yields the objects that were pickled into a temporary file, one after another."""
    file.seek(0)
    with contextlib.suppress(EOFError):
        while True:
            yield pickle.load(file)


def fail_at(row: Row, error: RecordError, advice: str = "") -> NoReturn:
    """Raises the error of a bad record, with its file and line."""
    sentence = str(error) if str(error).endswith("?") else f"{error}."
    raise PprmctlError(f"{row.place}: {sentence} {advice}".strip()) from error


class Reader:
    """Iterates over the `Row`s of its sources. Use it as a context manager.

    `rules` is the task, which splits text into steps. `check` raises `RecordError` for a record that the stage cannot
    use, and `reject` decides what becomes of a bad record. `image_use` says what the stage does with images, and
    `purpose` which split it takes of a data set.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        rules: TextRules,
        check: Check | None = None,
        settings: InputSettings | None = None,
        reject: Callable[[Row, RecordError], None] = fail_at,
    ) -> None:
        self.image_use: ImageUse | None = None
        self.purpose: Purpose | None = None
        self._sources = list(map(_resolved, sources))
        self._rules, self._check, self._settings, self._reject = rules, check, settings or InputSettings(), reject
        self._to_join = list(map(_resolved, self._settings.join))
        self._files = [source for source in (*self._sources, *self._to_join) if isinstance(source, str)]
        self._occurrences = Occurrences()
        self._drops_copies = False
        # Copies on disk of the sources that `spool` has drained, by their index.
        self._spooled: dict[int, IO[bytes]] = {}
        for file in self._files:
            if file == STDIN and os.isatty(0):
                raise UsageError("no input: name a file, or pipe records in")
            if file != STDIN and (not Path(file).exists() or Path(file).is_dir()):
                raise PprmctlError(f"{file}: {'is a folder' if Path(file).is_dir() else 'no such file'}")

    def _status(self, file: str) -> os.stat_result:
        return os.fstat(0) if file == STDIN else Path(file).stat()

    def _is_pipe(self, source: Source) -> bool:
        return isinstance(source, str) and not stat.S_ISREG(self._status(source).st_mode)

    def reads(self, status: os.stat_result) -> bool:
        """Says whether a file on disk is among the inputs."""
        return stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, self._status(f)) for f in self._files)

    def protect_from(self, output: Path | None) -> None:
        """Refuses an output if it, or a file that writing it needs, is also an input."""
        for path in (output, *working_files(output)) if output else ():
            if path.is_file() and self.reads(path.stat()):
                raise UsageError(f"{path} is both input and output; write to another file")

    def spool(self) -> None:
        """Copies pipes and iterators to disk until they end, so that the stage before this one has finished."""
        for index, source in enumerate(self._sources):
            if index not in self._spooled and (self._is_pipe(source) or isinstance(source, Iterator)):
                copy = self._spooled[index] = tempfile.TemporaryFile()  # noqa: SIM115
                if isinstance(source, str):
                    with self._open(source) as pipe:
                        shutil.copyfileobj(pipe, copy)
                elif isinstance(source, Iterator):
                    copy.writelines(map(pickle.dumps, _object_values(source, source_name(source))))
                copy.seek(0)

    @property
    def may_be_endless(self) -> bool:
        """Whether a source is a Python iterator, which makes its records only as they are asked for."""
        return any(isinstance(each, Iterator) for index, each in enumerate(self._sources) if index not in self._spooled)

    def _length(self, source: Source) -> int | None:
        if not isinstance(source, str):
            return len(source) if isinstance(source, Sized) else None
        if self._is_pipe(source) or not source.endswith(".jsonl"):
            return None
        with self._open(source) as stream:
            return sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(1 << 20), b""))

    def estimate_count(self) -> int | None:
        """Estimates the number of records for the progress bar, if they are in a list or in JSON Lines on disk."""
        lengths = list(map(self._length, self._sources))
        bounds = [self._settings.limit, None if None in lengths else sum(filter(None, lengths))]
        return min((bound // self._settings.share[1] for bound in bounds if bound is not None), default=None)

    def _open(self, file: str, copy: IO[bytes] | None = None) -> io.BufferedReader:
        # Never sys.stdin: a thread blocked on it would hold its lock while the interpreter shuts down.
        if copy or file == STDIN:
            return open(copy.fileno() if copy else 0, "rb", closefd=False)
        return Path(file).open("rb")

    def _with_ids(self, record: Record) -> tuple[IdOrigin, Record]:
        derived: Record = {}
        if record.get("id") is None:
            times = self._occurrences.add(own := _derived_id(record))
            origin, derived["id"] = IdOrigin.DERIVED_NOW, own if times == 1 else f"{own}~{times}"
        else:
            origin = IdOrigin.DERIVED_EARLIER if self._drops_copies and _has_a_derived_id(record) else IdOrigin.GIVEN
        if (is_solution(record) or is_pair(record)) and record.get("problem_id") is None and record.get("problem"):
            derived["problem_id"] = digest(record["problem"])
        return origin, {"id": None, **derived, **record, **derived} if derived else record

    def drop_copies(self) -> None:
        """Makes the reader leave out and count the copies of a record, for a stage whose result they would change."""
        self._drops_copies = True

    def _image_folders(self, source: Source) -> list[Path]:
        """Records that come from no file have the current folder. Those from the hub have none."""
        local = (each for each in (source, *self._to_join) if not isinstance(each, DataSet))
        folders = (Path(each).parent if isinstance(each, str) and not self._is_pipe(each) else Path() for each in local)
        return list(dict.fromkeys(folders))

    def _records(self, value: Any, joined: list[JoinedFile], lists: ListReader, folders: list[Path]) -> list[Record]:
        if isinstance(value, Unreadable):
            raise RecordError(value.reason)
        if not isinstance(value, dict):
            raise RecordError(f"expected a JSON object with named fields, not {value!r:.60}")
        row = joined_row(value, joined, self._settings.map)
        records = to_records(row, self._rules, lists)
        records = [with_images_read(record, self.image_use, folders, self._settings) for record in records]
        for record in records:
            if self._settings.starts_in_thinking and is_solution(record) and not record.get("thinking"):
                record["starts_in_thinking"] = True
                record |= self._rules.with_chosen_steps(record)
            validate(record)
            check_gold(record, _delimiter_of_gold(record, value, joined))
            refuse_default_split(record, self.purpose)
            if self._check:
                self._check(record)
        return records

    def _values(self, source: Source, name: str, copy: IO[bytes] | None) -> _Values:
        if isinstance(source, DataSet):
            yield from hub_values(source, ignore_media=self._settings.images == "ignore")
        elif isinstance(source, str | os.PathLike):
            with self._open(os.fspath(source), copy) as stream:
                yield from each_sample_once(read_values(stream, name), name)
        else:
            yield from each_sample_once(unpickled(copy) if copy else _object_values(source, name), name)

    def _joined_file(self, source: Source) -> JoinedFile:
        name = source_name(source)
        return JoinedFile(name, self._values(source, name, None), self._rules, self._settings)

    def _rows(self) -> Iterator[tuple[int, IdOrigin, Row]]:
        joined = list(map(self._joined_file, self._to_join))
        for index, given in enumerate(self._sources):
            source = given.split_for(self.purpose) if isinstance(given, DataSet) else given
            name, lists = source_name(source), ListReader(self._rules.is_finished, self._settings.lists_are)
            folders = self._image_folders(source)
            for line, value in self._values(source, name, self._spooled.get(index)):
                try:
                    records = self._records(value, joined, lists, folders)
                except RecordError as error:
                    raw = value.text.rstrip("\n") if isinstance(value, Unreadable) else value
                    self._reject(Row(raw if isinstance(raw, dict) else {"row": raw}, f"{name}:{line}"), error)
                    continue
                for origin, record in map(self._with_ids, records):
                    yield index, origin, Row(record, f"{name}:{line}")

    def __iter__(self) -> Iterator[Row]:
        read, (index, shards) = islice(self._rows(), self._settings.limit), self._settings.share
        # Records that have been read before have had their copies left out, and may have been given ids since.
        is_new = not all(isinstance(source, NamedRecords) for source in self._sources)
        rows = without_copies(read) if self._drops_copies and is_new else (row for *_, row in read)
        return rows if shards == 1 else (row for row in rows if int(problem_key(row.record), 16) % shards == index)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for copy in self._spooled.values():
            copy.close()
