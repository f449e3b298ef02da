"""`train-rm` from start to finish: read, train, calibrate, save. Only the training differs for a probe."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pprmctl import __version__
from pprmctl.hashing import digest
from pprmctl.keywords import by_flag
from pprmctl.models.devices.claims import memory_advice
from pprmctl.models.loading import context_length, load_config, load_tokenizer, revision_of
from pprmctl.models.prompts import prompt_format
from pprmctl.models.reward.manifest import Manifest, ProbeLayout, ScoreCalibration, read_manifest
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.models.settings import ModelSettings, PackingSettings, typed_separator
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Row
from pprmctl.settings import with_values
from pprmctl.training.memory import settle_memory
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.memory import RewardJob
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.reward.validation import Validation, fit_calibration
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
# The keys of a run's sizes in the manifest, and how the summary names them.
_STORED_SIZES = {
    "training_examples": Count.TRAINING_EXAMPLES,
    "training_problems": Count.TRAINING_PROBLEMS,
    "validation_problems": Count.VALIDATION_PROBLEMS,
    "updates": Count.UPDATES,
}


@dataclass(frozen=True)
class TrainingResult:
    """What a model's manifest says of its training."""

    sizes: dict[str, int]
    validation: Validation | None
    probe: ProbeLayout | None = None


@dataclass(frozen=True)
class RewardTraining(ABC):
    """One run of `train-rm`. Every process calls `run`; the first reads the input and writes the model."""

    encoder_class: ClassVar[type[StepEncoder]]
    # What to advise when memory runs out.
    to_save_memory: ClassVar[str]

    model: ModelSettings
    objective: ObjectiveSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    output: RunSettings
    maker: ExampleMaker
    # The flags, as the run stores them.
    stored: dict[str, Any]

    @abstractmethod
    def check(self) -> None:
        """Refuses a model that cannot be trained in this way."""

    @abstractmethod
    def memory_job(self, longest: int | None) -> RewardJob:
        """Describes the run to the memory plan, for states of at most `longest` tokens."""

    @abstractmethod
    def _train(
        self, dataset: Dataset, tokenizer: Any, folder: RunFolder, world: World, progress: Progress
    ) -> TrainingResult | None:
        """Trains, and writes the weights in `folder`. Only the first process gets a result."""

    def _share_held_out(self) -> float:
        return self.objective.validation

    def _planned(self, longest: int, world: World) -> Self:
        """This run with the settings that the user left open chosen to fit the GPUs."""
        chosen = settle_memory(lambda: self.memory_job(longest), self.model, world)
        return replace(self, optimiser=with_values(self.optimiser, chosen), packing=with_values(self.packing, chosen))

    def _input_format(self, tokenizer: Any) -> InputFormat:
        """The text around a problem and after each step. A reward model that is trained further keeps its own."""
        if earlier := read_manifest(self.model):
            return earlier.input_format
        prompt = prompt_format(tokenizer, self.objective.system or "")
        return InputFormat(prompt.before, prompt.after, typed_separator(self.objective.separator))

    def _write_manifest(self, folder: Path, layout: InputFormat, result: TrainingResult) -> None:
        run = {
            "pprmctl": __version__,
            "base_revision": revision_of(load_config(self.model), self.model),
            "settings": self.stored | by_flag(self.packing, only_result=False),
            **result.sizes,
            **(result.validation.metrics if result.validation else {}),
        }
        calibration, threshold = _calibration_and_threshold(result.validation, result.sizes["validation_problems"])
        Manifest(layout, calibration, _weights_digest(folder), run, threshold, result.probe).write(folder)

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `maker.check`, and writes the model."""
        config, tokenizer = load_config(self.model), load_tokenizer(self.model)
        layout = self._input_format(tokenizer)
        encoder = self.encoder_class(tokenizer, layout, context_length(config, self.model))
        with RunFolder(self.output, world) as folder, memory_advice(self.to_save_memory):
            dataset = world.from_first(
                lambda: Dataset(by_problem(rows), self.maker, encoder, self._share_held_out(), self.optimiser.seed)
            )
            planned = replace(self._planned(dataset.longest, world), stored=self.stored | {"data": dataset.digest})
            folder.begin(planned.stored)
            if result := planned._train(dataset, tokenizer, folder, world, progress):
                for key, number in result.sizes.items():
                    count(_STORED_SIZES[key], number)
                tokenizer.save_pretrained(folder.path)
                planned._write_manifest(folder.path, layout, result)
                folder.complete()


def _calibration_and_threshold(validation: Validation | None, problems: int) -> tuple[ScoreCalibration, float | None]:
    fitted = fit_calibration(validation.rewards, validation.good) if validation else None
    if validation is None or fitted is None:
        _log.warning("no held-out problem has both good and bad steps, so the scores are not validated or calibrated")
        return ScoreCalibration(), None
    metric = "pair_accuracy" if "validation_pair_accuracy" in validation.metrics else "auc"
    summary = f"{metric.replace('_', ' ')} {validation.metrics[f'validation_{metric}']:.3f} on {problems:,} problems"
    if validation.at_chance:
        _log.warning("validation cannot be told from chance (%s); add data or updates, or change the rate", summary)
    else:
        _log.info("validation: %s", summary)
    if validation.threshold is None:
        _log.warning("no threshold finds an error and passes a sound solution among the held-out ones, so it stays 0.5")
        return fitted, None
    threshold = fitted.probability(validation.threshold)
    _log.info(
        "storing the threshold %.3f, where the held-out F1 is %.3f", threshold, validation.metrics["validation_f1"]
    )
    return fitted, threshold


def _weights_digest(folder: Path) -> str:
    digests = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(digests)
