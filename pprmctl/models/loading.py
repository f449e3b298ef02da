"""Loads configurations and weights, and says what to do when that fails."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig
from transformers.utils.hub import cached_file, extract_commit_hash

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.architectures import mended
from pprmctl.models.devices.gpus import avoid_cudnn_attention, read_gpu
from pprmctl.models.settings import UNLIMITED_CONTEXT, ModelSettings

# One device, or the GPUs that a model's layers are spread over.
Placement = list[torch.device]

# A model that is split leaves this share of each GPU's free memory for activations and the cache.
_SHARE_LEFT_FREE = 0.1


@contextlib.contextmanager
def explaining_failure(
    name: str, what: str, remedy: str = "give a hub id, or a folder with a transformers model"
) -> Iterator[None]:
    """Turns a library's failure to load part of a model into an error with a remedy."""
    if (name.startswith(("/", "./", "../", "~")) or name.endswith("/")) and not Path(name).is_dir():
        raise PprmctlError(f"{name}: no such folder; {remedy}")
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise PprmctlError(
                f"{name} needs to run its own code; if you trust it, add `trust_remote_code=True`"
            ) from error
        raise PprmctlError(f"cannot load the {what} of {name} ({first_line(error)}); {remedy}") from error


def source_of(settings: ModelSettings) -> dict[str, Any]:
    """Returns the keywords that tell transformers which version of a model to load, and whether to trust its code."""
    return {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}


def find_file(settings: ModelSettings, name: str) -> Path | None:
    """Returns the path of one of the model's files, fetched if it is on the hub; None if it has none."""
    try:
        path = cached_file(settings.model, name, revision=settings.revision)
    except (OSError, ValueError):
        return None
    return Path(path) if path else None


def load_config(settings: ModelSettings) -> Any:
    """Loads a model's configuration."""
    with explaining_failure(settings.model, "configuration"):
        return AutoConfig.from_pretrained(settings.model, **source_of(settings))


def load_weights(
    model_class: Any, settings: ModelSettings, placement: Placement, dtype: torch.dtype | str, **overrides: Any
) -> tuple[Any, set[str]]:
    """Loads a model, and returns it with the names of the weights that its checkpoint lacks."""
    avoid_cudnn_attention()
    where: dict[str, Any] = {"device_map": placement[0]}
    if len(placement) > 1:
        room = {device.index: int((1 - _SHARE_LEFT_FREE) * read_gpu(device.index).free) for device in placement}
        where = {"device_map": "balanced", "max_memory": room}
    with explaining_failure(settings.model, "weights"):
        model, report = model_class.from_pretrained(
            settings.model, dtype=dtype, output_loading_info=True, **where, **source_of(settings), **overrides
        )
    return mended(model.eval(), dtype), set(report["missing_keys"])


def refuse_missing(name: str, missing: set[str]) -> None:
    """Refuses a model that lacks weights, which transformers would fill with random numbers and only warn of."""
    if missing:
        raise PprmctlError(f"{name} lacks the weights {', '.join(sorted(missing)[:3])}; is it the right kind of model?")


def context_length(config: Any, settings: ModelSettings) -> int:
    """Returns the most tokens in one sequence: the model's limit, or a lower one that was set."""
    stated = getattr(config.get_text_config(), "max_position_embeddings", None) or UNLIMITED_CONTEXT
    return int(min(stated, settings.max_length or stated))


def revision_of(settings: ModelSettings, file: Path | None = None) -> str | None:
    """Returns the hub commit of a model's configuration, or of another `file` of it; None for an ordinary folder."""
    path = file or find_file(settings, "config.json")
    return (path and extract_commit_hash(str(path), None)) or settings.revision
