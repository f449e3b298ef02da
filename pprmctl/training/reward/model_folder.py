"""What every run of `train-rm` puts in `pprmctl.json`: the input format, the calibration and the threshold."""

import hashlib
import logging
from pathlib import Path
from typing import Any

from pprmctl import __version__
from pprmctl.hashing import digest
from pprmctl.models.families.manifest import Manifest, ProbeLayout, ScoreCalibration, read_manifest
from pprmctl.models.loading import load_config, revision_of
from pprmctl.models.packing.encoding import InputFormat
from pprmctl.models.prompts import prompt_format
from pprmctl.models.settings import ModelSettings, typed_separator
from pprmctl.records.counts import Count, count
from pprmctl.training.reward.settings import ObjectiveSettings
from pprmctl.training.reward.validation import Validation, fit_calibration

_log = logging.getLogger(__name__)
# The keys of a run's sizes in the manifest, and how the summary names them.
_STORED_SIZES = {
    "training_examples": Count.TRAINING_EXAMPLES,
    "training_problems": Count.TRAINING_PROBLEMS,
    "validation_problems": Count.VALIDATION_PROBLEMS,
    "updates": Count.UPDATES,
}


def input_format(settings: ModelSettings, tokenizer: Any, objective: ObjectiveSettings) -> InputFormat:
    """Returns the text around a problem and after each step. A reward model that is trained further keeps its own."""
    if earlier := read_manifest(settings):
        return earlier.input_format
    prompt = prompt_format(tokenizer, objective.system or "")
    return InputFormat(prompt.before, prompt.after, typed_separator(objective.separator))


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


def write_manifest(
    folder: Path,
    base: ModelSettings,
    layout: InputFormat,
    settings: dict[str, Any],
    sizes: dict[str, int],
    validation: Validation | None,
    probe: ProbeLayout | None = None,
) -> None:
    """Describes the model whose weights are in `folder`, and adds the run's `sizes` to the summary."""
    for key, number in sizes.items():
        count(_STORED_SIZES[key], number)
    run = {
        "pprmctl": __version__,
        "base_revision": revision_of(load_config(base), base),
        "settings": settings,
        **sizes,
        **(validation.metrics if validation else {}),
    }
    calibration, threshold = _calibration_and_threshold(validation, sizes["validation_problems"])
    Manifest(layout, calibration, _weights_digest(folder), run, threshold, probe).write(folder)
