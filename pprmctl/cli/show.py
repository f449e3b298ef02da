from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pprmctl.cli.flags import Files, Grouped, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.records.settings import InputSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def show(
    session: Session,
    signal: SignalSettings,
    reading: InputSettings,
    files: Files = None,
    tree: Annotated[bool, typer.Option("--tree", help="Draw each problem's solutions as one tree.")] = False,
    grouped: Grouped = False,
    color: Annotated[Literal["auto", "always", "never"], typer.Option(help="always suits `less -R`.")] = "auto",
) -> None:
    """Print records for people, with steps coloured by a signal.

    Example: pprmctl show --tree tree.jsonl --color always | less -R
    """
    from pprmctl.cli.results import terminal
    from pprmctl.display.records import render_record, render_tree
    from pprmctl.records.grouping import by_problem
    from pprmctl.records.signals import LABELS, Signal, SignalChoice, find_signal

    console = terminal(session, {"always": True, "never": False}.get(color))
    choice = SignalChoice(signal.signal, signal.threshold, LABELS, needs=("steps",), optional=True)

    def signal_of(record: "Record") -> Signal | None:
        """Records of all kinds may be mixed, so each has its own."""
        if found := find_signal(record, signal.signal, signal.threshold, LABELS):
            found.values(record)
        return found

    with session.reader(files, choice.check if tree else signal_of, reading) as reader:
        if tree:
            for rows in by_problem(reader, grouped=grouped):
                console.print(render_tree([row.record for row in rows], choice.chosen))
        else:
            for row in reader:
                console.print(render_record(row.record, signal_of(row.record)))
