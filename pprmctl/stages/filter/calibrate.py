import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.files.reading import Source
from pprmctl.filtering.conformal.calibration import fit_calibration
from pprmctl.filtering.conformal.calibration_set import CalibrationSet, check_example
from pprmctl.filtering.conformal.refinement import checks_and_support, shipped_weights
from pprmctl.filtering.settings import GuaranteeSettings, RiskSettings, TruthSettings, refine_option
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.grouping import DistinctIds
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import SignalChoice
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import SIGNAL_HELP
from pprmctl.stages.stage import ReadingStage

_log = logging.getLogger(__name__)


def calibrate(
    records: Input,
    *,
    alpha: float | None = None,
    signal: str | None = None,
    method: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Record:
    """Find the threshold at which `filter` keeps a wrong step in at most a share alpha of solutions.

    It also reports the retention: the share of the sound steps that this threshold keeps. The calibration describes
    its solutions, so that `filter` can refuse others that are not like them.

    Example: pprmctl build-graph labelled.jsonl | pprmctl calibrate --alpha 0.1 -o calibration.json

    `settings` takes the other flags of `pprmctl calibrate --help` as keywords.

    >>> labelled = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [i / 16], "label": 0} for i in range(1, 10)]
    >>> pprmctl.calibrate(labelled, alpha=0.2)["threshold"]  # the second lowest risk among nine wrong steps
    0.5
    """
    return run_stage(CalibrateStage, records, alpha=alpha, signal=signal, method=method, output=output, **settings)


def read_calibration_set(
    stage: ReadingStage[Any], run: Run, sources: Sequence[Source], signal: str | None, truth: str | None, refine: bool
) -> CalibrationSet:
    """Reads the labelled, independent solutions of a stage's input, and counts the others."""
    choice = SignalChoice(signal, None, exclude=truth, uses_threshold=False)
    verdicts = SignalChoice(truth, None)

    def check(record: Record) -> None:
        if is_independent(record):
            choice.check(record)
            check_example(record, choice.signal, truth)
            if refine:
                checks_and_support(record, choice.signal)
            if truth and isinstance(record.get(truth), list):
                verdicts.check(record)

    def independent() -> Iterator[Record]:
        for row in stage.reader(run, sources, check):
            count(Count.READ)
            if is_independent(row.record):
                yield row.record
            else:
                count(Count.NOT_INDEPENDENT)

    first, records = peek(map(DistinctIds(), independent()))  # ids break ties
    if first is None:
        raise PprmctlError("there is no labelled, independent solution to calibrate on")
    return CalibrationSet(records, choice.signal, truth, shipped_weights() if refine else None)


@dataclass(kw_only=True)
class CalibrateStage(ReadingStage[Record]):
    """Reads all the labelled solutions, and writes a calibration."""

    name = "calibrate"

    guarantee: GuaranteeSettings
    truth: TruthSettings
    risk: RiskSettings
    signal: str | None = option(SIGNAL_HELP, default=None, metavar="FIELD")
    refine: bool = refine_option()
    output: Path | None = option("Write to FILE once complete.", "-o", "--output", default=None, metavar="FILE")

    def execute(self, run: Run, sources: Sequence[Source]) -> Record:
        run.outputs.claim(self.output)
        data = read_calibration_set(self, run, sources, self.signal, self.truth.truth, self.refine)
        found = fit_calibration(data, self.guarantee.alpha, self.risk)
        count(Count.FURTHER_SOLUTIONS, len(data.examples) - found.n)
        if found.threshold == "infinity":
            _log.warning(
                "few of these solutions could keep an unsound step at any threshold, so `filter` will drop only "
                "steps whose signal is 0 or null, and the steps that depend on those"
            )
        elif found.threshold == 0:
            _log.warning(
                "even steps with a perfect signal are unsound too often for this alpha: `filter` will keep them in "
                "about %.0f%% of solutions, picked by id, and keep nothing in the rest; use a better signal, or "
                "raise `alpha=`",
                100 * int(found.tie_break, 16) / 16 ** len(found.tie_break),
            )
        _log.info(
            "at least %g%% of new solutions like these will keep only steps sound by %s; of wrong ones alone, fewer",
            100 * (1 - found.alpha),
            found.truth,
        )
        if found.retention is not None:
            _log.info("in these solutions it keeps %.0f%% of the sound steps", 100 * found.retention)
        return run.outputs.write_object(self.output, found.model_dump(mode="json"))
