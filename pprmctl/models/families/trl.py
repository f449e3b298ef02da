"""Token classifiers from TRL's PRMTrainer: no chat template, and nothing between the problem and the first step."""

from typing import Any

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import Family, Solutions
from pprmctl.models.loading import Placement
from pprmctl.models.packing.encoding import InputFormat, Segments, StepEncoder
from pprmctl.models.packing.network import RewardNetwork
from pprmctl.models.settings import FormatSettings, PackingSettings, typed_separator


class Trl(Family):
    """The family of two-label token classifiers that TRL's PRMTrainer writes."""

    name = "trl"

    def __init__(self, checkpoint: Checkpoint, settings: FormatSettings) -> None:
        super().__init__(checkpoint, settings)
        if checkpoint.config.num_labels != 2:
            raise PprmctlError(
                f"{checkpoint.settings.model} does not have TRL's two labels; if `train-rm` wrote it, its pprmctl.json "
                "is missing"
            )
        layout = InputFormat("", "", typed_separator(settings.separator or "\n"))
        self._encoder = StepEncoder(self.tokenizer, layout, checkpoint.max_length)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture("ForTokenClassification")

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        start = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
        return [[start + prompt, *steps] for prompt, *steps in self._encoder.segments(problem, solutions)]

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        return RewardNetwork(self.checkpoint.load(AutoModelForTokenClassification, placement, dtype), packing)

    def pooling_arguments(self) -> dict[str, Any]:
        return {}
