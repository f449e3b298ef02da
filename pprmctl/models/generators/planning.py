"""Chooses a language model's engine and devices, and loads it. torch is imported only if the model needs it."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.models.generators.engine import Engine
from pprmctl.models.generators.generator import Completion, Generator, Request
from pprmctl.models.images import ImagePrompter, captioned, images_in, load_processor, sees_images
from pprmctl.models.prompts import Prompt, Prompter
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.settings import Declaration, from_keywords, with_values

_log = logging.getLogger(__name__)
_NO_SUCH_ROUTE = (400, 404, 405, 501)


def prefers_chat_route(engine: EngineSettings, *, chat: bool) -> bool:
    """Says whether a server's chat route is used without trying its completions route first."""
    return bool(engine.base_url) and (engine.route == "chat" or (chat and engine.route == "auto"))


def tokenizer_unless_hosted(settings: ModelSettings, engine: EngineSettings) -> Any:
    """Loads the model's tokenizer. Returns None for a served model that has none here and can do without."""
    from pprmctl.models.loading import load_tokenizer

    try:
        return load_tokenizer(settings, engine.tokenizer)
    except PprmctlError:
        if not engine.base_url or engine.tokenizer or engine.route == "completions":
            raise
    _log.warning(
        "no tokenizer was found for %s, so the server's chat route is used; `route='chat'` says that this is meant, "
        "and `tokenizer=` names one",
        settings.model,
    )
    return None


class GeneratorPlan:
    """Checks a model's name and claims its devices at once. `start` loads the weights when there is work for them.

    With `chat`, a server's chat route is preferred to its completions route, so that no tokenizer is needed.
    """

    def __init__(
        self,
        settings: ModelSettings,
        engine: EngineSettings,
        wait_for_input: Callable[[], None] = lambda: None,
        *,
        chat: bool = False,
    ) -> None:
        self.settings, self._engine = settings, engine
        self._given = settings.loaded if isinstance(settings.loaded, Generator) else None
        self.revision = self._given.revision if self._given else None
        # Whether a server applies the chat template. It may yet turn out to have no other route.
        self.uses_chat_route = prefers_chat_route(engine, chat=chat)
        self.groups: list[list[Any]] = []
        self.tokenizer: Any = None
        self._placer: Any = None
        self.release_devices: Callable[[], object] = lambda: None
        # Whether another model is on the same GPU, so that vLLM must leave it room.
        self._shared = self._vllm = self._must_continue = False
        # Whether a model that runs here is a vision-language model.
        self.sees_images = False
        if self._given is None and not self.uses_chat_route:
            self._inspect_model(wait_for_input)

    def _inspect_model(self, wait_for_input: Callable[[], None]) -> None:
        from pprmctl.models.loading import load_config, revision_of
        from pprmctl.models.memory.placing import Placer
        from pprmctl.models.vllm_start import uses_vllm, would_use_vllm_on_gpu

        settings, engine = self.settings, self._engine
        if settings.loaded is not None and (engine.base_url or not hasattr(settings.loaded, "generate")):
            raise UsageError(
                "`model=` must be a name, a pprmctl.Generator, or without `base_url=` a language model of transformers"
            )
        config = None if engine.base_url or settings.loaded is not None else load_config(settings)
        self.tokenizer = tokenizer_unless_hosted(settings, engine)
        self.uses_chat_route = self.tokenizer is None
        self.sees_images = sees_images(getattr(settings.loaded, "config", config))
        if settings.loaded is not None:
            self.groups = [[settings.loaded.device]]
        elif config is not None:
            self.revision = revision_of(config, settings)
            given = {"tensor_parallel": engine.tensor_parallel, "batch_size": engine.batch_size}
            self._placer = Placer([config], settings, given, samples=True, vllm=would_use_vllm_on_gpu(engine))
            self._claim = self._placer.claim(wait_for_input)
            self.groups, self.release_devices = self._claim.groups, self._claim.close
            self._vllm = uses_vllm(engine, self.groups[0][0])

    def require_continuing(self) -> None:
        """Refuses a generator that cannot continue a reply from its middle. A server is asked as soon as it is used."""
        self._must_continue = True
        if self._given and not self._given.can_continue:
            raise self._cannot_continue()

    def _cannot_continue(self) -> UsageError:
        return UsageError(
            f"{self.settings.model} cannot continue a reply, which this needs; serve it with vLLM, SGLang or "
            "llama.cpp, or name its chat route's way of continuing with `continuation=`"
        )

    def lend_devices(self) -> str | None:
        """Returns the devices for a second model: a quarter of the GPUs, or a share of the only group of them."""
        if not self.groups:
            return None
        lent = self.groups[-max(len(self.groups) // 4, 1) :]
        self._shared, self.groups = len(self.groups) == 1, self.groups[: -len(lent)] or self.groups
        return ",".join(str(device) for group in lent for device in group)

    def connect_to_chat(self) -> Engine:
        """Connects to the servers' chat route, which is the only one that takes images."""
        from pprmctl.models.generators.chat_engine import ChatEngine

        return ChatEngine(self.settings, self._engine)

    def _connect(self) -> Engine:
        from pprmctl.models.connection import RefusedError
        from pprmctl.models.generators.completion_engine import CompletionEngine, OwnTemplateError

        reason = ""
        if not self.uses_chat_route:
            try:
                return CompletionEngine(self.settings, self._engine, self.tokenizer)
            except (OwnTemplateError, RefusedError) as error:
                has_route = isinstance(error, RefusedError) and error.status not in _NO_SUCH_ROUTE
                if has_route or self._engine.route == "completions":
                    raise
                reason = str(error) if isinstance(error, OwnTemplateError) else "the server refuses completions"
            self.uses_chat_route = True
        engine = self.connect_to_chat()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(engine.close)
            if reason:
                _log.warning("%s, so its chat route is used", reason)
            if self._must_continue and not engine.can_continue():
                raise self._cannot_continue()
            on_failure.pop_all()
        return engine

    def load_engine(self) -> Engine:
        """Loads the weights, or connects to the servers. The caller closes the engine."""
        settings, engine = self.settings, self._engine
        if not self.groups:
            return self._connect()
        if len(self.groups) > 1:
            from pprmctl.models.devices import start_replicas
            from pprmctl.models.generators.replicated_engine import ReplicatedEngine

            return ReplicatedEngine(start_replicas(_load_replica, settings, engine, self.groups))
        from pprmctl.models.devices import memory_advice
        from pprmctl.models.memory.placing import TOO_LARGE_TO_LOAD
        from pprmctl.models.vllm_start import share_for_another_model

        [group] = self.groups
        left_free = share_for_another_model(group[0], is_lent=self._shared)
        if self._placer:
            engine = with_values(engine, self._placer.settle(group, left_free))
        if self._vllm:
            from pprmctl.models.generators.vllm_engine import VllmEngine

            return VllmEngine(settings, engine, group, left_free)
        from pprmctl.models.generators.transformers_engine import TransformersEngine
        from pprmctl.models.generators.vision_engine import VisionEngine

        with memory_advice(TOO_LARGE_TO_LOAD):
            return (VisionEngine if self.sees_images else TransformersEngine)(
                settings, self.tokenizer, group, engine.batch_size
            )

    def start(self) -> contextlib.AbstractContextManager[Generator]:
        """Loads the model for the length of a `with` block. One that the caller had loaded stays open afterwards."""
        return contextlib.nullcontext(self._given) if self._given else _PlannedGenerator(self)


def _load_replica(settings: ModelSettings, engine: EngineSettings) -> Engine:
    return GeneratorPlan(settings, engine).load_engine()


class _PlannedGenerator(Generator):
    def __init__(self, plan: GeneratorPlan) -> None:
        self._plan, self._engine = plan, plan.load_engine()
        self.name, self.revision = plan.settings.model, plan.revision
        self.settings = plan.settings
        self._prompter = None if plan.uses_chat_route else Prompter(plan.tokenizer)
        self.starts_in_thinking = bool(self._prompter and self._prompter.opens_thinking())
        self.capacity, self._closed = self._engine.capacity, False
        self._chat_engine = self._engine if plan.uses_chat_route else None

    @cached_property
    def can_continue(self) -> bool:  # type: ignore[override]
        return self._engine.can_continue()

    @cached_property
    def _image_prompter(self) -> ImagePrompter:
        return ImagePrompter(load_processor(self.settings))

    def _as_a_chat(self, request: Request) -> Future[list[Completion]]:
        self._chat_engine = self._chat_engine or self._plan.connect_to_chat()
        if request.reply_start and not self._chat_engine.can_continue():
            raise UsageError(f"{self.name} is served as a chat, and cannot continue a reply")
        return self._chat_engine.submit(Prompt("", []), request)

    def submit(self, request: Request) -> Future[list[Completion]]:
        if self._closed:
            raise UsageError(f"{self.name} has been closed; use it, and read its results, inside its `with` block")
        has_images = bool(images_in(request.messages))
        if self._prompter is None or (has_images and not self._plan.groups):
            return self._as_a_chat(request)
        if has_images and self._plan.sees_images:
            prompt = self._image_prompter(request.messages, request.reply_start)
        else:
            messages = captioned(request.messages, self.name) if has_images else request.messages
            prompt = self._prompter(messages, request.reply_start, skip_thinking=request.skip_thinking)
        return self._engine.submit(prompt, replace(request, messages=()))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for engine in filter(None, {self._engine, self._chat_engine}):
                engine.close()
            self._plan.release_devices()


@dataclass
class _Keywords(Declaration):
    model: ModelSettings
    engine: EngineSettings


class LanguageModel(_PlannedGenerator):
    """A language model that is loaded once, to pass as `model=` to many calls. Use it as a context manager.

    It takes the loading keywords of `pprmctl.sample`, such as `device`, `backend` and `base_url`. With `chat`, it uses
    a server's chat route, which needs no tokenizer.
    """

    def __init__(self, model: Any, *, chat: bool = False, **settings: Any) -> None:
        given = from_keywords(_Keywords, {"model": model, **settings})
        super().__init__(GeneratorPlan(given.model, given.engine, chat=chat))
