from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pprmctl.evaluation.prmbench import check_step_labels, evaluate_steps
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.reading import Source
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal
from pprmctl.settings import option
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import ComparisonSettings, breakdown, named_runs, publish_runs
from pprmctl.stages.evaluate.kept_work import KeptWork
from pprmctl.stages.evaluate.rated_runs import MeasuredSettings, StepMetric, rated_runs
from pprmctl.stages.evaluate.sampled_runs import refuse_budget_in_comparison
from pprmctl.stages.options import by_option
from pprmctl.stages.results import Result
from pprmctl.stages.stage import ReadingStage


def eval_prmbench(
    records: Input | None = None,
    *,
    model: Model | Sequence[Model] | None = None,
    judge: Model | Sequence[Model] | None = None,
    signal: str | Sequence[str] | None = None,
    predictions: StrPath | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure how well every right step is told from every wrong one, by PRMBench's PRMScore.

    PRMScore is the mean of the F1 for right steps and the F1 for wrong steps. It is given for each category, and for
    all steps pooled. With -m or --judge and no input, it fetches the benchmark. --limit takes a random sample
    in which each category has its share.

    Example: pprmctl eval prmbench -m Qwen/Qwen2.5-Math-PRM-7B

    `settings` takes the other flags of `pprmctl eval prmbench --help` as keywords.

    >>> labelled = {"problem": "Add.", "steps": ["1 + 2 = 4", "3 + 3 = 6"], "step_labels": [0, 1]}
    >>> pprmctl.eval_prmbench([labelled], model="verify")["prm_score"]
    1.0
    """
    return run_stage(
        EvalPrmbenchStage,
        records,
        model=model,
        judge=judge,
        signal=signal,
        predictions=predictions,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class EvalPrmbenchStage(ReadingStage[Result]):
    """Measures each rater and signal by PRMBench's metric."""

    name = "eval prmbench"

    measured: MeasuredSettings
    shown: ComparisonSettings
    by: str | None = by_option()
    threshold: float | None = option(
        "Where a step turns good. Default: the threshold stored with the signal; else 0.5, or 0 for step_values.",
        default=None,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.image_use = self.measured.image_use

    @property
    def samples_at_limit(self) -> bool:
        return True

    def _measure(self, first: Record, records: Iterable[Record], signal: Signal) -> Evaluation:
        return evaluate_steps(records, signal, predict=self.shown.predicts)

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        refuse_budget_in_comparison(self, self.shown)
        run.outputs.claim(self.shown.output, self.shown.predictions)
        metric = StepMetric("PRMBench", check_step_labels, self._measure, self.threshold)
        with KeptWork(self, run, sources, self.shown, self.measured.again) as work:
            runs = named_runs(sources, self.shown, partial(rated_runs, self, run, work, self.measured, metric, self.by))
            return publish_runs(run, self, self.shown, runs, breakdown(self.by), work)
        return work.earlier_result
