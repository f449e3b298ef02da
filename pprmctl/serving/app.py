"""The HTTP server of `pprmctl serve`: its routes, and how it listens and stops."""

import contextlib
import hmac
import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

import orjson
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from pprmctl.errors import PprmctlError, RecordError, first_line
from pprmctl.files.json_text import encode
from pprmctl.files.layouts import to_records
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, require, validate
from pprmctl.records.signals import COMBINED
from pprmctl.serving.settings import OutcomeSettings, ServerSettings
from pprmctl.serving.solution_rewards import SolutionRewards
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.rater import Rater
from pprmctl.tasks.grading import RunGrader

_log = logging.getLogger(__name__)
_IDLE_CONNECTION_SECONDS = 600  # a trainer calls once an update


class _Routes:
    def __init__(self, rater: Rater, grader: RunGrader, settings: ServerSettings, outcome: OutcomeSettings) -> None:
        self._rater, self._task, self._shared = rater, grader.task, SharedRater(rater)
        self._key, self._limits, self._queued = settings.api_key, settings.limits, 0
        self._field = COMBINED if rater.signal == COMBINED else "step_scores"
        self._rewards = SolutionRewards(self._shared, grader, outcome)

    def _has_key(self, request: Request) -> bool:
        given = request.headers.get("authorization", "").encode("latin-1")
        return not self._key or hmac.compare_digest(given, f"Bearer {self._key}".encode())

    async def _content(self, request: Request) -> Record:
        """The body is read only with the key, and only up to the limit."""
        if not self._has_key(request):
            advice = "send the API key as the header `Authorization: Bearer KEY`"
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._limits["bytes"]:
                raise HTTPException(413, f"the body is over {self._limits['bytes']:,} bytes; send fewer `records`")
        try:
            content = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            raise HTTPException(400, f"the body is not JSON ({error})") from None
        return content if isinstance(content, dict) else {}

    def _check_number(self, name: str, given: Any) -> None:
        if isinstance(given, list) and len(given) > (most := self._limits["records"]):
            raise HTTPException(413, f"field `{name}` has {len(given):,} entries, and the limit is {most:,}")

    @contextlib.contextmanager
    def _place_in_queue(self, records: int) -> Iterator[None]:
        if self._queued + records > self._limits["queue"]:
            raise HTTPException(429, f"the queue of {self._limits['queue']:,} records is full", {"Retry-After": "1"})
        self._queued += records
        try:
            yield
            count(Count.SERVED, records)
        finally:
            self._queued -= records

    def _solutions(self, rows: Any) -> Iterator[Record]:
        if not isinstance(rows, list):
            raise RecordError('field `records` must be a list, as in {"records": [{"problem": "…", "steps": ["…"]}]}')
        for index, row in enumerate(rows):
            try:
                if not isinstance(row, dict):
                    raise RecordError("it must be an object with `problem` and `steps`")
                for record in to_records(row, self._task):
                    validate(record)
                    require(record, "problem", "steps")
                    yield record
            except RecordError as error:
                raise RecordError(f"`records`[{index}]: {error}") from None

    async def health(self, request: Request) -> JSONResponse:
        about = {"source": str(self._rater.provenance), "field": self._field, "limits": self._limits}
        about |= {"threshold": self._rater.threshold and self._rater.good_from, "queued": self._queued}  # type: ignore[dict-item]
        return JSONResponse({"status": "ok", **(about if self._has_key(request) else {})})

    async def score(self, request: Request) -> Response:
        self._check_number("records", rows := (await self._content(request)).get("records"))
        self._check_number("records", solutions := list(self._solutions(rows)))  # a row may hold several
        with self._place_in_queue(len(solutions)):
            ratings = await self._shared.rate_independently(solutions)
        scored = [self._rater.annotate(*rated, self._field) for rated in zip(solutions, ratings, strict=True)]
        return Response(encode([{"records": scored}]), media_type="application/json")

    async def get_reward(self, request: Request) -> JSONResponse:
        content = await self._content(request)
        self._check_number("query", content.get("query"))
        solutions = self._rewards.solutions_of_queries(*map(content.get, ("query", "prompts", "labels")))
        with self._place_in_queue(len(solutions)):
            found = await self._rewards.of(solutions)
        logs = {"unscored": found.pop("unscored")}
        return JSONResponse({**found, "extra_logs": logs})


async def _failure(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RecordError):
        count(Count.REFUSED_REQUESTS)
        return JSONResponse({"detail": str(error)}, 422)
    _log.error("%s", first_line(error))
    return JSONResponse({"detail": "the rater failed; see the server's log"}, 500)


def build_app(rater: Rater, grader: RunGrader, settings: ServerSettings, outcome: OutcomeSettings) -> FastAPI:
    """Returns the application that serves a rater. All callers share its batches."""
    app, routes = FastAPI(openapi_url=None), _Routes(rater, grader, settings, outcome)
    app.get("/health")(routes.health)
    app.post("/score")(routes.score)
    app.post("/get_reward")(routes.get_reward)
    app.add_exception_handler(PprmctlError, _failure)
    return app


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


def is_local(listener: socket.socket) -> bool:
    """Says whether only this machine can reach the socket."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


@contextlib.contextmanager
def _patient_on_sigterm() -> Iterator[None]:
    """Other commands end within seconds of SIGTERM. Here uvicorn takes it, and raises it again once it has finished."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    wakeup, handler = signal.set_wakeup_fd(-1), signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        signal.set_wakeup_fd(wakeup)


def serve_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    """Answers requests until SIGTERM or Ctrl-C."""
    config = uvicorn.Config(
        app, loop="asyncio", log_config=None, access_log=False, timeout_keep_alive=_IDLE_CONNECTION_SECONDS
    )
    with _patient_on_sigterm():
        uvicorn.Server(config).run([listener])
