from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Files, Plot, ResultSettings
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.settings import InputSettings
from pprmctl.filtering.settings import FitSettings
from pprmctl.models.settings import ModelSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record

_FOLDS = 10


def eval_graph(
    session: Session,
    fitting: FitSettings,
    model: ModelSettings | None,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    folds: Annotated[
        int | None,
        typer.Option(
            min=2, help=f"Cross-validate, even if the records have `parents`. Default: {_FOLDS} without them."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the folds.")] = 0,
    plot: Plot = None,
) -> None:
    """Recall and precision of dependency graphs against gold_parents, over ancestor pairs, beside the chain's.

    It measures the records' `parents`. Without them, or with -m, it fits weights and cross-validates by problem.

    Example: pprmctl eval graph graphs.jsonl
    """
    from pprmctl.cli.build_graph import load_embedder
    from pprmctl.cli.results import print_result
    from pprmctl.evaluation.graph_recall import cross_validate, evaluate_graphs
    from pprmctl.filtering.graph.fitting import check_fittable, check_gold_graph
    from pprmctl.filtering.graph.parents import checked_parents
    from pprmctl.reports.filter_tables import graph_reports

    has_parents: set[bool] = set()

    def check(record: "Record") -> None:
        check_gold_graph(record)
        parents = None if folds or model else checked_parents(record)
        if has_parents - {parents is not None}:
            raise RecordError("only some records have `parents`; run `pprmctl build-graph` on all, or use --folds")
        if parents is None:
            check_fittable(record)
        elif len(parents) != len(record["gold_parents"]):
            raise RecordError("fields `parents` and `gold_parents` differ in length; give one list a step in each")
        has_parents.add(parents is not None)

    session.will_write(shown.output, plot)
    with session.reader(files, check, reading) as reader:
        records = [row.record for row in reader]
    if not records:
        raise PprmctlError("there is no solution to evaluate")
    session.tally["evaluated"] = len(records)
    if True in has_parents:
        result = evaluate_graphs(records)
    else:
        result = cross_validate(records, folds or _FOLDS, fitting.recall, seed, load_embedder(model))
    print_result(session, result, graph_reports, shown)
    if plot:
        from pprmctl.reports.filter_plots import plot_graphs

        plot_graphs(result, plot)
