"""Makes a language model into a reward model that can be trained, and back into a plain checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForTokenClassification
from transformers.models.auto.modeling_auto import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING

from pprmctl.errors import PprmctlError
from pprmctl.models.devices.claims import training_dtype
from pprmctl.models.loading import load_config, load_weights, refuse_missing, revision_of
from pprmctl.models.reward.packing.network import RewardNetwork, head_of
from pprmctl.models.rounding import merge_adapters
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.reward.distributed import laid_out_like, shard, whole
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.run_folder import keep_adapter
from pprmctl.training.settings import diverged
from pprmctl.training.world import World

_CPU = torch.device("cpu")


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


def _is_adapter(weight_name: str) -> bool:
    return ".lora_" in weight_name


class TrainableModel:
    """A language model with a reward head, ready to train. Every process of `world` makes it at the same time.

    Trained weights are always float32: at a rate of 1e-5, most updates would vanish in bfloat16's rounding.
    """

    def __init__(
        self, settings: ModelSettings, optimiser: OptimiserSettings, packing: PackingSettings, world: World
    ) -> None:
        self._optimiser, self._world = optimiser, world
        self.dtype, self.sharded = training_dtype(settings.dtype, world.device), bool(optimiser.fsdp) and world.size > 1
        has_new_head = self._load(settings)
        head_name, head = head_of(self.model)
        self.head_weights = {f"{head_name}.{name}" for name, _ in head.named_parameters()}
        if has_new_head:
            torch.nn.init.normal_(head.weight)
        if optimiser.lora:
            from peft import get_peft_model

            get_peft_model(self.model.base_model, optimiser.lora_config())
        if self.sharded:
            shard(self.model.base_model, world, self.dtype)
            head.to(world.device)
        with self.autocast():
            self.network = RewardNetwork(self.model.eval(), packing)
            if has_new_head:
                # Rewards begin at about unit size in any model. A larger head starts with strong, arbitrary opinions;
                # one near zero keeps turning, and gives the layers below no steady direction to learn towards.
                head.weight.data *= 1 / self.network.backbone.hidden_norm()
        if optimiser.gradient_checkpointing:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
            self.model.disable_input_require_grads()  # or frozen layers would be run backwards too
        # With dropout, a shared prefix would get other noise than its separate copies, and packing would matter.
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.model.train()

    def _load(self, settings: ModelSettings) -> bool:
        """Loads the model, and says whether its head is new.

        One that is to be sharded stays on the CPU as its file has it, so that the processes share those pages.
        """
        optimiser = self._optimiser
        stored: torch.dtype | str = "auto" if self.sharded else torch.float32
        stored = self.dtype if optimiser.lora or optimiser.new_layers else stored
        config, depth = _reward_config(settings, optimiser.new_layers)
        self._source = replace(settings, revision=revision_of(config, settings))  # a branch may move during the run
        device = _CPU if self.sharded else self._world.device
        self.model, missing = load_weights(AutoModelForTokenClassification, settings, [device], stored, config=config)
        head_name, names = head_of(self.model)[0], dict(self.model.named_parameters())
        new = {name for name in names if name.startswith(f"{head_name}.") or _layer_of(name) >= depth}
        refuse_missing(settings.model, missing - new)
        for name, parameter in names.items():
            if name in new:
                parameter.data = parameter.data.float()
            elif optimiser.new_layers:
                parameter.requires_grad = False
        return f"{head_name}.weight" in missing

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        """The weights that are trained, by name."""
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """Sets the trained weights from whole tensors."""
        for name, value in self.parameters.items():
            value.copy_(laid_out_like(weights[name], value))

    def autocast(self) -> torch.autocast:
        """Returns the context in which forward passes run. Its cache would hold a copy of every weight."""
        is_mixed = self.dtype == torch.bfloat16
        return torch.autocast(self._world.device.type, torch.bfloat16, enabled=is_mixed, cache_enabled=False)

    def final_weights(self) -> dict[str, torch.Tensor]:
        """Gathers the trained weights in the first process, rounded as they are saved. Every process calls it."""
        gathered = {}
        for name, value in self.parameters.items():
            exact = whole(value)
            if self._world.is_first:
                gathered[name] = (exact if _is_adapter(name) else exact.to(self.dtype)).cpu()
        return gathered

    def export(self, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Writes a plain checkpoint with `final_weights`. It is put together on the CPU, in the type that is saved."""
        if not all(value.isfinite().all() for value in weights.values()):
            raise diverged("the weights are")
        config, _ = _reward_config(self._source, self._optimiser.new_layers)
        model, _ = load_weights(AutoModelForTokenClassification, self._source, [_CPU], self.dtype, config=config)
        model.load_state_dict(weights, strict=False, assign=True)
        if self._optimiser.lora:
            from peft import get_peft_model

            adapters = self._optimiser.lora_config("TOKEN_CLS")
            adapters.exclude_modules = [head_of(model)[0]]  # it is trained whole, and saved with the adapters
            adapted: Any = get_peft_model(model, adapters)
            for name in filter(_is_adapter, weights):
                model.get_parameter(name).data = weights[name]
            keep_adapter(adapted, folder)
            model = merge_adapters(adapted, self.dtype)
        model.save_pretrained(folder)
