"""Keeps the keys, values and outputs of steps that others have continued, so that a growing solution is read once."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from pprmctl.hashing import digest
from pprmctl.models.reward.packing.masks import dense_mask, padded, subtree_ends
from pprmctl.models.reward.packing.packs import PackedRow


@dataclass(frozen=True)
class _CachedStep:
    states: torch.Tensor  # layers x (keys, values) x heads x tokens x size
    hidden: torch.Tensor  # tokens x width

    @property
    def size(self) -> int:
        """The bytes that its tensors take."""
        return self.states.nbytes + self.hidden.nbytes


@dataclass(frozen=True)
class _Split:
    """A row's tokens as those that are known and those to compute, and which of the latter are worth keeping."""

    entries: list[_CachedStep]
    known: list[int]
    fresh: list[int]
    to_keep: dict[str, slice]


class PrefixCache:
    """An LRU cache of the keys, values and hidden states of steps that may be continued, within `capacity_bytes`."""

    def __init__(self, model: Any, capacity_bytes: int) -> None:
        self._model, self._free_bytes = model, capacity_bytes
        self._entries: OrderedDict[str, _CachedStep] = OrderedDict()

    def _split(self, row: PackedRow) -> _Split:
        split, names, start = _Split([], [], [], {}), {-1: ""}, 0
        continued = set(row.parents.values())
        # A solution that comes alone may be a run that is being watched, whose next turn will continue its last step.
        is_alone = len(continued) == len(row.parents)
        for node, last in row.ends.items():
            name = names[node] = digest(names[row.parents.get(node, -1)], row.ids[start : last + 1])
            if node in continued and name in self._entries:
                self._entries.move_to_end(name)
                split.entries.append(self._entries[name])
                split.known.extend(range(start, last + 1))
            else:
                if node in continued or is_alone:
                    split.to_keep[name] = slice(len(split.fresh), len(split.fresh) + last + 1 - start)
                split.fresh.extend(range(start, last + 1))
            start = last + 1
        return split

    def _past(self, splits: list[_Split], width: int) -> Any:
        cache = DynamicCache()
        if width:
            like = next(entry.states for split in splits for entry in split.entries)
            past = like.new_zeros(len(like), 2, len(splits), like.shape[2], width, like.shape[4])
            for row, split in enumerate(splits):
                if split.entries:
                    past[:, :, row, :, : len(split.known)] = torch.cat([entry.states for entry in split.entries], 3)
            for layer, (keys, values) in enumerate(past):
                cache.update(keys, values, layer)
        return cache

    def _store(self, name: str, entry: _CachedStep) -> None:
        if name not in self._entries:
            self._entries[name] = entry
            self._free_bytes -= entry.size
        while self._free_bytes < 0:
            self._free_bytes += self._entries.popitem(last=False)[1].size

    def hidden_states(self, rows: Sequence[PackedRow]) -> torch.Tensor:
        """Returns the hidden states that a full forward pass would give, computing only the uncached tokens."""
        device, splits = self._model.device, [self._split(row) for row in rows]
        width = max(len(row.ids) for row in rows) + 1  # the last column takes all padding
        old, new = max(len(split.known) for split in splits), max(len(split.fresh) for split in splits)
        known = padded([split.known for split in splits], old, device, width - 1)
        fresh = padded([split.fresh for split in splits], new, device, width - 1)
        keys, cache = torch.cat([known, fresh], 1), self._past(splits, old)
        ends = subtree_ends([row.visible_until for row in rows], width, device)
        computed = self._model.base_model(
            input_ids=padded([row.ids for row in rows], width, device).gather(1, fresh),
            position_ids=padded([row.positions for row in rows], width, device).gather(1, fresh),
            attention_mask=dense_mask(fresh, keys, ends.gather(1, keys), self._model),
            use_cache=True,
            past_key_values=cache,
        ).last_hidden_state
        states = torch.stack(
            [torch.stack([layer.keys[:, :, old:], layer.values[:, :, old:]]) for layer in cache.layers]
        )
        hidden: torch.Tensor = computed.new_zeros(len(rows), width, computed.shape[-1])
        for row, split in enumerate(splits):
            hidden[row, fresh[row]] = computed[row]
            if split.entries:
                hidden[row, split.known] = torch.cat([entry.hidden for entry in split.entries])
            for name, span in split.to_keep.items():
                self._store(name, _CachedStep(states[:, :, row, :, span].clone(), computed[row, span].clone()))
        return hidden
