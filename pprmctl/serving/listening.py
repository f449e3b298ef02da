"""How the server listens, how long it waits for a client, and how it stops."""

import asyncio
import contextlib
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from pprmctl.errors import PprmctlError

# A client has this long to send a request, and a second more for each `_SLOWEST_BYTES` that it has sent.
_SENDING_SECONDS, _SLOWEST_BYTES = 20.0, 100_000
_IDLE_SECONDS = 600  # a trainer calls once an update
# After a signal: the time for the requests in work, and then for a client or the rater to come to an end. With the
# time that every command has to unwind, that is within the 30 seconds that Slurm and Kubernetes allow.
_FINISHING_SECONDS, _PARTING_SECONDS = 20, 2.0
_SECONDS_BETWEEN_CHECKS = 0.25


def bound_socket(host: str, port: int) -> socket.socket:
    """Takes the port, so that a clash shows before any model loads. Callers wait until `serve` answers them."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise PprmctlError(f"cannot listen on {host}:{port} ({error.strerror}); check `host=` and `port=`") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """Returns the URL at which a socket listens."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Connection(H11Protocol):
    """Drops a client that stalls. uvicorn alone would wait for ever for a request's end, or for a reply to be read."""

    _is_idle = _is_stopping = False

    def _allow(self, seconds: float) -> None:
        self._drop_at = self.loop.time() + (_PARTING_SECONDS if self._is_stopping else seconds)

    def _check(self) -> None:
        waits_for_us = self.cycle and not (self.cycle.more_body or self.cycle.response_started)
        if self.loop.time() > self._drop_at and not waits_for_us:
            self.transport.abort()
        elif self in self.connections:
            self.loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._allow(_SENDING_SECONDS)
        self._check()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle = False
            self._allow(_SENDING_SECONDS)
        self._drop_at += 0 if self._is_stopping else len(data) / _SLOWEST_BYTES
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_idle = True
        self._allow(_IDLE_SECONDS)
        super().on_response_complete()

    def shutdown(self) -> None:
        self._is_stopping = True
        self._allow(_PARTING_SECONDS)
        super().shutdown()


@contextlib.contextmanager
def _signals_held_back() -> Iterator[list[int]]:
    """Other commands end within seconds of a signal. Here uvicorn takes it, and passes it on to the list when done."""
    received: list[int] = []
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(-1))
            for number in (signal.SIGTERM, signal.SIGINT):
                restore.callback(signal.signal, number, signal.signal(number, lambda got, _: received.append(got)))
        yield received


async def _serve(server: uvicorn.Server, listener: socket.socket) -> bool:
    """Whether all the work had ended when the server did."""
    await server.serve([listener])
    left = asyncio.all_tasks() - {asyncio.current_task()}
    return not (left and (await asyncio.wait(left, timeout=_PARTING_SECONDS))[1])


def serve_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    """Answers requests until SIGTERM or Ctrl-C, and then ends within seconds, whatever its clients and its rater do."""
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_FINISHING_SECONDS,
    )
    # Not asyncio.run, which would wait for the rater's thread.
    with _signals_held_back() as received, contextlib.closing(asyncio.new_event_loop()) as loop:
        is_done = loop.run_until_complete(_serve(uvicorn.Server(config), listener))
    if signal.SIGINT in received:
        signal.raise_signal(signal.SIGINT)
    elif received and not is_done:  # a thread cannot be stopped, so the program must end as at any other SIGTERM
        signal.raise_signal(signal.SIGTERM)
