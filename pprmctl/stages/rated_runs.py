"""The base of the evaluations that measure signals against step labels, and can run the raters themselves."""

import logging
import os
import stat
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.files.images import ImageUse
from pprmctl.files.reading import Source
from pprmctl.models.settings import EngineSettings, FormatSettings, LoadingSettings, PackingSettings
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.provenance import companion, made_by
from pprmctl.records.signals import COMBINED, REWARDS, Signal, SignalChoice
from pprmctl.settings import name_of, option
from pprmctl.signals.combining.combination import Part, check_weight_count, with_combination
from pprmctl.signals.combining.settings import ExtraRunSettings
from pprmctl.signals.lookup import names_the_checks
from pprmctl.signals.settings import JudgeSettings
from pprmctl.stages.options import signals_option
from pprmctl.stages.results import ComparingStage

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Rated:
    """One run, with its record for each row of the input. A row that a model refused has none."""

    name: str
    evaluation: Evaluation
    field: str
    records: list[list[Record]]


@dataclass(kw_only=True)
class RatedRunsStage(ComparingStage):
    """An evaluation with a run for each reward model, judge and stored signal, and one for their combination."""

    # The benchmark's name, which is also that of its data set.
    benchmark: ClassVar[str]

    loading: LoadingSettings
    layout: FormatSettings
    judging: JudgeSettings
    packing: PackingSettings
    engine: EngineSettings
    combining: ExtraRunSettings
    model: tuple[Any, ...] = option(
        "A reward model to run, ours or public; or verify, for the checks. May repeat.",
        "-m",
        "--model",
        default=(),
        metavar="MODEL",
        accepts="Rater",
    )
    judge: tuple[Any, ...] = option(
        "A language model to ask. May repeat.", default=(), metavar="MODEL", accepts="Model"
    )
    signal: tuple[str, ...] = signals_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        # The threshold that the user gave as a number, and whether the records' own thresholds go unused.
        self._level: float | None = None
        self._tunes, self._weights = False, self.combining.read()

    def use_of_images(self) -> ImageUse | None:
        if self.judge and self.judging.style != "yes-no":
            return "shown"
        return "unseen" if self.model or self.judge else None

    @abstractmethod
    def check_labels(self, record: Record) -> None:
        """Raises `RecordError` for a record without the labels that the metric needs."""

    @abstractmethod
    def measure(self, first: Record, records: Iterable[Record], signal: Signal) -> Evaluation:
        """Computes the metric for one signal. `first` is the first of the records."""

    def _rows(self, run: Run, sources: Sequence[Source], check: Callable[[Record], None]) -> Iterator[Row]:
        """With a model to run, no input means the benchmark itself."""
        fetches = bool(self.model or self.judge) and not sources
        # Standard input is a character device when it is a terminal or /dev/null.
        if not fetches or (run.outputs.stdout and not stat.S_ISCHR(os.fstat(0).st_mode)):
            for row in self.reader(run, sources, check):
                fetches = False
                yield row
        if fetches and not run.rejected:
            _log.info("no input, so reading %s from the hub", self.benchmark)
            yield from self.reader(run, [self.benchmark.lower()], check)

    def _measured(self, records: Iterable[Record], signal_of: Callable[[Record], Signal]) -> Evaluation:
        first, records = peek(records)
        if first is None:
            raise PprmctlError("there is no solution to evaluate")
        evaluation = self.measure(first, records, signal_of(first))
        evaluation.result |= {"model": None, "revision": None}
        return evaluation

    def _of_model(self, run: Run, rows: list[Row], model: Any, field: str) -> _Rated:
        from pprmctl.stages.judge import JudgeStage
        from pprmctl.stages.score import ScoreStage

        stage: JudgeStage | ScoreStage
        if field == "step_verdicts":
            stage = self.another(JudgeStage, self.loading, self.judging, self.engine, model=model)
        else:
            stage = self.another(ScoreStage, self.loading, self.layout, self.packing, self.engine, model=model)
        rated = stage.apply(run, [[row] for row in rows]) if rows else []
        if names_the_checks(model):
            field = companion("step_scores", "checks")
        evaluation = self._measured(chain.from_iterable(rated), partial(Signal.of, field=field, threshold=self._level))
        evaluation.result |= {"model": name_of(model), "revision": stage.plan.revision}
        if made_by(next(chain.from_iterable(rated)), field, "verify") and not names_the_checks(model):
            field = companion(field, "checks")  # a checker takes part in a combination with its checks alone
        return _Rated(name_of(model), evaluation, field, rated if self.combining.combine else [])

    def _of_combination(self, runs: list[_Rated]) -> Evaluation:
        """Each part has the threshold that its own run had, which may have been tuned."""

        def combined(holders: Sequence[Record]) -> Record:
            held = zip(holders, runs, strict=True)
            parts = [Part.of(record, each.field, each.evaluation.result["threshold"]) for record, each in held]
            return with_combination(holders[0], parts, self._weights, holders=holders)

        rows = zip(*(each.records for each in runs), strict=True)
        records = (combined([record for [record] in row]) for row in rows if all(row))
        return self._measured(records, partial(Signal.of, field=COMBINED, threshold=self._level))

    def evaluations(self, run: Run, sources: Sequence[Source]) -> list[tuple[str, Evaluation]]:
        signals = list(self.signal)
        # Beside a reward model, these two name what it writes and not a run of their own.
        scores = signals.pop() if self.model and signals in (["step_scores"], [REWARDS]) else "step_scores"
        models = [(model, scores) for model in self.model] + [(judge, "step_verdicts") for judge in self.judge]
        fields = signals or ([] if models else [""])
        choices = [SignalChoice(each or None, self._level, uses_threshold=not self._tunes) for each in fields]
        if self.combining.combine and len(models) + len(signals) < 2:
            raise UsageError("`combine=True` needs several runs; repeat `model=` or `signal=`")
        check_weight_count(self._weights, len(models) + len(signals))

        def check(record: Record) -> None:
            self.check_labels(record)
            for choice in choices:
                choice.check(record)
            require(record, *(("problem", "steps") if models else ()))

        rows: Iterable[Row] = self._rows(run, sources, check)
        if models or len(choices) > 1:  # bad input shows, and a stage upstream ends, before any model loads
            rows = list(rows)
        found = [self._of_model(run, list(rows), model, field) for model, field in models]
        for choice in choices:
            evaluation = self._measured((row.record for row in rows), lambda _: choice.signal)  # noqa: B023
            records = [[row.record] for row in rows] if self.combining.combine else []
            found.append(_Rated(choice.signal.field, evaluation, choice.signal.field, records))
        named = [(each.name, each.evaluation) for each in found]
        return [*named, ("combined", self._of_combination(found))] if self.combining.combine else named
