"""`train-rm` from start to finish: read, train, calibrate, save."""

import hashlib
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from pprmctl import __version__
from pprmctl.errors import PprmctlError, UsageError
from pprmctl.hashing import digest
from pprmctl.models.devices import claim_groups, memory_advice
from pprmctl.models.encoding import InputFormat, StepEncoder
from pprmctl.models.loading import context_length, load_config, load_tokenizer, revision_of
from pprmctl.models.manifest import Manifest, ScoreCalibration, read_manifest
from pprmctl.models.prompts import prompt_format
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.records.fields import Row, Tally
from pprmctl.records.grouping import by_problem
from pprmctl.records.stage import Progress
from pprmctl.settings import by_flag
from pprmctl.training.calibration import fit_calibration
from pprmctl.training.dataset import Dataset
from pprmctl.training.examples import ExampleMaker
from pprmctl.training.loop import TrainingLoop
from pprmctl.training.metrics import check_tracker, open_metrics
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.settings import ObjectiveSettings, OptimiserSettings, RunSettings
from pprmctl.training.trainable import TrainableModel, check_trainable
from pprmctl.training.validation import Validation

_log = logging.getLogger(__name__)


def _input_format(settings: ModelSettings, tokenizer: Any, objective: ObjectiveSettings) -> InputFormat:
    """A reward model that is trained further keeps its format."""
    if earlier := read_manifest(settings):
        return earlier.input_format
    prompt = prompt_format(tokenizer, objective.system)
    return InputFormat(prompt.before, prompt.after, objective.separator)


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


def train_reward_model(
    rows: Iterable[Row],
    maker: ExampleMaker,
    model: ModelSettings,
    objective: ObjectiveSettings,
    optimiser: OptimiserSettings,
    packing: PackingSettings,
    run: RunSettings,
    tally: Tally,
    progress: Progress,
) -> Manifest:
    """`rows` must have passed `maker.check`. Whatever can be refused is refused before the first row is read."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UsageError("train-rm runs in one process; start it without torchrun or accelerate launch")
    check_tracker(run.report_to)
    config, tokenizer = load_config(model), load_tokenizer(model)
    check_trainable(config, model)
    layout = _input_format(model, tokenizer, objective)
    encoder = StepEncoder(tokenizer, layout, context_length(config, model))
    with RunFolder(run) as folder, memory_advice("lower --batch-tokens or --max-length, or add --lora"):
        dataset = Dataset(by_problem(rows), maker, encoder, objective.validation, optimiser.seed, tally)
        settings = {**by_flag(model, objective, optimiser), "data": dataset.digest}
        checkpoint = folder.begin(settings)
        torch.manual_seed(optimiser.seed)
        trainable = TrainableModel(model, optimiser, packing, claim_groups(model.device)[0][0])
        loop = TrainingLoop(trainable, dataset, objective, optimiser)
        if checkpoint:
            loop.restore(checkpoint)
            del checkpoint
        with open_metrics(folder.path, run.report_to, loop.step, settings) as log:
            loop.run(run, folder, log, progress)
            trainable.finalise()
            if not all(value.isfinite().all() for value in trainable.model.parameters()):
                raise PprmctlError("the weights are NaN or infinite, so no model was written; lower --learning-rate")
            if validation := loop.validate():
                log(loop.step, validation.metrics)
        counts = {
            "training_examples": dataset.training_examples,
            "training_problems": dataset.training_problems,
            "validation_problems": dataset.validation_problems,
            "updates": loop.total,
        }
        tally.update({name.replace("_", " "): number for name, number in counts.items()})
        trainable.model.save_pretrained(folder.path)
        tokenizer.save_pretrained(folder.path)
        record = {
            "pprmctl": __version__,
            "base_revision": revision_of(config, model),
            "settings": {**settings, "--learning-rate": optimiser.peak_rate, **by_flag(packing, only_result=False)},
            **counts,
            **(validation.metrics if validation else {}),
        }
        calibration = _calibration(validation, dataset.validation_problems)
        manifest = Manifest(layout, calibration, _weights_digest(folder.path), record)
        manifest.write(folder.path)
        folder.complete()
    return manifest
