"""Marks the output of a command that failed, so that the next one does not take its first part for the whole.

The mark is one last line of JSON, which other programs can still parse. It names the command and not the error, which
may quote the input.
"""

import json
import os
import stat
from collections.abc import Iterator
from typing import IO, Any

from pprmctl.errors import PprmctlError

_FIELD = "pprmctl_failed"


def mark_as_broken(stream: IO[bytes], command: str) -> None:
    """Ends a failed command's output with the mark, unless that is a terminal, or a file that it has not added to."""
    status = os.fstat(stream.fileno())
    is_earlier_file = stat.S_ISREG(status.st_mode) and status.st_size and not stream.tell()
    if not (stream.isatty() or is_earlier_file):
        stream.write(json.dumps({_FIELD: command}).encode() + b"\n")
        stream.flush()


def refusing_broken(values: Iterator[tuple[int, Any]], name: str) -> Iterator[tuple[int, Any]]:
    """Passes on a file's values with their line numbers, and raises an error at the mark. It cannot be skipped."""
    for line, value in values:
        # A signal may have cut a record short, and the mark then ends the same, unreadable line.
        if _FIELD in value if type(value) is dict else f'{{"{_FIELD}": ' in getattr(value, "text", ""):
            raise PprmctlError(
                f"{name}:{line}: the command that wrote this input failed here, so the rest is missing; run that one "
                "again, or delete this line to use the records before it"
            )
        yield line, value
