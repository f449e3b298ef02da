"""Atomic file writing: an output is either complete or as it was before."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from filelock import lock_descriptor

from pprmctl.errors import PprmctlError, UsageError


def working_files(output: Path) -> list[Path]:
    """Lists the temporary files that may hold `output` until it is complete, and the one that describes it."""
    unfinished = ("writing", "partial", "partial.log", "partial.ordered", "partial.samples", "partial.tokens")
    return [Path(f"{output.resolve()}.{end}") for end in (*unfinished, "run.json")]


def is_stream(path: Path) -> bool:
    """Tells whether `path` is a device, a named pipe or an open descriptor, which must be written to in place."""
    return str(path).startswith(("/dev/fd/", "/dev/stderr")) or (path.exists() and not path.is_file())


def _is_still_there(file: IO[bytes]) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), Path(file.name).stat())
    except FileNotFoundError:
        return False


def lock_exclusively(file: IO[bytes], output: Path) -> None:
    """Locks an open file until it is closed or the process dies. Fails if another run is writing `output`."""
    try:
        # A run that ended since we opened the file has renamed or removed it: it may be that run's result.
        ours = lock_descriptor(file.fileno(), blocking=False) and _is_still_there(file)
    except OSError:  # some cluster file systems have no locks
        ours = True
    if not ours:
        file.close()
        raise PprmctlError(f"another run is writing {output}; wait for it, or write somewhere else")


@contextlib.contextmanager
def whole_file(path: Path, before_replacing: Callable[[Path, Path], None] | None = None) -> Iterator[IO[bytes]]:
    """Opens a temporary file for writing, which replaces `path` if the block ends without an error.

    Just before that, `before_replacing` is called with `path` and the temporary file.
    """
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give a file's name")
    if is_stream(path):
        with path.open("ab") as stream:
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
            if before_replacing:
                before_replacing(path, unfinished)
            unfinished.replace(path)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise
