"""Dependency graphs for people: lanes beside the steps on a terminal, and DOT or Mermaid for a picture."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pprmctl.filtering.graph.parents import Parents, indirect_ancestors
from pprmctl.reports.terminal import printable

_MAX_LANES = 10
_LABEL_WIDTH = 48
# Where a parent's lane meets the line to a step: at its left end, on the way, at its right end.
_CONTINUES, _ENDS = "├┼┤", "╰┴╯"
_FILLS = {"green": "#d9f2dd", "red": "#fadbd8", "": "#f2f2f2"}
# Mermaid reads `direction LR` as a statement even inside quotes.
_MERMAID_SYNTAX = re.compile(r"[^\w .,=+\-/?()\x80-\U0010ffff]|_|d(?=irection)")


@dataclass(frozen=True, slots=True)
class ShownStep:
    """A step as it is drawn: its text, rating, failed check and filtering outcome."""

    number: int
    text: str
    # Such as "✓ 0.90", and the colour that goes with it.
    rating: str = ""
    colour: str = ""
    # Why its check failed, or else why the filter dropped it.
    failure: str | None = None
    # None before filtering.
    kept: bool | None = None
    # What came back after an agent's turn.
    observation: str | None = None

    @property
    def filter_status(self) -> str:
        """The filtering outcome as a word: "kept", "dropped", or "" before filtering."""
        return "" if self.kept is None else "kept" if self.kept else "dropped"


@dataclass(frozen=True, slots=True)
class Drawing:
    """One solution's dependency graph, ready to draw."""

    title: str
    steps: list[ShownStep]
    parents: Parents


def _lane_row(lanes: list[int | None], needed: set[int], ending: set[int], own: int) -> str:
    joined = [own, *(lane for lane, holder in enumerate(lanes) if holder in needed)]
    left, right, row = min(joined), max(joined), ""
    for lane, holder in enumerate(lanes):
        line = "─" if left <= lane < right else " "
        if lane == own:
            row += "●"
        elif holder in needed:
            row += (_ENDS if holder in ending else _CONTINUES)[0 if lane == left else 2 if lane == right else 1]
        else:
            row += line if holder is None else "│"
        row += line
    return row


def lane_rows(parents: Parents) -> list[tuple[str, str]]:
    """Draws the graph as `git log --graph` does; returns each step's margin for its first line and for the rest.

    A step holds a lane until its last child. Transitive edges are left out; a graph too wide to read gets no lanes.
    """
    edges = [set(needed) - implied for needed, implied in zip(parents, indirect_ancestors(parents), strict=True)]
    last_use = {parent: step for step, needed in enumerate(edges) for parent in needed}
    lanes: list[int | None] = []
    rows, own = [], -1
    for step, needed in enumerate(edges):
        ending = {parent for parent in needed if last_use[parent] == step}
        inherited = [lane for lane, holder in enumerate(lanes) if holder in ending]
        # Right under the step before, it would seem to need it.
        free = [lane for lane, holder in enumerate(lanes) if holder is None and lane != own]
        own = next(iter(inherited + free), len(lanes))
        if own == _MAX_LANES:
            return [("", "")] * len(parents)
        lanes += [None] * (own + 1 - len(lanes))
        first = _lane_row(lanes, needed, ending, own)
        lanes = [None if holder in ending else holder for holder in lanes]
        lanes[own] = step if step in last_use else None
        rows.append((first, "".join("  " if holder is None else "│ " for holder in lanes)))
    return [(first.ljust(2 * len(lanes)), others.ljust(2 * len(lanes))) for first, others in rows]


def _wrapped(text: str) -> list[str]:
    return [line for paragraph in printable(text).splitlines() for line in textwrap.wrap(paragraph, _LABEL_WIDTH)]


def _label(step: ShownStep) -> list[str]:
    heading = "  ".join(filter(None, (str(step.number), step.rating, step.filter_status)))
    return [heading, *_wrapped(step.text), *_wrapped(f"✗ {step.failure}" if step.failure else "")]


def _dot_text(lines: list[str]) -> str:
    """A string a line, since Graphviz limits the length of each. It reads HTML's entities even in plain labels."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines or [""])
    return " + ".join(f'"{line}\\l"' for line in escaped)


def dot_lines(drawings: Iterable[Drawing]) -> Iterator[str]:
    """Yields the lines of one Graphviz DOT graph, with a cluster for each solution."""
    yield "digraph {"
    yield '  graph [fontname=Helvetica]; node [shape=box, style="filled,rounded", fontname=Helvetica]'
    for index, drawing in enumerate(drawings):
        yield f"  subgraph cluster_{index} {{"
        yield f"    label={_dot_text(_wrapped(drawing.title))}"
        for step, needed in zip(drawing.steps, drawing.parents, strict=True):
            name = f"s{index}_{step.number}"
            dropped = ', style="filled,rounded,dashed", fontcolor=gray40' if step.kept is False else ""
            yield f'    {name} [label={_dot_text(_label(step))}, fillcolor="{_FILLS[step.colour]}"{dropped}]'
            yield from (f"    s{index}_{parent} -> {name}" for parent in needed)
        yield "  }"
    yield "}"


def _mermaid_text(lines: list[str]) -> str:
    return (
        '"' + "<br>".join(_MERMAID_SYNTAX.sub(lambda mark: f"#{ord(mark[0])};", line) for line in lines or [" "]) + '"'
    )


def mermaid_lines(drawings: Iterable[Drawing]) -> Iterator[str]:
    """Yields the lines of one Mermaid flowchart, with a subgraph for each solution."""
    yield "flowchart TD"
    for index, drawing in enumerate(drawings):
        yield f"  subgraph g{index} [{_mermaid_text(_wrapped(drawing.title))}]"
        for step, needed in zip(drawing.steps, drawing.parents, strict=True):
            name = f"s{index}_{step.number}"
            dropped = ",stroke-dasharray:4,color:#666" if step.kept is False else ",color:#000"
            yield f"    {name}[{_mermaid_text(_label(step))}]"
            yield f"    style {name} fill:{_FILLS[step.colour]}{dropped}"
            yield from (f"    s{index}_{parent} --> {name}" for parent in needed)
        yield "  end"
