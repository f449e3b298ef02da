import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pprmctl.errors import RecordError, UsageError
from pprmctl.files.reading import Source
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.records.signals import LABELS, Signal, SignalChoice, find_signal
from pprmctl.reports.graph_drawings import dot_lines, mermaid_lines
from pprmctl.reports.record_views import drawing_of, render_record, render_tree, shown_steps
from pprmctl.reports.terminal import console_on
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.calls import Input, run_stage
from pprmctl.stages.options import SignalSettings, grouped_option
from pprmctl.stages.stage import ReadingStage


def show(
    records: Input, *, signal: str | None = None, tree: bool | None = None, limit: int | None = None, **settings: Any
) -> str:
    """Print records on a terminal, with each step coloured by a signal.

    It also draws dependency graphs and trees, and marks what `filter` kept.

    Example: pprmctl show --tree tree.jsonl --color always | less -R

    `settings` takes the other flags of `pprmctl show --help` as keywords.

    >>> text = pprmctl.show([{"id": "sum", "problem": "1+2", "steps": ["1+2=4"], "step_scores": [0.1]}])
    >>> print(text.strip())
    sum  step_scores
    1+2
    0 ✗ 0.10 1+2=4
    """
    return run_stage(ShowStage, records, signal=signal, tree=tree, limit=limit, **settings)


def _counted(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        count(Count.READ)
        yield row


@dataclass(kw_only=True)
class ShowStage(ReadingStage[str]):
    """Renders each record, or each tree."""

    name = "show"

    signal: SignalSettings
    tree: bool = option("Draw each problem's solutions as one tree.", default=False)
    graph: Literal["parents", "gold_parents"] = option(
        "The graph to draw beside the steps, if they have it.", default="parents"
    )
    format: Literal["text", "dot", "mermaid"] = option(
        "dot and mermaid write the solutions' graphs, for a picture.", default="text"
    )
    grouped: bool = grouped_option()
    color: Literal["auto", "always", "never"] = option("always suits `less -R`.", default="auto")

    def unused(self) -> Unused:
        yield from super().unused()
        yield from needing("`tree=False`", "graph") if self.tree else needing("`tree=True`", "grouped")
        if self.format != "text":
            yield from needing("`format='text'`", "color")

    def _signal_of(self, record: Record) -> Signal | None:
        """Records of all kinds may be mixed, so each has its own."""
        return find_signal(record, self.signal.signal, self.signal.threshold, LABELS)

    def check(self, record: Record) -> None:
        steps = shown_steps(record, self._signal_of(record), self.graph)
        if not steps and self.format != "text" and record.get("steps") is None:
            raise RecordError(f"`format={self.format!r}` draws solutions, and the record has no `steps`")

    def execute(self, run: Run, sources: Sequence[Source]) -> str:
        if self.tree and self.format != "text":
            raise UsageError(
                f"`format={self.format!r}` draws each solution's graph, not a problem's tree; leave out `tree=True`"
            )
        returned = io.BytesIO()
        stream = run.outputs.stdout or returned
        console = console_on(stream, {"always": True, "never": False}.get(self.color))
        choice = SignalChoice(self.signal.signal, self.signal.threshold, LABELS, needs=("steps",), optional=True)
        reader = _counted(self.reader(run, sources, choice.check if self.tree else None))
        if self.tree:
            for rows in by_problem(reader, grouped=self.grouped):
                console.print(render_tree([row.record for row in rows], choice.chosen))
        elif self.format == "text":
            for row in reader:
                console.print(render_record(row.record, self._signal_of(row.record), self.graph))
        else:
            drawings = (drawing_of(row.record, self._signal_of(row.record), self.graph) for row in reader)
            for line in (dot_lines if self.format == "dot" else mermaid_lines)(drawings):
                stream.write(f"{line}\n".encode())
        return returned.getvalue().decode()
