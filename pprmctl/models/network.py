"""A token-classification model with one label, run on packed rows."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.encoding import TokenTree
from pprmctl.models.packing import Pack, PackedRow, lay_out
from pprmctl.models.settings import PackingSettings

_log = logging.getLogger(__name__)
# A mask of ours replaces the model's own, so a packed row must stay within any span that the model limits attention to.
_ATTENTION_SPANS = ("sliding_window", "window_size", "attention_chunk_size", "max_position_embeddings")


def head_of(model: Any) -> tuple[str, nn.Linear]:
    heads = [(name, child) for name, child in model.named_children() if isinstance(child, nn.Linear)]
    if len(heads) != 1:
        raise PprmctlError(f"{type(model).__name__} has no plain linear head; use a decoder such as Qwen or Llama")
    return heads[0]


class RewardNetwork(nn.Module):
    def __init__(self, model: Any, settings: PackingSettings) -> None:
        super().__init__()
        self.model = model
        self._check_causal()
        self.batch_tokens = settings.batch_tokens or (8192 if model.device.type == "cuda" else 2048)
        self.pack_tokens = self._pack_budget(settings.pack_tokens) if settings.pack and self._takes_tree_mask() else 0

    def _pack_budget(self, asked: int | None) -> int:
        """Under a dense mask, attention costs as much as the rest once a row is a few times the model's width."""
        config = self.model.config.get_text_config()
        budget = asked or min(max(config.hidden_size, 1024), 4096, self.batch_tokens)
        spans = (getattr(config, name, None) for name in _ATTENTION_SPANS)
        return int(min([budget, *(span for span in spans if isinstance(span, int) and span > 0)]))

    def _hidden_states(self, rows: Sequence[PackedRow]) -> torch.Tensor:
        """Rows are padded on the right, where no real token looks."""
        width, device = max(len(row.ids) for row in rows), self.model.device

        def padded(lists: list[list[int]]) -> torch.Tensor:
            return torch.tensor([values + [0] * (width - len(values)) for values in lists], device=device)

        ids, tree_inputs = padded([row.ids for row in rows]), {}
        if any(row.branches for row in rows):
            query, key = torch.arange(width, device=device)[:, None], torch.arange(width, device=device)
            until = padded([row.visible_until for row in rows]).maximum(key + 1)[:, None, None, :]
            mask = (key <= query) & (query < until)
            if self.model.config._attn_implementation != "sdpa":
                mask = torch.zeros_like(mask, dtype=self.model.dtype).masked_fill(
                    ~mask, torch.finfo(self.model.dtype).min
                )
            tree_inputs = {"attention_mask": mask, "position_ids": padded([row.positions for row in rows])}
        hidden: torch.Tensor = self.model.base_model(input_ids=ids, use_cache=False, **tree_inputs).last_hidden_state
        return hidden

    def forward(self, packs: Sequence[Pack[Any]]) -> tuple[torch.Tensor, list[dict[int, int]]]:
        """The rewards of all nodes, and for each pack where its nodes are among them."""
        rows: list[PackedRow] = []
        reads: list[tuple[int, int]] = []
        places: list[dict[int, int]] = [{} for _ in packs]
        for pack, place in zip(packs, places, strict=True):
            for row in pack.rows:
                for node, end in row.ends.items():
                    place[node] = len(reads)
                    reads.append((len(rows), end))
                rows.append(row)
        row_index, token_index = torch.tensor(reads, device=self.model.device).T
        hidden = self._hidden_states(rows)[row_index, token_index]
        # In bfloat16 the head would round many rewards to the same number.
        _, head = head_of(self.model)
        with torch.autocast(hidden.device.type, enabled=False):
            bias = None if head.bias is None else head.bias.float()
            return nn.functional.linear(hidden.float(), head.weight.float(), bias)[:, 0], places

    @torch.no_grad()
    def _trial(self, nodes: list[int], read: int, other_tokens: bool = False) -> torch.Tensor:
        """Node `read`'s hidden state in a small tree, where node 1 is a sibling of node 2 and can be varied."""
        tree = TokenTree(
            [[5, 6, 7], [9, 4, 8] * 4 if other_tokens else [3, 10, 11] * 4, [8, 9, 4]], [(0,), (0, 1), (0, 2)]
        )
        row = lay_out(tree, nodes)
        return self._hidden_states([row])[0, row.ends[read]].float()

    def hidden_norm(self) -> float:
        """The length of a typical input to the head."""
        return float(self._trial([0, 1], 1).norm())

    def _check_causal(self) -> None:
        if not _close(self._trial([0, 1], 0), self._trial([0, 1], 0, other_tokens=True), self._noise()):
            raise PprmctlError("this model lets a step see the steps after it; use a decoder such as Qwen or Llama")

    def _noise(self) -> float:
        return 1e-4 if self.model.dtype == torch.float32 else 5e-3

    def _takes_tree_mask(self) -> bool:
        """Tries it: ALiBi, recurrent layers and some attention kernels ignore the mask or the positions, or fail."""
        try:
            packed = self._trial([0, 1, 2], 2)
            isolated = _close(packed, self._trial([0, 1, 2], 2, other_tokens=True), self._noise())
            if isolated and _close(packed, self._trial([0, 2], 2), 10 * self._noise()):
                return True
            reason = "its results would change"
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            reason = first_line(error)
        _log.info("this architecture cannot run a step tree as one sequence (%.80s); running paths one by one", reason)
        return False


def _close(first: torch.Tensor, second: torch.Tensor, tolerance: float) -> bool:
    # NaN counts as close: it is reported where rewards are used.
    return not (first - second).norm() > tolerance * first.norm()
