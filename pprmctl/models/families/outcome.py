"""Sequence classifiers: one reward for the whole solution, on the last token of the finished chat."""

from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import Family, Solutions
from pprmctl.models.loading import Placement
from pprmctl.models.packing.encoding import Segments, encode_whole
from pprmctl.models.packing.network import RewardNetwork
from pprmctl.models.prompts import SLOT, around_slots
from pprmctl.models.settings import FormatSettings, PackingSettings
from pprmctl.records.fields import SEPARATOR


class Outcome(Family):
    """The family of outcome reward models."""

    name = "outcome"
    outcome_only = True

    def __init__(self, checkpoint: Checkpoint, settings: FormatSettings) -> None:
        super().__init__(checkpoint, settings)
        if (labels := checkpoint.config.num_labels) > 2:
            raise PprmctlError(f"{checkpoint.settings.model} has {labels} labels, and a reward model has one or two")

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture("ForSequenceClassification")

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        problem, chat = self.escape(problem), bool(self.tokenizer.chat_template)
        before, after = around_slots(self.tokenizer, [problem, SLOT]) if chat else (problem + SEPARATOR, "")
        texts = [[before, self.escape(SEPARATOR.join(steps).strip()) + after] for steps in solutions]
        return encode_whole(self.tokenizer, texts, add_start=not chat)

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        # An adapter does not record its head's size; a reward model's has one label.
        labels = {} if self.checkpoint.adapter is None else {"num_labels": 1}
        model = self.checkpoint.load(AutoModelForSequenceClassification, placement, dtype, **labels)
        return RewardNetwork(model, packing)

    def pooling_arguments(self) -> dict[str, Any]:
        return {}
