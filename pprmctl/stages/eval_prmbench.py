from collections.abc import Iterable
from dataclasses import dataclass

from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.evaluation.prmbench import check_step_labels, evaluate_steps
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal
from pprmctl.reports.evaluation_tables import prmbench_reports
from pprmctl.reports.tables import Report
from pprmctl.settings import option
from pprmctl.stages.rated_runs import RatedRunsStage
from pprmctl.stages.results import Result


@dataclass(kw_only=True)
class EvalPrmbenchStage(RatedRunsStage):
    """Measure how well every right step is told from every wrong one, by PRMBench's PRMScore.

    PRMScore is the mean of the F1 for right steps and the F1 for wrong steps. It is given for each category, and for
    all steps pooled. With -m or --judge and no input, it fetches the benchmark.

    Example: pprmctl eval prmbench -m Qwen/Qwen2.5-Math-PRM-7B

    >>> labelled = {"problem": "Add.", "steps": ["1 + 2 = 4", "3 + 3 = 6"], "step_labels": [0, 1]}
    >>> pprmctl.eval_prmbench([labelled], model="verify")["prm_score"]
    1.0
    """

    main_flags = ("--model", "--judge", "--signal", "--predictions", "--output")
    benchmark = "PRMBench"

    threshold: float | None = option(
        "Where a step turns good. Default: the threshold stored with the signal; else 0.5, or 0 for step_values.",
        default=None,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._level = self.threshold

    def check_labels(self, record: Record) -> None:
        check_step_labels(record)

    def measure(self, first: Record, records: Iterable[Record], signal: Signal) -> Evaluation:
        return evaluate_steps(records, signal, predict=self.predicts)

    def reports(self, result: Result) -> list[Report]:
        return prmbench_reports(result)
