"""Settings for dependency graphs and for the conformal filter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pprmctl.settings import Settings, Unused, needing, option

AncestorMean = Literal["harmonic", "arithmetic", "geometric", "weighted"]
FilterMethod = Literal["graph", "chain", "cascade"]

METHOD_HELP = (
    "graph calibrates over each record's `parents`, or a chain without them; chain ignores `parents`; "
    "cascade calibrates on steps alone, and drops those that lack an ancestor afterwards. "
    "Default: graph if some step after an error is labelled sound, and otherwise chain."
)
BETA_HELP = "The weight of a step's ancestors in its score; 0 scores each step alone."


@dataclass(frozen=True)
class GraphSettings(Settings):
    """How dependency graphs are built."""

    title = "Graph"

    method: Literal["weighted", "chain"] = option(
        "weighted draws an edge where a weighted sum of signals passes a threshold; "
        "chain makes each step need the one before.",
        default="weighted",
    )
    weights: Path | dict[str, Any] | None = option(
        "Weights that `build-graph --fit` wrote. Default: those that ship.", default=None, metavar="FILE"
    )

    def unused(self) -> Unused:
        if self.method == "chain":
            yield from needing("`method='weighted'`", "weights")


@dataclass(frozen=True)
class FitSettings(Settings):
    """How a graph's weights are fitted."""

    title = "Fitting"

    recall: float = option(
        "The share of true ancestor pairs that fitted weights must find in the data they are fitted on.",
        default=0.93,
        above=0,
        at_most=1,
    )


@dataclass(frozen=True)
class RiskSettings(Settings):
    """How a step's risk is computed."""

    title = "Risk"

    method: FilterMethod | None = option(METHOD_HELP, default=None)
    beta: float = option(BETA_HELP, default=0.0, at_least=0, at_most=1)
    ancestor_mean: AncestorMean = option("How the ancestors' signals become one.", default="harmonic")

    def unused(self) -> Unused:
        if not self.beta:
            yield from needing("a `beta=` above 0", "ancestor_mean")


@dataclass(frozen=True)
class GuaranteeSettings(Settings):
    """The error rate that the filter guarantees."""

    title = "Guarantee"

    alpha: float = option("The share of solutions that may keep an unsound step.", default=0.1, above=0, below=1)


@dataclass(frozen=True)
class TruthSettings(Settings):
    """The labels that the guarantee is about."""

    title = "Guarantee"

    truth: str | None = option(
        "What says that a step is sound: a signal, such as a judge's, or the index of a first error. "
        "Default: `label` or `step_labels`.",
        default=None,
        metavar="FIELD",
    )


def refine_option() -> Any:
    """Declares `refine`, for a stage that calibrates."""
    text = "For verify's signal: rank steps by shipped weights on their checks, support and text. It often keeps more."
    return option(text, "--refine/--no-refine", default=False)
