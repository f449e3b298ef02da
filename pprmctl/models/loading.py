"""Loads configurations, tokenizers and weights, and says what to do when that fails."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.devices import memory_advice
from pprmctl.models.settings import ModelSettings

# For models that state no limit.
_UNLIMITED_CONTEXT = 1 << 20


@contextlib.contextmanager
def _loading(
    name: str, what: str, remedy: str = "give a hub id, or a folder with a transformers model"
) -> Iterator[None]:
    if (name.startswith(("/", "./", "../", "~")) or name.endswith("/")) and not Path(name).is_dir():
        raise PprmctlError(f"{name}: no such folder; {remedy}")
    try:
        yield
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise PprmctlError(f"{name} needs to run its own code; if you trust it, add --trust-remote-code") from error
        raise PprmctlError(f"cannot load the {what} of {name} ({first_line(error)}); {remedy}") from error


def _source(settings: ModelSettings) -> dict[str, Any]:
    return {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}


def load_config(settings: ModelSettings) -> Any:
    with _loading(settings.model, "configuration"):
        return AutoConfig.from_pretrained(settings.model, **_source(settings))


def load_tokenizer(settings: ModelSettings, name: str | None = None) -> Any:
    """The model's tokenizer, or the one called `name`."""
    source = {**_source(settings), "revision": None} if name else _source(settings)
    with _loading(name or settings.model, "tokenizer", "if it is kept elsewhere, name it with --tokenizer"):
        return AutoTokenizer.from_pretrained(name or settings.model, **source)


def load_weights(
    model_class: Any, settings: ModelSettings, device: torch.device, dtype: torch.dtype, **overrides: Any
) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that the checkpoint lacks."""
    with (
        _loading(settings.model, "weights"),
        memory_advice("the model does not fit; use a smaller one or a larger GPU"),
    ):
        model, report = model_class.from_pretrained(
            settings.model, dtype=dtype, device_map=device, output_loading_info=True, **_source(settings), **overrides
        )
    return model.eval(), set(report["missing_keys"])


def refuse_missing(name: str, missing: set[str]) -> None:
    """transformers fills missing weights with random numbers, and only warns."""
    if missing:
        raise PprmctlError(f"{name} lacks the weights {', '.join(sorted(missing)[:3])}; is it the right kind of model?")


def context_length(config: Any, settings: ModelSettings) -> int:
    stated = getattr(config.get_text_config(), "max_position_embeddings", None) or _UNLIMITED_CONTEXT
    return int(min(stated, settings.max_length or stated))


def revision_of(config: Any, settings: ModelSettings) -> str | None:
    """The hub commit that was loaded; None for a folder."""
    return getattr(config, "_commit_hash", None) or settings.revision
