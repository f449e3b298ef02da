"""A file that is written in one go, and is either whole or as it was before."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pprmctl.errors import UsageError
from pprmctl.records.resuming import lock_exclusively


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give a file's name")
    if path.exists() and not path.is_file():  # a device or a named pipe must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(path.name + ".writing")
    with unfinished.open("ab") as file:
        lock_exclusively(file, path)
        try:
            file.truncate(0)
            file.seek(0)
            yield file
            file.flush()
            os.fsync(file.fileno())
            unfinished.replace(path)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise
