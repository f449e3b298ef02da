"""HTTP to model servers: many requests at once, spread over the servers, retried with back-off or on another server,
and failures put in plain words.

Not the `openai` client (3.76): importing it takes 0.6 s, and at 128 requests in flight it makes about 310 completions
a CPU-second, against 680 here. On aiohttp it is as fast as this, but it retries only on the same server and waits 8 s
at most, so the loop in `call` would stay.
"""

import asyncio
import contextlib
import logging
import os
import random
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import httpx

from pprmctl.errors import PprmctlError
from pprmctl.models.settings import UNLIMITED_CONTEXT, EngineSettings

Result = TypeVar("Result")

_log = logging.getLogger(__name__)
_TRANSIENT = frozenset({408, 425, 429, 500, 502, 503, 504})
_FIRST_WAIT, _LONGEST_WAIT, _CONNECT_SECONDS = 0.5, 60.0, 10.0
_REST_SECONDS = 30.0


class RefusedError(PprmctlError):
    """The server understood the request and will not serve it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Server:
    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL as error:
            raise PprmctlError(f"`base_url=` is no URL ({error})") from None
        self._url = url.copy_with(path="/v1") if url.path == "/" else url
        self.name = str(self._url.copy_with(userinfo=b"", query=None))
        self.busy, self.resting_until = 0, 0.0
        # A client for each request in flight: one httpx pool slows down with the square of its connections.
        self.idle: list[httpx.AsyncClient] = []

    def url_of(self, path: str) -> httpx.URL:
        """A path that starts with a slash is beside /v1, not under it."""
        base = self._url.path.rstrip("/")
        return self._url.copy_with(path=base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}")


class Connection:
    """An HTTP client for one or more model servers, with up to `width` requests in flight for each."""

    def __init__(self, settings: EngineSettings, width: int) -> None:
        self._servers = [_Server(address) for address in settings.base_url]
        self.name, self.width = ", ".join(server.name for server in self._servers), width * len(self._servers)
        self._settings, self._fair_share = settings, width
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._tls = httpx.create_ssl_context()
        self._slots = asyncio.Semaphore(self.width)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Schedules a coroutine on the connection's event loop, which has a thread of its own."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _without_key(self, text: str) -> str:
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]

    def _working(self) -> list[_Server]:
        return [server for server in self._servers if server.resting_until <= time.monotonic()]

    def _choose(self, affinity: int | None) -> _Server:
        """Requests of one affinity share a prefix, which their server has cached; it takes them while it has room."""
        servers = self._working() or [min(self._servers, key=lambda server: server.resting_until)]
        if affinity is not None and (usual := servers[affinity % len(servers)]).busy < self._fair_share:
            return usual
        return min(servers, key=lambda server: server.busy)

    async def _send(self, server: _Server, path: str, body: dict[str, Any] | None) -> httpx.Response:
        timeout = httpx.Timeout(self._settings.timeout, connect=min(self._settings.timeout, _CONNECT_SECONDS))
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else None
        client = server.idle.pop() if server.idle else httpx.AsyncClient(timeout=timeout, verify=self._tls)
        server.busy += 1
        try:
            return await client.request("POST" if body else "GET", server.url_of(path), json=body, headers=headers)
        finally:
            server.busy -= 1
            server.idle.append(client)

    def _content(self, server: _Server, response: httpx.Response) -> Any:
        status = response.status_code
        if not response.is_success:
            hint = {401: "; set OPENAI_API_KEY", 403: "; set OPENAI_API_KEY", 404: "; check `model=` and `base_url=`"}
            reason = self._without_key(response.text) + hint.get(status, "")
            raise RefusedError(f"the server at {server.name} answered {status}: {reason}", status)
        try:
            return response.json()
        except ValueError:
            raise PprmctlError(f"the server at {server.name} does not answer in JSON; check `base_url=`") from None

    def _rest(self, server: _Server, trouble: str) -> None:
        if len(self._servers) > 1 and server.resting_until <= time.monotonic():
            _log.warning("the server at %s %s; the others take its work", server.name, trouble.partition(";")[0])
        server.resting_until = time.monotonic() + _REST_SECONDS

    async def call(
        self, path: str, body: dict[str, Any] | None = None, *, affinity: int | None = None, first_contact: bool = False
    ) -> Any:
        """Sends a GET, or a POST if there is a body, with retries, and returns the reply's JSON.

        With `first_contact`, it gives up early on servers that cannot be reached.
        """
        spare = len(self._servers) - 1  # trying another server costs no retry
        async with self._slots:
            for attempt in range(-spare, self._settings.retries + 1):
                server = self._choose(affinity)
                wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
                try:
                    response = await self._send(server, path, body)
                except httpx.ReadTimeout:
                    trouble = f"gave no reply in {self._settings.timeout:g} s; raise `timeout=` or lower `batch_size=`"
                except httpx.TransportError as error:
                    reason = self._without_key(str(error)) or type(error).__name__
                    trouble = f"cannot be reached ({reason}); check that it is running, and `base_url=`"
                    if first_contact and attempt >= 2:
                        break
                else:
                    if response.status_code not in _TRANSIENT:
                        return self._content(server, response)
                    trouble = f"keeps answering {response.status_code}: {self._without_key(response.text)}"
                    if (asked := response.headers.get("Retry-After", "")).isdigit():
                        wait = max(wait, min(int(asked), 10 * _LONGEST_WAIT))
                self._rest(server, trouble)
                if attempt < self._settings.retries and not self._working():
                    _log.debug("the server %s; trying again in %.1f s", trouble, wait)
                    await asyncio.sleep(wait)
        raise PprmctlError(f"the server at {server.name} {trouble}")

    def served_context(self, model: str) -> int:
        """Asks the server for the model's context length; `UNLIMITED_CONTEXT` if it does not say."""
        with contextlib.suppress(RefusedError, KeyError, TypeError):  # the route is optional
            for served in self.run(self.call("models", first_contact=True)).result()["data"]:
                if served["id"] == model:
                    return int(served["max_model_len"])
        return UNLIMITED_CONTEXT

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        for server in self._servers:
            for client in server.idle:
                await client.aclose()

    def close(self) -> None:
        """Cancels the requests in flight and stops the event loop."""
        self.run(self._shut_down()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        """Closes the connection if the block raises."""
        try:
            yield
        except BaseException:
            self.close()
            raise
