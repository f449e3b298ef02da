from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Files, Grouped
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.filtering.settings import FitSettings, GraphSettings
from pprmctl.models.settings import ModelSettings

if TYPE_CHECKING:
    from pprmctl.filtering.graph.similarity import Embedder
    from pprmctl.records.fields import Record, Row


def load_embedder(model: ModelSettings | None, wait_for_input: Callable[[], None] = lambda: None) -> "Embedder | None":
    if model is None:
        return None
    from pprmctl.models.embedding import SentenceEmbedder

    return SentenceEmbedder(model, wait_for_input)


def _fit(
    session: Session,
    files: list[str] | None,
    fitting: FitSettings,
    model: ModelSettings | None,
    reading: InputSettings,
    output: OutputSettings,
) -> None:
    from pprmctl.files.versioned import as_json
    from pprmctl.filtering.graph.fitting import GoldGraph, check_fittable, fit_weights
    from pprmctl.filtering.graph.similarity import LEXICAL

    session.will_write(output.output)
    with session.reader(files, check_fittable, reading) as reader:
        records = [row.record for row in reader]
    if not records:
        raise PprmctlError("there is no solution with `gold_parents` to fit weights to")
    session.tally["read"] = len(records)
    embedder, graphs = load_embedder(model), []
    session.progress.start(len(records), "solutions")
    for record in records:
        graphs.append(GoldGraph.of(record, embedder))
        session.progress.advance()
    weights = fit_weights(graphs, fitting.recall, model.model if model else LEXICAL)
    with session.whole_output(output.output) as stream:
        stream.write(as_json(weights))


def _lacks_signal(record: "Record") -> bool:
    """A signal renamed with --as shows in `sources`."""
    from pprmctl.records.signals import SIGNALS

    names = {*SIGNALS, *(record.get("sources") or ())} - {"parents"}
    return not any(isinstance(record.get(name), list) for name in names)


def _groups(rows: Iterable["Row"], *, verify: bool, grouped: bool) -> Iterator[list["Row"]]:
    """Streams until a record needs verifying, which takes its problem's other solutions."""
    from pprmctl.pipeline.grouping import by_problem

    rows = iter(rows)
    for row in rows:
        if verify and _lacks_signal(row.record):
            yield from by_problem(chain([row], rows), grouped=grouped)
            return
        yield [row]


def _verified(records: list["Record"]) -> list["Record"]:
    """Those that have a signal stay as they are, and give no support: they may have streamed past already."""
    lacking = [record for record in records if _lacks_signal(record)]
    if not lacking:
        return records
    from pprmctl.signals.checks.consistency import verify_solutions

    verified = iter(verify_solutions(lacking))
    return [next(verified) if _lacks_signal(record) else record for record in records]


def build_graph(
    session: Session,
    graph: GraphSettings,
    fitting: FitSettings,
    model: ModelSettings | None,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    fit: Annotated[
        bool, typer.Option("--fit", help="Write weights fitted to the records' gold_parents, instead of records.")
    ] = False,
    verify: Annotated[bool, typer.Option(help="Run `verify` on records that have no signal.")] = True,
    grouped: Grouped = False,
) -> None:
    """Find the earlier steps that each step needs; adds parents, and verifies records that have no signal.

    -m names a sentence-embedding model, such as sentence-transformers/all-MiniLM-L6-v2, to compare steps in place of
    their words.

    Example: pprmctl build-graph solutions.jsonl | pprmctl show
    """
    from pprmctl.filtering.graph.edge_signals import MOST_STEPS
    from pprmctl.filtering.graph.edge_weights import GraphBuilder, read_weights
    from pprmctl.filtering.graph.parents import step_count
    from pprmctl.records.fields import require

    if graph.method == "chain" and (fit or model):
        raise UsageError(f"--method chain has no weights and needs no model; leave out {'--fit' if fit else '-m'}")
    if fit and graph.weights:
        raise UsageError("--fit makes weights and --weights reads them; write the new ones with -o")
    if fit:
        _fit(session, files, fitting, model, reading, output)
        return
    if fitting != FitSettings():
        raise UsageError("--recall is for fitting weights; add --fit")
    weights = None if graph.method == "chain" else read_weights(graph.weights, model.model if model else None)

    def check(record: "Record") -> None:
        if weights or _lacks_signal(record):  # a chain needs only the number of steps
            require(record, "steps")

    reader = session.reader(files, check, reading)
    with session.stage(reader, output, graph, *filter(None, [model]), verify=verify) as stage:
        builder = GraphBuilder(weights, load_embedder(model, reader.spool))
        for task in stage.tasks(_groups(reader, verify=verify, grouped=grouped), "problems") or ():
            session.tally["verified"] += verify and sum(map(_lacks_signal, task.records))
            too_long = sum(step_count(record) > MOST_STEPS for record in task.records) if weights else 0
            session.tally[f"chained for having over {MOST_STEPS} steps"] += too_long
            stage.finish(task, list(map(builder.add_parents, _verified(task.records) if verify else task.records)))
