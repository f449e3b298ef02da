"""Calls one function in worker processes with caps on time and memory. A worker that dies is replaced.

A worker runs this module. It reads one JSON list of arguments a line, and answers each with one JSON object.

Not pebble (5.2): with every start method it fails inside a daemonic process, and one idle worker's death breaks its
pool for good. Also, spawn and forkserver run an unguarded script again, a fork counts the parent's memory against the
cap, and loky imports from the user's folder.
"""

import contextlib
import json
import os
import pkgutil
import resource
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pprmctl.errors import PprmctlError

_START_SECONDS = 300.0
# The worker enforces its CPU time itself. This multiple of it on the wall clock catches one that sleeps.
_WALL_CLOCK_FACTOR = 20


class CallTimeoutError(Exception):
    """The call used up its time."""


class CallFailedError(Exception):
    """The call raised, ran out of memory or crashed its worker."""


def usable_cores() -> int:
    """Counts the cores that this process may run on, which under a scheduler are fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_workers(sharers: int = 1) -> int:
    """Returns how many workers a pool gets: one a core, shared with `sharers` - 1 other processes, up to 16."""
    return min(max(usable_cores() // sharers, 1), 16)


class _Worker:
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent, or it would look like a failed call
        )
        self.ready = False

    def send(self, arguments: tuple[Any, ...]) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the reply reports a dead worker
            self.process.stdin.write(json.dumps(arguments).encode() + b"\n")
            self.process.stdin.flush()

    def receive(self, seconds: float) -> dict[str, Any]:
        assert self.process.stdout is not None
        poller = select.poll()
        poller.register(self.process.stdout, select.POLLIN)
        if not poller.poll(seconds * 1000):
            raise CallTimeoutError
        if line := self.process.stdout.readline():
            reply: dict[str, Any] = json.loads(line)
            return reply
        if self.process.wait() == -signal.SIGPROF:
            raise CallTimeoutError
        raise CallFailedError(f"the worker ended with status {self.process.returncode}")

    def discard(self) -> None:
        with contextlib.suppress(BrokenPipeError), self.process:
            self.process.kill()


class WorkerPool:
    """Runs `target`, named as `module:function`, on JSON arguments. Workers start when first needed."""

    def __init__(self, target: str, *, workers: int, cpu_seconds: float, memory_bytes: int) -> None:
        # -P: a file in the user's folder must not shadow a library.
        self._command = [sys.executable, "-P", "-m", __name__]
        self._command += [target, str(cpu_seconds), str(memory_bytes)]
        self._target = target
        self._wall_seconds = cpu_seconds * _WALL_CLOCK_FACTOR
        self._threads = ThreadPoolExecutor(workers)
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, *arguments: Any) -> Future[Any]:
        """Schedules a call. Its future gives the value, or raises `CallTimeoutError` or `CallFailedError`."""
        return self._threads.submit(self._call, arguments)

    def _own_worker(self) -> _Worker:
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise CallFailedError("the pool is closed")
            if thread not in self._workers:
                self._workers[thread] = _Worker(self._command)
            worker = self._workers[thread]
        if not worker.ready:
            try:
                worker.ready = worker.receive(_START_SECONDS)["ready"]
            except (CallTimeoutError, CallFailedError) as error:
                module = self._target.partition(":")[0]
                raise PprmctlError(f"a worker did not start; `python -c 'import {module}'` shows why") from error
        return worker

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        worker = self._own_worker()
        try:
            worker.send(arguments)
            reply = worker.receive(self._wall_seconds)
        except (CallTimeoutError, CallFailedError):
            with self._lock:
                self._workers.pop(threading.get_ident()).discard()
            raise
        if "error" in reply:
            raise CallFailedError(reply["error"])
        return reply["value"]

    def close(self) -> None:
        """Kills the workers and cancels the calls that have not started."""
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.process.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            worker.discard()


def serve(target: str, cpu_seconds: float, memory_bytes: int) -> None:
    """Answers calls to `target` until standard input closes, as it does when the parent dies."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    function = pkgutil.resolve_name(target)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in sys.stdin:
        # SIGPROF's default action ends the process even inside C code, and even if the parent is gone.
        # It counts CPU time, so a busy machine does not turn answers into time-outs.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            reply = {"value": function(*json.loads(line))}
        except Exception as error:
            reply = {"error": type(error).__name__}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
