"""Runs a decoder on packed rows, after trying on a small tree which ways of doing so leave its results unchanged."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.architectures import final_logits, has_experts
from pprmctl.models.reward.packing.encoding import TokenTree
from pprmctl.models.reward.packing.masks import (
    BLOCK,
    BLOCKWISE_KERNEL,
    BlockwiseMask,
    block_mask,
    dense_mask,
    padded,
    subtree_ends,
    try_flex_backward,
)
from pprmctl.models.reward.packing.packs import PackedRow, flatten_tree
from pprmctl.models.reward.packing.prefix_cache import PrefixCache
from pprmctl.models.settings import GPU_BATCH_TOKENS, PackingSettings

_log = logging.getLogger(__name__)
# A mask of ours replaces the model's own, so a packed row must stay within any span that the model limits attention to.
_ATTENTION_SPANS = ("sliding_window", "window_size", "attention_chunk_size")
FLEX_PACK_TOKENS, DENSE_PACK_TOKENS, _CPU_BATCH_TOKENS = 8192, 4096, 2048
_CACHE_GPU_FRACTION, _CACHE_BYTES_WITHOUT_CUDA = 0.1, 2**30
# Past torch's own limit of 8, FlexAttention would silently run unfused, with a score matrix of gigabytes.
_MOST_COMPILES = 64
# Logits are computed for this many tokens at a time, since those of a whole batch would take gigabytes.
LOGIT_CHUNK_TOKENS = 512


def _close(first: torch.Tensor, second: torch.Tensor, tolerance: float) -> bool:
    # NaN counts as close: it is reported where rewards are used.
    return not (first - second).norm() > tolerance * first.norm()


def _most_rounding(layers: int) -> float:
    """How far two kernels' hidden states may differ in 16 bits. Rounding adds up as the root of the depth.

    At 7B's width it is 4% after 28 random layers and 6% after 48, where ALiBi's wrong positions make about 30%.
    """
    return 0.05 * math.sqrt(max(layers / 16, 1))


def _rope_switch(config: Any) -> float:
    """The length past which LongRoPE changes the frequencies of every token in a forward pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else math.inf


class Backbone:
    """A decoder that runs packed rows, using only the speed-ups that leave a small test tree's outputs unchanged.

    Make it under the autocast in which it will run, so that the trials test the kernels that will be used.
    """

    def __init__(self, model: Any, settings: PackingSettings) -> None:
        self.model, self._plain_kernel = model, model.config._attn_implementation
        # How a tree's mask is applied: dense, flex or blockwise.
        self.attention = "dense"
        self._cache: PrefixCache | None = None
        config, device = model.config.get_text_config(), model.device.type
        spans = (getattr(config, name, None) for name in _ATTENTION_SPANS)
        self._span = min((span for span in spans if isinstance(span, int) and span > 0), default=1 << 30)
        self.rope_switch = _rope_switch(config)
        is_exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(device)
        self._tolerance = 1e-4 if is_exact else 5e-3
        self._rounding = 1e-3 if is_exact else _most_rounding(getattr(config, "num_hidden_layers", 1))
        if self._sees_ahead():
            raise PprmctlError("this model lets a step see the steps after it; use a decoder such as Qwen or Llama")
        self.batch_tokens = settings.batch_tokens or (GPU_BATCH_TOKENS if device == "cuda" else _CPU_BATCH_TOKENS)
        self.pack_tokens = 0
        # No mask keeps a layer of linear attention from seeing a step's siblings.
        packs = settings.pack and "linear_attention" not in (getattr(config, "layer_types", None) or ())
        if packs and self._can("run a step tree as one sequence", "shared steps are paid for each time", "pack=False"):
            self._choose_attention(settings.attention)
            default = settings.batch_tokens or (FLEX_PACK_TOKENS if self.attention == "flex" else DENSE_PACK_TOKENS)
            self.pack_tokens = min(settings.pack_tokens or min(default, FLEX_PACK_TOKENS), self._span)

    def _sees_ahead(self) -> bool:
        if has_experts(self.model):  # later tokens change the sizes of the experts' batches, and so their rounding
            return False
        first, second = (self._trial_state([0, 1], 0, other_tokens) for other_tokens in (False, True))
        return not _close(first, second, self._tolerance)

    @property
    def _is_split(self) -> bool:
        return len({value.device for value in self.model.parameters()}) > 1

    def _choose_attention(self, wanted: str) -> None:
        device = self.model.device.type
        # A block mask cannot follow the layers from one GPU to the next.
        if wanted == "flex" or (wanted == "auto" and device == "cuda" and not self._is_split):
            self.attention = "flex"
            works = self._can("use FlexAttention", "trees get a dense mask, which is slower", "attention='dense'")
        else:
            self.attention = "blockwise"
            works = wanted == "auto" and device == "cpu" and self._plain_kernel == "sdpa" and not self._trial_failure()
        self.attention = self.attention if works else "dense"

    def prepare_for_training(self, dtype: torch.dtype) -> None:
        """Gives up FlexAttention for a dense mask, if its backward pass does not work here."""
        if self.attention != "flex":
            return
        try:
            try_flex_backward(self.model.config.get_text_config(), dtype, self.model.device)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler wraps the cause in errors of its own
            _log.warning(
                "FlexAttention cannot train here (%.200s), so trees get a dense mask, which is slower; "
                "`attention='dense'` skips the trial",
                first_line(error),
            )
            self.attention, self.pack_tokens = "dense", min(self.pack_tokens, DENSE_PACK_TOKENS)

    @property
    def joins_trees(self) -> bool:
        """Whether a pass with a tree in it runs as one sequence, and so needs no padding."""
        return self.attention != "dense" and self._cache is None

    @property
    def break_even(self) -> float:
        """The length at which attention under a dense mask, which the cache needs too, costs as much as the rest."""
        # For each token, a layer's weights cost about 32 x width^2, and a dense mask 4 x width x tokens.
        return math.inf if self.joins_trees else 8.0 * self.model.config.get_text_config().hidden_size

    def reuse_prefixes(self) -> None:
        """Turns on the KV cache of shared prefixes across calls, if the model supports it. For inference only."""
        if self.pack_tokens and not self._is_split:
            device, capacity = self.model.device, _CACHE_BYTES_WITHOUT_CUDA
            if device.type == "cuda":
                capacity = int(_CACHE_GPU_FRACTION * torch.cuda.get_device_properties(device).total_memory)
            self._cache = PrefixCache(self.model, capacity)
            if not self._can("reuse a prefix", "each candidate is read from its start", "pack=False"):
                self._cache = None

    def _run(self, kernel: str, **inputs: Any) -> torch.Tensor:
        self.model.config._attn_implementation = kernel
        try:
            hidden: torch.Tensor = self.model.base_model(use_cache=False, **inputs).last_hidden_state
        finally:
            if not self.model.training:  # gradient checkpointing runs the layers again, and needs the same kernel
                self.model.config._attn_implementation = self._plain_kernel
        return hidden

    def _run_joined(self, rows: Sequence[PackedRow]) -> torch.Tensor:
        """Runs the rows end to end. One row of at least two blocks also spares FlexAttention several compiles."""
        device, sizes = self.model.device, [len(row.ids) for row in rows]
        starts = accumulate(sizes, initial=0)
        ends = [start + end for row, start in zip(rows, starts, strict=False) for end in row.visible_until]
        tokens = width = len(ends)
        mask: dict[str, Any]
        if self.attention == "flex":
            width, kernel = max(tokens + -tokens % BLOCK, 2 * BLOCK), "flex_attention"
            mask = {"attention_mask": block_mask(subtree_ends([ends], width, device))}
            torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_COMPILES)
        else:
            kernel, mask = BLOCKWISE_KERNEL, {"blockwise_mask": BlockwiseMask(torch.tensor(ends))}
        ids = padded([[token for row in rows for token in row.ids]], width, device)
        positions = padded([[place for row in rows for place in row.positions]], width, device)
        hidden = self._run(kernel, input_ids=ids, position_ids=positions, **mask)[0, :tokens]
        return torch.nn.utils.rnn.pad_sequence(list(hidden.split(sizes)), batch_first=True)

    def hidden_states(self, rows: Sequence[PackedRow]) -> torch.Tensor:
        """Returns the last hidden states, shaped (rows, tokens, hidden). No real token sees the right padding."""
        width, device = max(len(row.ids) for row in rows), self.model.device
        if self._cache and width <= self._span and max(max(row.positions) for row in rows) < self.rope_switch:
            return self._cache.hidden_states(rows)
        tree_inputs = {}
        if any(row.branches for row in rows):
            if self.attention != "dense":
                return self._run_joined(rows)
            ends = subtree_ends([row.visible_until for row in rows], width, device)
            indices = torch.arange(width, device=device)[None]
            tree_inputs = {
                "attention_mask": dense_mask(indices, indices, ends, self.model),
                "position_ids": padded([row.positions for row in rows], width, device),
            }
        return self._run(self._plain_kernel, input_ids=padded([row.ids for row in rows], width, device), **tree_inputs)

    def predictions(
        self, row: PackedRow, hidden: torch.Tensor, *, final: bool = True
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yields, in chunks, the float32 logits that predict a row's tokens after the prompt, and those tokens.

        Unless they are `final`, they lack any scale or cap that the model applies after its output layer.
        """
        first, to_logits = row.ends[0] + 1, self.model.get_output_embeddings()
        states = hidden[row.predecessors[first:]].to(to_logits.weight.device)
        tokens = torch.tensor(row.ids[first:], dtype=torch.long, device=states.device)
        for state, token in zip(states.split(LOGIT_CHUNK_TOKENS), tokens.split(LOGIT_CHUNK_TOKENS), strict=True):
            logits = to_logits(state).float()
            yield final_logits(logits, self.model.config) if final else logits, token

    @torch.no_grad()
    def _trial_state(self, nodes: list[int], read: int, other_tokens: bool = False) -> torch.Tensor:
        """Node `read`'s hidden state in a small tree, where node 1 is a sibling of node 2 and can be varied."""
        sibling = [9, 4, 8] * 4 if other_tokens else [3, 10, 11] * 4
        row = flatten_tree(TokenTree([[5, 6, 7], sibling, [8, 9, 4]], [(0,), (0, 1), (0, 2)]), nodes)
        return self.hidden_states([row])[0, row.ends[read]].float()

    def hidden_norm(self) -> float:
        """Returns the L2 norm of a typical input to the reward head."""
        return float(self._trial_state([0, 1], 1).norm())

    def _trial_failure(self) -> str | None:
        """ALiBi, recurrent layers and some attention kernels ignore the mask or the positions, or fail."""
        try:
            # The first pass fills any cache. Only the next two have one shape, and so the same rounding.
            packed, again = (self._trial_state([0, 1, 2], 2) for _ in range(2))
            isolated = _close(again, self._trial_state([0, 1, 2], 2, other_tokens=True), self._tolerance)
            if isolated and _close(packed, self._trial_state([0, 2], 2), self._rounding):
                return None
        except torch.OutOfMemoryError:  # it says nothing about what the model can do
            raise
        except Exception as error:  # compilers and model code fail in many ways, and each means the same here
            return first_line(error) or type(error).__name__
        return "its results would change"

    def _can(self, ability: str, cost: str, setting: str) -> bool:
        if failure := self._trial_failure():
            _log.warning(
                "this model cannot %s here (%.200s), so %s; `%s` skips the trial", ability, failure, cost, setting
            )
        return not failure
