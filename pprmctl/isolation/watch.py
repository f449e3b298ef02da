"""Waits for other processes within limits that the machine's load cannot move.

One limit is on CPU time. The other is on time spent asleep, which ends a program that blocks for ever. Waiting for a
core or a disk counts against neither.
"""

import contextlib
import select
import signal
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# How often work is started, if its process is killed from outside each time, as it is when memory runs out.
ATTEMPTS = 3
_TICK_SECONDS = 0.25
_TIMES_ASLEEP, _USUAL_MOST_ASLEEP = 6, 30


def _statuses(*signals: int) -> frozenset[int]:
    """The exit statuses that these signals give, outside a jail and inside one."""
    return frozenset(status for number in signals for status in (-number, 128 + number))


OUT_OF_TIME = _statuses(signal.SIGPROF, signal.SIGXCPU)
KILLED = _statuses(signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


class TimeLimitError(Exception):
    """Work has used up its time. The message names the limit, and can follow the word "it"."""


def past_cpu_limit(seconds: float) -> TimeLimitError:
    """Returns the error for work that has spent this much CPU time."""
    return TimeLimitError(f"ran past the time limit of {seconds:g} CPU seconds")


def _wants_to_run(pid: int) -> bool:
    """Whether any thread of a process is on a core, in the queue for one, or waiting for a disk."""
    with contextlib.suppress(OSError):  # it has just ended, or this is not Linux
        for thread in Path(f"/proc/{pid}/task").iterdir():
            if (thread / "stat").read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                return True
    return False


def _with_descendants(pid: int) -> list[int]:
    import psutil

    with contextlib.suppress(psutil.Error):
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return []


def _cpu_seconds(pids: Iterable[int]) -> float:
    """What these processes have used, with their children that have ended."""
    import psutil

    total = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:4])
    return total


class Watch:
    """Holds a process and its descendants to `seconds` of CPU time. Its methods raise `TimeLimitError`.

    They may also sleep for six times as long, but no longer than half a minute or `seconds`, whichever is more. Waiting
    for a `partner` that is at work is no sleep.

    A process that `times_itself` keeps the exact limit, from after its start. The watch then only catches one that has
    turned off its timer.
    """

    def __init__(
        self,
        process: "subprocess.Popen[Any]",
        seconds: float,
        *,
        times_itself: bool = True,
        partner: "subprocess.Popen[Any] | None" = None,
    ) -> None:
        self._process, self._partner, self._seconds = process, partner, seconds
        self._most_cpu = 2 * seconds + 2 if times_itself else seconds
        self._most_asleep = max(seconds, min(_TIMES_ASLEEP * seconds + 1, _USUAL_MOST_ASLEEP))
        self._own: list[int] = []
        self._partners: list[int] = []
        self._next_look = time.monotonic() + _TICK_SECONDS
        self.restart()

    def restart(self) -> None:
        """Grants both limits anew, as for the next test."""
        self._last_reading: float | None = None
        self._used = self._asleep = 0.0

    def _is_awake(self) -> bool:
        if any(map(_wants_to_run, self._own + self._partners)):
            return True
        # Finding descendants means reading the machine's whole table of processes, so it is left until it matters.
        self._own = _with_descendants(self._process.pid)
        self._partners = _with_descendants(self._partner.pid) if self._partner else []
        return any(map(_wants_to_run, self._own + self._partners))

    def _look(self) -> None:
        """A look stands for one tick however late it comes, so a job that was suspended is not taken to have slept."""
        if time.monotonic() < self._next_look:
            return
        is_awake, reading = self._is_awake(), _cpu_seconds(self._own)
        used = 0.0 if self._last_reading is None else reading - self._last_reading
        self._last_reading, self._used = reading, self._used + used
        self._next_look = time.monotonic() + _TICK_SECONDS
        if not is_awake and used < _TICK_SECONDS / 2:
            self._asleep += _TICK_SECONDS
        if self._used > self._most_cpu:
            raise past_cpu_limit(self._seconds)
        if self._asleep > self._most_asleep:
            raise TimeLimitError(f"slept or was blocked past the time limit of {self._most_asleep:g} seconds")

    def can_read(self, pipe: int) -> bool:
        """Waits a moment for a pipe to have data or to close, and says whether it has."""
        self._look()
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        return bool(poller.poll(_TICK_SECONDS * 1000))

    def has_ended(self) -> bool:
        """Waits a moment for the process to end, and says whether it has."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_TICK_SECONDS)
            return True
        self._look()
        return False
