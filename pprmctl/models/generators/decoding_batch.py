"""A batch of sequences being decoded by a transformers model, which rows can leave and join."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from pprmctl.models.loading import cache_argument

_SPARE_COLUMNS = 32


def _right_aligned(first: torch.Tensor, second: torch.Tensor, width: int, spare: int) -> torch.Tensor:
    """Stacks two (rows, heads, tokens, size) tensors, keeping the last `width` tokens, with room for `spare` more."""
    rows, heads, _, size = first.shape
    joined = first.new_zeros(rows + len(second), heads, width + spare, size)
    for part, start in ((first, 0), (second, rows)):
        kept = min(width, part.shape[2])
        joined[start : start + len(part), :, width - kept : width] = part[:, :, -kept:]
    return joined


class _PreallocatedLayer(DynamicLayer):
    """Appends in place. The stock layer copies all its keys and values for every token, which on a large batch
    costs more than the model does."""

    _buffers: list[torch.Tensor]

    def _view(self, rows: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = keys, values = tuple(buffer[:rows, :, :width] for buffer in self._buffers)
        return keys, values

    def _states(self) -> tuple[torch.Tensor, torch.Tensor]:
        assert self.keys is not None and self.values is not None
        return self.keys, self.values

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, start = len(key_states), self.get_seq_length()
        end = start + key_states.shape[2]
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
            self._buffers = [key_states, value_states]
            return self._view(rows, end)
        if end > self._buffers[0].shape[2]:
            self._buffers = [pad(old, (0, 0, 0, end - start + _SPARE_COLUMNS + start // 8)) for old in self._states()]
        for buffer, new in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:rows, :, start:end] = new
        return self._view(rows, end)

    def reorder_cache(self, order: torch.Tensor) -> None:
        width, order = self.get_seq_length(), order.to(self._states()[0].device)
        if len(order) > len(self._states()[0]):
            self._buffers = [states[order] for states in self._states()]
        else:
            moved = (order != torch.arange(len(order), device=order.device)).nonzero()[:, 0]
            for states in self._states():
                states[moved] = states[order[moved]]
        self._view(len(order), width)

    def absorb(self, other: "_PreallocatedLayer", width: int) -> None:
        """Appends the other layer's rows, right-aligned, keeping the last `width` tokens of each row."""
        pairs = zip(self._states(), other._states(), strict=True)
        self._buffers = [_right_aligned(own, new, width, _SPARE_COLUMNS) for own, new in pairs]
        self._view(len(self._buffers[0]), width)


class DecodingBatch:
    """Left-padded sequences and their KV cache. `logits` always holds each row's next-token logits."""

    def __init__(self, model: Any, prompts: Sequence[list[int]]) -> None:
        self._model = model
        self._accepted = set(inspect.signature(model.forward).parameters)
        self._cache_name = cache_argument(model)
        self._cache: Any = DynamicCache(config=model.config)
        self._cache.layers = [
            _PreallocatedLayer() if type(layer) is DynamicLayer else layer for layer in self._cache.layers
        ]
        width = max(map(len, prompts))
        ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
        starts = torch.tensor([width - len(prompt) for prompt in prompts], device=model.device)
        self._mask = (torch.arange(width, device=model.device) >= starts[:, None]).long()
        self._forward(ids)

    def _forward(self, ids: torch.Tensor) -> None:
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1, self._cache_name: self._cache}
        arguments = {name: value for name, value in optional.items() if name in self._accepted}
        self.logits: torch.Tensor = self._model(ids, attention_mask=self._mask, use_cache=True, **arguments).logits[
            :, -1
        ]

    def advance(self, tokens: list[int]) -> None:
        """Appends one token to each row and runs the model to update `logits`."""
        self._mask = pad(self._mask, (0, 1), value=1)
        self._forward(torch.tensor(tokens, device=self._mask.device)[:, None])

    def select(self, rows: list[int]) -> None:
        """Keeps, repeats or reorders rows. It is cheapest when most rows keep their place."""
        order = torch.tensor(rows, device=self._mask.device)
        self._cache.reorder_cache(order)
        self._mask, self.logits = self._mask[order], self.logits[order]

    @property
    def can_absorb(self) -> bool:
        """Whether rows can join mid-decoding; with sliding-window or recurrent caches they await the next batch."""
        return all(isinstance(layer, _PreallocatedLayer) for layer in self._cache.layers)

    def absorb(self, other: "DecodingBatch") -> None:
        """Appends the other batch's rows and cache after its own (continuous batching)."""
        width = int(max(self._mask.sum(-1).max(), other._mask.sum(-1).max()))
        for layer, new in zip(self._cache.layers, other._cache.layers, strict=True):
            layer.absorb(new, width)
        self._mask = torch.cat([pad(mask, (width - mask.shape[1], 0)) for mask in (self._mask, other._mask)])
        self.logits = torch.cat([self.logits, other.logits])
