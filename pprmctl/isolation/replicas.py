"""Copies of an object, each in a process of its own with its own environment, whose methods are called from here.

`python -m pprmctl.isolation.replicas FD` is the far side. It ends when the socket closes, so none outlives its parent.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from pprmctl.errors import PprmctlError, RecordError, first_line

_SECONDS_TO_END = 30


class Replica:
    """An object in another process. `build` makes it there, and must pickle.

    The object must have `close`. Its methods may return a future or an iterator.
    """

    def __init__(self, build: Callable[[], Any], environment: dict[str, str]) -> None:
        self._socket, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,
                env={**os.environ, **environment},
                pass_fds=[far.fileno()],
                process_group=0,  # Ctrl-C is for the parent
            )
        self._channel = Connection(os.dup(self._socket.fileno()))
        self._tickets, self._lock = count(), threading.Lock()
        self._waiting: dict[int, Future[Any]] = {}
        self._failure: PprmctlError | None = None
        threading.Thread(target=self._receive, daemon=True).start()
        self.started = self._send(build)

    def _send(self, message: object) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._failure:
                raise self._failure
            ticket = next(self._tickets)
            self._waiting[ticket] = future
            with contextlib.suppress(OSError):  # the receiving thread reports a dead process
                self._channel.send((ticket, message))
        return future

    def call(self, name: str, *arguments: Any) -> Future[Any]:
        """Starts a method's call, or the reading of an attribute, in the other process."""
        return self._send((name, arguments))

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                ticket, value, error = self._channel.recv()
                future = self._waiting.pop(ticket)
                future.set_exception(error) if error else future.set_result(value)
        with self._lock:
            self._failure = PprmctlError("a model's process died; if it was killed for memory, use fewer in --device")
        for future in self._waiting.values():
            future.set_exception(self._failure)

    def ask_to_end(self) -> None:
        """Tells the process to end, without waiting."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Waits a while for the process to end, and then kills it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self._process.kill()
        self._process.wait()
        self._socket.close()


class Replicas:
    """Several replicas, which start together. It is made once all are ready."""

    def __init__(self, starts: Sequence[tuple[Callable[[], Any], dict[str, str]]]) -> None:
        self.members = [Replica(*start) for start in starts]
        try:
            for member in self.members:
                member.started.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Ends all the processes."""
        for member in self.members:
            member.ask_to_end()
        for member in self.members:
            member.close()


class _Server:
    def __init__(self, channel: Connection) -> None:
        self._channel, self._lock = channel, threading.Lock()
        self._target: Any = None

    def _reply(self, ticket: int, work: Callable[[], Any]) -> None:
        try:
            value, failure = work(), None
        except Exception as error:
            kind = RecordError if isinstance(error, RecordError) else PprmctlError
            ours = isinstance(error, PprmctlError)
            value, failure = None, kind(str(error) if ours else f"{type(error).__name__}: {first_line(error)}")
        if isinstance(value, Future):
            value.add_done_callback(lambda done: self._reply(ticket, done.result))
            return
        with self._lock, contextlib.suppress(OSError):
            self._channel.send((ticket, value, failure))

    def _answer(self, message: Any) -> Any:
        if callable(message):
            self._target = message()
            return None
        name, arguments = message
        value = getattr(self._target, name)
        value = value(*arguments) if callable(value) else value
        return list(value) if isinstance(value, Iterator) else value

    def serve(self) -> None:
        """Work is done on another thread, so that this one notices at once when the parent has gone."""
        worker = ThreadPoolExecutor(1)
        with contextlib.suppress(EOFError, OSError):
            while True:
                ticket, message = self._channel.recv()
                worker.submit(self._reply, ticket, partial(self._answer, message))
        try:
            if self._target is not None:
                self._target.close()
        finally:
            os._exit(0)


if __name__ == "__main__":
    _Server(Connection(int(sys.argv[1]))).serve()
