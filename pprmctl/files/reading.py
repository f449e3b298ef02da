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
from pprmctl.files.catalogue import DataSet, hub_values, named_set
from pprmctl.files.formats import read_values
from pprmctl.files.image_loading import ImageUse, with_image_columns, with_images_read
from pprmctl.files.joining import JoinedFile
from pprmctl.files.json_text import Unreadable, through_json
from pprmctl.files.layouts import TextRules, to_records
from pprmctl.files.names import mapped
from pprmctl.files.samples import ListReader
from pprmctl.files.scratch import Occurrences
from pprmctl.files.settings import InputSettings
from pprmctl.hashing import digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, is_pair, is_solution, problem_key, validate

STDIN = "-"
_DERIVED_REPEAT = re.compile(r"[0-9a-f]{16}~[0-9]+")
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
    use, and `reject` decides what becomes of a bad record. `image_use` says what the stage does with images.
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
        self._sources = list(map(_resolved, sources))
        self._rules, self._check, self._settings, self._reject = rules, check, settings or InputSettings(), reject
        self._to_join = list(map(_resolved, self._settings.join))
        self._files = [source for source in (*self._sources, *self._to_join) if isinstance(source, str)]
        self._occurrences = Occurrences()
        self._ids: Occurrences | None = None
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

    def _count_repeat(self, record: Record) -> None:
        if self._ids is not None:
            name, content = str(record["id"]), [record.get(key) for key in ("problem", "steps", "chosen", "rejected")]
            is_copy, shares_id = self._ids.add(digest(name, content)) > 1, self._ids.add(digest(name)) > 1
            count(Count.DUPLICATES if is_copy else Count.SHARED_IDS, shares_id)
            count(Count.IDENTICAL, not shares_id and bool(_DERIVED_REPEAT.fullmatch(name)))

    def count_repeats(self) -> None:
        """Makes the reader count duplicate records and shared ids, for a stage whose result they would change."""
        self._ids = Occurrences()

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
        for file in joined:
            value = file.added_to(value)
        records = to_records(mapped(value, self._settings.map) if self._settings.map else value, self._rules, lists)
        records = [with_images_read(record, self.image_use, folders, self._settings) for record in records]
        for record in records:
            if self._settings.starts_in_thinking and is_solution(record) and not record.get("thinking"):
                record["starts_in_thinking"] = True
                record |= self._rules.with_chosen_steps(record)
            validate(record)
            if self._check:
                self._check(record)
        return [self._supply_ids(record) for record in records]

    def _values(self, source: Source, name: str, copy: IO[bytes] | None) -> _Values:
        if isinstance(source, DataSet):
            yield from hub_values(source)
        elif isinstance(source, str | os.PathLike):
            with self._open(os.fspath(source), copy) as stream:
                yield from read_values(stream, name)
        else:
            yield from unpickled(copy) if copy else _object_values(source, name)

    def _rows(self) -> Iterator[Row]:
        names = list(map(source_name, self._to_join))
        joined = [
            JoinedFile(name, self._values(each, name, None)) for each, name in zip(self._to_join, names, strict=True)
        ]
        for index, source in enumerate(self._sources):
            name, lists = source_name(source), ListReader(self._rules.is_finished, self._settings.lists_are)
            folders = self._image_folders(source)
            for line, value in self._values(source, name, self._spooled.get(index)):
                try:
                    records = self._records(value, joined, lists, folders)
                except RecordError as error:
                    raw = value.text.rstrip("\n") if isinstance(value, Unreadable) else value
                    self._reject(Row(raw if isinstance(raw, dict) else {"row": raw}, f"{name}:{line}"), error)
                    continue
                for record in records:
                    self._count_repeat(record)
                    yield Row(record, f"{name}:{line}")

    def __iter__(self) -> Iterator[Row]:
        rows, (index, shards) = islice(self._rows(), self._settings.limit), self._settings.share
        return rows if shards == 1 else (row for row in rows if int(problem_key(row.record), 16) % shards == index)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for copy in self._spooled.values():
            copy.close()
