"""The public families of reward models that have a classifier's head."""

from typing import Any

import torch
from torch import nn
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    Qwen2ForTokenClassification,
)

from pprmctl.errors import PprmctlError
from pprmctl.models.loading import Placement
from pprmctl.models.prompts import SLOT, around_slots
from pprmctl.models.reward.checkpoint import Checkpoint
from pprmctl.models.reward.family import Family, Solutions
from pprmctl.models.reward.heads import TrainedHead
from pprmctl.models.reward.packing.encoding import InputFormat, Segments, StepEncoder, encode_separately, encode_whole
from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.settings import FormatSettings, PackingSettings, typed_separator
from pprmctl.records.fields import SEPARATOR

_QWEN_MARKER = "<extra_0>"
# The model was trained under this exact sentence.
_QWEN_SYSTEM = r"Please reason step by step, and put your final answer within \boxed{}."
_SKYWORK_HEAD = {r"^v_head\.summary\.": "score."}


class Qwen2ForProcessRewardModel(Qwen2ForTokenClassification):
    """Qwen's PRM, under the name by which a checkpoint that it saves is known to vLLM.

    The stock class has a single layer where this has two, and would score with a random one.
    """

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.score: Any = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2))


class Qwen(Family):
    """Qwen2.5-Math-PRM: a chat whose answer has a marker token after each step, read by a two-layer head."""

    name = "qwen"
    markers = (_QWEN_MARKER,)

    def __init__(self, checkpoint: Checkpoint, settings: FormatSettings) -> None:
        super().__init__(checkpoint, settings)
        if len(self.tokenizer.encode(_QWEN_MARKER, add_special_tokens=False)) != 1:
            raise PprmctlError(
                f"the tokenizer of {checkpoint.settings.model} has no token {_QWEN_MARKER}; check `format=`"
            )

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture("Qwen2ForProcessRewardModel")

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        prompt, _ = around_slots(self.tokenizer, [self.escape(problem), SLOT], _QWEN_SYSTEM)
        texts = [[prompt, *(self.escape(step) + _QWEN_MARKER for step in steps)] for steps in solutions]
        return encode_whole(self.tokenizer, texts)

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        return RewardNetwork(self.checkpoint.load(Qwen2ForProcessRewardModel, placement, dtype), packing)

    def trained_head(self) -> TrainedHead:
        return TrainedHead(2, Qwen2ForProcessRewardModel)

    def pooling_arguments(self) -> dict[str, Any]:
        return {}


class Skywork(Family):
    """Skywork-o1-Open-PRM: lines are tokenised one by one, and a value head is read at the end of a step's last."""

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
        model = self.checkpoint.load(
            AutoModelForTokenClassification, placement, dtype, num_labels=1, key_mapping=_SKYWORK_HEAD
        )
        return RewardNetwork(model, packing)

    def trained_head(self) -> TrainedHead:
        return TrainedHead(1, renamed=_SKYWORK_HEAD)


class Trl(Family):
    """The two-label classifiers of TRL's PRMTrainer: no chat template, and nothing before the first step."""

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


class Orm(Family):
    """Outcome reward models: sequence classifiers that rate a whole solution, on the finished chat's last token."""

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
