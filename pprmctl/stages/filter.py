import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.conformal.calibration_set import known_sound
from pprmctl.filtering.settings import FilterMethod
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import LABELS
from pprmctl.settings import option
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class FilterStage(RecordStage):
    """Keep the steps that pass a calibrated threshold, along with all their premises; adds kept and filtered.

    Example: pprmctl build-graph new.jsonl | pprmctl filter --calibration calibration.json | pprmctl show

    >>> labelled = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [i / 16], "label": 0} for i in range(1, 10)]
    >>> new = {"problem": "q", "steps": ["sure", "doubtful"], "step_scores": [0.9, 0.2]}
    >>> next(pprmctl.filter([new], calibration=pprmctl.calibrate(labelled, alpha=0.2)))["filtered"]
    ['sure']
    """

    main_flags = ("--calibration", "--output")

    calibration: Path | dict[str, Any] | Calibration = option("What `pprmctl calibrate` wrote.", metavar="FILE")
    abstract: bool = option("Mask the numbers in `filtered`.", default=False)
    signal: str | None = option(
        "Fail unless the calibration is for this signal.", default=None, metavar="FIELD", affects_result=False
    )
    method: FilterMethod | None = option(
        "Fail unless the calibration is for this method.", default=None, affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._filter = read_calibration(self.calibration)
        for name, asked in (("signal", self.signal), ("method", self.method)):
            if asked not in (None, made := getattr(self._filter, name)):
                raise UsageError(f"the calibration is for `{name}={made!r}`; calibrate with `{name}={asked!r}`")

    @property
    def pools_records(self) -> bool:
        return True  # ids break ties, and the guarantee needs them to differ

    def check(self, record: Record) -> None:
        self._filter.check(record)

    def recorded_settings(self) -> dict[str, Any]:
        return super().recorded_settings() | {"calibration": self._filter.model_dump()}

    def count_output(self, records: list[Record]) -> None:
        [record] = records
        kept, steps = record["kept"], len(record.get("steps") or record[self._filter.signal])
        count(Count.STEPS_KEPT, len(kept))
        count(Count.STEPS_DROPPED, steps - len(kept))
        count(Count.OUTSIDE_GUARANTEE, not is_independent(record))
        if record.get("label") is not None or record.get(LABELS) is not None:
            sound = known_sound(record, None, steps)
            sound_kept = sum(sound[step] for step in kept)
            count(Count.SOUND_STEPS_KEPT, sound_kept)
            count(Count.SOUND_STEPS_DROPPED, sum(sound) - sound_kept)
            count(Count.UNSOUND_KEPT, sound_kept < len(kept))

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        if self._filter.retention is not None:
            shares = 100 * (1 - self._filter.alpha), 100 * self._filter.retention
            _log.info("calibrated for %g%% coverage, at which it kept %.0f%% of the sound steps", *shares)

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        yield one_by_one(lambda solution: [self._filter.apply(solution[0], abstract=self.abstract)])
