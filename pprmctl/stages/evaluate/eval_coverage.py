from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, get_args

from pprmctl.evaluation.coverage import evaluate_coverage
from pprmctl.files.reading import Source
from pprmctl.filtering.settings import (
    BETA_HELP,
    METHOD_HELP,
    AncestorMean,
    FilterMethod,
    GuaranteeSettings,
    RiskSettings,
    TruthSettings,
    refine_option,
)
from pprmctl.pipeline.runner import Run
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import breakdown, whole_and_groups
from pprmctl.stages.filter.calibrate import read_calibration_set
from pprmctl.stages.options import SIGNAL_HELP, by_option, plot_option
from pprmctl.stages.results import Result, ResultSettings, claim_outputs, publish
from pprmctl.stages.stage import ReadingStage

_ALPHAS = (0.05, 0.1, 0.2)
_REPEAT = "Repeat it to compare."


def eval_coverage(
    records: Input,
    *,
    alpha: float | Sequence[float] | None = None,
    method: str | Sequence[str] | None = None,
    signal: str | None = None,
    plot: StrPath | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure how often the filter keeps no wrong step, and how many sound steps it keeps.

    Example: pprmctl build-graph labelled.jsonl | pprmctl eval coverage --method chain --method graph --plot c.png

    `settings` takes the other flags of `pprmctl eval coverage --help` as keywords.

    >>> solved = [{"problem": f"p{i}", "steps": ["a", "b"], "step_scores": [1, i / 50], "label": 1} for i in range(40)]
    >>> [result] = pprmctl.eval_coverage(solved, alpha=0.2)["results"]
    >>> round(result["coverage"], 1), result["retention"]
    (0.8, 1.0)
    """
    return run_stage(
        EvalCoverageStage, records, alpha=alpha, method=method, signal=signal, plot=plot, output=output, **settings
    )


@dataclass(kw_only=True)
class EvalCoverageStage(ReadingStage[Result]):
    """Calibrates and tests on random halves of the solutions."""

    name = "eval coverage"

    truth: TruthSettings
    shown: ResultSettings
    signal: str | None = option(SIGNAL_HELP, default=None, metavar="FIELD")
    alpha: tuple[float, ...] = option(
        "The share of solutions that may keep an unsound step. May repeat. Default: 0.05, 0.1, 0.2.", default=()
    )
    method: tuple[str, ...] = option(f"{METHOD_HELP} {_REPEAT}", default=(), metavar="|".join(get_args(FilterMethod)))
    beta: tuple[float, ...] = option(f"{BETA_HELP} {_REPEAT} Default: 0.", default=())
    ancestor_mean: tuple[str, ...] = option(
        f"One of {', '.join(get_args(AncestorMean))}. {_REPEAT} Default: harmonic.", default=(), metavar="MEAN"
    )
    refine: bool = refine_option()
    splits: int = option("How many random halves to calibrate and test on.", default=200, at_least=1)
    seed: int = option("Fixes the halves.", default=0, at_least=0)
    by: str | None = by_option()
    plot: Path | None = plot_option()

    def unused(self) -> Unused:
        yield from super().unused()
        if not any(self.beta):
            yield from needing("a `beta=` above 0", "ancestor_mean")

    def _evaluate(self, run: Run, sources: Sequence[Source]) -> Result:
        alphas = [GuaranteeSettings(each).alpha for each in dict.fromkeys(self.alpha or _ALPHAS)]
        usual = RiskSettings()
        asked = product(
            self.method or [usual.method], self.beta or [usual.beta], self.ancestor_mean or [usual.ancestor_mean]
        )
        settings = list(dict.fromkeys(RiskSettings(*each) for each in asked))  # type: ignore[arg-type]
        data = read_calibration_set(self, run, sources, self.signal, self.truth.truth, self.refine)
        return evaluate_coverage(data, alphas, settings, self.splits, self.seed)

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        claim_outputs(run, self.plot, self.shown.output)
        result, groups = whole_and_groups(self, run, sources, self.by, EvalCoverageStage._evaluate)
        if self.plot:
            from pprmctl.reports.plots import plot_coverage

            plot_coverage(result, self.plot)
        return publish(run, self, self.shown, result | breakdown(self.by, groups))
