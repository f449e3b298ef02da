from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.models.loadable import Loadable
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import SOUNDNESS, Signal, has_opinion
from pprmctl.settings import option
from pprmctl.signals.labelling.corrections import Corrections
from pprmctl.signals.labelling.evidence import labelled
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.stage import RecordStage


def label(
    records: Input,
    *,
    signal: str | Sequence[str] | None = None,
    min_probability: float | None = None,
    corrections: StrPath | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Name each solution's first wrong step from all the evidence that it has; adds first_error and step_soundness.

    It weighs the grade, reward models and judges, the checks, rollouts and people's labels, and needs no model and no
    fitting. first_error is a step from 0, or -1 for none, and first_error_probability is the chance that it is right.
    These labels have seen the grade, so they are for training, and cannot rank solutions.

    Example: pprmctl label --min-probability 0.7 scored.jsonl -o labelled.jsonl

    `settings` takes the other flags of `pprmctl label --help` as keywords.

    >>> solution = {"problem": "2*3+4", "steps": ["2*3=5", "5+4=9"], "step_scores": [0.6, 0.9], "correct": False}
    >>> next(pprmctl.label([solution]))["first_error"]  # no score is below 0.5, but some step must be wrong
    0
    """
    return run_stage(
        LabelStage,
        records,
        signal=signal,
        min_probability=min_probability,
        corrections=corrections,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class LabelStage(RecordStage):
    """Labels one solution at a time."""

    name = "label"
    needs = ("steps",)

    signal: tuple[str, ...] = option(
        "Use only this signal beside the grade; `label` names people's labels. May repeat. Default: all the evidence.",
        default=(),
        metavar="FIELD",
    )
    min_probability: float = option(
        "Keep only the solutions whose label is at least this likely.", default=0.0, at_least=0, at_most=1
    )
    corrections: Path | None = option(
        "A person's labels, as rows with `id` and `label`. They replace any that those solutions have.",
        default=None,
        metavar="FILE",
    )

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        self._corrections = Corrections(self.corrections) if self.corrections else None
        return []

    def check(self, record: Record) -> None:
        super().check(record)
        if SOUNDNESS in self.signal:
            raise RecordError(f"`{SOUNDNESS}` is what this command writes; name the evidence behind it")
        if self._corrections:
            self._corrections.check(record)

    def _labelled(self, solution: Record) -> Record:
        found = labelled(solution, self.signal)
        if self._corrections and (corrected := self._corrections.laid_over(solution)):
            before, found = found, labelled(corrected, self.signal and (*self.signal, "label"))
            count(Count.CORRECTED)
            count(Count.OVERRULED, found["first_error"] != before["first_error"])
        return found

    def _kept(self, unit: list[Record]) -> list[Record]:
        found = self._labelled(*unit)
        count(Count.NOT_GRADED, found.get("answer") is not None and "correct" not in found)
        if (found["first_error_probability"] or 0) < self.min_probability:
            count(Count.UNSURE_LABELS)
            return []
        if found["first_error"] is None:
            count(Count.NO_EVIDENCE)
        elif not has_opinion(Signal(SOUNDNESS).values(found)):
            count(Count.UNLOCATED)
        else:
            count(Count.LABELLED_SOUND if found["first_error"] < 0 else Count.LABELLED_FAULTY)
        return [found]

    def run(self, units: Iterable[Unit]) -> Finished:
        yield from one_by_one(units, self._kept)
        if self._corrections:
            self._corrections.count_unused()

    def has_result(self, record: Record) -> bool:
        return record["first_error"] is not None
