"""Runs a model's Python code where it can do no harm, with a fixed seed and caps on time, memory and output."""

import asyncio
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pprmctl.errors import PprmctlError
from pprmctl.isolation import guest
from pprmctl.isolation.jails import JAILS, libraries
from pprmctl.isolation.pool import usable_cores
from pprmctl.isolation.settings import SandboxSettings

Status = Literal["ok", "assertion", "error", "timeout", "memory", "flood"]

_STATUSES: dict[int, Status] = {0: "ok", guest.FAILED_ASSERTION: "assertion", guest.OUT_OF_MEMORY: "memory"}
_STATUSES |= {code: "timeout" for n in (signal.SIGXCPU, signal.SIGKILL) for code in (-n, 128 + n)}
_MOST_OUTPUT = 2**16
# The limit is on CPU time, so that a busy machine fails no code. This multiple on the clock catches code that sleeps.
_WALL_CLOCK_FACTOR = 6
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"}
_PROBE = "import os\nassert not os.path.exists({outside!r}) and not os.access(os.__file__, os.W_OK)\nprint('contained')"


@dataclass(frozen=True)
class Execution:
    """How a piece of code ended. `output` is what it printed, then its last expression's value or its error."""

    status: Status
    output: str


class Sandbox:
    """Runs untrusted Python code. Use it as a context manager. `method` is the isolation that passed a trial."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings, self._folder = settings, tempfile.TemporaryDirectory(prefix="pprmctl-")
        self._threads, self._closed = ThreadPoolExecutor(usable_cores()), False
        self._source = Path(guest.__file__).read_text(encoding="utf-8")
        self._jail: list[str] = []
        self.method, reasons = "none", []
        if settings.sandbox == "none":
            return
        for name in JAILS if settings.sandbox == "auto" else [settings.sandbox]:
            if not (reason := self._trouble_with(name)):
                self.method = name
                return
            reasons.append(f"{name}: {reason}")
        self.close()
        raise PprmctlError(
            f"code cannot be isolated here ({'; '.join(reasons)}). Install bubblewrap and allow user namespaces; "
            "or, inside a container that you can afford to lose, add `sandbox='none'`"
        )

    def _trouble_with(self, name: str) -> str | None:
        if (jail := JAILS[name](Path(self._folder.name))) is None:
            return "not installed"
        self._jail = jail
        trial = self.run(_PROBE.format(outside=self._folder.name))
        return None if trial.output.endswith("contained") else f"{trial.output or trial.status:.120}"

    def _collect(self, pipe: int) -> tuple[bytes, Status | None]:
        output, deadline = b"", time.monotonic() + self._settings.code_timeout * _WALL_CLOCK_FACTOR
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while len(output) <= _MOST_OUTPUT:
            if self._closed or time.monotonic() > deadline:
                return output, "timeout"
            if poller.poll(100):
                if not (chunk := os.read(pipe, _MOST_OUTPUT)):
                    return output, None
                output += chunk
        return output[:_MOST_OUTPUT], "flood"

    def run(self, code: str, earlier: Sequence[str] = (), seed: int = 0) -> Execution:
        """Runs a piece of code. `earlier` code runs first, silently, to define its names again."""
        limits = {"seconds": self._settings.code_timeout, "bytes": int(self._settings.code_memory * 2**30)}
        command = [*self._jail, str(Path(sys.executable).resolve()), "-SPsuB", "-c", self._source]
        with tempfile.TemporaryFile("w+") as job, tempfile.TemporaryDirectory(prefix="pprmctl-") as folder:
            json.dump({"code": code, "earlier": list(earlier), "seed": seed, "libraries": libraries(), **limits}, job)
            job.seek(0)
            streams = {"stdin": job.fileno(), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(command, cwd=folder, env=_ENVIRONMENT, start_new_session=True, **streams) as process:  # type: ignore[call-overload]
                try:
                    output, status = self._collect(process.stdout.fileno())
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0 if status else self._settings.code_timeout)
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
        return Execution(status or _STATUSES.get(process.returncode, "error"), output.decode(errors="replace").strip())

    async def run_async(self, code: str, earlier: Sequence[str] = (), seed: int = 0) -> Execution:
        """Runs a piece of code without blocking the event loop."""
        return await asyncio.wrap_future(self._threads.submit(self.run, code, earlier, seed))

    def close(self) -> None:
        """Stops any code that is still running."""
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
