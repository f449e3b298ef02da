"""The routes of `pprmctl serve`, and the limits on a request.

Whatever takes time in proportion to a request runs in a thread, so that the server goes on answering.
"""

import asyncio
import contextlib
import hmac
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import orjson
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from pprmctl.errors import RecordError, first_line
from pprmctl.files.json_text import encode
from pprmctl.files.layouts import to_records
from pprmctl.files.literals import unpacked
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, require, validate, without_fields
from pprmctl.records.limits import SAMPLES
from pprmctl.records.signals import COMBINED
from pprmctl.serving.rating_queue import RatingQueue, characters
from pprmctl.serving.settings import OutcomeSettings, ServerSettings
from pprmctl.serving.solution_rewards import SolutionRewards
from pprmctl.signals.rater import Rater, Rating
from pprmctl.tasks.grading import RunGrader

_log = logging.getLogger(__name__)
# The bodies that are held at once, and the records that one body stands for, may be this many times the largest body.
_BODIES_HELD, _GROWTH = 8, 4
# The fields in which a row may list its solutions. Reading a list makes a record of each, so its length comes first.
_LISTS_OF_SOLUTIONS = ("responses", "completions", "generations", "samples", "outputs", "response", "completion")
_TELL_THE_OUTCOME = ("answer", "ground_truth", "solution", "correct", "grade", "label", "step_labels", "step_proved")
Route = Callable[[Record], Awaitable[Response]]


def _parsed(body: bytearray) -> Record:
    try:
        content = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise HTTPException(400, f"the body is not JSON ({error})") from None
    return content if isinstance(content, dict) else {}


async def _while_connected(request: Request, work: Awaitable[Response]) -> Response:
    """Once the body has been read, the only message that can come is that the client has gone."""
    reply, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([reply, gone], return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise ClientDisconnect
        return reply.result()
    finally:
        reply.cancel()
        gone.cancel()


class _Routes:
    def __init__(self, rater: Rater, grader: RunGrader, settings: ServerSettings, outcome: OutcomeSettings) -> None:
        self._rater, self._task, self._queue = rater, grader.task, RatingQueue(rater)
        self._key, self._limits, self._held = settings.api_key, settings.limits, Counter[str]()
        self._most_held = {"records": self._limits["queue"], "bytes": _BODIES_HELD * self._limits["bytes"]}
        self._field = COMBINED if rater.signal == COMBINED else "step_scores"
        self._rewards = SolutionRewards(self._queue, grader, outcome, self._limits["characters"])

    def _has_key(self, request: Request) -> bool:
        given = request.headers.get("authorization", "").encode("latin-1")
        return not self._key or hmac.compare_digest(given, f"Bearer {self._key}".encode())

    @contextlib.contextmanager
    def _holding(self, what: str, amount: int) -> Iterator[None]:
        if self._held[what] + amount > (most := self._most_held[what]):
            raise HTTPException(429, f"the queue of {most:,} {what} is full", {"Retry-After": "1"})
        self._held[what] += amount
        try:
            yield
        finally:
            self._held[what] -= amount

    async def _answer(self, request: Request, route: Route) -> Response:
        """The body is read only with the key, and only up to the limit."""
        if not self._has_key(request):
            advice = "send the API key as the header `Authorization: Bearer KEY`"
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        too_large = HTTPException(413, f"the body is over {self._limits['bytes']:,} bytes; send fewer `records`")
        if int(request.headers.get("content-length", 0)) > self._limits["bytes"]:
            raise too_large
        with contextlib.ExitStack() as held:
            body = bytearray()
            async for chunk in request.stream():
                if len(body) + len(chunk) > self._limits["bytes"]:
                    raise too_large
                held.enter_context(self._holding("bytes", len(chunk)))
                body += chunk
            return await _while_connected(request, route(await asyncio.to_thread(_parsed, body)))

    def endpoint(self, route: Route) -> Callable[[Request], Awaitable[Response]]:
        """Returns the endpoint of a route, which gives every failure a status and at most one line of the log."""

        async def answer(request: Request) -> Response:
            try:
                return await self._answer(request, route)
            except HTTPException:
                raise
            except RecordError as error:
                count(Count.REFUSED_REQUESTS)
                return JSONResponse({"detail": str(error)}, 422)
            except ClientDisconnect:
                _log.info("a client stalled or went away, so its request was dropped")
                return Response(status_code=408)
            except asyncio.CancelledError:
                return JSONResponse({"detail": "the server is stopping"}, 503)
            except Exception as error:
                _log.error("%s", first_line(error))
                return JSONResponse({"detail": "the rater failed; see the server's log"}, 500)

        return answer

    def _check_number(self, name: str, given: Any, before: int = 0) -> None:
        if isinstance(given, list) and (number := before + len(given)) > (most := self._limits["records"]):
            raise HTTPException(413, f"field `{name}` holds {number:,} solutions or more, and the limit is {most:,}")

    def _check_length(self, place: str, length: int) -> None:
        if length > (most := self._limits["characters"]):
            raise HTTPException(413, f"{place} has {length:,} characters, and the limit for a solution is {most:,}")

    def _solutions(self, rows: Any) -> list[Record]:
        """A row may hold many solutions, each of which gets a copy of the row's other fields."""
        if not isinstance(rows, list):
            raise RecordError('field `records` must be a list, as in {"records": [{"problem": "…", "steps": ["…"]}]}')
        self._check_number("records", rows)
        solutions: list[Record] = []
        room = most = _GROWTH * self._limits["bytes"]
        for index, row in enumerate(rows):
            try:
                if not isinstance(row, dict):
                    raise RecordError("it must be an object with `problem` and `steps`")
                for name in (name for name in row if name.lower() in _LISTS_OF_SOLUTIONS):
                    if isinstance(listed := unpacked(row[name]), list) and len(listed) > SAMPLES:
                        self._check_number(name, listed)
                self._check_number("records", records := to_records(row, self._task), len(solutions))
                for record in records:
                    validate(record)
                    require(record, "problem", "steps")
                    self._check_length(f"`records`[{index}]", characters(record))
                    if (room := room - len(encode([record]))) < 0:
                        raise HTTPException(413, f"as a record for each solution, `records` is over {most:,} bytes")
            except RecordError as error:
                raise RecordError(f"`records`[{index}]: {error}") from None
            solutions += records
        return solutions

    def _without_gold(self, solution: Record) -> Record:
        task = self._task.for_record(solution)
        shown = without_fields(solution, task.gold_field or "answer", *_TELL_THE_OUTCOME)
        # Only its gold answer showed that the record's `task` is none of ours.
        return shown if self._task.for_record(shown) is task else without_fields(shown, "task")

    def _scored(self, solutions: list[Record], ratings: list[Rating]) -> Response:
        scored = [self._rater.annotate(*rated, self._field) for rated in zip(solutions, ratings, strict=True)]
        return Response(encode([{"records": scored}]), media_type="application/json")

    async def health(self, request: Request) -> JSONResponse:
        about = {"source": str(self._rater.provenance), "field": self._field, "limits": self._limits}
        about |= {"threshold": self._rater.threshold and self._rater.good_from, "queued": self._held["records"]}  # type: ignore[dict-item]
        return JSONResponse({"status": "ok", **(about if self._has_key(request) else {})})

    async def score(self, content: Record) -> Response:
        solutions = await asyncio.to_thread(self._solutions, content.get("records"))
        with self._holding("records", len(solutions)):
            ratings = await self._queue.rate_independently(list(map(self._without_gold, solutions)))
        count(Count.SERVED, len(solutions))
        return await asyncio.to_thread(self._scored, solutions, ratings)

    async def get_reward(self, content: Record) -> Response:
        for name in "query", "completions":
            self._check_number(name, content.get(name))
        completions = await asyncio.to_thread(self._rewards.completions_in, content)
        with self._holding("records", len(completions)):
            paid = await self._rewards.of(completions, reports_accuracy=True)
        count(Count.SERVED, len(completions))
        lists = {"rewards": paid.rewards, "scores": paid.scores, "correct": paid.correct}
        return JSONResponse(lists | {"extra_logs": {"unscored": paid.unscored}})


def build_app(rater: Rater, grader: RunGrader, settings: ServerSettings, outcome: OutcomeSettings) -> FastAPI:
    """Returns the application that serves a rater. All callers share its batches."""
    app, routes = FastAPI(openapi_url=None), _Routes(rater, grader, settings, outcome)
    app.get("/health")(routes.health)
    app.post("/score")(routes.endpoint(routes.score))
    app.post("/get_reward")(routes.endpoint(routes.get_reward))
    return app
