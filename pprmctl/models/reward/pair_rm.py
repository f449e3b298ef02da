"""PairRM's network and input (Jiang et al., 2023): DeBERTa reads a problem and two solutions in one sequence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DebertaV2Model, DebertaV2PreTrainedModel

from pprmctl.models.devices.claims import memory_advice
from pprmctl.models.prompts import SpecialTokenEscaper
from pprmctl.records.counts import Count, count

# The configuration's names for the tokens that open the three parts.
MARKERS = ("source_prefix_id", "cand1_prefix_id", "cand2_prefix_id")
MOST_TOKENS, _MOST_FOR_THE_PROBLEM = 2048, 1224
# Each part has its marker, and the tokenizer's start and end tokens.
_TOKENS_AROUND_A_PART = 3
_TOKENS_AFTER_THE_ANSWER = 8
# DeBERTa holds several whole attention matrices for each row.
_BATCH_TOKENS = 8192


class PairRMNetwork(DebertaV2PreTrainedModel):
    """The layout of `llm-blender/PairRM-hf`. Its output is the log-odds that the first solution is the better."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.pretrained_model, width = DebertaV2Model(config), config.hidden_size
        # The checkpoint numbers its layers with two dropouts among them.
        self.head_layer = nn.Sequential(
            nn.Identity(), nn.Linear(2 * width, width), nn.Tanh(), nn.Identity(), nn.Linear(width, config.n_tasks)
        )
        self.post_init()

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.pretrained_model(input_ids, attention_mask=attention_mask).last_hidden_state
        rows = torch.arange(len(states), device=states.device)
        problem, *solutions = (states[rows, (input_ids == getattr(self.config, m)).int().argmax(1)] for m in MARKERS)
        first, second = (self.head_layer(torch.cat([problem, each], -1)).float().mean(-1) for each in solutions)
        return torch.as_tensor(first - second)

    @torch.inference_mode()
    @memory_advice("lower `max_length=`")
    def logits(self, rows: list[list[int]]) -> list[float]:
        """Runs the network on rows of tokens, in batches."""
        found, at_once = [], max(_BATCH_TOKENS // max(map(len, rows), default=1), 1)
        for start in range(0, len(rows), at_once):
            batch = [torch.tensor(row, device=self.device) for row in rows[start : start + at_once]]
            ids, mask = (pad_sequence(each, batch_first=True) for each in (batch, list(map(torch.ones_like, batch))))
            found += self(ids, mask).tolist()
        return found


def shortened(tokens: Sequence[int], room: int, answer_end: int | None = None) -> list[int]:
    """Cuts the middle out of a text that is too long. Its start stays, and so do the tokens up to `answer_end`."""
    if len(tokens) <= room:
        return list(tokens)
    end = len(tokens) if answer_end is None else max(min(answer_end + _TOKENS_AFTER_THE_ANSWER, len(tokens)), room)
    start = room // 3
    return [*tokens[:start], *tokens[end - (room - start) : end]]


class PairEncoder:
    """Builds PairRM's input. The problem gets at most 1,224 of 2,048 tokens, and the solutions share the rest."""

    def __init__(self, tokenizer: Any, config: Any, most_tokens: int) -> None:
        self._tokenizer, self._most = tokenizer, most_tokens
        self._markers = [getattr(config, name) for name in MARKERS]
        self._escape = SpecialTokenEscaper(tokenizer, *tokenizer.convert_ids_to_tokens(self._markers))

    def _part(self, marker: int, text: str, answer: str | None, room: int) -> list[int]:
        text = self._escape(text)
        found = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        place = text.rfind(answer) if answer else -1
        ends = (start < place + len(answer or "") for start, _ in found["offset_mapping"])
        kept = shortened(found["input_ids"], max(room - _TOKENS_AROUND_A_PART, 1), sum(ends) if place >= 0 else None)
        count(Count.SHORTENED_FOR_COMPARING, len(kept) < len(found["input_ids"]))
        return [self._tokenizer.cls_token_id, marker, *kept, self._tokenizer.sep_token_id]

    def problem(self, text: str) -> list[int]:
        """Returns the problem's part."""
        return self._part(self._markers[0], text, None, self._most * _MOST_FOR_THE_PROBLEM // MOST_TOKENS)

    def solution(self, problem: list[int], text: str, answer: str | None) -> list[int]:
        """Returns a solution's part as the first of a pair, cut so that its final answer stays."""
        return self._part(self._markers[1], text, answer, (self._most - len(problem)) // 2)

    def pair(self, problem: list[int], first: list[int], second: list[int]) -> list[int]:
        """Joins the parts."""
        return [*problem, *first, second[0], self._markers[2], *second[2:]]
