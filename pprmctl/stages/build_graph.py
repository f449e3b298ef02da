import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.files.reading import Reader, Source
from pprmctl.filtering.graph.edge_signals import MOST_STEPS
from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
from pprmctl.filtering.graph.parents import step_count
from pprmctl.filtering.graph.similarity import LEXICAL, Embedder
from pprmctl.filtering.settings import FitSettings, GraphSettings
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.provenance import sourced_fields
from pprmctl.records.signals import SIGNALS
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.options import grouped_option
from pprmctl.stages.stage import RecordStage


def load_embedder(model: ModelSettings | None, wait_for_input: Callable[[], None] = lambda: None) -> Embedder | None:
    """Loads the sentence-embedding model, if one is named."""
    if model is None:
        return None
    from pprmctl.models.embedding import SentenceEmbedder

    return SentenceEmbedder(model, wait_for_input)


def _lacks_signal(record: Record) -> bool:
    names = {*SIGNALS, *sourced_fields(record)} - {"parents"}
    return not any(isinstance(record.get(name), list) for name in names)


def _verified(records: list[Record]) -> list[Record]:
    """Those that have a signal stay as they are, and give no support: they may have streamed past already."""
    lacking = list(filter(_lacks_signal, records))
    count(Count.VERIFIED, len(lacking))
    if not lacking:
        return records
    from pprmctl.signals.checks.checker import verify_solutions

    verified = iter(verify_solutions(lacking))
    return [next(verified) if _lacks_signal(record) else record for record in records]


@dataclass(kw_only=True)
class BuildGraphStage(RecordStage):
    """Find the earlier steps that each step depends on; adds parents.

    Records that have no signal go through `verify` first.

    -m names a sentence-embedding model, such as sentence-transformers/all-MiniLM-L6-v2, to compare steps in place of
    their words.

    Example: pprmctl build-graph solutions.jsonl | pprmctl show

    >>> steps = ["The boxes hold 3 * 4 = 12.", "The crates hold 7 * 8 = 56.", "Together that is 56 + 12 = 68."]
    >>> [solution] = pprmctl.build_graph([{"problem": "Count 3 boxes of 4 and 7 crates of 8.", "steps": steps}])
    >>> solution["parents"]
    [[], [], [0, 1]]
    """

    main_flags = ("--method", "--output")
    unit = "solutions"
    returns_dict_with = "fit"

    graph: GraphSettings
    fitting: FitSettings
    model: ModelSettings | None
    fit: bool = option(
        "Write weights fitted to the records' gold_parents, instead of records.", default=False, affects_result=False
    )
    verify: bool = option("Run `verify` on records that have no signal.", "--verify/--no-verify", default=True)
    grouped: bool = grouped_option()

    def unused(self) -> Unused:
        yield from super().unused()
        if self.graph.method == "chain":
            yield from needing("`method='weighted'`", "fit", ModelSettings)
        if self.fit:
            yield from needing("`fit=False`", "weights", "verify", "grouped")
        else:
            yield from needing("`fit=True`", FitSettings)
        if not self.verify:
            yield from needing("`verify=True`", "grouped")

    def check(self, record: Record) -> None:
        if self.graph.method != "chain" or _lacks_signal(record):  # a chain needs only the number of steps
            require(record, "steps")

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        name = self.model.model if self.model else None
        weights = None if self.graph.method == "chain" else read_weights(self.graph.weights, name)
        self._builder = GraphBuilder(weights, load_embedder(self.model, wait_for_input))

    def units(self, reader: Reader) -> Iterator[list[Row]]:
        """Streams until a record needs verifying, which takes its problem's other solutions."""
        rows = iter(reader)
        for row in rows:
            if self.verify and _lacks_signal(row.record):
                yield from by_problem(chain([row], rows), grouped=self.grouped)
                return
            yield [row]

    def _with_graphs(self, records: list[Record]) -> list[Record]:
        records = _verified(records) if self.verify else records
        if self.graph.method != "chain":
            count(Count.CHAINED, sum(step_count(record) > MOST_STEPS for record in records), detail=MOST_STEPS)
        return list(map(self._builder.add_parents, records))

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        yield one_by_one(self._with_graphs)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.fit:
            return super().execute(run, sources)
        from pprmctl.filtering.graph.fitting import GoldGraph, check_fittable, fit_weights

        run.outputs.claim(self.output.output)
        if not (records := [row.record for row in self.reader(run, sources, check_fittable)]):
            raise PprmctlError("there is no solution with `gold_parents` to fit weights to")
        count(Count.READ, len(records))
        embedder, graphs = load_embedder(self.model), []
        run.progress.start(len(records), "solutions")
        for record in records:
            graphs.append(GoldGraph.of(record, embedder))
            run.progress.advance()
        weights = fit_weights(graphs, self.fitting.recall, self.model.model if self.model else LEXICAL)
        return run.outputs.write_object(self.output.output, weights.model_dump())
