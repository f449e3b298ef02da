"""Records for people: steps coloured by a signal, pairs, and a problem's tree."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from pprmctl.display.text import printable
from pprmctl.records.fields import Record, is_pair, is_solution, problem_id
from pprmctl.records.signals import Signal, first_error
from pprmctl.records.tree import Steps, rated_states

_VERDICTS = {True: ("correct", "green"), False: ("wrong", "red"), None: ("ungraded", "yellow")}


def _rating(value: float | None, signal: Signal | None) -> tuple[str, str]:
    """A mark as well as a colour, for pipes and for readers who cannot tell red from green."""
    if value is None or signal is None:
        return "", ""
    return (f"✓ {value:.2f}", "green") if signal.is_good(value) else (f"✗ {value:.2f}", "red")


def _grid(rows: Sequence[tuple[str, str, str, str]]) -> Table:
    """Each row is a step's number, rating, style and text."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(justify="right", style="dim", no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for number, rating, style, step in rows:
        grid.add_row(number, Text(rating, style), Text(printable(step), style))
    return grid


def _heading(name: object, record: Record, signal: Signal | None) -> Text:
    heading = Text.assemble((printable(name), "bold cyan"), (f"  {printable(signal.field)}" if signal else "", "dim"))
    if record.get("problem"):
        heading.append("\n" + printable(record["problem"]), "bold")
    return heading


def _footer(record: Record) -> Text:
    parts = []
    if "correct" in record:
        answer = "no answer" if record.get("final_answer", "") is None else f"answer {record.get('final_answer', '')}"
        verdict, style = _VERDICTS[record["correct"]]
        parts.append(Text(f"{printable(answer).strip()}: {verdict}", style))
    if record.get("answer"):
        parts.append(Text(f"gold {printable(record['answer'])}"))
    if (label := first_error(record)) is not None:
        parts.append(Text("labelled sound" if label < 0 else f"labelled wrong at step {label}"))
    return Text("; ").join(parts)


def _pair_rows(pair: Record) -> list[tuple[str, str, str, str]]:
    chosen, rejected = pair.get("chosen") or [], pair.get("rejected") or []
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    rows = [(str(index), "", "", step) for index, step in enumerate(chosen[:shared])]
    for side, steps, style in (("chosen", chosen, "green"), ("rejected", rejected, "red")):
        value = pair.get(f"{side}_value")
        for index in range(shared, len(steps)):
            rating = f" {value:.2f}" if value is not None and index == len(steps) - 1 else ""
            rows.append((str(index), side + rating, style, steps[index]))
    return rows


def render_record(record: Record, signal: Signal | None) -> RenderableType:
    rows = []
    if is_pair(record):
        rows, signal = _pair_rows(record), None
    elif is_solution(record) or signal:
        values = signal.values(record) if signal else [None] * len(record["steps"])
        for index, (step, value) in enumerate(zip(record.get("steps") or [""] * len(values), values, strict=True)):
            rows.append((str(index), *_rating(value, signal), step))
    footer = _footer(record)
    heading = _heading(record["id"], record, signal)
    return Group(heading, *([_grid(rows)] if rows else []), *([footer] if footer else []), Text())


def render_tree(solutions: list[Record], signal: Signal | None) -> RenderableType:
    """Each distinct prefix once. A run of steps without a fork stays at one level, so deep trees fit the screen."""
    states = rated_states(solutions, signal) if signal else {}
    children: dict[Steps, dict[Steps, None]] = {}
    for steps in sorted(tuple(record["steps"]) for record in solutions):
        for depth in range(len(steps)):
            children.setdefault(steps[:depth], {})[steps[: depth + 1]] = None
    root = Tree(_heading(problem_id(solutions[0]), solutions[0], signal), guide_style="dim")
    forks: list[tuple[Steps, Tree]] = [((), root)]
    while forks:
        fork, parent = forks.pop()
        for child in children.get(fork, ()):
            run = [child]
            while len(children.get(run[-1], ())) == 1:
                run += children[run[-1]]
            values = (states[steps].value if steps in states else None for steps in run)
            rows = [(str(len(s) - 1), *_rating(value, signal), s[-1]) for s, value in zip(run, values, strict=True)]
            forks.append((run[-1], parent.add(_grid(rows))))
    return Group(root, Text())
