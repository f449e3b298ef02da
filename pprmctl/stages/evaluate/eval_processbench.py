import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.evaluation.processbench import (
    check_labelled,
    evaluate_by_default,
    evaluate_first_errors,
    is_tuned_in_published_tables,
    subset_of,
)
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import Signal, first_error
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import ComparisonSettings, breakdown, named_runs, publish_runs
from pprmctl.stages.evaluate.kept_work import KeptWork
from pprmctl.stages.evaluate.rated_runs import MeasuredSettings, StepMetric, rated_runs
from pprmctl.stages.evaluate.sampled_runs import refuse_budget_in_comparison
from pprmctl.stages.options import by_option, plot_option
from pprmctl.stages.results import Result, claim_outputs
from pprmctl.stages.stage import ReadingStage


def eval_processbench(
    records: Input | None = None,
    *,
    model: Model | Sequence[Model] | None = None,
    judge: Model | Sequence[Model] | None = None,
    signal: str | Sequence[str] | None = None,
    threshold: float | str | None = None,
    predictions: StrPath | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure how often the first wrong step is found, by ProcessBench's F1.

    With -m or --judge and no input, it fetches the benchmark. Several runs share one table, with a paired test.
    --combine adds their combination, as in -m prm/ -m verify --combine. --limit takes a random sample in which each
    subset, and its solutions with and without an error, have their share. Agents' runs also get the metrics of
    AgentProcessBench and Who&When, beside two baselines.

    Example: pprmctl eval processbench -m Qwen/Qwen2.5-Math-PRM-7B

    `settings` takes the other flags of `pprmctl eval processbench --help` as keywords.

    >>> sound = {"problem": "Add.", "steps": ["1 + 2 = 3", "3 + 3 = 6"], "label": -1}
    >>> wrong = {"problem": "Add.", "steps": ["1 + 2 = 3", "3 + 3 = 7"], "label": 1}
    >>> pprmctl.eval_processbench(pprmctl.verify([sound, wrong], peers=0))["mean_f1"]
    1.0
    """
    return run_stage(
        EvalProcessbenchStage,
        records,
        model=model,
        judge=judge,
        signal=signal,
        threshold=threshold,
        predictions=predictions,
        output=output,
        **settings,
    )


def _stratum(record: Record) -> tuple[str, bool | None]:
    """A subset has an F1 only if it has solutions both with and without an error."""
    label = first_error(record) if is_independent(record) else None
    return subset_of(record), None if label is None else label < 0


@dataclass(kw_only=True)
class EvalProcessbenchStage(ReadingStage[Result]):
    """Measures each rater and signal by ProcessBench's metric."""

    name = "eval processbench"

    measured: MeasuredSettings
    shown: ComparisonSettings
    threshold: str | float | None = option(
        "Where a step turns good; tune for the best F1 on one subset; or official, which tunes only the "
        "families with scalar rewards, as published tables do. Default: the threshold stored with the signal; else "
        "official, if there is a gsm8k subset; else 0.5, 0 for step_values, or a judge's commonest vote.",
        default=None,
        metavar="NUMBER|tune|official",
    )
    tune_on: str = option("The subset for --threshold tune.", default="gsm8k", metavar="SUBSET")
    by: str | None = by_option()
    plot: Path | None = plot_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.image_use = self.measured.image_use
        self._given_threshold: float | None = None
        if self.threshold not in (None, "tune", "official"):
            with contextlib.suppress(ValueError):
                self._given_threshold = float(str(self.threshold))
            if self._given_threshold is None or not math.isfinite(self._given_threshold):
                raise UsageError(f"`threshold=` must be a number, tune or official, not {self.threshold!r}")

    def unused(self) -> Unused:
        yield from super().unused()
        if self.threshold not in ("tune", "official"):
            yield from needing("`threshold='tune'`", "tune_on")

    @property
    def samples_at_limit(self) -> bool:
        return True

    def _measure(self, first: Record, records: Iterable[Record], signal: Signal) -> Evaluation:
        if self.threshold is None:
            return evaluate_by_default(first, records, signal, predict=self.shown.predicts)
        is_official = self.threshold == "official"
        is_scalar = is_tuned_in_published_tables(provenance_of(first, signal.field))
        tune_on = self.tune_on if self.threshold == "tune" or (is_official and is_scalar) else None
        return evaluate_first_errors(records, signal, tune_on, vote=is_official, predict=self.shown.predicts)

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        refuse_budget_in_comparison(self, self.shown)
        claim_outputs(run, self.plot, self.shown.output, self.shown.predictions)
        tunes = self.threshold == "tune"
        metric = StepMetric("ProcessBench", check_labelled, self._measure, self._given_threshold, tunes, _stratum)
        with KeptWork(self, run, sources, self.shown, self.measured.again) as work:
            runs = named_runs(sources, self.shown, partial(rated_runs, self, run, work, self.measured, metric, self.by))
            if self.plot:
                from pprmctl.reports.plots import plot_threshold_sweep

                plot_threshold_sweep(runs, self.plot)
            return publish_runs(run, self, self.shown, runs, breakdown(self.by), work)
        return work.earlier_result
