"""Picks the engine and its device, and starts it."""

from collections.abc import Callable
from importlib import metadata, util
from typing import Any

import torch

from pprmctl.errors import PprmctlError
from pprmctl.models.devices import claim_device
from pprmctl.models.loading import load_config, load_tokenizer, revision_of
from pprmctl.models.samplers.base import Sampler
from pprmctl.models.settings import EngineSettings, ModelSettings


def _vllm_device() -> str | None:
    """The kind of device that the installed vLLM was built for."""
    if util.find_spec("vllm") is None:
        return None
    builds = metadata.packages_distributions().get("vllm", [])
    return "cpu" if any("cpu" in name + metadata.version(name) for name in builds) else "cuda"


class SamplerPlan:
    """Checks the model's name and picks the device at once; `start` loads the weights when there is work for them."""

    def __init__(
        self, settings: ModelSettings, engine: EngineSettings, wait_for_input: Callable[[], None] = lambda: None
    ) -> None:
        self._settings, self._engine = settings, engine
        if engine.backend == "vllm" and _vllm_device() is None:
            raise PprmctlError("vLLM is not installed; install pprmctl's [vllm] extra, or use --backend transformers")
        revision = None if engine.base_url else revision_of(load_config(settings), settings)
        self.description = settings.model + (f"@{revision[:12]}" if revision else "")
        self.tokenizer: Any = load_tokenizer(settings, engine.tokenizer)
        self._device = (
            None if engine.base_url else claim_device(settings.device, wait_for_input, engine.tensor_parallel)
        )

    def _uses_vllm(self, device: torch.device) -> bool:
        if self._engine.backend == "auto":
            return _vllm_device() == device.type
        if self._engine.backend == "vllm" and _vllm_device() != device.type:
            raise PprmctlError(f"the installed vLLM cannot run on {device.type}; use --backend transformers")
        return self._engine.backend == "vllm"

    def start(self) -> Sampler:
        if self._device is None:
            from pprmctl.models.samplers.server import ServerSampler

            return ServerSampler(self._settings, self._engine, self.tokenizer)
        if self._uses_vllm(self._device):
            from pprmctl.models.samplers.vllm_engine import VllmSampler

            return VllmSampler(self._settings, self._engine, self._device)
        from pprmctl.models.samplers.transformers_engine import TransformersSampler

        return TransformersSampler(self._settings, self.tokenizer, self._device, self._engine.batch_size)
