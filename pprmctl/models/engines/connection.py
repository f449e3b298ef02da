"""HTTP to model servers: many requests at once, spread over the servers, retried with back-off or on another server,
and failures put in plain words.

Not the `openai` client (3.76): importing it takes 0.6 s, and at 128 requests in flight it makes about 310 completions
a CPU-second, against 680 here. On aiohttp it is as fast as this, but it retries only on the same server and waits 8 s
at most, so the loop in `call` would stay.
"""

import asyncio
import contextlib
import ipaddress
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.masking import keep_secret, masked
from pprmctl.models.settings import UNLIMITED_CONTEXT, EngineSettings

Result = TypeVar("Result")

_log = logging.getLogger(__name__)
# These say that the server or a gateway is busy or away. They are never one request's fault.
_UNAVAILABLE = frozenset({408, 409, 425, 429, 502, 503, 504, *range(520, 531)})
_PASSING = _UNAVAILABLE | {500, 507}
_FIRST_WAIT, _LONGEST_WAIT, _CONNECT_SECONDS = 0.5, 60.0, 10.0
_REST_SECONDS = 30.0
_USUAL_KEY_VARIABLE = "OPENAI_API_KEY"
# Characters of a refusal that are searched for its cause, and that are shown.
_READ_OF_A_REASON, _SHOWN_OF_A_REASON = 2000, 300


class RefusedError(PprmctlError):
    """The server understood the request, and will not serve it or keeps failing on it."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class PassingFaultError(Exception):
    """A reply with a good status holds nothing of use. The request is sent again."""


def _asked_wait(headers: httpx.Headers) -> float:
    """The seconds that a reply asks us to wait, as a number or as a date."""
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0


def _status_and_content(response: httpx.Response) -> tuple[int, Any]:
    """A gateway that has begun to answer puts an error's status in the body of a 200."""
    if not response.is_success:
        return response.status_code, None
    try:
        content = response.json()
    except ValueError:
        raise PassingFaultError("something other than JSON; check `base_url=`") from None
    error = isinstance(content, dict) and (content.get("error") or (content.get("object") == "error" and content))
    if not error:
        return response.status_code, content
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if code.isdigit() and 400 <= int(code) < 600 else 500, None


def _shown(text: str) -> str:
    """It is masked before it is cut, since half of a key would no longer be known."""
    return " ".join(masked(text).split())[:_SHOWN_OF_A_REASON]


def _is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host == "localhost"


def _key_in(variable: str) -> str:
    keep_secret(key := os.environ.get(variable, "").strip())
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a line break or another character that no key has; set it again")
    return key


class _Server:
    def __init__(self, address: str, key_variable: str | None) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:  # its message may quote a part of a password
            raise PprmctlError(f"{address} is no URL; a login's special characters need percent-encoding") from None
        # Many users have OpenAI's key in their environment, and would not think of it going to a colleague's server.
        if key_variable or url.scheme == "https" or _is_this_machine(url.host):
            key = _key_in(key_variable or _USUAL_KEY_VARIABLE)
            self.key_advice = f"; set {key_variable or _USUAL_KEY_VARIABLE}"
        else:
            key, self.key_advice = "", "; over plain http, a key is sent only if `key_variable=` names its variable"
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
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

    def __init__(self, settings: EngineSettings, width: int, key_variable: str | None = None) -> None:
        self._servers = [_Server(address, key_variable or settings.key_variable) for address in settings.base_url]
        self.name, self.width = ", ".join(server.name for server in self._servers), width * len(self._servers)
        self._settings, self._fair_share = settings, width
        self._tls = httpx.create_ssl_context()
        self._slots = asyncio.Semaphore(self.width)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Schedules a coroutine on the connection's event loop, which has a thread of its own."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _working(self) -> list[_Server]:
        return [server for server in self._servers if server.resting_until <= time.monotonic()]

    def _choose(self, affinity: int | None) -> _Server:
        """Requests of one affinity share a prefix, which their server has cached; it takes them while it has room."""
        servers = self._working() or [min(self._servers, key=lambda server: server.resting_until)]
        if affinity is not None and (usual := servers[affinity % len(servers)]).busy < self._fair_share:
            return usual
        return min(servers, key=lambda server: server.busy)

    async def _send(self, server: _Server, path: str, body: dict[str, Any] | None) -> httpx.Response:
        # httpx would time each read on its own, and a reply that trickles would never end.
        timeout = httpx.Timeout(None, connect=min(self._settings.timeout, _CONNECT_SECONDS))
        client = server.idle.pop() if server.idle else httpx.AsyncClient(timeout=timeout, verify=self._tls)
        server.busy += 1
        try:
            async with asyncio.timeout(self._settings.timeout):
                method, url = "POST" if body else "GET", server.url_of(path)
                return await client.request(method, url, json=body, headers=server.headers)
        finally:
            server.busy -= 1
            server.idle.append(client)

    def _refusal(self, server: _Server, status: int, response: httpx.Response) -> RefusedError:
        hint = {401: server.key_advice, 403: server.key_advice, 404: "; check `model=` and `base_url=`"}
        reason = _shown(response.text) + hint.get(status, "")
        return RefusedError(
            f"the server at {server.name} answered {status}: {reason}", status, response.text[:_READ_OF_A_REASON]
        )

    def _rest(self, server: _Server, trouble: str) -> None:
        if len(self._servers) > 1 and server.resting_until <= time.monotonic():
            _log.warning("the server at %s %s; the others take its work", server.name, trouble.partition(";")[0])
        server.resting_until = time.monotonic() + _REST_SECONDS

    async def call(
        self,
        path: str,
        body: dict[str, Any] | None = None,
        *,
        affinity: int | None = None,
        first_contact: bool = False,
        read: Callable[[Any], Any] = lambda content: content,
    ) -> Any:
        """Sends a GET, or a POST if there is a body, with retries, and returns what `read` makes of the reply's JSON.

        `read` may raise `PassingFaultError`. With `first_contact`, it gives up early on servers that cannot be reached.
        """
        spare = len(self._servers) - 1  # trying another server costs no retry
        async with self._slots:
            for attempt in range(-spare, self._settings.retries + 1):
                server, status, reason = self._choose(affinity), None, ""
                wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
                try:
                    response = await self._send(server, path, body)
                    status, content = _status_and_content(response)
                    if status < 300:
                        return read(content)
                    if status not in _PASSING:
                        raise self._refusal(server, status, response)
                    trouble, reason = f"keeps answering {status}: {_shown(response.text)}", response.text
                    wait = max(wait, min(_asked_wait(response.headers), 10 * _LONGEST_WAIT))
                except PassingFaultError as fault:
                    trouble, status = f"keeps sending {fault}", 200
                except TimeoutError:
                    trouble = f"gave no reply in {self._settings.timeout:g} s; raise `timeout=` or lower `batch_size=`"
                except httpx.RequestError as error:
                    cause = _shown(str(error)) or type(error).__name__
                    trouble = f"cannot be reached ({cause}); check that it is running, and `base_url=`"
                if first_contact and attempt >= 2 and status in (None, 200):
                    break
                self._rest(server, trouble)
                if attempt < self._settings.retries and not self._working():
                    _log.debug("the server %s; trying again in %.1f s", trouble, wait)
                    await asyncio.sleep(wait)
        message = f"the server at {server.name} {trouble}"
        if status is None or status in _UNAVAILABLE:
            raise PprmctlError(message)
        raise RefusedError(message, status, reason[:_READ_OF_A_REASON])

    async def blame(self, refusal: RefusedError, path: str, harmless: dict[str, Any]) -> PprmctlError:
        """Returns a `RecordError` if the server still serves a harmless request, and otherwise the refusal itself."""
        with contextlib.suppress(httpx.RequestError, TimeoutError, PassingFaultError):
            status, content = _status_and_content(await self._send(server := self._choose(None), path, harmless))
            if status < 300 and isinstance(content, dict) and (content.get("choices") or content.get("data")):
                return RecordError(f"{str(refusal).removesuffix(server.key_advice)}; it serves other requests")
        return refusal

    def listed(self, model: str) -> dict[str, Any]:
        """Returns what the server's list of models says of one. A server of one model may answer to any name."""
        with contextlib.suppress(RefusedError, KeyError, TypeError):  # the route is optional
            served = self.run(self.call("models", first_contact=True)).result()["data"]
            return dict(next((each for each in served if each["id"] == model), served[0] if len(served) == 1 else {}))
        return {}

    def served_context(self, model: str) -> int:
        """Asks the server for the model's context length; `UNLIMITED_CONTEXT` if it does not say."""
        listed = self.listed(model)
        return int((listed.get("id") == model and listed.get("max_model_len")) or UNLIMITED_CONTEXT)

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        for server in self._servers:
            for client in server.idle:
                await client.aclose()

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._loop.is_closed()

    def close(self) -> None:
        """Cancels the requests in flight and stops the event loop."""
        if self.is_closed:
            return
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


def weights_behind(model: str, settings: EngineSettings) -> str | None:
    """Returns what the servers serve under a name, if any answers and says. Refuses servers that differ in that."""
    found: dict[str, str] = {}
    for url in settings.base_url:
        briefly = replace(settings, base_url=(url,), retries=0, timeout=min(settings.timeout, _CONNECT_SECONDS))
        with contextlib.closing(Connection(briefly, 1)) as connection, contextlib.suppress(PprmctlError):
            listed = connection.listed(model)
            # vLLM's `root` is the folder or hub id that it loaded, whatever name it serves that under.
            if weights := listed.get("root") or listed.get("id"):
                found[masked(str(weights))] = connection.name
    if len(found) > 1:
        each = " and ".join(f"{weights!r:.100} at {server}" for weights, server in found.items())
        raise PprmctlError(f"the servers have different models as {model}: {each}; load all of them from one path")
    return next(iter(found), None)
