"""What came of training a reward model: its figures, and the calibration and the threshold that follow from them."""

import logging
from dataclasses import dataclass
from typing import Any

from pprmctl.models.reward import chance
from pprmctl.models.reward.manifest import ProbeLayout, ScoreCalibration
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.held_out import HeldOutResult
from pprmctl.training.reward.validation import Validation, fit_calibration

_log = logging.getLogger(__name__)
# Scores that are drawn at random reach about half of this F1.
_CLEARLY_USEFUL_F1 = 0.4


@dataclass(frozen=True)
class TrainingResult:
    """What a model's manifest says of its training. The figures are those of the weights that are saved."""

    sizes: dict[str, int]
    validation: Validation | None
    held_out: HeldOutResult | None
    # The update whose weights the held-out solutions chose.
    kept_update: int | None = None
    probe: ProbeLayout | None = None

    @property
    def better_than_chance(self) -> bool | None:
        """What the validation shows. The held-out solutions' labels are trusted more, and may leave its no in doubt."""
        found = self.validation.better_than_chance if self.validation else None
        return None if found is False and self.held_out and self.held_out.f1 >= _CLEARLY_USEFUL_F1 else found

    def figures(self, dataset: Dataset) -> dict[str, Any]:
        """Returns the sizes and the metrics, and under `kinds` those of each kind of label with its sources."""
        kinds: dict[str, dict[str, Any]] = {}
        for kind, sources in sorted(dataset.sources.items()):
            kinds[kind] = {"records": sources.total(), "sources": dict(sorted(sources.items())), **dataset.sizes(kind)}
            if own := self.validation and self.validation.kinds.get(kind):
                kinds[kind] |= {"validation_problems": own.problems, **own.metrics}
        return {
            **self.sizes,
            **(self.validation.metrics | {chance.KEY: self.better_than_chance} if self.validation else {}),
            **(self.held_out.logged if self.held_out else {}),
            **({"kept_update": self.kept_update} if self.kept_update else {}),
            "kinds": kinds,
        }

    def calibration(self) -> ScoreCalibration:
        """Fits the calibration to the validation, and reports how that went."""
        validation = self.validation
        if validation is None or (fitted := fit_calibration(validation.rewards, validation.good)) is None:
            _log.warning(
                "no held-out problem has both good and bad steps, so the scores are not validated or calibrated"
            )
            return ScoreCalibration()
        summary = _summary(validation, self.sizes["validation_problems"])
        if not self.better_than_chance:
            _log.warning("validation cannot be told from chance (%s); add data or updates, or change the rate", summary)
        else:
            _log.info("validation: %s", summary)
        for kind, own in validation.kinds.items() if len(validation.kinds) > 1 else ():
            _log.info("validation on %s: %s", kind, _summary(own, own.problems))
        return fitted

    def threshold(self, calibration: ScoreCalibration) -> float | None:
        """Returns the score from which a step counts as good: by the held-out solutions, or else by the validation."""
        if self.held_out:
            reward, f1, where = self.held_out.threshold, self.held_out.f1, "the solutions in `held_out=`"
        elif self.validation and "validation_auc" in self.validation.metrics:
            reward, f1 = self.validation.threshold, self.validation.metrics.get("validation_f1", 0)
            where = "the validation's solutions"
        else:
            return None
        if reward is None:
            _log.warning("no threshold finds an error and passes a sound solution among %s, so it stays 0.5", where)
            return None
        threshold = calibration.probability(reward)
        _log.info("storing the threshold %.3f, where the F1 on %s is %.3f", threshold, where, f1)
        return threshold


def _summary(validation: Validation, problems: int) -> str:
    """The main metric. A kind whose steps are all good, or all bad, has only its loss."""
    metric = next(name for name in ("pair_accuracy", "auc", "loss") if f"validation_{name}" in validation.metrics)
    return f"{metric.replace('_', ' ')} {validation.metrics[f'validation_{metric}']:.3f} on {problems:,} problems"
