"""Copies of an object, each in a process of its own with its own environment, whose methods are called from here.
They serve as the replicas of a model, and as the ranks of a training run.

`python -m pprmctl.isolation.replicas FD` is the far side. It ends when the socket closes, so none outlives its parent.
"""

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from pprmctl.errors import PprmctlError, RecordError, UsageError, first_line

_SECONDS_TO_END = 30


class ReplicaDiedError(PprmctlError):
    """A replica's process ended without being asked to."""


class Replica:
    """An object in another process. `build` makes it there, and must pickle.

    The object must have `close`. Its methods may return a future or an iterator. If it has an attribute `notify`, that
    is set to a function which passes a value to `on_notice` here.
    """

    def __init__(self, build: Callable[[], Any], environment: dict[str, str], on_notice: Callable[[Any], None]) -> None:
        self._on_notice = on_notice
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
        pickled = cloudpickle.dumps(message)  # it can send a class from a script or a notebook, such as a task
        with self._lock:
            if self._failure:
                raise self._failure
            self._waiting[next(self._tickets)] = future
            with contextlib.suppress(OSError):  # the receiving thread reports a dead process
                self._channel.send_bytes(pickled)
        return future

    def call(self, name: str, *arguments: Any) -> Future[Any]:
        """Starts a method's call, or the reading of an attribute, in the other process."""
        return self._send((name, arguments))

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                ticket, value, error = self._channel.recv()
                if ticket is None:
                    self._on_notice(value)
                    continue
                future = self._waiting.pop(ticket)
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(value)
        with self._lock:
            self._failure = ReplicaDiedError(
                "a model's process died; if it was killed for memory, use fewer in `device=`"
            )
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

    def __init__(
        self,
        starts: Sequence[tuple[Callable[[], Any], dict[str, str]]],
        on_notice: Callable[[Any], None] = lambda _: None,
    ) -> None:
        self.members = [Replica(*start, on_notice) for start in starts]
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


def _sendable(error: Exception) -> Exception:
    """Only simple errors survive pickling."""
    kind = next((kind for kind in (RecordError, UsageError, PprmctlError) if isinstance(error, kind)), None)
    sent = kind(str(error)) if kind else PprmctlError(f"{type(error).__name__}: {first_line(error)}")
    sent.add_note("".join(traceback.format_exception(error)))
    return error if isinstance(error, OSError) and error.strerror else sent


class _ReplicaProcess:
    """The far side of a `Replica`."""

    def __init__(self, channel: Connection) -> None:
        self._channel, self._lock = channel, threading.Lock()
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._target: Any = None

    def _send(self, ticket: int | None, value: Any, failure: Exception | None = None) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._channel.send((ticket, value, failure))

    def _reply(self, ticket: int, work: Callable[[], Any]) -> None:
        try:
            value, failure = work(), None
        except Exception as error:
            value, failure = None, _sendable(error)
        if isinstance(value, Future):
            value.add_done_callback(lambda done: self._reply(ticket, done.result))
        else:
            self._send(ticket, value, failure)

    def _answer(self, pickled: bytes) -> Any:
        if callable(message := pickle.loads(pickled)):
            self._target = message()
            if hasattr(self._target, "notify"):
                self._target.notify = partial(self._send, None)
            return None
        name, arguments = message
        value = getattr(self._target, name)
        value = value(*arguments) if callable(value) else value
        return list(value) if isinstance(value, Iterator) else value

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._calls.put(self._channel.recv_bytes())
        try:
            if self._target is not None:
                self._target.close()
        finally:
            os._exit(0)

    def serve(self) -> None:
        """Another thread listens, so that it is noticed at once when the parent has gone."""
        threading.Thread(target=self._listen, daemon=True).start()
        for ticket in count():
            self._reply(ticket, partial(self._answer, self._calls.get()))


if __name__ == "__main__":
    _ReplicaProcess(Connection(int(sys.argv[1]))).serve()
