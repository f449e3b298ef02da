from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pprmctl.cli.flags import Files, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import DEFAULT_SYSTEM

if TYPE_CHECKING:
    from pprmctl.records.fields import Record, Row

_Layout = Literal["trl-stepwise", "trl-preference", "verl"]


def export(
    session: Session,
    signal: SignalSettings,
    reading: InputSettings,
    output: OutputSettings,
    to: Annotated[
        _Layout,
        typer.Option(
            metavar="LAYOUT",
            help="trl-stepwise, from solutions with a signal; trl-preference, from pairs; verl, from problems.",
        ),
    ],
    files: Files = None,
    chat: Annotated[bool, typer.Option(help="For trl-preference: chat messages, or plain texts.")] = True,
    system: Annotated[
        str, typer.Option(metavar="TEXT", help="The system prompt in a chat; '' for none.")
    ] = DEFAULT_SYSTEM,
    data_source: Annotated[
        str, typer.Option(metavar="NAME", help="For verl, which picks its grader by this name.")
    ] = "DigitalLearningGmbH/MATH-lighteval",
    split: Annotated[str, typer.Option(metavar="NAME", help="For verl's extra_info.")] = "train",
) -> None:
    """Write records as TRL or verl trains on them: Parquet for verl or with -o FILE.parquet, else JSON Lines.

    Example: pprmctl export --to trl-preference pairs.jsonl -o preference.jsonl
    """
    from pprmctl.files import exports
    from pprmctl.pipeline.concurrency import peek
    from pprmctl.pipeline.grouping import first_of_each_problem
    from pprmctl.records.fields import require
    from pprmctl.records.signals import LABELS, SignalChoice

    choice = SignalChoice(signal.signal, signal.threshold, LABELS, needs=("problem", "steps"))
    needs = ("problem", "chosen", "rejected") if to == "trl-preference" else ("problem",)
    reader = session.reader(files, choice.check if to == "trl-stepwise" else lambda r: require(r, *needs), reading)
    rows = first_of_each_problem(reader, session.tally) if to == "verl" else reader

    def converted(index: int, record: "Record") -> list["Record"]:
        row: Record | None
        if to == "trl-stepwise":
            row = exports.stepwise_row(record, choice.signal)
            session.tally["cut before a step without a label"] += bool(row and row["completions"] != record["steps"])
        elif to == "trl-preference":
            row = exports.preference_row(record, system, chat=chat)
        else:
            row = exports.verl_row(record, index, system, data_source, split) if record.get("answer") else None
        session.tally["left out without a gold answer" if to == "verl" else "left out without a label"] += row is None
        return [row] if row else []

    def counted(index: int, row: "Row") -> Iterator["Record"]:
        made = converted(index, row.record)
        session.tally.update(read=1, written=len(made))
        yield from made

    if to == "verl" or (output.output and output.output.suffix == ".parquet"):
        session.will_write(output.output)
        session.protect(reader)
        with reader, session.whole_output(output.output, binary=True) as stream:
            first, made = peek(record for numbered in enumerate(rows) for record in counted(*numbered))
            if first is None:
                raise PprmctlError("there is no row to export")
            exports.write_parquet(made, stream)
        return
    with session.stage(reader, output, signal, to=to, chat=chat, system=system) as stage:
        for task in stage.record_tasks() or ():
            stage.finish(task, converted(task.position, task.records[0]))
