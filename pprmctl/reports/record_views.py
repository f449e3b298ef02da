"""Records for people: steps coloured by a signal and joined by their graph, pairs, and a problem's tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from pprmctl.errors import RecordError
from pprmctl.filtering.graph.parents import Parents, chain, checked_parents
from pprmctl.records.fields import Record, Steps, is_pair, problem_id
from pprmctl.records.observations import is_run, observations_of, path_fields, path_of, shortened
from pprmctl.records.provenance import related_field
from pprmctl.records.signals import Signal, first_error
from pprmctl.records.tree import shown_ratings
from pprmctl.reports.graph_drawings import Drawing, ShownStep, lane_rows
from pprmctl.reports.terminal import printable

_VERDICTS = {True: ("correct", "green"), False: ("wrong", "red"), None: ("ungraded", "yellow")}
_MARKS = {True: ("✓", "green"), False: ("✗", "red"), None: ("?", "")}
_NARROWEST_TEXT = 12
# The characters of an observation, and of a run's problem with its system prompt, that a terminal is shown.
_OF_AN_OBSERVATION, _OF_A_RUNS_PROBLEM = 240, 1200


def _rating(value: float | None, is_good: bool | None) -> tuple[str, str]:
    """A mark as well as a colour, for pipes and for readers who cannot tell red from green."""
    mark, colour = _MARKS[is_good]
    if value is None:
        return "" if is_good is None else mark, colour
    return f"{mark} {value:.2f}", colour


def _by_step(reasons: object) -> dict[int, str]:
    return {step: str(reason) for step, reason in enumerate(reasons) if reason} if isinstance(reasons, list) else {}


def _failures(record: Record, signal: Signal | None) -> dict[int, str]:
    failures = (signal and record.get(related_field(signal.field, "failures"))) or record.get("step_failures")
    return _by_step(failures)


def shown_steps(record: Record, signal: Signal | None, graph: str = "parents") -> list[ShownStep]:
    """Prepares a solution's steps for display. Kept ones read as in `filtered`, where numbers may be masked."""
    values = list(map(_rating, signal.soft_values(record), signal.marks(record))) if signal else []
    parents = checked_parents(record, graph)
    texts = dict(enumerate(record.get("steps") or ()))
    count = max(len(texts), len(values), len(parents or ()))
    if parents is not None and len(parents) < count:
        raise RecordError(f"field `{graph}` has {len(parents)} lists for {count} steps; give one list a step")
    kept, failures = record.get("kept"), _by_step(record.get("drop_reasons")) | _failures(record, signal)
    observations = dict(enumerate(observations_of(record)))
    if texts and kept and max(kept) >= count:
        raise RecordError(f"field `kept` has step {max(kept)} of {count}; steps count from 0")
    if kept and len(kept) == len(record.get("filtered") or ()):
        texts.update(zip(kept, record["filtered"], strict=True))
    return [
        ShownStep(
            step,
            texts.get(step, ""),
            *(values[step] if step < len(values) else ("", "")),
            failure=failures.get(step),
            kept=None if kept is None else step in kept,
            observation=observations.get(step),
        )
        for step in range(count)
    ]


def _text(step: ShownStep) -> Text:
    return Text.assemble((printable(step.text), f"dim {step.colour}" if step.kept is False else step.colour))


def _below(step: ShownStep) -> Text:
    """What failed in a step, and what came back after it."""
    lines = [] if step.observation is None else shortened(step.observation, _OF_AN_OBSERVATION).splitlines() or [""]
    return Text.assemble(
        (f"\n↳ {printable(step.failure)}" if step.failure else "", "bold red"),
        *((f"\n> {printable(line)}", "not bold dim default") for line in lines),
    )


def _marks(steps: Sequence[ShownStep]) -> list[Text]:
    """Each step's rating, and whether it was kept, in columns."""
    rating_width, status_width = max(len(step.rating) for step in steps), max(len(step.filter_status) for step in steps)
    return [
        Text.assemble(
            (step.rating.ljust(rating_width + bool(rating_width and status_width)), step.colour),
            (step.filter_status.ljust(status_width), "bold" if step.kept else "dim"),
        )
        for step in steps
    ]


def _grid(steps: Sequence[ShownStep]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(justify="right", style="dim", no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for step, marks in zip(steps, _marks(steps), strict=True):
        grid.add_row(str(step.number), marks, _text(step) + _below(step))
    return grid


@dataclass(frozen=True)
class _StepsInLanes:
    """A table cannot carry a lane past a step whose text wraps, so this lays out its own lines."""

    steps: list[ShownStep]
    parents: Parents

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        digits = len(str(len(self.steps) - 1))
        rows = zip(self.steps, _marks(self.steps), self.parents, lane_rows(self.parents), strict=True)
        for step, marks, needed, lanes in rows:
            margin = Text.assemble(
                (lanes[0], "cyan"), (f"{step.number:>{digits}} ", "dim"), marks, " " if marks else ""
            )
            arrow = f"  ←{','.join(map(str, needed))}" if needed else ""
            body = Text.assemble(_text(step), (arrow, "dim cyan"), _below(step))
            for line in body.wrap(console, max(options.max_width - len(margin), _NARROWEST_TEXT), overflow="fold"):
                line.rstrip()
                yield margin + line
                margin = Text.assemble((lanes[1].ljust(len(margin)), "cyan"))


def _heading(name: object, record: Record, signal: Signal | None) -> Text:
    heading = Text.assemble((printable(name), "bold cyan"), (f"  {printable(signal.field)}" if signal else "", "dim"))
    if problem := record.get("problem"):
        heading.append("\n" + printable(shortened(problem, _OF_A_RUNS_PROBLEM) if is_run(record) else problem), "bold")
    return heading


def _footer(record: Record, steps: Sequence[ShownStep]) -> Text:
    parts = []
    if any(step.kept is not None for step in steps):
        parts.append(Text(f"kept {sum(bool(step.kept) for step in steps)} of {len(steps)} steps"))
    if "correct" in record:
        answer = "no answer" if record.get("final_answer", "") is None else f"answer {record.get('final_answer', '')}"
        verdict, style = _VERDICTS[record["correct"]]
        answer = "outcome" if is_run(record) and record.get("final_answer") is None else answer
        parts.append(Text(f"{printable(answer).strip()}: {verdict}", style))
    if record.get("answer"):
        parts.append(Text(f"gold {printable(record['answer'])}"))
    if (label := first_error(record)) is not None:
        parts.append(Text("labelled sound" if label < 0 else f"labelled wrong at step {label}"))
    error, probability = record.get("first_error"), record.get("first_error_probability")
    if isinstance(error, int) and isinstance(probability, int | float):
        verdict = "no error" if error < 0 else f"first error at step {error}"
        parts.append(Text(f"{verdict}, with probability {probability:.2f}"))
    return Text("; ").join(parts)


def _pair_rows(pair: Record) -> list[ShownStep]:
    def rows_of(side: str) -> list[ShownStep]:
        turns = enumerate(zip(pair.get(side) or (), observations_of(pair, side), strict=True))
        return [ShownStep(index, step, observation=observation) for index, (step, observation) in turns]

    chosen, rejected, shared = rows_of("chosen"), rows_of("rejected"), 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    rows = chosen[:shared]
    for side, steps, style in (("chosen", chosen, "green"), ("rejected", rejected, "red")):
        value = pair.get(f"{side}_value")
        for step in steps[shared:]:
            rating = f" {value:.2f}" if value is not None and step is steps[-1] else ""
            rows.append(replace(step, rating=side + rating, colour=style))
    return rows


def render_record(record: Record, signal: Signal | None, graph: str = "parents") -> RenderableType:
    """Lays out a solution, a pair or a problem for the terminal. `graph` is the field with the steps' parents."""
    if is_pair(record):
        steps, signal, parents = _pair_rows(record), None, None
    else:
        steps, parents = shown_steps(record, signal, graph), record.get(graph)
    body = [_StepsInLanes(steps, parents) if parents else _grid(steps)] if steps else []
    footer = _footer(record, steps)
    return Group(_heading(record["id"], record, signal), *body, *([footer] if footer else []), Text())


def drawing_of(record: Record, signal: Signal | None, graph: str = "parents") -> Drawing:
    """Prepares a solution for DOT or Mermaid. One without a graph is a chain, as it is to the filter."""
    steps = shown_steps(record, signal, graph)
    return Drawing(str(record["id"]), steps, record.get(graph) or chain(len(steps)))


def render_tree(solutions: list[Record], signal: Signal | None) -> RenderableType:
    """Draws one problem's solutions as a tree. Steps without a fork stay at one level, so that deep trees fit."""
    ratings = shown_ratings(solutions, signal) if signal else {}

    def rating(steps: Steps) -> tuple[str, str]:
        return _rating(*ratings.get(steps, (None, None)))

    failures = {
        path_of(record)[: step + 1]: reason
        for record in solutions
        for step, reason in _failures(record, signal).items()
    }
    children: dict[Steps, dict[Steps, None]] = {}
    for steps in sorted(map(path_of, solutions)):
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
            texts = path_fields(run[-1])["steps"]
            rows = [ShownStep(len(each) - 1, texts[len(each) - 1], *rating(each), failures.get(each)) for each in run]
            forks.append((run[-1], parent.add(_grid(rows))))
    return Group(root, Text())
