"""Sampling through an OpenAI-compatible `/completions` route: vLLM, llama.cpp, `transformers serve` and others.

Each sample is a request of its own. Servers cap or ignore `n`, and only this way do they count each sample's tokens.
"""

import asyncio
import contextlib
import json
import re
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from pprmctl.errors import PprmctlError
from pprmctl.models.prompts import Prompt, automatic_prefix
from pprmctl.models.samplers.base import Completion, PromptTooLongError, Request, Sampler
from pprmctl.models.samplers.connection import Connection, RefusedError
from pprmctl.models.settings import EngineSettings, ModelSettings

Result = TypeVar("Result")
Dialect = Callable[[list[int], str], dict[str, Any]]

_TOO_LONG = re.compile(r"maximum (?:context|model) length|exceed_context_size|context (?:size|length)|takes at most")
_UNKNOWN_CONTEXT = 1 << 20
# Left unsaid, these come from the server's or the model's defaults, and would skew every Monte Carlo value.
_PLAIN_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
_PLAIN_GENERATION = json.dumps({"do_sample": True, "top_k": 0, "repetition_penalty": 1.0})

# How to put the prompt, best first: vLLM and llama.cpp; `transformers serve`; the bare standard.
_DIALECTS: list[Dialect] = [
    lambda ids, _: {"prompt": ids, **_PLAIN_SAMPLING},
    lambda _, text: {"prompt": text, "generation_config": _PLAIN_GENERATION},
    lambda _, text: {"prompt": text},
]


class ServerSampler(Sampler):
    def __init__(self, settings: ModelSettings, engine: EngineSettings, tokenizer: Any) -> None:
        self.capacity = engine.batch_size or 128
        self._model, self._tokenizer = settings.model, tokenizer
        self._added_by_server = automatic_prefix(tokenizer)
        self._connection = Connection(engine, self.capacity)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            served_context = self._run(self._served_context()).result()
            self.context = min(served_context, settings.max_length or served_context)
            self._dialect = self._run(self._find_dialect()).result()
        except BaseException:
            self.close()
            raise

    def _run(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _served_context(self) -> int:
        with contextlib.suppress(RefusedError, KeyError, TypeError):  # the route is optional
            for model in (await self._connection.call("models", first_contact=True))["data"]:
                if model["id"] == self._model:
                    return int(model["max_model_len"])
        return _UNKNOWN_CONTEXT

    async def _find_dialect(self) -> Dialect:
        trial = Request(Prompt("1", self._tokenizer.encode("1")), 1, 1, 1.0, 1.0, 0)
        for dialect in _DIALECTS:
            try:
                await self._complete(trial, 0, dialect)
                break
            except RefusedError as error:
                if error.status not in (400, 422) or dialect is _DIALECTS[-1]:
                    raise
        return dialect

    async def _complete(self, request: Request, index: int, dialect: Dialect) -> Completion:
        body = {
            "model": self._model,
            **dialect(request.prompt.ids, request.prompt.text.removeprefix(self._added_by_server)),
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed + index,
            **({"stop": list(request.stop)} if request.stop else {}),
        }
        try:
            reply = await self._connection.call("completions", body)
        except RefusedError as error:
            if _TOO_LONG.search(str(error)):
                raise PromptTooLongError(len(request.prompt.ids)) from error
            raise
        try:
            choice = reply["choices"][0]
            text = request.before_stop(choice["text"])
            tokens = (reply.get("usage") or {}).get("completion_tokens") or len(self._tokenizer.tokenize(text))
            finish = choice.get("finish_reason")
        except (KeyError, IndexError, TypeError, AttributeError):
            raise PprmctlError(f"the server at {self._connection.name} sent no completion; check --base-url") from None
        if finish in ("abort", "error"):
            raise PprmctlError(f"the server at {self._connection.name} gave up on a request; see its log")
        return Completion(text, tokens, "length" if finish == "length" else "stop")

    async def _complete_all(self, request: Request) -> list[Completion]:
        return await asyncio.gather(*(self._complete(request, index, self._dialect) for index in range(request.n)))

    def _start(self, request: Request) -> Future[list[Completion]]:
        return self._run(self._complete_all(request))

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._connection.close()

    def close(self) -> None:
        self._run(self._shut_down()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
