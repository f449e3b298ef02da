"""Keeps the samples of units that are not finished yet, since one tree search can take an hour on a full GPU.

FILE.partial.samples/ has a file for each unit in flight, which goes when the unit is written. A resumed unit starts
again, and finds its earlier requests answered. It is only a cache: a line that is missing or damaged is sampled again.
"""

import contextlib
import json
import shutil
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pprmctl.hashing import digest


class Journal:
    """The samples of one run's unfinished units. Those made under another `header` are never used."""

    def __init__(self, folder: Path, header: dict[str, Any]) -> None:
        self._folder, self._run = folder, digest(header)
        self._names = {path.name for path in folder.glob("*")}

    @property
    def has_samples(self) -> bool:
        """Whether any unit has samples here."""
        return bool(self._names)

    def key(self, request: str) -> bytes:
        """Returns the name under which this run keeps the reply to a request."""
        return digest(self._run, request).encode()

    def read(self, position: int) -> dict[bytes, bytes]:
        """Returns the intact replies that an earlier run kept for a unit."""
        lines = (self._folder / str(position)).read_bytes().splitlines() if str(position) in self._names else []
        entries = (line.partition(b" ") for line in lines)
        intact = (entry for checksum, _, entry in entries if checksum == b"%d" % zlib.crc32(entry))
        return {entry.partition(b" ")[0]: entry.partition(b" ")[2] for entry in intact if entry}

    def append(self, position: int, key: bytes, reply: Any) -> None:
        """Keeps one reply. Its line begins with a break, since a kill may have cut the one before it short."""
        self._folder.mkdir(exist_ok=True)
        self._names.add(str(position))
        entry = b"%s %s" % (key, json.dumps(reply).encode())
        with (self._folder / str(position)).open("ab") as file:
            file.write(b"\n%d %s" % (zlib.crc32(entry), entry))

    def forget(self, position: int) -> None:
        """Removes the samples of a unit that has been written."""
        if self._names and str(position) in self._names:
            self._names.remove(str(position))
            (self._folder / str(position)).unlink(missing_ok=True)

    def discard(self) -> None:
        """Removes all the samples."""
        self._names.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        """Removes the folder if it is empty."""
        with contextlib.suppress(OSError):
            self._folder.rmdir()


_current: ContextVar[tuple[Journal, int, dict[bytes, bytes]] | None] = ContextVar("journal", default=None)


@contextlib.contextmanager
def journalling(journal: Journal | None, position: int) -> Iterator[None]:
    """Makes `recall` and `remember` work on this unit's part of the journal, in the code that runs inside it."""
    token = _current.set((journal, position, journal.read(position)) if journal else None)
    try:
        yield
    finally:
        _current.reset(token)


def recall(request: str) -> Any:
    """Returns the reply that an earlier run got to this request of the current unit, or None."""
    if (current := _current.get()) is None:
        return None
    journal, _, earlier = current
    return json.loads(earlier.pop(journal.key(request), b"null")) if earlier else None


def remember(request: str, reply: Any) -> None:
    """Keeps a reply until the current unit has been written."""
    if (current := _current.get()) is not None:
        journal, position, _ = current
        journal.append(position, journal.key(request), reply)
