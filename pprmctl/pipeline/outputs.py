"""The files that one run writes: none may be named twice, or be an input too."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from pprmctl.errors import UsageError
from pprmctl.files.atomic import is_stream, whole_file, working_files
from pprmctl.files.json_text import encode
from pprmctl.files.reading import Reader
from pprmctl.pipeline.run_file import make_way
from pprmctl.records.fields import Record
from pprmctl.settings import Settings, Unused, needing, option

_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".xls", ".pkl", ".zip", ".zst", ".xz", ".bz2")


def restart_option() -> Any:
    """Declares `restart`, for a stage that resumes."""
    return option("Begin again, though this run is finished or could resume.", default=False, affects_result=False)


@dataclass(frozen=True)
class OutputSettings(Settings):
    """Where a stage's records go."""

    title = "Input and output"

    output: Path | None = option(
        "Write to FILE once complete. If the run is killed, the same command resumes it.",
        "-o",
        "--output",
        default=None,
        metavar="FILE",
        affects_result=False,
    )
    restart: bool = restart_option()
    allow_empty: bool = option(
        "Succeed even if no record gets a result, and let empty output replace a finished file.",
        default=False,
        affects_result=False,
    )

    def unused(self) -> Unused:
        if self.output is None:
            yield from needing("`output=`", "restart")


def names_a_file(path: Path | None) -> bool:
    """Says whether output goes to a path, and not to standard output or back to the Python caller."""
    return path is not None and str(path) not in _STANDARD_OUTPUT


def _refuse_other_format(path: Path) -> None:
    """An unfinished run under such a name may still be finished."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS and not Path(f"{path}.partial").exists():
        raise UsageError(f"{path} would hold JSON, which is not what {suffix} says; end its name in .jsonl or .json")


def _inode(path: Path) -> int | None:
    """It changes when an output is written, since that replaces the file."""
    return path.stat().st_ino if path.exists() else None


class Outputs:
    """Keeps track of a run's output files. `stdout` is where a command prints; a Python function has none."""

    def __init__(self, stdout: IO[bytes] | None) -> None:
        self.stdout = stdout
        self._inodes: dict[Path, int | None] = {}

    def claim(self, *paths: Path | None, as_parquet: bool = False) -> None:
        """Notes the files that the run will write, so that a clash or a misleading name shows before any work."""
        for path in filter(None, paths):
            if not (as_parquet and path.suffix == ".parquet"):
                _refuse_other_format(path)
            if path.is_dir():
                raise UsageError(f"{path} is a folder; give a file's name")
            if names_a_file(path) and not is_stream(path):
                taken = {file for output in self._inodes for file in (output.resolve(), *working_files(output))}
                if taken.intersection((path.resolve(), *working_files(path))):
                    raise UsageError(f"{path} is named for two outputs; give each its own")
                self._inodes[path] = _inode(path)

    def protect(self, reader: Reader) -> None:
        """Refuses the run if it would write over what `reader` reads."""
        for path in self._inodes:
            reader.protect_from(path)
        if self.stdout and reader.reads(os.fstat(self.stdout.fileno())):
            raise UsageError("standard output is both input and output; write to another file")

    def protect_file(self, path: Path) -> None:
        """Refuses the run if it would write over a file that one of its settings names."""
        if any(path.resolve() == output.resolve() for output in self._inodes):
            raise UsageError(f"{path} is both input and output; write to another file")

    def unwritten(self) -> list[Path]:
        """Lists the claimed files that have not been written yet."""
        return [path for path, before in self._inodes.items() if _inode(path) == before]

    def write_object(self, path: Path | None, content: Record) -> Record:
        """Writes one JSON object to a file or to standard output, and returns it."""
        with self.open_whole(path) as stream:
            stream.write(encode([content]))
        return content

    @contextlib.contextmanager
    def open_whole(self, path: Path | None, description: Record | None = None) -> Iterator[IO[bytes]]:
        """Opens an output that is written in one go: a file that appears once complete, or standard output.

        A `description` goes into FILE.run.json.
        """
        if path and names_a_file(path):
            with whole_file(path, partial(make_way, description=description)) as file:
                yield file
        elif self.stdout:
            yield self.stdout
        else:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                yield nowhere
