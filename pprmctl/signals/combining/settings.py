"""Settings for combining raters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.settings import Settings, Unused, needing, option
from pprmctl.signals.combining.weights import CombinationWeights, read_combination_weights


@dataclass(frozen=True)
class WeightsSettings(Settings):
    """The rule that combines signals."""

    title = "Combining"

    weights: Path | dict[str, Any] | None = option(
        "Combine by weights that `combine --fit` wrote. Default: by the lowest opinion.", default=None, metavar="FILE"
    )

    def read(self) -> CombinationWeights | None:
        """Reads the weights, if any were named."""
        return None if self.weights is None else read_combination_weights(self.weights)


@dataclass(frozen=True)
class OtherRaterSettings(WeightsSettings):
    """The raters that a stage combines with its reward model."""

    combine_with: tuple[Any, ...] = option(
        "Another rater to combine with the reward model: verify for the checks, a reward model, or FILE.py:OBJECT. "
        "May repeat.",
        default=(),
        metavar="MODEL",
    )

    def unused(self) -> Unused:
        if not self.combine_with:
            yield from needing("`combine_with=`", "weights")


@dataclass(frozen=True)
class ExtraRunSettings(WeightsSettings):
    """Whether an evaluation adds the combination of its runs."""

    combine: bool = option("Add a run that combines all the others, as `combine` does.", default=False)

    def unused(self) -> Unused:
        if not self.combine:
            yield from needing("`combine=True`", "weights")
