"""One run of one command: clean standard output, messages, the summary line and the exit status."""

import contextlib
import errno
import logging
import os
import re
import signal
import sys
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote, unquote_to_bytes

from pprmctl.errors import PprmctlError, UsageError, first_line
from pprmctl.settings import Settings, by_flag, option, without_logins

if TYPE_CHECKING:
    from pprmctl.files.reading import Check, Reader, Source
    from pprmctl.files.settings import InputSettings, OutputSettings
    from pprmctl.pipeline.runner import Stage
    from pprmctl.pipeline.sinks import Sink

_INTERRUPTED = 130
_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")
_KEY_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN", "WANDB_API_KEY")
# Local servers are given keys such as "x" or "EMPTY", and hiding those would garble a message.
_SHORTEST_KEY = 6
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class ConsoleSettings(Settings):
    title = "Messages"

    quiet: bool = option("Print only warnings and errors.", "-q", "--quiet", default=False)
    debug: bool = option("Print tracebacks, and what libraries have to say.", default=False)


def _without_keys(text: str) -> str:
    """A server or a library may quote a key back in its error."""
    keys = [os.environ.get(name, "").strip() for name in _KEY_VARIABLES]
    for login, password in re.findall(r"://([^\s:/]*:(\S+))@", " ".join(sys.argv)):
        keys += [b64encode(unquote_to_bytes(login)).decode(), password, unquote(password)]
    for key in keys:
        text = text.replace(key, "***") if len(key) >= _SHORTEST_KEY else text
    return without_logins(text)


class _Messages(logging.Handler):
    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        from pprmctl.reports.terminal import printable

        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):
            tqdm.write(f"pprmctl {self._command}: {level}{printable(_without_keys(record.getMessage()))}", sys.stderr)


def _take_standard_output() -> IO[bytes]:
    """Keeps the real standard output for us, and sends whatever else writes there to standard error."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def calm_libraries(settings: ConsoleSettings, *, in_a_pipe: bool) -> None:
    calm = {"HF_HUB_DISABLE_TELEMETRY": "1"}
    if not settings.debug:
        calm |= {
            "TRANSFORMERS_VERBOSITY": "error",
            "HF_HUB_VERBOSITY": "error",
            "VLLM_LOGGING_LEVEL": "WARNING",
            "DATASETS_VERBOSITY": "error",
        }
    if settings.quiet or not sys.stderr.isatty():
        calm |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "WANDB_SILENT": "true"}
    if in_a_pipe:  # another stage may run a model too, and threads that spin as they wait would starve it
        calm["OMP_WAIT_POLICY"] = "PASSIVE"
    for name, value in calm.items():
        os.environ.setdefault(name, value)


def _inode(path: Path) -> int | None:
    """It changes when an output is written, since that replaces the file."""
    return path.stat().st_ino if path.exists() else None


def _terminate(number: int, _: object) -> NoReturn:
    """A scheduler's SIGTERM unwinds as Ctrl-C does, so that engines and workers end with us."""
    raise SystemExit(128 + number)


class Session:
    def __init__(self, command: str, settings: ConsoleSettings) -> None:
        from pprmctl.reports.progress_meter import ProgressMeter

        self._command, self._debug = command, settings.debug
        self.stdout = _take_standard_output()
        self.tally: Counter[str] = Counter()
        self._outputs: list[Path] = []
        self._result_files: dict[Path, int | None] = {}
        # One file for all the readers of a run; like any output, it appears only once it is whole.
        self._rejects: IO[bytes] | None = None
        self._unfinished = contextlib.ExitStack()
        self.progress = ProgressMeter(command, quiet=settings.quiet)
        self._log = logging.getLogger("pprmctl")
        self._log.addHandler(_Messages(command))
        self._log.setLevel(logging.DEBUG if settings.debug else logging.WARNING if settings.quiet else logging.INFO)
        self._log.propagate = False
        calm_libraries(settings, in_a_pipe=any(Path(f"/dev/fd/{fd}").is_fifo() for fd in (0, self.stdout.fileno())))
        signal.signal(signal.SIGTERM, _terminate)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The one place where an outcome becomes an exit status."""
        started = time.monotonic()
        try:
            with contextlib.closing(self.progress), self._unfinished:
                yield
                self.stdout.flush()
        except BrokenPipeError:
            if unwritten := [str(path) for path, before in self._result_files.items() if _inode(path) == before]:
                self._log.error("a pipe closed before %s was written", " and ".join(unwritten))
                sys.exit(1)
            return
        except KeyboardInterrupt:
            self._log.info("interrupted")
            sys.exit(_INTERRUPTED)
        except Exception as error:
            if self._debug:
                raise
            self._log.error("%s", _explain(error))
            sys.exit(error.exit_status if isinstance(error, PprmctlError) else 1)
        finally:
            with contextlib.suppress(OSError):
                self.stdout.close()
        if self.tally:
            ordered = sorted(self.tally.items(), key=lambda item: {"read": 0, "written": 1}.get(item[0], 2))
            counts = ", ".join(f"{number:,} {label}" for label, number in ordered if number or label == "written")
            self._log.info("%s in %.1f s", counts or "nothing to do", time.monotonic() - started)

    def _claim(self, path: Path) -> bool:
        """Whether the path is a file, which no other output of this run may then be."""
        from pprmctl.files.atomic import is_stream, working_files

        if path.is_dir():
            raise UsageError(f"{path} is a folder; give a file's name")
        if str(path) in _STANDARD_OUTPUT or is_stream(path):
            return False
        taken = {file for output in self._outputs for file in (output, *working_files(output))}
        if taken.intersection((path.resolve(), *working_files(path))):
            raise UsageError(f"{path} is named for two outputs; give each its own")
        self._outputs.append(path.resolve())
        return True

    def will_write(self, *paths: Path | None) -> None:
        """Says which files the command writes at its end, so that a clash shows before any work is done."""
        self._result_files |= {path: _inode(path) for path in paths if path and self._claim(path)}

    @contextlib.contextmanager
    def whole_output(self, path: Path | None, *, binary: bool = False) -> Iterator[IO[bytes]]:
        """For what is written in one go: a file that appears once complete, or standard output."""
        from pprmctl.files.atomic import whole_file

        if path is not None and str(path) not in _STANDARD_OUTPUT:
            with whole_file(path) as file:
                yield file
        elif binary and self.stdout.isatty():
            raise UsageError("this output is binary; write it to a file with -o")
        else:
            yield self.stdout

    def reader(self, files: "Sequence[Source] | None", check: "Check | None", settings: "InputSettings") -> "Reader":
        from pprmctl.files.reading import Reader

        if settings.rejects and self._rejects is None:
            Reader(files or ()).protect_from(settings.rejects)
            self._claim(settings.rejects)
            self._rejects = self._unfinished.enter_context(self.whole_output(settings.rejects))
        reader = Reader(files or (), check, settings, self.tally, self._rejects)
        self.protect(reader)
        return reader

    def protect(self, reader: "Reader") -> None:
        """Refuses the run if it would write over what `reader` reads."""
        for path in self._outputs:
            reader.protect_from(path)
        if reader.reads(os.fstat(self.stdout.fileno())):
            raise UsageError("standard output is both input and output; write to another file")

    def sink(self, output: "OutputSettings", settings: dict[str, Any]) -> "Sink":
        from pprmctl.files.atomic import is_stream
        from pprmctl.pipeline.resuming import FileSink
        from pprmctl.pipeline.sinks import StreamSink

        path = output.output
        if path is None or str(path) in _STANDARD_OUTPUT:
            return StreamSink(self.stdout)
        if path.is_dir():
            raise UsageError(f"{path} is a folder; -o takes a file's name")
        if is_stream(path):
            return StreamSink(path.open("ab"))
        target = path.resolve() if path.is_symlink() else path
        return FileSink(target, {"command": self._command, **settings}, self.tally, restart=output.restart)

    @contextlib.contextmanager
    def stage(self, reader: "Reader", output: "OutputSettings", *groups: Settings, **flags: Any) -> Iterator["Stage"]:
        """A run resumes only under the same `groups` and `flags`."""
        from pprmctl.pipeline.runner import Stage

        self.will_write(output.output)
        self.protect(reader)
        for value in (getattr(group, item.name) for group in groups for item in fields(group)):
            if isinstance(value, Path) and value.resolve() in self._outputs:
                raise UsageError(f"{value} is both input and output; write to another file")
        self.tally["written"] = 0
        with reader, contextlib.closing(self.sink(output, {**by_flag(*groups), **flags})) as sink:
            yield Stage(reader, sink, self.tally, self.progress)
            self._unfinished.close()  # so that whoever finds the output finds its rejects too
            sink.complete()


def _explain(error: Exception) -> str:
    if isinstance(error, PprmctlError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        remedy = "; make room, and run the same command to resume" if error.errno in _NO_ROOM else ""
        return f"{error.filename}: {error.strerror}{remedy}" if error.filename else f"{error.strerror}{remedy}"
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
        return f"cannot write scratch files ({error}); make room, or point TMPDIR at a larger disk"
    return f"{type(error).__name__}: {first_line(error)}; --debug shows where"
