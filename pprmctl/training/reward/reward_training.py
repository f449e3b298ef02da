"""`train-rm` from start to finish: read, train, calibrate, save."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pprmctl import __version__
from pprmctl.hashing import digest
from pprmctl.models.devices import memory_advice, release_memory
from pprmctl.models.families.manifest import Manifest, ScoreCalibration, read_manifest
from pprmctl.models.loading import context_length, load_config, load_tokenizer, revision_of
from pprmctl.models.packing.encoding import InputFormat, StepEncoder
from pprmctl.models.prompts import prompt_format
from pprmctl.models.settings import ModelSettings, PackingSettings, typed_separator
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Row
from pprmctl.settings import by_flag
from pprmctl.training.metrics import check_tracker, open_metrics
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.loop import TrainingLoop, validate_model
from pprmctl.training.reward.platt_scaling import fit_calibration
from pprmctl.training.reward.settings import ObjectiveSettings, OptimiserSettings
from pprmctl.training.reward.trainable import TrainableModel, check_trainable
from pprmctl.training.reward.validation import Validation
from pprmctl.training.run_folder import RunFolder, check_target, partial_path
from pprmctl.training.settings import RunSettings, diverged
from pprmctl.training.world import World

_log = logging.getLogger(__name__)


def _input_format(settings: ModelSettings, tokenizer: Any, objective: ObjectiveSettings) -> InputFormat:
    """A reward model that is trained further keeps its format."""
    if earlier := read_manifest(settings):
        return earlier.input_format
    prompt = prompt_format(tokenizer, objective.system or "")
    return InputFormat(prompt.before, prompt.after, typed_separator(objective.separator))


def _calibration(validation: Validation | None, problems: int) -> ScoreCalibration:
    fitted = fit_calibration(validation.rewards, validation.good) if validation else None
    if validation is None or fitted is None:
        _log.warning("no held-out problem has both good and bad steps, so the scores are not validated or calibrated")
        return ScoreCalibration()
    metric = "pair_accuracy" if "validation_pair_accuracy" in validation.metrics else "auc"
    summary = f"{metric.replace('_', ' ')} {validation.metrics[f'validation_{metric}']:.3f} on {problems:,} problems"
    if validation.at_chance:
        _log.warning("validation cannot be told from chance (%s); add data or updates, or change the rate", summary)
    else:
        _log.info("validation: %s", summary)
    return fitted


def _weights_digest(folder: Path) -> str:
    digests = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(digests)


@dataclass(frozen=True)
class RewardTraining:
    """One run of `train-rm`. Every process calls `run`; the first reads the input and writes the model."""

    model: ModelSettings
    objective: ObjectiveSettings
    optimiser: OptimiserSettings
    packing: PackingSettings
    output: RunSettings
    maker: ExampleMaker

    def check(self) -> None:
        """Refuses what it can before any input is read."""
        check_tracker(self.output.report_to)
        check_target(self.output)
        check_trainable(load_config(self.model), self.model)

    def _new_model(self, world: World) -> TrainableModel:
        torch.manual_seed(self.optimiser.seed)
        return TrainableModel(self.model, self.optimiser, self.packing, world.device)

    def _trained(
        self, dataset: Dataset, folder: RunFolder | None, settings: dict[str, Any], world: World, progress: Progress
    ) -> tuple[TrainableModel, int, Validation | None] | None:
        """In the first process: the whole model, the number of its updates, and its last validation."""
        checkpoint = folder.begin(settings) if folder else None
        if world.from_first(lambda: checkpoint is not None) and not folder:
            checkpoint = torch.load(partial_path(self.output) / "checkpoint.pt", "cpu", weights_only=True, mmap=True)
        trainable = self._new_model(world)
        trainable.spread_over(world, self.optimiser.fsdp)
        loop = TrainingLoop(trainable, dataset, self.objective, self.optimiser, world)
        if checkpoint:
            loop.restore(checkpoint)
            del checkpoint
        if folder is None:
            loop.run(self.output, lambda _: None, lambda *_: None, progress)
            loop.weights()  # the first process is gathering them
            return None
        with open_metrics(folder.path, self.output.report_to, loop.step, settings) as log:
            loop.run(self.output, folder.save_checkpoint, log, progress)
            weights, updates = loop.weights(), loop.total
            if trainable.sharded:
                del trainable, loop
                release_memory()
                trainable = self._new_model(world)
                trainable.load_weights(weights)
            del weights
            trainable.finalise()
            if not all(value.isfinite().all() for value in trainable.model.parameters()):
                raise diverged("the weights are")
            if validation := validate_model(trainable, dataset, self.objective):
                log(updates, validation.metrics)
        return trainable, updates, validation

    def run(self, rows: Iterable[Row], world: World, progress: Progress) -> None:
        """Trains on rows that have passed `maker.check`, and writes the model."""
        model, objective, optimiser = self.model, self.objective, self.optimiser
        config, tokenizer = load_config(model), load_tokenizer(model)
        layout = _input_format(model, tokenizer, objective)
        encoder = StepEncoder(tokenizer, layout, context_length(config, model))
        with (
            RunFolder(self.output) if world.is_first else contextlib.nullcontext() as folder,
            memory_advice("lower `batch_tokens=` or `max_length=`, or add `lora=True`"),
        ):
            dataset = world.from_first(
                lambda: Dataset(by_problem(rows), self.maker, encoder, objective.validation, optimiser.seed)
            )
            settings = {**by_flag(model, objective, optimiser), "data": dataset.digest}
            if (trained := self._trained(dataset, folder, settings, world, progress)) is None or folder is None:
                return
            trainable, updates, validation = trained
            counts = {
                "training_examples": dataset.training_examples,
                "training_problems": dataset.training_problems,
                "validation_problems": dataset.validation_problems,
                "updates": updates,
            }
            for name, number in counts.items():
                count(Count[name.upper()], number)
            trainable.model.save_pretrained(folder.path)
            tokenizer.save_pretrained(folder.path)
            packing = by_flag(self.packing, only_result=False)
            record = {
                "pprmctl": __version__,
                "base_revision": revision_of(config, model),
                "settings": {**settings, "--learning-rate": optimiser.peak_rate, **packing},
                **counts,
                **(validation.metrics if validation else {}),
            }
            calibration = _calibration(validation, dataset.validation_problems)
            Manifest(layout, calibration, _weights_digest(folder.path), record).write(folder.path)
            folder.complete()
