"""A decoder's sizes, and the bytes that it holds as it runs or trains. `width` is the bytes of one number.

The terms count the tensors that transformers and PEFT keep alive. `python -m tests.bench memory` compares them with
what torch allocates.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import MODEL_MAPPING, AutoModel, AutoModelForCausalLM

# A float32 weight and Adam's two moments; its gradient takes 4 more.
_STATE_BYTES, _GRADIENT_BYTES = 12, 4
_TILE_TOKENS, _TILE_WORDS = 4096, 32768


def decoder_layers(model: Any) -> list[torch.nn.Module]:
    """Lists a model's layers, which are the units in which it is sharded."""
    kinds = model._no_split_modules or ()
    return [module for module in model.modules() if type(module).__name__ in kinds]


def _attention_widths(config: Any, hidden: int) -> tuple[int, int]:
    """Of a layer's queries, and of its keys."""
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or hidden // heads
    return heads * head_size, (getattr(config, "num_key_value_heads", None) or heads) * head_size


@dataclass(frozen=True)
class ModelShape:
    """A decoder's sizes. Weights are counts of numbers, not bytes."""

    layers: int
    hidden: int
    # The widths that one token has inside a layer.
    intermediate: int
    queries: int
    keys: int
    vocabulary: int
    layer_weights: int
    # All the weights but the output layer's, and that layer's if it is not tied to the embeddings.
    backbone_weights: int
    output_weights: int
    # What LoRA adds for each unit of its rank.
    adapter_weights: int
    # The bytes of a layer's weight, if the checkpoint is quantised.
    quantised_bytes: float | None = None

    @classmethod
    def of(cls, config: Any, trust_remote_code: bool = False) -> "ModelShape":
        """Measures the model that a configuration describes, without allocating it."""
        # Code that ships with a model often offers only the whole language model.
        has_backbone = type(config) in MODEL_MAPPING or "AutoModel" in getattr(config, "auto_map", ())
        kind: Any = AutoModel if has_backbone else AutoModelForCausalLM
        with torch.device("meta"):
            model = kind.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code).base_model
        text = config.get_text_config()
        vocabulary, hidden = model.get_input_embeddings().weight.shape
        # Gemma 4's layers differ, and the widest sets the peak.
        each_layer = text.per_layer_config if text.is_heterogeneous else [text]
        queries, keys = map(max, zip(*(_attention_widths(each, hidden) for each in each_layer), strict=True))
        intermediate = getattr(text, "moe_intermediate_size", None) or getattr(text, "intermediate_size", None)
        layers = decoder_layers(model) or [model]
        matrices = [value for layer in layers for value in layer.parameters() if value.ndim > 1]
        quantisation = getattr(config, "quantization_config", None) or {}
        bits = quantisation.get("bits") or (4 if quantisation.get("load_in_4bit") else 8)
        return cls(
            layers=text.num_hidden_layers,
            hidden=hidden,
            intermediate=(intermediate or 4 * hidden) * (getattr(text, "num_experts_per_tok", None) or 1),
            queries=queries,
            keys=keys,
            vocabulary=vocabulary,
            layer_weights=sum(value.numel() for value in layers[-1].parameters()),
            backbone_weights=model.num_parameters(),
            output_weights=0 if getattr(config, "tie_word_embeddings", False) else vocabulary * hidden,
            adapter_weights=sum(value.shape[:-2].numel() * sum(value.shape[-2:]) for value in matrices),
            quantised_bytes=bits / 8 if quantisation else None,
        )

    @property
    def embedding_weights(self) -> int:
        """The weights of the embeddings, which the output layer has as well."""
        return self.vocabulary * self.hidden

    @property
    def weights(self) -> int:
        """The weights of the whole language model."""
        return self.backbone_weights + self.output_weights


def frozen_weights(shape: ModelShape, width: int, *, with_output: bool = True) -> float:
    """Returns the bytes of a model that is only run."""
    in_layers = shape.layers * shape.layer_weights
    others = (shape.weights if with_output else shape.backbone_weights) - in_layers
    return in_layers * (shape.quantised_bytes or width) + others * width


def forward_pass(shape: ModelShape, width: int, tokens: int) -> float:
    """Returns the bytes that a pass without gradients needs besides the weights."""
    return tokens * width * (3 * shape.intermediate + 5 * shape.hidden)


def logits(shape: ModelShape, rows: int) -> float:
    """Returns the bytes of sampling from, or scoring with, this many rows of logits: four float32 copies."""
    return 16 * rows * shape.vocabulary


def whole_logits(shape: ModelShape, tokens: int) -> float:
    """Returns the bytes of a loss on all the logits of this many tokens: two float32 copies at any moment."""
    return 8 * tokens * shape.vocabulary


def fused_head(shape: ModelShape, tokens: int, *, trained: bool) -> float:
    """Returns the bytes of TRL's output layer, which works through the logits tile by tile."""
    # As counted in its plain torch version. Its Triton kernel needs less, by an amount that we have not measured.
    tile = min(tokens, _TILE_TOKENS) * min(shape.vocabulary, _TILE_WORDS)
    return 32 * tile + (4 * shape.embedding_weights if trained else 0)


def kv_cache(shape: ModelShape, width: int, tokens: int) -> float:
    """Returns the bytes of the keys and values of this many tokens."""
    return tokens * width * 2 * shape.keys * shape.layers


@dataclass(frozen=True)
class Training:
    """One model in training, on one of `shards` GPUs. It has adapters, or new layers, or else is trained whole."""

    shape: ModelShape
    width: int
    checkpointing: bool
    shards: int = 1
    lora_rank: int = 0
    new_layers: int = 0
    with_output: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether all the weights are trained."""
        return not (self.lora_rank or self.new_layers)

    @property
    def trained_weights(self) -> int:
        """The number of weights that have gradients."""
        shape = self.shape
        if self.is_whole:
            return shape.weights if self.with_output else shape.backbone_weights
        return self.lora_rank * shape.adapter_weights + self.new_layers * shape.layer_weights

    def resident(self) -> dict[str, float]:
        """Returns what it holds between updates."""
        frozen = 0 if self.is_whole else frozen_weights(self.shape, self.width, with_output=self.with_output)
        return {
            "weights": (frozen + 4 * self.trained_weights) / self.shards,
            "optimiser": (_STATE_BYTES - 4) * self.trained_weights / self.shards,
        }

    def gathered(self) -> float:
        """Returns the bytes of the weights and gradients that sharding makes whole for a moment."""
        if self.shards == 1:
            return 0
        # The layer in use, the next one, and the buffer that it arrives in. Gradients are summed in float32.
        layers = self.shape.layer_weights * (3 * self.width + (0 if self.lora_rank else 8))
        return layers + self._gathered_ends()

    def _gathered_ends(self) -> float:
        """A policy's embeddings and output layer are one unit, which stays whole throughout a pass."""
        is_held = self.shards > 1 and self.with_output
        return self.width * (self.shape.embedding_weights + self.shape.output_weights) if is_held else 0

    @property
    def _casts_weights(self) -> bool:
        """Whether float32 weights meet 16-bit arithmetic in the layers. Sharded ones arrive in 16 bits."""
        return self.width < 4 and not self.lora_rank and self.shards == 1

    def _saved_by_a_layer(self) -> float:
        """The bytes that one token leaves in one layer for the backward pass."""
        shape = self.shape
        # Each norm keeps its input in float32, and if it is trained its output too.
        norms = 8 + (0 if self.lora_rank else 8 if self._casts_weights else 2 * self.width)
        # Where inputs are cast, each matrix keeps its own copy.
        inputs = self.width * (5 if self._casts_weights or (self.lora_rank and self.width < 4) else 2)
        inner = self.width * (3 * shape.queries + 2 * shape.keys + 4 * shape.intermediate)
        return (norms + inputs) * shape.hidden + inner

    def _activations(self, tokens: int) -> tuple[float, float]:
        """The bytes that the forward pass leaves, and those that going back through one layer adds."""
        shape, layers = self.shape, self.new_layers or self.shape.layers
        # The weights' casts are kept like activations.
        layer = tokens * self._saved_by_a_layer() + (self.width * shape.layer_weights if self._casts_weights else 0)
        backward = tokens * (6 if self.lora_rank else 2) * shape.intermediate
        if not self.checkpointing:
            return layers * layer, backward
        stream = 4 if self.is_whole and self.shards == 1 else self.width
        return tokens * (layers * stream + 8) * shape.hidden, layer + backward

    def passing(self, tokens: int, output: float = 0, masks: float = 0) -> dict[str, float]:
        """Returns what a forward and backward pass adds at its peak. `output` is the bytes of working out the loss."""
        kept, backward = self._activations(tokens)
        # The embeddings' gradient comes last, when the activations are gone, and is made whole before it is added.
        sharded = self.shards > 1
        copies = (2 * self.width + 4 if sharded else 4) if self.is_whole else (2 * self.width if sharded else 0)
        ends = self.shape.embedding_weights + (self.shape.output_weights if sharded and self.with_output else 0)
        moments: list[dict[str, float]] = [
            {"activations": kept + masks, "logits": output, "gathered layers": self._gathered_ends()},
            {"activations": kept + masks + backward, "gathered layers": self.gathered()},
            {"embeddings in passing": copies * ends},
        ]
        gradients = {"gradients": _GRADIENT_BYTES * self.trained_weights / self.shards}
        return gradients | max(moments, key=lambda parts: sum(parts.values()))
