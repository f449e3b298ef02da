"""A result as a titled table with notes, for a terminal or as Markdown."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from pprmctl.reports.terminal import printable

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Figure:
    """A number, and its interval in a quieter style."""

    value: str
    spread: str = ""
    # The share that `value` rounds, if it is one.
    number: float | None = field(default=None, compare=False)


Cell = str | Figure
# What an evaluation returns, and saves as JSON.
Result = dict[str, Any]


@dataclass
class Report:
    """A titled table whose first column names the rows, with notes below it; notes that are None are left out."""

    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str | None] = field(default_factory=list)
    # Whether the other columns hold numbers, and so align on the right.
    numeric: bool = True


# Builds the tables of a result.
Tables = Callable[[Result], list[Report]]


def runs_of(result: Result) -> list[Result]:
    """Returns the runs of a comparison, or else the result itself as its only run."""
    return list(result.get("runs", [result]))


def rate(result: Result | None, key: str) -> Figure:
    """Formats `result[key]` as a percentage with the interval `result[key + "_interval"]`, or "-" if missing."""
    if result is None or result.get(key) is None:
        return Figure("-")
    interval = result.get(f"{key}_interval")
    spread = f"({100 * interval[0]:.0f}-{100 * interval[1]:.0f})" if interval else ""
    return Figure(f"{100 * result[key]:.1f}", spread, result[key])


def _table(report: Report, separator: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
    for index, heading in enumerate(report.columns):
        numeric = bool(index) and report.numeric
        table.add_column(Text(printable(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in report.rows:
        cells = (Figure(cell) if isinstance(cell, str) else cell for cell in row)
        table.add_row(
            *(Text.assemble(printable(c.value), (separator + c.spread if c.spread else "", "dim")) for c in cells)
        )
    return table


@dataclass(frozen=True)
class _Fitted:
    """Where the table is too wide, every interval goes under its figure."""

    report: Report

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = _table(self.report, " ")
        fits = console.measure(table, options=options.update_width(10_000)).maximum <= options.max_width
        yield table if fits else _table(self.report, "\n")


def for_terminal(report: Report) -> RenderableType:
    """Renders a report for Rich, moving intervals under their numbers if the table is too wide."""
    notes = "\n".join(filter(None, report.notes))
    return Group(Text(printable(report.title), "bold"), _Fitted(report), Text(printable(notes), "dim"))


def _escaped(cell: Cell) -> str:
    text = cell if isinstance(cell, str) else f"{cell.value} {cell.spread}"
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))


def as_markdown(report: Report) -> str:
    """Renders a report as Markdown: a bold title, a table and a list of notes."""

    def line(cells: list[Any]) -> str:
        return f"| {' | '.join(map(_escaped, cells))} |"

    table = [
        line(report.columns),
        "|---|" + ("--:|" if report.numeric else "---|") * (len(report.columns) - 1),
        *map(line, report.rows),
    ]
    notes = [f"- {_escaped(note)}" for note in report.notes if note]
    return "\n".join([f"**{_escaped(report.title)}**", "", *table, *([""] if notes else []), *notes, ""])
