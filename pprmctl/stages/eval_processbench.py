import contextlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pprmctl.errors import UsageError
from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.evaluation.processbench import ProcessBench, check_labelled, is_tuned_in_published_tables
from pprmctl.records.fields import Record
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import Signal
from pprmctl.reports.evaluation_tables import processbench_reports
from pprmctl.reports.tables import Report
from pprmctl.settings import option
from pprmctl.stages.options import plot_option
from pprmctl.stages.rated_runs import RatedRunsStage
from pprmctl.stages.results import Result

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class EvalProcessbenchStage(RatedRunsStage):
    """Measure how often the first wrong step is found, by ProcessBench's F1.

    With -m or --judge and no input, it fetches the benchmark. Several runs share one table, with a paired test.
    --combine adds their combination, as in -m prm/ -m verify --combine.

    Example: pprmctl eval processbench -m Qwen/Qwen2.5-Math-PRM-7B

    >>> sound = {"problem": "Add.", "steps": ["1 + 2 = 3", "3 + 3 = 6"], "label": -1}
    >>> wrong = {"problem": "Add.", "steps": ["1 + 2 = 3", "3 + 3 = 7"], "label": 1}
    >>> pprmctl.eval_processbench(pprmctl.verify([sound, wrong], peers=0))["mean_f1"]
    1.0
    """

    main_flags = ("--model", "--judge", "--signal", "--threshold", "--predictions", "--by", "--output")
    benchmark = "ProcessBench"

    threshold: str | float | None = option(
        "Where a step turns good; tune for the best F1 on one subset; or official, which tunes only the "
        "families with scalar rewards, as published tables do. Default: the threshold stored with the signal; else "
        "0.5, 0 for step_values, or a judge's commonest vote.",
        default=None,
        metavar="NUMBER|tune|official",
    )
    tune_on: str = option("The subset for --threshold tune.", default="gsm8k", metavar="SUBSET")
    plot: Path | None = plot_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tunes = self.threshold == "tune"
        if self.threshold not in (None, "tune", "official"):
            with contextlib.suppress(ValueError):
                self._level = float(str(self.threshold))
            if self._level is None or not math.isfinite(self._level):
                raise UsageError(f"`threshold=` must be a number, tune or official, not {self.threshold!r}")

    def check_labels(self, record: Record) -> None:
        check_labelled(record)

    def measure(self, first: Record, records: Iterable[Record], signal: Signal) -> Evaluation:
        scalar = is_tuned_in_published_tables(provenance_of(first, signal.field))
        if scalar and self.threshold is None and signal.origin == "default":
            _log.info("published figures tune the threshold of such a model; `threshold='official'` does so")
        tuned = self.threshold == "tune" or (self.threshold == "official" and scalar)
        metric = ProcessBench(self.tune_on if tuned else None, self.threshold in (None, "official"), self.predicts)
        return metric.evaluate(records, signal)

    def draw(self, runs: dict[str, Evaluation], path: Path) -> None:
        from pprmctl.reports.plots import plot_threshold_sweep

        plot_threshold_sweep(runs, path)

    def reports(self, result: Result) -> list[Report]:
        return processbench_reports(result)
