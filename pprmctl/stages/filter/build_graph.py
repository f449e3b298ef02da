from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.files.reading import Reader, Source
from pprmctl.filtering.graph.edge_signals import LEXICAL, MOST_STEPS, Embedder
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.filtering.graph.parents import step_count
from pprmctl.filtering.settings import FitSettings, GraphSettings
from pprmctl.models.loadable import Borrowed, Loadable
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.provenance import sourced_fields
from pprmctl.records.signals import SIGNALS
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import grouped_option
from pprmctl.stages.stage import RecordStage


def build_graph(
    records: Input, *, method: str | None = None, output: StrPath | None = None, **settings: Any
) -> Records:
    """Find the earlier steps that each step depends on; adds parents.

    Records that have no signal go through `verify` first.

    -m names a sentence-embedding model, to compare steps in place of their words. Weights ship for
    sentence-transformers/all-MiniLM-L6-v2; any other model needs its own, from --fit.

    Example: pprmctl build-graph solutions.jsonl | pprmctl show

    `settings` takes the other flags of `pprmctl build-graph --help` as keywords. With `fit=True`, the result is the
    dictionary that the command prints.

    >>> steps = ["The boxes hold 3 * 4 = 12.", "The crates hold 7 * 8 = 56.", "Together that is 56 + 12 = 68."]
    >>> [solution] = pprmctl.build_graph([{"problem": "Count 3 boxes of 4 and 7 crates of 8.", "steps": steps}])
    >>> solution["parents"]
    [[], [], [0, 1]]
    """
    return run_stage(BuildGraphStage, records, method=method, output=output, **settings)


def named_embedder(model: ModelSettings | None) -> Loadable[Embedder | None]:
    """Returns the sentence-embedding model, if one is named. Without one, entering it gives None."""
    if model is None:
        return Borrowed(None, LEXICAL)
    from pprmctl.models.embedding import SentenceEmbedder

    return SentenceEmbedder(model)


def _lacks_signal(record: Record) -> bool:
    names = {*SIGNALS, *sourced_fields(record)} - {"parents"}
    return not any(isinstance(record.get(name), list) for name in names)


def _verified(records: list[Record]) -> list[Record]:
    """Those that have a signal stay as they are, and give no support: they may have streamed past already."""
    lacking = list(filter(_lacks_signal, records))
    count(Count.VERIFIED, len(lacking))
    if not lacking:
        return records
    from pprmctl.signals.checker import verify_solutions

    verified = iter(verify_solutions(lacking))
    return [next(verified) if _lacks_signal(record) else record for record in records]


@dataclass(kw_only=True)
class BuildGraphStage(RecordStage):
    """Adds each solution's graph, or fits the weights that build graphs."""

    name = "build-graph"
    unit = "solutions"

    graph: GraphSettings
    fitting: FitSettings
    model: ModelSettings | None
    fit: bool = option("Write weights fitted to the records' gold_parents, instead of records.", default=False)
    verify: bool = option("Run `verify` on records that have no signal.", "--verify/--no-verify", default=True)
    grouped: bool = grouped_option()

    def unused(self) -> Unused:
        yield from super().unused()
        if self.graph.method == "chain":
            yield from needing("`method='weighted'`", "fit", ModelSettings)
        if self.fit:
            yield from needing("`fit=False`", "weights", "verify", "grouped", "restart", "allow_empty")
        else:
            yield from needing("`fit=True`", FitSettings)
        if not self.verify:
            yield from needing("`verify=True`", "grouped")

    def check(self, record: Record) -> None:
        if self.graph.method != "chain" or _lacks_signal(record):  # a chain needs only the number of steps
            require(record, "steps")

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        name = self.model.model if self.model else None
        self._weights = None if self.graph.method == "chain" else read_weights(self.graph.weights, name)
        self._embedder = named_embedder(self.model)
        return [self._embedder]

    def units(self, reader: Reader) -> Iterator[list[Row]]:
        """Streams until a record needs verifying, which takes its problem's other solutions."""
        rows = iter(reader)
        for row in rows:
            if self.verify and _lacks_signal(row.record):
                yield from by_problem(chain([row], rows), grouped=self.grouped)
                return
            yield [row]

    def run(self, units: Iterable[Unit]) -> Finished:
        with self._embedder as embedder:
            builder = GraphBuilder(self._weights, embedder)

            def with_graphs(records: list[Record]) -> list[Record]:
                records = _verified(records) if self.verify else records
                if self.graph.method != "chain":
                    count(Count.CHAINED, sum(step_count(each) > MOST_STEPS for each in records), detail=MOST_STEPS)
                return list(map(builder.add_parents, records))

            yield from one_by_one(units, with_graphs)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.fit:
            return super().execute(run, sources)
        from pprmctl.filtering.graph.fitting import GoldGraph, check_fittable, fit_weights

        run.outputs.claim(self.output.output)
        if not (records := [row.record for row in self.reader(run, sources, check_fittable)]):
            raise PprmctlError("there is no solution with `gold_parents` to fit weights to")
        count(Count.READ, len(records))
        run.progress.start(len(records), "solutions")
        with named_embedder(self.model) as embedder:
            graphs = []
            for record in records:
                graphs.append(GoldGraph.of(record, embedder))
                run.progress.advance()
        weights = fit_weights(graphs, self.fitting.recall, self.model.model if self.model else LEXICAL)
        return run.outputs.write_object(self.output.output, weights.model_dump())
