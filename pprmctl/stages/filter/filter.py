import logging
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.reading import Reader, unpickled
from pprmctl.filtering.conformal.calibration import Calibration, read_calibration
from pprmctl.filtering.conformal.guarantee import GuaranteeCheck
from pprmctl.filtering.conformal.truth import known_sound
from pprmctl.filtering.settings import FilterMethod
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import DistinctIds
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.records.signals import LABELS, was_fitted_on
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.stage import RecordStage

_log = logging.getLogger(__name__)
_BYTES_IN_MEMORY = 1 << 20


def filter(
    records: Input, *, calibration: StrPath | Record | Calibration, output: StrPath | None = None, **settings: Any
) -> Records:
    """Keep the steps that pass a calibrated threshold, along with all their premises; adds kept and filtered.

    It first reads all its input, and refuses it if the calibration's guarantee clearly fails: if the solutions differ
    from those calibrated on, or if their labels or grades contradict alpha. drop_reasons says why each step that was
    not kept was dropped.

    Example: pprmctl build-graph new.jsonl | pprmctl filter --calibration calibration.json | pprmctl show

    `settings` takes the other flags of `pprmctl filter --help` as keywords.

    >>> labelled = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [i / 16], "label": 0} for i in range(1, 10)]
    >>> new = {"problem": "q", "steps": ["sure", "doubtful"], "step_scores": [0.9, 0.2]}
    >>> next(pprmctl.filter([new], calibration=pprmctl.calibrate(labelled, alpha=0.2)))["filtered"]
    ['sure']
    """
    return run_stage(FilterStage, records, calibration=calibration, output=output, **settings)


@dataclass(kw_only=True)
class FilterStage(RecordStage):
    """Applies a calibration to each solution."""

    name = "filter"

    calibration: Path | dict[str, Any] | Calibration = option("What `pprmctl calibrate` wrote.", metavar="FILE")
    abstract: bool = option("Mask the numbers in `filtered`.", default=False)
    guarantee: bool = option(
        "Refuse input for which the guarantee clearly fails. Without it, records stream, and no coverage is promised.",
        "--guarantee/--no-guarantee",
        default=True,
    )
    signal: str | None = option(
        "Fail unless the calibration is for this signal.", default=None, metavar="FIELD", affects_result=False
    )
    method: FilterMethod | None = option(
        "Fail unless the calibration is for this method.", default=None, affects_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._filter, self._distinct = read_calibration(self.calibration), DistinctIds()
        self._guarantee = GuaranteeCheck(self._filter)
        for name, asked in (("signal", self.signal), ("method", self.method)):
            if asked not in (None, made := getattr(self._filter, name)):
                raise UsageError(f"the calibration is for `{name}={made!r}`; calibrate with `{name}={asked!r}`")

    def check(self, record: Record) -> None:
        # The reader checks the records of every shard, so all shards come to the same conclusion.
        if self.guarantee:
            self._guarantee.add(record)
        else:
            self._filter.check(record)

    def stored_settings(self) -> dict[str, Any]:
        return super().stored_settings() | {"--calibration": self._filter.model_dump(mode="json")}

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return self._held_back(reader) if self.guarantee else super().units(reader)

    def _held_back(self, reader: Reader) -> Iterator[list[Row]]:
        """Yields the rows only once all of them have been tested."""
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as held:
            for row in reader:
                pickle.dump([row], held)
            self._guarantee.conclude()
            yield from unpickled(held)

    def run(self, units: Iterable[Unit]) -> Finished:
        if self.guarantee:
            self._state_the_guarantee()
        return one_by_one(units, self._filtered)

    def _state_the_guarantee(self) -> None:
        if self._filter.retention is not None:
            shares = 100 * (1 - self._filter.alpha), 100 * self._filter.retention
            _log.info("calibrated for %g%% coverage, at which it kept %.0f%% of the sound steps", *shares)
        if self._filter.traits is None:
            _log.warning(
                "the calibration is too old to describe its solutions, so these may differ from them unnoticed; "
                "calibrate again"
            )

    def _filtered(self, solution: list[Record]) -> list[Record]:
        # Ids break ties, and the guarantee needs them to differ.
        record = self._filter.apply(self._distinct(solution[0]), abstract=self.abstract) | {"id": solution[0]["id"]}
        kept, steps = record["kept"], len(record.get("steps") or record[self._filter.signal])
        count(Count.STEPS_KEPT, len(kept))
        count(Count.STEPS_DROPPED, steps - len(kept))
        if record.get("label") is None and record.get(LABELS) is None:
            return [record]
        if self._filter.saw(record) or was_fitted_on(record, self._filter.signal):
            count(Count.CALIBRATED_ON)
        else:
            sound = known_sound(record, None, steps)
            sound_kept = sum(sound[step] for step in kept)
            count(Count.SOUND_STEPS_KEPT, sound_kept)
            count(Count.SOUND_STEPS_DROPPED, sum(sound) - sound_kept)
            count(Count.UNSOUND_KEPT, sound_kept < len(kept))
        return [record]
