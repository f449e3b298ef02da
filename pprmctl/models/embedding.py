"""Sentence embeddings through plain transformers."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel

from pprmctl.models.devices import choose_dtype, claim_groups, memory_advice
from pprmctl.models.loading import (
    context_length,
    find_file,
    load_config,
    load_tokenizer,
    load_weights,
    refuse_missing,
    revision_of,
)
from pprmctl.models.settings import ModelSettings

_BATCH_SIZE = 32
_LONGEST_PIECE = 512


def _pooling(settings: ModelSettings) -> str:
    """As a sentence-transformers model states it; the mean for any other."""
    path = find_file(settings, "1_Pooling/config.json")
    stated = json.loads(path.read_bytes()) if path else {}
    older = (
        mode for mode, key in (("cls", "cls_token"), ("lasttoken", "lasttoken")) if stated.get(f"pooling_mode_{key}")
    )
    return str(stated.get("pooling_mode") or next(older, "mean"))


class SentenceEmbedder:
    def __init__(self, settings: ModelSettings, wait_for_input: Callable[[], None] = lambda: None) -> None:
        config = load_config(settings)
        self.model, self.revision = settings.model, revision_of(config, settings)
        self._tokenizer, self._pooling = load_tokenizer(settings), _pooling(settings)
        self._tokenizer.padding_side = "right"
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        self._length = min(context_length(config, settings), self._tokenizer.model_max_length, _LONGEST_PIECE)
        placement = claim_groups(settings.device, wait_for_input)[0]
        self._network, missing = load_weights(
            AutoModel, settings, placement, choose_dtype(settings.dtype, placement[0])
        )
        refuse_missing(settings.model, {name for name in missing if not name.startswith("pooler.")})

    def _pooled(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        width = int(mask.sum(dim=1).max())
        ids, mask = ids[:, :width].to(self._network.device), mask[:, :width].to(self._network.device)
        states: torch.Tensor = self._network(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        if self._pooling == "cls":
            return states[:, 0]
        if self._pooling == "lasttoken":
            return states[torch.arange(len(states)), mask.sum(dim=1) - 1]
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """A row of unit length for each text. One that is too long for the model is embedded in pieces, which count by
        their length."""
        pieces = self._tokenizer(
            [text.encode(errors="replace").decode().strip() or "." for text in texts],
            max_length=self._length,
            truncation=True,
            return_overflowing_tokens=True,
            padding=True,
            return_tensors="pt",
        )
        ids, mask = pieces["input_ids"], pieces["attention_mask"]
        with memory_advice("use a smaller embedding model, or lower --max-length"):
            batches = zip(ids.split(_BATCH_SIZE), mask.split(_BATCH_SIZE), strict=True)
            pooled = torch.cat([self._pooled(*batch).cpu() for batch in batches]) * mask.sum(dim=1, keepdim=True)
        sums = torch.zeros(len(texts), pooled.shape[1]).index_add(0, pieces["overflow_to_sample_mapping"], pooled)
        return torch.nn.functional.normalize(sums.double()).numpy()
