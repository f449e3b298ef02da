"""Measures signals against step labels, running the raters first: a run for each rater, judge and stored signal."""

import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.image_loading import ImageUse
from pprmctl.files.reading import Check, Source
from pprmctl.models.settings import BudgetSettings, EngineSettings, FormatSettings, LoadingSettings, PackingSettings
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.provenance import made_by, related_field
from pprmctl.records.signals import COMBINED, REWARDS, Signal, SignalChoice
from pprmctl.settings import Settings, Unused, name_of, needing, option, values_of
from pprmctl.signals.combining.combination import Part, check_weight_count, with_combination
from pprmctl.signals.rater_settings import ExtraRunSettings, RaterSettings, names_the_checks, verifier_named
from pprmctl.signals.settings import JudgeSettings
from pprmctl.stages.calls import Model
from pprmctl.stages.evaluate.comparing import with_subset
from pprmctl.stages.evaluate.kept_work import KeptWork, RestartSettings
from pprmctl.stages.evaluate.sampled_runs import SampledRuns, Stratum, by_subset
from pprmctl.stages.options import signals_option
from pprmctl.stages.results import Result
from pprmctl.stages.stage import ReadingStage

_log = logging.getLogger(__name__)
_NO_SOLUTION = "there is no solution to evaluate"


@dataclass(frozen=True)
class MeasuredSettings(Settings):
    """The raters, judges and stored signals to measure."""

    loading: LoadingSettings
    layout: FormatSettings
    judging: JudgeSettings
    packing: PackingSettings
    engine: EngineSettings
    spending: BudgetSettings
    combining: ExtraRunSettings
    again: RestartSettings
    model: tuple[Any, ...] = option(
        "A reward model to run, ours or public; or verify, for the checks. May repeat.",
        "-m",
        "--model",
        default=(),
        metavar="MODEL",
    )
    judge: tuple[Any, ...] = option("A language model to ask. May repeat.", default=(), metavar="MODEL")
    signal: tuple[str, ...] = signals_option()

    @property
    def image_use(self) -> ImageUse | None:
        """What the models do with a problem's images."""
        if self.judge and self.judging.style != "yes-no":
            return "shown"
        return "unseen" if self.model or self.judge else None

    @property
    def generating(self) -> int:
        """The number of its models that generate."""
        return len(self.judge) + sum(bool(verifier_named(each, self.layout)) for each in self.model)

    def unused(self) -> Unused:
        if not self.generating:
            yield from needing("`judge=`, or a thinkprm, genprm or yes-no model", BudgetSettings)
        if not (self.model or self.judge):
            yield from needing("`model=` or `judge=`", LoadingSettings, EngineSettings, RestartSettings)
        if not self.judge:
            yield from needing("`judge=`", JudgeSettings)
        if not self.model:
            yield from needing("`model=`", FormatSettings, PackingSettings)
        # The models share their settings, so only what none of them uses is refused.
        raters = (RaterSettings(self.loading.of(each), self.layout, self.packing, self.engine) for each in self.model)
        unused_by_each = [dict(each.unused()) for each in raters]
        if self.judge:
            for_reward_models = needing("`model=`", PackingSettings, *values_of(self.layout))
            unused_by_each.append(dict(chain(self.engine.unused_in_sampling(), for_reward_models)))
        for setting, requirement in unused_by_each[0].items() if unused_by_each else ():
            if all(setting in unused for unused in unused_by_each):
                yield setting, requirement


@dataclass(frozen=True)
class StepMetric:
    """How a benchmark measures a signal."""

    # Its name, which is also that of its data set.
    benchmark: str
    # Raises `RecordError` for a record without the labels that the metric needs.
    check_labels: Check
    # Takes the first record, all the records, and the signal.
    measure: Callable[[Record, Iterable[Record], Signal], Evaluation]
    # The threshold that the user gave as a number, and whether a tuned one replaces the records' own.
    threshold: float | None = None
    tunes: bool = False
    # The kinds of record of which a sample must have some, for each figure to mean what its name says.
    stratum: Stratum = by_subset

    def evaluate(self, records: Iterable[Record], field: str) -> Evaluation:
        """Measures the signal in a field. Without a given threshold, the first record says which applies."""
        first, records = peek(records)
        if first is None:
            raise PprmctlError(_NO_SOLUTION)
        evaluation = self.measure(first, records, Signal.of(first, field, self.threshold))
        evaluation.result |= {"model": None, "revision": None}
        return evaluation


@dataclass(frozen=True)
class _Rated:
    """One run, with its record for each row of the input. A row that a model refused has none."""

    name: str
    evaluation: Evaluation
    field: str
    records: list[list[Record]]


def rated_runs(
    stage: ReadingStage[Result],
    run: Run,
    work: KeptWork,
    measured: MeasuredSettings,
    metric: StepMetric,
    by: str | None,
    sources: Sequence[Source],
) -> list[tuple[str, Evaluation]]:
    """Returns a named run for each model, judge and stored signal, and any for their combination."""
    signals, combines, weights = list(measured.signal), measured.combining.combine, measured.combining.read()
    # Beside a reward model, these two name what it writes and not a run of their own.
    scores = signals.pop() if measured.model and signals in (["step_scores"], [REWARDS]) else "step_scores"
    models = [(model, scores) for model in measured.model] + [(judge, "step_verdicts") for judge in measured.judge]
    fields = signals or ([] if models else [""])
    choices = [SignalChoice(each or None, metric.threshold, uses_threshold=not metric.tunes) for each in fields]
    if combines and len(models) + len(signals) < 2:
        raise UsageError("`combine=True` needs several runs; repeat `model=` or `signal=`")
    check_weight_count(weights, len(models) + len(signals))

    def check(record: Record) -> None:
        metric.check_labels(record)
        for choice in choices:
            choice.check(record)
        if models:
            require(record, "problem", "steps")

    rows: Iterable[Row]
    first, rows = peek(_rows(stage, run, sources, with_subset(check, by), metric.benchmark if models else None))
    if first is None:
        raise PprmctlError(_NO_SOLUTION)
    is_sampled = bool(models) or stage.reading.limit is not None
    if is_sampled or len(choices) > 1:  # bad input shows, and a stage upstream ends, before any model loads
        rows = list(rows)
    given = list(rows) if is_sampled else []
    sample = SampledRuns(stage, work, given, measured.generating, metric.stratum)
    rated = sample.settled(_rated_by(stage, run, measured, sample, *each) for each in models)
    found = [
        _of_model(measured, metric, [records[index] for index in sample.indices], revision, model, field)
        for (model, field), (records, revision) in zip(models, rated, strict=True)
    ]
    rows = [given[index] for index in sample.indices] if is_sampled else rows
    for field in (choice.signal.field for choice in choices):
        evaluation = metric.evaluate((row.record for row in rows), field)
        found.append(_Rated(field, evaluation, field, [[row.record] for row in rows] if combines else []))
    named = [(each.name, each.evaluation) for each in found]
    named += [("combined", _of_combination(found, metric, measured.combining))] if combines else []
    sample.report(named)
    return named


def _rows(
    stage: ReadingStage[Result], run: Run, sources: Sequence[Source], check: Check, benchmark: str | None
) -> Iterator[Row]:
    """Reads the input. If there is none, it reads the data set that `benchmark` names, if any."""
    # Standard input is a character device when it is a terminal or /dev/null.
    has_input = sources or (run.outputs.stdout and not stat.S_ISCHR(os.fstat(0).st_mode))
    if benchmark and not has_input:
        _log.info("no input, so reading %s from the hub", benchmark)
        sources = [benchmark.lower()]
    first, rows = peek(iter(stage.reader(run, sources, check)))
    if first is None and benchmark and not (sources or run.rejected):
        raise PprmctlError(
            f"standard input is empty; did the command before this one fail? To fetch {benchmark}, name it as the "
            f"input: {benchmark.lower()}"
        )
    return rows


def _rated_by(
    stage: ReadingStage[Result], run: Run, measured: MeasuredSettings, sample: SampledRuns, model: Model, field: str
) -> tuple[dict[int, list[Record]], str | None]:
    from pprmctl.stages.rate.judge import JudgeStage
    from pprmctl.stages.rate.score import ScoreStage

    kind, written = (JudgeStage, field) if field == "step_verdicts" else (ScoreStage, "step_scores")
    groups = measured.loading, measured.layout, measured.packing, measured.engine, measured.judging
    generates = kind is JudgeStage or bool(verifier_named(model, measured.layout))
    return sample.run(kind, run, *groups, generates=generates, task=stage.task, model=model, field=written)


def _of_model(
    measured: MeasuredSettings,
    metric: StepMetric,
    rated: list[list[Record]],
    revision: str | None,
    model: Model,
    field: str,
) -> _Rated:
    if names_the_checks(model):
        field = related_field("step_scores", "checks")
    evaluation = metric.evaluate(chain.from_iterable(rated), field)
    evaluation.result |= {"model": name_of(model), "revision": revision}
    if made_by(next(chain.from_iterable(rated)), field, "verify") and not names_the_checks(model):
        field = related_field(field, "checks")  # a checker takes part in a combination with its checks alone
    return _Rated(name_of(model), evaluation, field, rated if measured.combining.combine else [])


def _of_combination(runs: list[_Rated], metric: StepMetric, rule: ExtraRunSettings) -> Evaluation:
    """Each part has the threshold that its own run had, which may have been tuned.

    As in `combine`, weights are cross-validated if the user chose no rule and the lowest opinion is worse than a part.
    """
    from pprmctl.training.combination_fitting import CrossValidation, LabelledSolution, needs_weights

    def parts(holders: Sequence[Record]) -> list[Part]:
        held = zip(holders, runs, strict=True)
        return [Part.of(record, each.field, each.evaluation.result["threshold"]) for record, each in held]

    rows = [[record for [record] in row] for row in zip(*(each.records for each in runs), strict=True) if all(row)]
    combined = partial(with_combination, weights=rule.read())
    if rows and rule.weights is None and not rule.lowest and metric.threshold is None:
        examples = list(filter(None, (LabelledSolution.of(row[0], parts(row), row) for row in rows)))
        if needs_weights(examples, parts(rows[0]), len(examples)):
            combined = partial(CrossValidation(examples, parts(rows[0])).combined)
    return metric.evaluate((combined(row[0], parts(row), field=COMBINED, holders=row) for row in rows), COMBINED)
