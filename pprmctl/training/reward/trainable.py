"""Makes a language model into a reward model that can be trained, and back into a plain checkpoint."""

import math
import os
from typing import Any

import torch
from transformers import AutoModelForTokenClassification
from transformers.models.auto.modeling_auto import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING

from pprmctl.errors import PprmctlError
from pprmctl.models.devices import training_dtype
from pprmctl.models.loading import load_config, load_weights, refuse_missing
from pprmctl.models.packing.network import RewardNetwork, head_of
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.reward.sharding import laid_out_like, shard
from pprmctl.training.world import World

# A float32 weight, its gradient and Adam's two moments.
_BYTES_PER_TRAINED_WEIGHT = 16
_SHARE_FOR_WEIGHTS = 0.7


def check_trainable(config: Any, settings: ModelSettings) -> None:
    """Refuses an architecture that transformers has no token classifier for."""
    if type(config) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING and not settings.trust_remote_code:
        raise PprmctlError(
            f"transformers has no token classifier for {config.model_type}; use Qwen, Llama or their kin"
        )


def _reward_config(settings: ModelSettings, new_layers: int) -> tuple[Any, int]:
    """The configuration with one label and the new layers, and the number of old layers."""
    config = load_config(settings)
    config.id2label, config.label2id = {0: "reward"}, {"reward": 0}
    text = config.get_text_config()
    depth = text.num_hidden_layers
    if new_layers:
        if kinds := getattr(text, "layer_types", None):
            text.layer_types = [*kinds, *kinds[-1:] * new_layers]
        text.num_hidden_layers = depth + new_layers
    return config, depth


def _layer_of(weight_name: str) -> int:
    return next((int(part) for part in weight_name.split(".") if part.isdigit()), -1)


class TrainableModel:
    """A language model with a reward head, ready to train.

    Trained weights are always float32: at a rate of 1e-5, most updates would vanish in bfloat16's rounding.
    """

    def __init__(
        self, settings: ModelSettings, optimiser: OptimiserSettings, packing: PackingSettings, device: torch.device
    ) -> None:
        self._device = device
        self.dtype = training_dtype(settings.dtype, device)
        stored = self.dtype if optimiser.lora or optimiser.new_layers else torch.float32
        config, depth = _reward_config(settings, optimiser.new_layers)
        self.model, missing = load_weights(AutoModelForTokenClassification, settings, [device], stored, config=config)
        head_name, head = head_of(self.model)
        names = dict(self.model.named_parameters())
        new = {name for name in names if name.startswith(f"{head_name}.") or _layer_of(name) >= depth}
        refuse_missing(settings.model, missing - new)
        self.network = RewardNetwork(self.model, packing)
        if f"{head_name}.weight" in missing:
            # Rewards begin at about unit size in any model. A larger head starts with strong, arbitrary opinions;
            # one near zero keeps turning, and gives the layers below no steady direction to learn towards.
            torch.nn.init.normal_(head.weight, std=1 / self.network.backbone.hidden_norm())
        for name, parameter in self.model.named_parameters():
            if name in new:
                parameter.data = parameter.data.float()
            elif optimiser.new_layers:
                parameter.requires_grad = False
        self._adapted: Any = None
        if optimiser.lora:
            from peft import get_peft_model

            self._adapted = get_peft_model(self.model.base_model, optimiser.lora_config())
        self.head_weights = {f"{head_name}.{name}" for name, _ in head.named_parameters()}
        self.sharded = False
        if optimiser.recomputes_activations(device.type):
            renamed = getattr(self.model, "activation_checkpointing_enable", None)  # in later releases of transformers
            (renamed or self.model.gradient_checkpointing_enable)({"use_reentrant": False})
        # With dropout, a shared prefix would get other noise than its separate copies, and packing would matter.
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.model.train()

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        """The weights that are trained, by name."""
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def spread_over(self, world: World, fsdp: bool | None) -> None:
        """Shards the model if that is asked for or needed, and refuses a run that cannot fit."""
        needed, present = _BYTES_PER_TRAINED_WEIGHT * sum(value.numel() for value in self.parameters.values()), math.inf
        if self._device.type == "cuda":
            present = torch.cuda.get_device_properties(self._device).total_memory
        if fsdp is None:
            fsdp = needed > _SHARE_FOR_WEIGHTS * present or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.sharded = fsdp and world.size > 1
        if needed > present * (world.size if self.sharded else 1):
            raise PprmctlError(
                f"training all weights needs {needed / 2**30:.0f} GiB, and a GPU has {present / 2**30:.0f}; "
                "add `lora=True`, or shard over more GPUs with `fsdp=True`"
            )
        if self.sharded:
            shard(self.model.base_model, world, self.dtype)

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """Sets the trained weights from whole tensors."""
        for name, value in self.parameters.items():
            value.copy_(laid_out_like(weights[name], value))

    def autocast(self) -> torch.autocast:
        """Returns the context in which forward passes run."""
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def finalise(self) -> None:
        """Merges any adapters and rounds the weights to the type in which they are saved."""
        if self._adapted is not None:
            self._adapted.merge_and_unload()
        for parameter in self.model.parameters():  # not model.to(), which would round the rotary frequencies too
            parameter.grad, parameter.data = None, parameter.data.to(self.dtype)
        self.model.eval()
