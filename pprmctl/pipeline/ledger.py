"""What an unfinished run has generated, so that a budget counts the whole run and not only its last start.

FILE.partial.tokens names the run in its first line, and then has a line for each request that was answered. It is kept
with or without a budget, since one may be given when the run is resumed.
"""

import contextlib
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import orjson

from pprmctl.hashing import digest


@dataclass
class History:
    """What the earlier starts of a run did. Units go by their positions in the input."""

    tokens: Counter[int] = field(default_factory=Counter)
    # The reason for each unit that was set aside.
    rejected: dict[int, str] = field(default_factory=dict)
    # From the last time that a budget was spent: the least that would go on, and how many units the output covered.
    needed: int = 0
    covered: int = 0
    # The model that a server's replies named, for each name that was asked for.
    answered_as: dict[str, str] = field(default_factory=dict)

    def add(self, entry: Any) -> None:
        """Takes in one line of a ledger."""
        match entry:
            case ["tokens", int(position), int(tokens)]:
                self.tokens[position] += tokens
            case ["rejected", int(position), str(reason)]:
                self.rejected[position] = reason
            case ["stopped", int(needed), int(covered)]:
                self.needed, self.covered = needed, covered
            case ["answered", str(model), str(answered_as)]:
                self.answered_as[model] = answered_as


class Ledger:
    """The file in which a run notes what it generates. One that was made under another `header` is started afresh."""

    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self._path, self._run = path, digest(header).encode()
        self._file: IO[bytes] | None = None
        self._lock, self.has_history = threading.Lock(), False
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            self.has_history = file.readline().strip() == self._run

    def history(self) -> History:
        """Reads what has been noted. A line that a kill cut short is passed over."""
        history = History()
        if self.has_history:
            with self._path.open("rb") as file:
                for line in file:
                    with contextlib.suppress(orjson.JSONDecodeError):
                        history.add(orjson.loads(line))
        return history

    def note(self, *entry: str | int) -> None:
        """Appends a line for `History.add`. It begins with a break, since a kill may have cut the last one short."""
        with self._lock:
            if self._file is None:
                self._file = self._path.open("ab" if self.has_history else "wb")
                self._file.write(b"" if self.has_history else self._run)
                self.has_history = True
            self._file.write(b"\n" + orjson.dumps(entry))
            self._file.flush()

    def close(self) -> None:
        """Releases the file."""
        with self._lock, contextlib.suppress(OSError):  # a full disk has been reported already
            file, self._file = self._file, None
            if file:
                file.close()

    def discard(self) -> None:
        """Removes the file, and so starts the count again."""
        self.close()
        self._path.unlink(missing_ok=True)
        self.has_history = False
