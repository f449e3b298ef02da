from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pprmctl.cli.flags import Files, Grouped, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.errors import RecordError, UsageError
from pprmctl.files.settings import InputSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def show(
    session: Session,
    signal: SignalSettings,
    reading: InputSettings,
    files: Files = None,
    tree: Annotated[bool, typer.Option("--tree", help="Draw each problem's solutions as one tree.")] = False,
    graph: Annotated[
        Literal["parents", "gold_parents"], typer.Option(help="The graph to draw beside the steps, if they have it.")
    ] = "parents",
    language: Annotated[
        Literal["text", "dot", "mermaid"],
        typer.Option("--format", help="dot and mermaid write the solutions' graphs, for a picture."),
    ] = "text",
    grouped: Grouped = False,
    color: Annotated[Literal["auto", "always", "never"], typer.Option(help="always suits `less -R`.")] = "auto",
) -> None:
    """Print records for people, with steps coloured by a signal, their graph, and what `filter` kept.

    Example: pprmctl show --tree tree.jsonl --color always | less -R
    """
    from pprmctl.cli.results import terminal
    from pprmctl.pipeline.grouping import by_problem
    from pprmctl.records.signals import LABELS, Signal, SignalChoice, find_signal
    from pprmctl.reports.graph_drawings import dot_lines, mermaid_lines
    from pprmctl.reports.record_views import drawing_of, render_record, render_tree, shown_steps

    if tree and language != "text":
        raise UsageError(f"--format {language} draws each solution's graph, not a problem's tree; leave out --tree")
    console = terminal(session, {"always": True, "never": False}.get(color))
    choice = SignalChoice(signal.signal, signal.threshold, LABELS, needs=("steps",), optional=True)

    def signal_of(record: "Record") -> Signal | None:
        """Records of all kinds may be mixed, so each has its own."""
        return find_signal(record, signal.signal, signal.threshold, LABELS)

    def check(record: "Record") -> None:
        if not shown_steps(record, signal_of(record), graph) and language != "text" and record.get("steps") is None:
            raise RecordError(f"--format {language} draws solutions, and the record has no `steps`")

    with session.reader(files, choice.check if tree else check, reading) as reader:
        if tree:
            for rows in by_problem(reader, grouped=grouped):
                console.print(render_tree([row.record for row in rows], choice.chosen))
        elif language == "text":
            for row in reader:
                console.print(render_record(row.record, signal_of(row.record), graph))
        else:
            drawings = (drawing_of(row.record, signal_of(row.record), graph) for row in reader)
            for line in (dot_lines if language == "dot" else mermaid_lines)(drawings):
                session.stdout.write(f"{line}\n".encode())
