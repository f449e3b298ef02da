"""Makes a language model into a reward model that can be trained, and back into a plain checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from pprmctl.errors import UsageError
from pprmctl.models.architectures import unquantised
from pprmctl.models.devices.claims import training_dtype
from pprmctl.models.loading import find_file, load_config, load_weights, refuse_missing, revision_of
from pprmctl.models.reward import heads
from pprmctl.models.reward.heads import DecoderWithHead, has_classifier_class
from pprmctl.models.reward.packing.network import RewardNetwork, head_of
from pprmctl.models.rounding import merge_adapters
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.reward.distributed import laid_out_like, shard, whole
from pprmctl.training.reward.initial_model import InitialModel
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.run_folder import keep_adapter
from pprmctl.training.settings import diverged
from pprmctl.training.world import World

_CPU = torch.device("cpu")


def check_new_layers(initial: InitialModel) -> None:
    """Refuses new layers for a model whose head would not survive them, or whose weights depend on its depth."""
    name, text = initial.checkpoint.settings.model, initial.checkpoint.config.get_text_config()
    if initial.family not in (None, "pprmctl"):
        raise UsageError(f"`new_layers=` would come between {name} and the head that it has; leave it out")
    if any(getattr(text, setting, None) for setting in ("hidden_size_per_layer_input", "num_kv_shared_layers")):
        raise UsageError(f"the layers of {name} share weights, so it cannot take `new_layers=`; use `lora=True`")


def _deepen(text_config: Any, new_layers: int) -> None:
    """Adds layers that are like the last one."""
    depth = text_config.num_hidden_layers
    # The settings in which single layers differ from the rest.
    own = {int(layer): each for layer, each in (text_config.to_dict().get("per_layer_config") or {}).items()}
    for name, each_layer in list(vars(text_config).items()):
        if "layer" in name and isinstance(each_layer, list) and len(each_layer) == depth:
            setattr(text_config, name, [*each_layer, *each_layer[-1:] * new_layers])
    text_config.num_hidden_layers = depth + new_layers
    if own:
        like_the_last = dict.fromkeys(range(depth, depth + new_layers), own.get(depth - 1, {}))
        text_config.per_layer_config = own | like_the_last


def _layer_of(weight_name: str) -> int:
    return next((int(part) for part in weight_name.split(".") if part.isdigit()), -1)


def _is_adapter(weight_name: str) -> bool:
    return ".lora_" in weight_name


class TrainableModel:
    """A language model with a reward head, ready to train. Every process of `world` makes it at the same time.

    Given only a model's settings, it takes that for a language model.

    Trained weights are always float32: at a rate of 1e-5, most updates would vanish in bfloat16's rounding.
    """

    def __init__(
        self,
        initial: InitialModel | ModelSettings,
        optimiser: OptimiserSettings,
        packing: PackingSettings,
        world: World,
    ) -> None:
        settings, self._head = (
            (initial.checkpoint.settings, initial.head) if isinstance(initial, InitialModel) else (initial, None)
        )
        self._optimiser, self._world = optimiser, world
        self.dtype, self.sharded = training_dtype(settings.dtype, world.device), bool(optimiser.fsdp) and world.size > 1
        has_new_head = self._load(settings)
        head_name, head = head_of(self.model)
        self.head_weights = {f"{head_name}.{name}" for name, _ in head.named_parameters()}
        if world.device.type == "cuda":  # loading drew from the GPU's generator, or under FSDP from the CPU's
            torch.manual_seed(optimiser.seed)
        if has_new_head:
            head.get_parameter("weight").data.copy_(torch.randn(head.get_parameter("weight").shape))
        elif self._head and self._head.read:
            head.load_state_dict(self._head.read())
        if optimiser.lora:
            from peft import get_peft_model

            get_peft_model(self.model.base_model, self._adapters(self.model.base_model))
        if self.sharded:
            shard(self.model.base_model, world, self.dtype)
            head.to(world.device)
        with self.autocast():
            self.network = RewardNetwork(self.model.eval(), packing)
            self.network.prepare_for_training(self.dtype)
            if has_new_head:
                # Rewards begin at about unit size in any model. A larger head starts with strong, arbitrary opinions;
                # one near zero keeps turning, and gives the layers below no steady direction to learn towards.
                head.get_parameter("weight").data *= 1 / self.network.backbone.hidden_norm()
        if optimiser.gradient_checkpointing:
            self.model.base_model.gradient_checkpointing_enable({"use_reentrant": False})
            self.model.base_model.disable_input_require_grads()  # or frozen layers would be run backwards too
        # With dropout, a shared prefix would get other noise than its separate copies, and packing would matter.
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.model.train()

    def _from_source(self, device: torch.device, dtype: torch.dtype | str) -> tuple[Any, Any, set[str]]:
        """Loads the model with a head. Returns it, the model of transformers that holds it, and the missing weights."""
        source, config, head = self._source, unquantised(load_config(self._source)), self._head
        if self._optimiser.new_layers:
            _deepen(config.get_text_config(), self._optimiser.new_layers)
        if not source.trust_remote_code:  # that code is neither run nor copied
            vars(config).pop("auto_map", None)
        labels = head.labels if head else 1
        # A head that was kept beside a language model stays there, even if transformers has since got a classifier.
        if not has_classifier_class(config, source) or find_file(source, heads.FILE_NAME):
            language_model, missing = load_weights(AutoModelForCausalLM, source, [device], dtype, config=config)
            return DecoderWithHead(language_model, labels), language_model, missing | {"score.weight"}
        names = ["reward"] if labels == 1 else ["bad", "good"]
        config.id2label, config.label2id = dict(enumerate(names)), {name: index for index, name in enumerate(names)}
        model_class = head.model_class if head else AutoModelForTokenClassification
        renamed = {"key_mapping": dict(head.renamed)} if head and head.renamed else {}
        model, missing = load_weights(model_class, source, [device], dtype, config=config, **renamed)
        return model, model, missing

    def _load(self, settings: ModelSettings) -> bool:
        """Loads the model, and says whether its head is new.

        One that is to be sharded stays on the CPU as its file has it, so that the processes share those pages.
        """
        optimiser, config = self._optimiser, load_config(settings)
        stored: torch.dtype | str = "auto" if self.sharded else torch.float32
        stored = self.dtype if optimiser.lora or optimiser.new_layers else stored
        self._source = replace(settings, revision=revision_of(settings))  # a branch may move during the run
        self.model, _, missing = self._from_source(_CPU if self.sharded else self._world.device, stored)
        depth, head_prefix = config.get_text_config().num_hidden_layers, f"{head_of(self.model)[0]}."

        def is_new_layer(name: str) -> bool:
            return bool(optimiser.new_layers) and _layer_of(name) >= depth

        has_new_head = self._head is None and f"{head_prefix}weight" in missing
        if self._head is None or self._head.read:
            missing = {name for name in missing if not name.startswith(head_prefix)}
        refuse_missing(settings.model, {name for name in missing if not is_new_layer(name)})
        for name, parameter in self.model.named_parameters():
            if name.startswith(head_prefix) or is_new_layer(name):
                parameter.data = parameter.data.float()
            elif optimiser.new_layers:
                parameter.requires_grad = False
        return has_new_head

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
        model, saved, _ = self._from_source(_CPU, self.dtype)
        model.load_state_dict(weights, strict=False, assign=True)
        if self._optimiser.lora:
            self._merge_adapters(model, weights, folder)
        if model is not saved:
            saved.tie_weights()  # assigning new embeddings has parted them from the output layer
            save_file(model.score.state_dict(), folder / heads.FILE_NAME)
        # A head that was renamed as it was loaded keeps the name by which the saved class finds it.
        saved.save_pretrained(folder, save_original_format=not (self._head and self._head.renamed))

    def _merge_adapters(self, model: Any, weights: dict[str, torch.Tensor], folder: Path) -> None:
        """Also saves them: a classifier's with its head, and otherwise those of the decoder alone."""
        from peft import get_peft_model

        if isinstance(model, DecoderWithHead):
            adapted = get_peft_model(model.base_model, self._adapters(model.base_model))
        else:
            adapted = get_peft_model(model, self._adapters(model, "TOKEN_CLS"))
        for name in filter(_is_adapter, weights):
            model.get_parameter(name).data = weights[name]
        keep_adapter(adapted, folder)
        merge_adapters(adapted, self.dtype)

    def _adapters(self, model: Any, task_type: str | None = None) -> Any:
        """PEFT's configuration. With a `task_type`, the model has a head, which is trained whole."""
        if task_type is None:
            return self._optimiser.lora_config(model)
        head_name, head = head_of(model)
        return self._optimiser.lora_config(model, task_type, [name for name, _ in head.named_modules(prefix=head_name)])
