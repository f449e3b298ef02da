"""Marks the output of a command that failed, so that the next one does not take its first part for the whole.

The mark is one last line of JSON, which other programs can still parse. It names the command and not the error, which
may quote the input.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from typing import IO, Any

from pprmctl.errors import PprmctlError

_FIELD = "pprmctl_failed"


@contextlib.contextmanager
def marking_failure(stream: IO[bytes], command: str) -> Iterator[None]:
    """Ends the stream with the mark if the block fails. A terminal gets none, nor a file that the block left alone."""
    before = os.fstat(stream.fileno())
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            stream.flush()
            is_as_it_was = stat.S_ISREG(before.st_mode) and 0 < before.st_size == os.fstat(stream.fileno()).st_size
            if not (stream.isatty() or is_as_it_was):
                stream.write(json.dumps({_FIELD: command}).encode() + b"\n")
                stream.flush()
        raise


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
