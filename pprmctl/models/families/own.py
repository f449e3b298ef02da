"""What `train-rm` writes: a token classifier with one label, and a manifest with its input format and calibration."""

from typing import Any

import torch
from transformers import AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.families.checkpoint import Checkpoint
from pprmctl.models.families.family import Family, Solutions
from pprmctl.models.families.manifest import FILE_NAME, read_manifest
from pprmctl.models.loading import Placement
from pprmctl.models.packing.encoding import Segments, StepEncoder
from pprmctl.models.packing.network import RewardNetwork
from pprmctl.models.settings import FormatSettings, PackingSettings


class Own(Family):
    """The family of models that `train-rm` writes, whose manifest gives their input format and calibration."""

    name = "pprmctl"

    def __init__(self, checkpoint: Checkpoint, settings: FormatSettings) -> None:
        super().__init__(checkpoint, settings)
        if (manifest := read_manifest(checkpoint.settings)) is None:
            raise PprmctlError(f"{checkpoint.settings.model} has no {FILE_NAME}, so `train-rm` did not write it")
        self._calibration, self.revision = manifest.calibration, manifest.revision
        self._encoder = StepEncoder(self.tokenizer, manifest.input_format, checkpoint.max_length)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return read_manifest(checkpoint.settings) is not None

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        return self._encoder.segments(problem, solutions)

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        return RewardNetwork(self.checkpoint.load(AutoModelForTokenClassification, placement, dtype), packing)

    def probability(self, reward: float) -> float:
        return self._calibration.probability(reward)

    def pooling_arguments(self) -> dict[str, Any]:
        return {}
