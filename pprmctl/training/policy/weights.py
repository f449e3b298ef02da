"""Loads a policy for training, and makes a plain checkpoint of what the trainer saved."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM

from pprmctl.errors import PprmctlError
from pprmctl.models.devices import choose_dtype
from pprmctl.models.loading import load_config, load_tokenizer, load_weights, refuse_missing
from pprmctl.models.settings import ModelSettings
from pprmctl.training.policy.settings import UpdateSettings

CPU = torch.device("cpu")


def working_dtype(settings: ModelSettings, device: torch.device) -> torch.dtype:
    """What the policy computes in, and is saved in."""
    return torch.bfloat16 if choose_dtype(settings.dtype, device) == torch.bfloat16 else torch.float32


def in_folder(settings: ModelSettings, folder: Path) -> ModelSettings:
    return replace(settings, model=str(folder), revision=None)


def load_policy(settings: ModelSettings, device: torch.device, dtype: torch.dtype, **overrides: Any) -> Any:
    model, missing = load_weights(AutoModelForCausalLM, settings, [device], dtype, **overrides)
    refuse_missing(settings.model, missing)
    return model


def adapters(settings: UpdateSettings) -> LoraConfig | None:
    rank = settings.lora_rank
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return config if settings.lora else None


def export(start: ModelSettings, saved: Path, target: Path, dtype: torch.dtype, generation_config: Any) -> None:
    """Merges any adapters. The configuration and tokenizer are the starting model's, not as the trainer left them."""
    if (saved / "adapter_config.json").exists():
        adapted = PeftModel.from_pretrained(load_policy(start, CPU, torch.float32), saved, torch_device="cpu")
        model = adapted.merge_and_unload().to(dtype)
    else:
        model = load_policy(in_folder(start, saved), CPU, dtype, config=load_config(start))
    if not all(value.isfinite().all() for value in model.parameters()):
        raise PprmctlError("the weights are NaN or infinite, so no model was written; lower --learning-rate")
    model.generation_config = generation_config
    model.save_pretrained(target)
    load_tokenizer(start).save_pretrained(target)
