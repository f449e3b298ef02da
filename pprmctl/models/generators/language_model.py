"""Picks the engine and its devices, and starts it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from pprmctl.isolation.replicas import Replicas
from pprmctl.models.devices import claim_groups, replica_environment
from pprmctl.models.generators.engine import Engine
from pprmctl.models.generators.replicated_engine import ReplicatedEngine
from pprmctl.models.generators.server_engine import ChatEngine, CompletionEngine
from pprmctl.models.loading import gpus_needed, load_config, load_tokenizer, revision_of
from pprmctl.models.prompts import Prompt, Prompter, prompt_format
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.models.vllm_start import uses_vllm

_log = logging.getLogger(__name__)


class SamplerPlan:
    """Checks the model's name and picks the devices at once; `start` loads the weights when there is work for them.

    With `chat`, every prompt is one whole message from `message_prompt`, so a server may apply the template itself.
    """

    def __init__(
        self,
        settings: ModelSettings,
        engine: EngineSettings,
        wait_for_input: Callable[[], None] = lambda: None,
        *,
        chat: bool = False,
    ) -> None:
        self._settings, self._engine, self._served_chat = settings, engine, chat and bool(engine.base_url)
        self.groups: list[list[torch.device]] = []
        self.revision = None
        self.tokenizer: Any = None
        config = None if engine.base_url else load_config(settings)
        if not self._served_chat:
            self.tokenizer = load_tokenizer(settings, engine.tokenizer)
        if config is not None:
            self.revision = revision_of(config, settings)
            size = engine.tensor_parallel or partial(gpus_needed, config, settings)
            self.groups = claim_groups(settings.device, wait_for_input, size)
        self._vllm = bool(self.groups) and uses_vllm(engine, self.groups[0][0])
        self.description = settings.model + (f"@{self.revision[:12]}" if self.revision else "")
        # Whether another model is on the same GPU, so that vLLM must leave it room.
        self._shared = False

    @cached_property
    def _message_prompter(self) -> Prompter:
        return Prompter(self.tokenizer, prompt_format(self.tokenizer, ""))

    def message_prompt(self, message: str) -> Prompt:
        return Prompt(message, []) if self._served_chat else self._message_prompter(message)

    def lend_devices(self) -> str | None:
        """A --device for a second model: a quarter of the GPUs, or with only one group of them, a share of that."""
        if not self.groups:
            return None
        lent = self.groups[-max(len(self.groups) // 4, 1) :]
        self._shared, self.groups = len(self.groups) == 1, self.groups[: -len(lent)] or self.groups
        return ",".join(str(device) for group in lent for device in group)

    def start(self) -> Engine:
        settings, engine = self._settings, self._engine
        if not self.groups:
            return (
                ChatEngine(settings, engine)
                if self._served_chat
                else CompletionEngine(settings, engine, self.tokenizer)
            )
        if len(self.groups) > 1:
            _log.info("starting %d replicas of %s", len(self.groups), settings.model)
            starts = []
            for group in self.groups:
                device, environment = replica_environment(group, len(self.groups))
                arguments = replace(settings, device=device), replace(engine, tensor_parallel=len(group))
                starts.append((partial(_start_replica, *arguments), environment))
            return ReplicatedEngine(Replicas(starts))
        if self._vllm:
            from pprmctl.models.generators.vllm_engine import VllmEngine

            return VllmEngine(settings, engine, self.groups[0], shared=self._shared)
        from pprmctl.models.generators.transformers_engine import TransformersEngine

        return TransformersEngine(settings, self.tokenizer, self.groups[0], engine.batch_size)


def _start_replica(settings: ModelSettings, engine: EngineSettings) -> Engine:
    return SamplerPlan(settings, engine).start()
