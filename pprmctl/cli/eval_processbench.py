import logging
import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Compare, Files, Plot, Predictions, ResultSettings, SignalFields
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.settings import InputSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, LoadingSettings, ModelSettings, PackingSettings
from pprmctl.signals.settings import JudgeSettings

if TYPE_CHECKING:
    from pprmctl.evaluation.paired_tests import Evaluation
    from pprmctl.records.fields import Record

_log = logging.getLogger(__name__)


def _threshold(text: str | None) -> float | None:
    if text is None or text in ("tune", "official"):
        return None
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"--threshold must be a number, tune or official, not {text!r}")


def _scored(
    session: Session,
    layout: FormatSettings,
    packing: PackingSettings,
    engine: EngineSettings,
    model: ModelSettings,
    records: list["Record"],
) -> tuple[list["Record"], str | None]:
    from pprmctl.signals.reward_model.planning import ScorerPlan
    from pprmctl.signals.reward_model.scorer import WINDOW, score_records

    plan, scored = ScorerPlan(model, layout, packing, engine), list(records)
    with plan.start() as scorer:
        session.progress.start(len(records), "solutions")
        for start in range(0, len(records), WINDOW):
            for index, record in score_records(scorer, records[start : start + WINDOW], plan.source, session.tally):
                scored[start + index] = record
                session.progress.advance()
    return scored, plan.revision


def _judged(
    session: Session, judging: JudgeSettings, engine: EngineSettings, model: ModelSettings, records: list["Record"]
) -> tuple[list["Record"], str | None]:
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.pipeline.concurrency import run_concurrently
    from pprmctl.signals.judge.reviews import load_template
    from pprmctl.signals.judge.voting import open_judge

    template = load_template(judging.style, judging.template)
    plan, judged = SamplerPlan(model, engine, chat=True), list(records)
    with open_judge(plan, template, judging, session.tally) as judge:

        async def review(index: int) -> None:
            judged[index] = await judge.review(records[index])
            session.progress.advance()

        session.progress.start(len(records), "solutions")
        run_concurrently(range(len(records)), review, judge.solutions_in_flight)
    return judged, plan.revision


def _records(
    session: Session, files: list[str] | None, check: Callable[["Record"], None], reading: InputSettings, *, fetch: bool
) -> Iterator["Record"]:
    """With `fetch`, no input means the benchmark itself."""
    empty = True
    if files or not (fetch and stat.S_ISCHR(os.fstat(0).st_mode)):  # a terminal, or /dev/null
        with session.reader(files, check, reading) as reader:
            for row in reader:
                empty = False
                yield row.record
    if fetch and empty and not files and not session.tally["skipped as bad"]:
        _log.info("no input, so reading ProcessBench from the hub")
        yield from _records(session, ["processbench"], check, reading, fetch=False)


def eval_processbench(
    session: Session,
    loading: LoadingSettings,
    layout: FormatSettings,
    judging: JudgeSettings,
    packing: PackingSettings,
    engine: EngineSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    models: Annotated[
        list[str] | None,
        typer.Option("-m", "--model", metavar="MODEL", help="A reward model to run, ours or public. May repeat."),
    ] = None,
    judges: Annotated[
        list[str] | None, typer.Option("--judge", metavar="MODEL", help="A language model to ask. May repeat.")
    ] = None,
    signals: SignalFields = None,
    compare: Compare = False,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER|tune|official",
            help="Where a step turns good; tune for the best F1 on one subset; or official, which tunes only the "
            "families that published tables tune. Default: 0.5; 0 for step_values; a judge's commonest vote.",
        ),
    ] = None,
    tune_on: Annotated[str, typer.Option(metavar="SUBSET", help="The subset for --threshold tune.")] = "gsm8k",
    predictions: Predictions = None,
    plot: Plot = None,
) -> None:
    """How often a reward model, a judge or a signal finds the first wrong step: ProcessBench's F1.

    With -m or --judge and no input, it fetches the benchmark. Several runs share one table, with a paired test.

    Example: pprmctl eval processbench -m Qwen/Qwen2.5-Math-PRM-7B
    """
    from pprmctl.cli.results import distinct, file_groups, print_runs, run_name
    from pprmctl.evaluation.processbench import ProcessBench, check_labelled, is_tuned_in_print
    from pprmctl.pipeline.concurrency import peek
    from pprmctl.records.signals import REWARDS, Signal, SignalChoice, source_of
    from pprmctl.reports.evaluation_tables import processbench_reports
    from pprmctl.signals.reward_model.scorer import check_scorable

    level, read = _threshold(threshold), list(signals or ())
    # Beside -m, these two name what the model writes and not a run of their own.
    scores = read.pop() if models and read in (["step_scores"], [REWARDS]) else "step_scores"
    score, judge = (
        partial(_scored, session, layout, packing, engine),
        partial(_judged, session, judging, engine),
    )
    makers = [(name, score, scores) for name in models or ()] + [
        (name, judge, "step_verdicts") for name in judges or ()
    ]
    session.will_write(shown.output, predictions, plot)

    def evaluate(records: Iterable["Record"], signal: Callable[["Record"], Signal], **more: str | None) -> "Evaluation":
        first, records = peek(records)
        if first is None:
            raise PprmctlError("there is no solution to evaluate")
        chosen = signal(first)
        scalar = is_tuned_in_print(source_of(first, chosen.field))
        if scalar and not threshold:
            _log.info("published figures for this family tune the threshold; --threshold official does so")
        tuned = threshold == "tune" or (threshold == "official" and scalar)
        metric = ProcessBench(tune_on if tuned else None, threshold in (None, "official"), bool(predictions))
        evaluation = metric.evaluate(records, chosen, session.tally)
        evaluation.result |= {"model": None, "revision": None, **more}
        return evaluation

    def runs_of(group: list[str] | None) -> Iterator[tuple[str, "Evaluation"]]:
        choices = [SignalChoice(field or None, level) for field in read or [""] * (not makers)]

        def check(record: "Record") -> None:
            check_labelled(record)
            for own in [choice.check for choice in choices] + [check_scorable] * bool(makers):
                own(record)

        records: Iterable[Record] = _records(session, group, check, reading, fetch=bool(makers))
        if makers or len(choices) > 1:  # bad input shows, and a stage upstream ends, before any model loads
            records = list(records)
        for name, make, field in makers:
            made, revision = make(loading.of(name), list(records)) if records else ([], None)
            yield name, evaluate(made, partial(Signal.of, field=field, threshold=level), model=name, revision=revision)
        for choice in choices:
            evaluation = evaluate(records, lambda _, choice=choice: choice.signal)  # type: ignore[misc]
            yield choice.signal.field, evaluation

    found = [
        (run_name(label, name, len(makers) + len(read)), run)
        for label, group in file_groups(files, compare=compare).items()
        for name, run in runs_of(group)
    ]
    runs = dict(zip(distinct(name for name, _ in found), (run for _, run in found), strict=True))
    if plot:
        from pprmctl.reports.plots import plot_threshold_sweep

        plot_threshold_sweep(runs, plot)
    print_runs(session, runs, processbench_reports, shown, predictions)
