"""FILE.run.json, which says how a model helped to make FILE.

With it, a finished run is not done again, and a costly file is kept aside before another run replaces it.
"""

import contextlib
import gzip
import hashlib
import itertools
import json
import logging
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pprmctl import __version__
from pprmctl.files.atomic import whole_file
from pprmctl.pipeline.headers import changes_since

_log = logging.getLogger(__name__)
_SUFFIX, _FORMAT, _FORMAT_VERSION = ".run.json", "pprmctl-run", 1
_BLOCK_BYTES = 1 << 20
Named = TypeVar("Named")


def run_file_of(path: Path) -> Path:
    """Returns where the description of a file lies."""
    return path.with_name(path.name + _SUFFIX)


def without_run_files(inputs: Sequence[Named]) -> list[Named]:
    """Leaves out the descriptions that a pattern such as *.json has matched beside the real inputs."""
    wanted = [each for each in inputs if not (isinstance(each, str | os.PathLike) and str(each).endswith(_SUFFIX))]
    return wanted or list(inputs)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def finished_run(path: Path, header: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the description of a file, if this release finished it under this header, and nobody has changed it."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(run_file_of(path).read_bytes())
        is_comparable = stored["pprmctl"] == __version__ and stored["finished"] and stored["input_digest"]
        if is_comparable and not changes_since(path, stored["header"], header) and stored["sha256"] == _sha256(path):
            return dict(stored)
    return None


def leave_as_finished(path: Path, *others: Path) -> None:
    """Says that nothing is left to do. The files get today's time, so that Make sees them as up to date."""
    for each in (path, *others):
        each.touch()
    _log.info("%s is the finished output of this same run, so it stays as it is; `restart=True` makes it again", path)


def _begins_with(new: Path, old: Path) -> bool:
    opened = gzip.open if old.suffix == ".gz" else open
    with contextlib.suppress(OSError, EOFError, zlib.error), opened(new, "rb") as later, opened(old, "rb") as earlier:
        return all(block == later.read(len(block)) for block in iter(lambda: earlier.read(_BLOCK_BYTES), b""))
    return False


def _keep_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.previous-{number}") for number in itertools.count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    if run_file_of(path).exists():
        run_file_of(path).rename(run_file_of(aside))
    _log.warning("%s held the work of another run, which is kept as %s", path, aside)


def make_way(path: Path, new: Path, description: dict[str, Any] | None) -> None:
    """Prepares for the file `new` to be renamed as `path`. It has a `description` if a model helped to make it.

    If a model had a part in either file, the old one is kept aside, unless the new one holds all of it.
    """
    would_lose = (description or run_file_of(path).exists()) and path.is_file() and not _begins_with(new, path)
    if description is None:
        if would_lose:
            _keep_aside(path)
        run_file_of(path).unlink(missing_ok=True)
        return
    opening = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "pprmctl": __version__}
    with whole_file(run_file_of(path)) as file:
        file.write(json.dumps({**opening, **description, "sha256": _sha256(new)}, indent=1).encode() + b"\n")
        file.flush()  # a full disk must show before the old file is moved
        if would_lose:
            _keep_aside(path)
