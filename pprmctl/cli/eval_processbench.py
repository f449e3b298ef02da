import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Files, ResultSettings, ScoreBatchSize, SignalField
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError, UsageError
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.records.settings import InputSettings

if TYPE_CHECKING:
    from pprmctl.models.scorers.base import StepScorer
    from pprmctl.records.fields import Record
    from pprmctl.records.reading import Reader


def _threshold(text: str | None) -> float | None:
    if text is None or text == "tune":
        return None
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"--threshold must be a number or tune, not {text!r}")


def _scored(session: Session, reader: "Reader", scorer: "StepScorer") -> Iterator["Record"]:
    from pprmctl.models.scorers.base import WINDOW, score_records
    from pprmctl.records.flow import in_batches

    records = [row.record for row in reader]  # a benchmark is small, and bad input should show before the model loads
    session.progress.start(len(records), "solutions")
    for batch in in_batches(records, WINDOW):
        for _, record in score_records(scorer, batch, session.tally):
            session.progress.advance()
            yield record


def eval_processbench(
    session: Session,
    model: ModelSettings | None,
    packing: PackingSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    signal: SignalField = None,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER|tune",
            help="Where a step turns good, or tune for the best F1 on one subset. Default: 0.5; 0 for step_values.",
        ),
    ] = None,
    tune_on: Annotated[str, typer.Option(metavar="SUBSET", help="The subset for --threshold tune.")] = "gsm8k",
    batch_size: ScoreBatchSize = None,
) -> None:
    """How often a signal, or the reward model -m, finds the first wrong step: ProcessBench's F1.

    Example: pprmctl eval processbench -m prm/ gsm8k.json math.json
    """
    from pprmctl.cli.results import print_result
    from pprmctl.display.tables import processbench_table
    from pprmctl.evaluation.processbench import check_labelled, evaluate_processbench
    from pprmctl.models.scorers.base import check_scorable
    from pprmctl.records.flow import peek
    from pprmctl.records.signals import REWARDS, Signal, SignalChoice

    level, scorer = _threshold(threshold), None
    if model and signal not in (None, "step_scores", REWARDS):
        raise UsageError(f"-m makes step_scores, so --signal {signal} would go unused; leave one out")
    choice = SignalChoice(signal, level)

    def check(record: "Record") -> None:
        check_labelled(record)
        (check_scorable if model else choice.check)(record)

    with session.reader(files, check, reading) as reader:
        reader.protect_from(shown.output)
        if model:
            from pprmctl.models.scorers.own import OwnScorer

            scorer = OwnScorer(model, packing, batch_size, reader.spool)
        first, records = peek(_scored(session, reader, scorer) if scorer else (row.record for row in reader))
        if first is None:
            raise PprmctlError("there is no solution to evaluate")
        chosen = Signal.of(first, signal or "step_scores", level) if model else choice.signal
        result = evaluate_processbench(records, chosen, session.tally, tune_on if threshold == "tune" else None)
    result |= {"model": scorer and scorer.model, "revision": scorer and scorer.revision}
    print_result(session, result, processbench_table, shown)
