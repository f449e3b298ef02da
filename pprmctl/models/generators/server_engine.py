"""Sampling through an OpenAI-compatible server: vLLM, llama.cpp, `transformers serve`, or a hosted model.

Each sample is a request of its own. Servers cap or ignore `n`, and only this way do they count each sample's tokens.
"""

import asyncio
import json
import re
from abc import abstractmethod
from concurrent.futures import Future
from typing import Any, ClassVar

from pprmctl.errors import PprmctlError
from pprmctl.models.connection import Connection, RefusedError
from pprmctl.models.generators.engine import Engine
from pprmctl.models.generators.generator import Completion, PromptTooLongError, Request
from pprmctl.models.prompts import Prompt, automatic_prefix
from pprmctl.models.settings import EngineSettings, ModelSettings

_Body = dict[str, Any]

_TOO_LONG = re.compile(r"maximum (?:context|model) length|exceed_context_size|context[ _](?:size|length)|takes at most")
# Left unsaid, these come from the server's or the model's defaults, and would skew every Monte Carlo value.
_PLAIN_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
_PLAIN_GENERATION = {"generation_config": json.dumps({"do_sample": True, "top_k": 0, "repetition_penalty": 1.0})}
_CHARACTERS_PER_TOKEN = 4


class _ServerEngine(Engine):
    route: ClassVar[str]

    def __init__(self, settings: ModelSettings, engine: EngineSettings, trial: Prompt) -> None:
        self._model, self._connection = settings.model, Connection(engine, engine.batch_size or 128)
        self.capacity = self._connection.width
        with self._connection.closed_on_failure():
            served = self._connection.served_context(settings.model)
            self.context = min(served, settings.max_length or served)
            self._dialect = self._find_dialect(
                trial, Request([{"role": "user", "content": trial.text}], 1, 1, 0.5, 1.0, 0)
            )

    @abstractmethod
    def _dialects(self, prompt: Prompt, request: Request, standard: _Body) -> list[_Body]:
        """The ways to put a request, best first: for vLLM and llama.cpp; `transformers serve`; the bare standard."""

    @abstractmethod
    def _text_of(self, choice: _Body) -> str: ...

    def _find_dialect(self, prompt: Prompt, trial: Request) -> int:
        last = len(self._dialects(prompt, trial, {})) - 1
        for dialect in range(last + 1):
            try:
                self._connection.run(self._complete(prompt, trial, 0, dialect)).result()
                break
            except RefusedError as error:
                if error.status not in (400, 422) or dialect == last:
                    raise
        return dialect

    async def _complete(self, prompt: Prompt, request: Request, index: int, dialect: int) -> Completion:
        standard = {
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed + index,
            **({"stop": list(request.stop)} if request.stop else {}),
        }
        body = {"model": self._model, **self._dialects(prompt, request, standard)[dialect]}
        try:
            reply = await self._connection.call(self.route, body, affinity=request.affinity)
        except RefusedError as error:
            if _TOO_LONG.search(str(error)):
                raise PromptTooLongError(len(prompt.ids)) from error
            raise
        try:
            choice = reply["choices"][0]
            (text, mark), finish = request.split_at_stop(self._text_of(choice)), choice.get("finish_reason")
            tokens = (reply.get("usage") or {}).get("completion_tokens") or len(text) // _CHARACTERS_PER_TOKEN + 1
        except (KeyError, IndexError, TypeError, AttributeError):
            raise PprmctlError(f"the server at {self._connection.name} sent no completion; check `base_url=`") from None
        if finish in ("abort", "error"):
            raise PprmctlError(f"the server at {self._connection.name} gave up on a request; see its log")
        if mark or finish == "length":
            return Completion(text, tokens, "stop" if mark else "length", mark)
        if request.stop and "stop_reason" not in choice:
            return Completion(text, tokens, "stop", None)
        return Completion(text, tokens, "stop", reason if isinstance(reason := choice.get("stop_reason"), str) else "")

    async def _complete_all(self, prompt: Prompt, request: Request) -> list[Completion]:
        return await asyncio.gather(
            *(self._complete(prompt, request, index, self._dialect) for index in range(request.n))
        )

    def _start(self, prompt: Prompt, request: Request) -> Future[list[Completion]]:
        return self._connection.run(self._complete_all(prompt, request))

    def close(self) -> None:
        self._connection.close()


class CompletionEngine(_ServerEngine):
    """Samples from a server's completions route. The template is applied here, so a reply can be continued."""

    route = "completions"

    def __init__(self, settings: ModelSettings, engine: EngineSettings, tokenizer: Any) -> None:
        self._added_by_server = automatic_prefix(tokenizer)
        super().__init__(settings, engine, Prompt("1", tokenizer.encode("1")))

    def _dialects(self, prompt: Prompt, request: Request, standard: _Body) -> list[_Body]:
        as_text = {"prompt": prompt.text.removeprefix(self._added_by_server), **standard}
        return [{**as_text, "prompt": prompt.ids, **_PLAIN_SAMPLING}, as_text | _PLAIN_GENERATION, as_text]

    def _text_of(self, choice: _Body) -> str:
        text: str = choice["text"]
        return text


class ChatEngine(_ServerEngine):
    """Samples from a server's chat route. It needs no tokenizer, so it serves hosted models too."""

    route = "chat/completions"

    def __init__(self, settings: ModelSettings, engine: EngineSettings) -> None:
        super().__init__(settings, engine, Prompt("1", []))

    def _dialects(self, prompt: Prompt, request: Request, standard: _Body) -> list[_Body]:
        chat = {"messages": list(request.messages)}
        # Hosted reasoning models take no sampling settings, and refuse a limit too small for any thought.
        reasoning = {**chat, "max_completion_tokens": max(request.max_tokens, 256)}
        return [chat | standard | _PLAIN_SAMPLING, chat | standard | _PLAIN_GENERATION, chat | standard, reasoning]

    def _text_of(self, choice: _Body) -> str:
        return str(choice["message"].get("content") or "")  # null while the model is still thinking
