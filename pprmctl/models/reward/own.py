"""What `train-rm` writes: a token classifier with one label, or a language model and a probe; and a manifest."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.models.loading import Placement, find_file
from pprmctl.models.reward.checkpoint import Checkpoint
from pprmctl.models.reward.family import Family, Solutions
from pprmctl.models.reward.manifest import FILE_NAME, read_manifest
from pprmctl.models.reward.packing.encoding import Segments, StepEncoder
from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.reward.probe import head
from pprmctl.models.reward.probe.probe_network import ProbeEncoder, ProbeNetwork
from pprmctl.models.reward.seen import read_seen_problems
from pprmctl.models.settings import FormatSettings, PackingSettings


class Own(Family):
    """The family of models that `train-rm` writes, whose manifest gives their input format and calibration."""

    name = "pprmctl"

    def __init__(self, checkpoint: Checkpoint, settings: FormatSettings) -> None:
        super().__init__(checkpoint, settings)
        if (manifest := read_manifest(checkpoint.settings)) is None:
            raise PprmctlError(f"{checkpoint.settings.model} has no {FILE_NAME}, so `train-rm` did not write it")
        self._calibration, self.revision, self.threshold = manifest.calibration, manifest.revision, manifest.threshold
        self._probe, encoder = manifest.probe, ProbeEncoder if manifest.probe else StepEncoder
        self._encoder = encoder(self.tokenizer, manifest.input_format, checkpoint.max_length)
        self.seen = read_seen_problems(checkpoint.settings)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return read_manifest(checkpoint.settings) is not None

    def segments(self, problem: str, solutions: Solutions) -> list[Segments]:
        return self._encoder.segments(problem, solutions)

    def load(self, placement: Placement, dtype: torch.dtype, packing: PackingSettings) -> RewardNetwork:
        if self._probe is None:
            return RewardNetwork(self.checkpoint.load(AutoModelForTokenClassification, placement, dtype), packing)
        if (head_file := find_file(self.checkpoint.settings, head.FILE_NAME)) is None:
            raise PprmctlError(f"{self.checkpoint.settings.model} has no {head.FILE_NAME}; restore it, or train again")
        frozen = self.checkpoint.load(AutoModelForCausalLM, placement, dtype)
        network = ProbeNetwork(frozen, self.tokenizer, self._probe.layer, packing)
        network.load_head(head_file)
        return network

    def probability(self, reward: float) -> float:
        return self._calibration.probability(reward)

    def pooling_arguments(self) -> dict[str, Any] | None:
        return None if self._probe else {}
