"""One run of one command: clean standard output, messages, signals and the exit status.

At SIGTERM or Ctrl-C a command unwinds, so that its engines and workers end with it; if that is slow, it is ended.
"""

import contextlib
import errno
import logging
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

from tqdm import tqdm

from pprmctl.errors import PprmctlError, first_line
from pprmctl.files.broken_streams import marking_failure
from pprmctl.masking import masked
from pprmctl.pipeline.outputs import names_a_file
from pprmctl.pipeline.run_file import without_run_files
from pprmctl.pipeline.runner import Progress, Run
from pprmctl.reports.progress_meter import ProgressMeter
from pprmctl.reports.terminal import printable
from pprmctl.settings import Option, Settings, option, options_of
from pprmctl.stages.calls import stage_from_keywords
from pprmctl.stages.stage import RecordStage, Stage
from pprmctl.tasks.users_code import is_interruption

# Finished work is on disk already, so unwinding gets only this long. A forward pass on a CPU may take minutes.
_GRACE_SECONDS = 5.0
_ENDING = (signal.SIGTERM, signal.SIGINT)
_INTERRUPTED = 130
_KEYWORD = re.compile(r"`(\w+)=([^`]*)`")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _unwind(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


def _end_after_grace(signals: int) -> None:
    while (number := os.read(signals, 1)[0]) not in _ENDING:
        pass
    time.sleep(_GRACE_SECONDS)
    try:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(128 + number)


def end_on_signals() -> None:
    """Makes SIGTERM unwind the program as Ctrl-C does, and either of them end it within seconds."""
    signal.signal(signal.SIGTERM, _unwind)
    # Python runs a handler only between bytecodes. It writes to this pipe at once, even inside a library's long call.
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # a worker's signals are not ours
    threading.Thread(target=_end_after_grace, args=[signals], daemon=True).start()


@dataclass(frozen=True)
class ConsoleSettings(Settings):
    """How much a command prints on standard error."""

    title = "Messages"

    quiet: bool = option("Print only warnings and errors.", "-q", "--quiet", default=False)
    debug: bool = option("Print tracebacks, and what libraries have to say.", default=False)


def _imported_options(base: type[Settings] = Settings) -> Iterator[Option]:
    for declared in base.__subclasses__():
        yield from options_of(declared) if is_dataclass(declared) else ()
        yield from _imported_options(declared)


def with_flags(message: str) -> str:
    """Rewrites the keywords in a message as flags: `on_error='skip'` becomes --on-error skip."""

    def as_flag(match: re.Match[str]) -> str:
        if (declared := next((o for o in _imported_options() if match[1] in o.keywords), None)) is None:
            return match[0]
        switch_on, _, switch_off = declared.flags[0 if match[1] == declared.name else -1].partition("/")
        switches = {"True": switch_on, "False": switch_off or switch_on}
        return switches.get(match[2]) or " ".join(filter(None, (switch_on, match[2].strip("'"))))

    return _KEYWORD.sub(as_flag, message)


class _Messages(logging.Handler):
    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(masked(with_flags(record.getMessage())))
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):
            tqdm.write(f"pprmctl {self._command}: {level}{text}", sys.stderr)


def _take_standard_output() -> IO[bytes]:
    """Keeps the real standard output for us, and sends whatever else writes there to standard error."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def calm_libraries(settings: ConsoleSettings, *, in_a_pipe: bool) -> None:
    """Sets the variables that keep libraries' messages, bars and telemetry off, unless the user has set them."""
    calm = {"HF_HUB_DISABLE_TELEMETRY": "1"}
    if not settings.debug:
        logging.getLogger("trl").setLevel(logging.ERROR)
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


def run_command(stage: type[Stage[Any]], keywords: dict[str, Any], files: list[str], settings: ConsoleSettings) -> None:
    """Runs a stage as a command. This is the one place where an outcome becomes an exit status."""
    stdout, log = _take_standard_output(), logging.getLogger("pprmctl")
    log.addHandler(_Messages(stage.name))
    speaks = os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ  # under torchrun, only the first
    level = logging.DEBUG if settings.debug else logging.WARNING if settings.quiet else logging.INFO
    log.setLevel(level if speaks else logging.ERROR)
    log.propagate = False
    calm_libraries(settings, in_a_pipe=any(Path(f"/dev/fd/{fd}").is_fifo() for fd in (0, stdout.fileno())))
    end_on_signals()
    run = Run(Progress() if settings.quiet else ProgressMeter(stage.name), stdout, with_flags)
    streams_records = issubclass(stage, RecordStage) and not names_a_file(keywords.get("output"))
    try:
        with marking_failure(stdout, stage.name) if streams_records else contextlib.nullcontext(), run:
            stage_from_keywords(stage, keywords).execute(run, without_run_files(files))
            stdout.flush()
    except BrokenPipeError:
        if unwritten := run.unwritten():
            log.error("a pipe closed before %s was written", " and ".join(map(str, unwritten)))
            sys.exit(1)
    except KeyboardInterrupt:
        log.info("interrupted")
        sys.exit(_INTERRUPTED)
    except (Exception, SystemExit) as error:  # an exit in a user's rater is no success
        if is_interruption(error):
            raise
        if settings.debug:
            print(masked(traceback.format_exc()), end="", file=sys.stderr)
        log.error("%s", _explain(error))
        sys.exit(error.exit_status if isinstance(error, PprmctlError) else 1)
    finally:
        with contextlib.suppress(OSError):
            stdout.close()


def _explain(error: BaseException) -> str:
    if isinstance(error, PprmctlError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        remedy = "; make room, and run the same command to resume" if error.errno in _NO_ROOM else ""
        return f"{error.filename}: {error.strerror}{remedy}" if error.filename else f"{error.strerror}{remedy}"
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
        return f"cannot write scratch files ({error}); make room, or point TMPDIR at a larger disk"
    return f"{type(error).__name__}: {first_line(error)}; --debug shows where"
