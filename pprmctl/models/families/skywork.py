"""Skywork-o1-Open-PRM: lines tokenised one by one, and a scalar head. A step's reward is that of its last line."""

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import Family, Solutions
from pprmctl.models.loading import Placement
from pprmctl.models.packing.encoding import Segments, encode_separately
from pprmctl.models.packing.network import RewardNetwork
from pprmctl.models.settings import PackingSettings


class Skywork(Family):
    """The Skywork-o1-Open-PRM family, whose value head is read at the line break that ends each step."""

    name = "skywork"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture("Qwen2ForPrmModel") or (
            checkpoint.has_architecture("Qwen2ForRewardModel") and "v_head.summary.weight" in checkpoint.weight_names
        )

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        opening = f"{self.tokenizer.bos_token or ''}{self.escape(problem)}\n"
        prompt, newline = encode_separately(self.tokenizer, [opening, "\n"])
        ids = {}
        for step in {step for steps in solutions for step in steps}:
            lines = encode_separately(self.tokenizer, self.escape(step).split("\n"))
            ids[step] = [token for line in lines for token in (*line, newline[-1])]
        return [[prompt, *(ids[step] for step in steps)] for steps in solutions]

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        renamed = {r"^v_head\.summary\.": "score."}
        model = self.checkpoint.load(
            AutoModelForTokenClassification, placement, dtype, num_labels=1, key_mapping=renamed
        )
        return RewardNetwork(model, packing)
