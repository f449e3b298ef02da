"""HTTP to a model server: many requests at once, retried with back-off, and failures put in plain words."""

import asyncio
import logging
import os
import random
from typing import Any

import httpx

from pprmctl.errors import PprmctlError
from pprmctl.models.settings import EngineSettings

_log = logging.getLogger(__name__)
_TRANSIENT = frozenset({408, 425, 429, 500, 502, 503, 504})
_FIRST_WAIT, _LONGEST_WAIT, _CONNECT_SECONDS = 0.5, 60.0, 10.0


class RefusedError(PprmctlError):
    """The server understood the request and will not serve it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """All its coroutines must run on one event loop."""

    def __init__(self, settings: EngineSettings, width: int) -> None:
        try:
            url = httpx.URL(settings.base_url or "")
        except httpx.InvalidURL as error:
            raise PprmctlError(f"--base-url is no URL ({error})") from None
        self._url = url.copy_with(path="/v1") if url.path == "/" else url
        self.name = str(self._url.copy_with(userinfo=b"", query=None))
        self._settings = settings
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._tls = httpx.create_ssl_context()
        self._slots = asyncio.Semaphore(width)
        # A client for each request in flight: one httpx pool slows down with the square of its connections.
        self._idle: list[httpx.AsyncClient] = []

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=httpx.Timeout(self._settings.timeout, connect=min(self._settings.timeout, _CONNECT_SECONDS)),
            verify=self._tls,
        )

    def _without_key(self, text: str) -> str:
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]

    async def _send(self, path: str, body: dict[str, Any] | None) -> httpx.Response:
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.request("GET" if body is None else "POST", path, json=body)
        finally:
            self._idle.append(client)

    def _content(self, response: httpx.Response) -> Any:
        status = response.status_code
        if not response.is_success:
            hint = {401: "; set OPENAI_API_KEY", 403: "; set OPENAI_API_KEY", 404: "; check -m and --base-url"}
            reason = self._without_key(response.text)
            raise RefusedError(f"the server at {self.name} answered {status}: {reason}{hint.get(status, '')}", status)
        try:
            return response.json()
        except ValueError:
            raise PprmctlError(f"the server at {self.name} does not answer in JSON; check --base-url") from None

    async def call(self, path: str, body: dict[str, Any] | None = None, *, first_contact: bool = False) -> Any:
        """GET, or POST if there is a body. A server that was never reached is not waited for long."""
        async with self._slots:
            for attempt in range(self._settings.retries + 1):
                wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
                try:
                    response = await self._send(path, body)
                except httpx.ReadTimeout:
                    trouble = f"gave no reply in {self._settings.timeout:g} s; raise --timeout or lower --batch-size"
                except httpx.TransportError as error:
                    reason = self._without_key(str(error)) or type(error).__name__
                    trouble = f"cannot be reached ({reason}); check that it is running, and --base-url"
                    if first_contact and attempt >= 2:
                        break
                else:
                    if response.status_code not in _TRANSIENT:
                        return self._content(response)
                    trouble = f"keeps answering {response.status_code}: {self._without_key(response.text)}"
                    if (asked := response.headers.get("Retry-After", "")).isdigit():
                        wait = max(wait, min(int(asked), 10 * _LONGEST_WAIT))
                if attempt < self._settings.retries:
                    _log.debug("the server %s; trying again in %.1f s", trouble, wait)
                    await asyncio.sleep(wait)
        raise PprmctlError(f"the server at {self.name} {trouble}")

    async def close(self) -> None:
        for client in self._idle:
            await client.aclose()
