"""Finds vLLM and starts it, for sampling or for pooling."""

import os
from importlib import metadata, util
from typing import Any

import torch

from pprmctl.errors import PprmctlError, first_line
from pprmctl.isolation.environment import environment
from pprmctl.models.devices import gpu_names
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.settings import json_object

# Read when vllm is imported. Its engine process is spawned, since forking would copy our threads' locks.
VLLM_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_FIT_CONTEXT_TO_MEMORY = -1


def vllm_device() -> str | None:
    """Returns the kind of device that the installed vLLM was built for."""
    if util.find_spec("vllm") is None:
        return None
    builds = metadata.packages_distributions().get("vllm", [])
    return "cpu" if any("cpu" in name + metadata.version(name) for name in builds) else "cuda"


def uses_vllm(engine: EngineSettings, device: torch.device) -> bool:
    """Says whether vLLM is to run a model on this device. Refuses if it was asked for and cannot."""
    if engine.backend == "vllm" and vllm_device() is None:
        raise PprmctlError("vLLM is not installed; install pprmctl's [vllm] extra, or use `backend='transformers'`")
    if engine.backend == "vllm" and vllm_device() != device.type:
        raise PprmctlError(f"the installed vLLM cannot run on {device.type}; use `backend='transformers'`")
    return engine.backend != "transformers" and vllm_device() == device.type


def start_vllm(settings: ModelSettings, engine: EngineSettings, devices: list[torch.device], **own: Any) -> Any:
    """Starts vLLM on the devices. `own` holds the engine arguments that sampling or pooling needs."""
    for name, value in VLLM_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    on_gpu = devices[0].type == "cuda"
    arguments = {
        "model": settings.model,
        "revision": settings.revision,
        "tokenizer": engine.tokenizer,
        "dtype": "float32" if settings.dtype == "auto" and not on_gpu else settings.dtype,
        "max_model_len": settings.max_length or _FIT_CONTEXT_TO_MEMORY,
        "tensor_parallel_size": len(devices),
        "trust_remote_code": settings.trust_remote_code,
        **own,
        **json_object(engine.vllm_args, "vllm_args", '{"gpu_memory_utilization": 0.5}'),
    }
    # vLLM always begins at the first visible GPU. Only its own process is to see the narrower list.
    with environment({"CUDA_VISIBLE_DEVICES": gpu_names(devices)} if on_gpu else {}):
        from vllm import LLM
        from vllm.config import PoolerConfig

        if pooler := arguments.get("pooler_config"):
            arguments["pooler_config"] = PoolerConfig(**pooler)
        try:
            return LLM(**arguments)
        except Exception as error:
            raise PprmctlError(
                f"vLLM did not start ({first_line(error)}); see its log above, or use `backend='transformers'`"
            ) from error
