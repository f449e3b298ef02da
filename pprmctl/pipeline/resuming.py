"""`-o FILE`: output that is either whole or absent, and that survives a kill.

Records go to FILE.partial as they finish. FILE.partial.log opens with the run's settings, and then has a line for each
finished task: its position, a digest of its input, and the size and checksum of its output. The checksums decide what
survived a crash, so nothing has to be synced along the way.
"""

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import lock_exclusively as lock_exclusively
from pprmctl.files.scratch import scratch_database
from pprmctl.hashing import digest
from pprmctl.pipeline.sinks import Task, encode
from pprmctl.records.fields import Record, Tally
from pprmctl.settings import describe_changes

FORMAT_VERSION = 1
_NOTES_AT_ONCE = 1024


class FileSink:
    def __init__(self, path: Path, settings: dict[str, Any], tally: Tally, *, restart: bool = False) -> None:
        self._path, self._tally = path, tally
        self._partial_path = path.with_name(path.name + ".partial")
        self._log_path = path.with_name(path.name + ".partial.log")
        self._done = scratch_database("CREATE TABLE done (position INTEGER PRIMARY KEY, input, start, size);")
        self._notes: list[tuple[int, str, int, int]] = []
        self._size, self._last, self._in_order = 0, -1, True
        path.parent.mkdir(parents=True, exist_ok=True)
        self._log = self._log_path.open("a+b")
        lock_exclusively(self._log, path)
        self._partial = self._partial_path.open("a+b")
        header = orjson.loads(orjson.dumps({"version": FORMAT_VERSION, "settings": settings}))
        self._log_size = 0 if restart else self._recover(header)
        self._resumed_up_to = self._last
        self._store_notes()
        if self._last < 0:
            self._log.truncate(0)
            self._log.write(encode([header]))
            self._log.flush()
            self._log_size = self._log.tell()
        self._trimmed = False

    def _refusal(self, difference: str) -> PprmctlError:
        return PprmctlError(
            f"{self._partial_path} is from another run: {difference}. Nothing was overwritten. "
            "Repeat that run to resume it, or add --restart to discard it"
        )

    def _recover(self, header: dict[str, Any]) -> int:
        """Notes each task whose output is intact, and returns the length of the log up to the last of them."""
        self._log.seek(0)
        self._partial.seek(0)
        try:
            earlier = orjson.loads(self._log.readline())
        except orjson.JSONDecodeError:
            if self._partial.read(1):
                raise self._refusal(f"{self._log_path.name}, which says what it holds, is missing") from None
            return 0
        if not (isinstance(earlier, dict) and isinstance(earlier.get("version"), int)):
            raise self._refusal(f"{self._log_path.name} is no log of ours")
        if earlier["version"] > FORMAT_VERSION:
            raise self._refusal("a newer pprmctl wrote it")
        intact = self._log.tell()
        with contextlib.suppress(ValueError, TypeError):  # a line that the kill cut short
            for line in self._log:
                position, input_digest, size, checksum = orjson.loads(line)
                output = self._partial.read(size)
                if not line.endswith(b"\n") or len(output) != size or zlib.crc32(output) != checksum:
                    break
                self._note(position, input_digest, size)
                intact += len(line)
        if self._last >= 0 and (changes := describe_changes(earlier["settings"], header["settings"])):
            raise self._refusal(changes)
        return intact

    def _note(self, position: int, input_digest: str, size: int) -> None:
        self._notes.append((position, input_digest, self._size, size))
        if len(self._notes) == _NOTES_AT_ONCE:
            self._store_notes()
        self._in_order &= position > self._last
        self._size, self._last = self._size + size, max(self._last, position)

    def _store_notes(self) -> None:
        self._done.executemany("INSERT INTO done VALUES (?, ?, ?, ?)", self._notes)
        self._notes.clear()

    def _trim(self) -> None:
        """Cuts off what a kill left half written; not before the input is known to be the same."""
        if not self._trimmed:
            self._partial.truncate(self._size)
            self._log.truncate(self._log_size)
            self._trimmed = True

    def unfinished(self, tasks: Iterable[Task]) -> Iterator[Task]:
        tasks = iter(tasks)
        waiting, position = [], -1
        # No new work starts until every finished task has been seen again, unchanged.
        while position < self._resumed_up_to:
            if (task := next(tasks, None)) is None:
                raise self._refusal("its input was longer")
            position = task.position
            done = self._done.execute("SELECT input FROM done WHERE position = ?", [position]).fetchone()
            if done is None:
                waiting.append(task)
            elif done[0] == digest(task.records):
                self._tally["done before resuming"] += 1
            else:
                raise self._refusal(f"its input differed at {task.rows[0].place}")
        yield from waiting
        yield from tasks

    def write(self, task: Task, records: list[Record] | None) -> None:
        if records is None:
            return
        self._trim()
        output, input_digest = encode(records), digest(task.records)
        self._partial.write(output)
        self._partial.flush()
        self._log.write(orjson.dumps([task.position, input_digest, len(output), zlib.crc32(output)]) + b"\n")
        self._log.flush()
        self._note(task.position, input_digest, len(output))

    def _copy_in_order(self, target: Path) -> None:
        self._store_notes()
        with target.open("wb") as file:
            compressed = self._path.suffix == ".gz"
            with gzip.GzipFile("", "wb", 6, file, mtime=0) if compressed else contextlib.nullcontext(file) as stream:
                for start, size in self._done.execute("SELECT start, size FROM done ORDER BY position"):
                    self._partial.seek(start)
                    stream.write(self._partial.read(size))
            file.flush()
            os.fsync(file.fileno())

    def complete(self) -> None:
        self._trim()
        if self._in_order and self._path.suffix != ".gz":
            os.fsync(self._partial.fileno())
            self._partial_path.replace(self._path)
        else:
            ordered = self._partial_path.with_name(self._partial_path.name + ".ordered")
            try:
                self._copy_in_order(ordered)
                ordered.replace(self._path)
            finally:
                ordered.unlink(missing_ok=True)
        self._remove_working_files()

    def _remove_working_files(self) -> None:
        self._partial_path.unlink(missing_ok=True)
        self._log_path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._last < 0:
            self._remove_working_files()
        for file in (self._partial, self._log):
            with contextlib.suppress(OSError):  # a full disk has been reported already
                file.close()
