from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation.graph_recall import cross_validate, evaluate_graphs
from pprmctl.files.reading import Source
from pprmctl.filtering.graph.fitting import check_fittable, check_gold_graph
from pprmctl.filtering.graph.parents import checked_parents
from pprmctl.filtering.settings import FitSettings
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import was_fitted_on
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import breakdown, with_subset
from pprmctl.stages.filter.build_graph import named_embedder
from pprmctl.stages.options import by_option, plot_option
from pprmctl.stages.results import Result, ResultSettings, claim_outputs, publish
from pprmctl.stages.stage import ReadingStage

_FOLDS = 10


def eval_graph(
    records: Input, *, plot: StrPath | None = None, output: StrPath | None = None, **settings: Any
) -> Result:
    """Measure the recall and precision of dependency graphs against gold_parents.

    It counts pairs of a step and an ancestor, and gives a plain chain of steps as the baseline.

    It measures the records' `parents`, except for problems that their weights were fitted on. Without `parents`, or
    with -m, it fits weights and cross-validates by problem.

    Example: pprmctl eval graph graphs.jsonl

    `settings` takes the other flags of `pprmctl eval graph --help` as keywords.

    >>> graphs = {"parents": [[], [], [1]], "gold_parents": [[], [], [0, 1]]}
    >>> result = pprmctl.eval_graph([{"problem": "p", "steps": ["a", "b", "c"], **graphs}])
    >>> result["recall"], result["precision"]
    (0.5, 1.0)
    """
    return run_stage(EvalGraphStage, records, plot=plot, output=output, **settings)


@dataclass(kw_only=True)
class EvalGraphStage(ReadingStage[Result]):
    """Measures given graphs, or cross-validates fitted ones."""

    name = "eval graph"

    fitting: FitSettings
    model: ModelSettings | None
    shown: ResultSettings
    folds: int | None = option(
        f"Cross-validate, even if the records have `parents`. Default: {_FOLDS} without them.", default=None, at_least=2
    )
    seed: int = option("Fixes the folds.", default=0)
    by: str | None = by_option()
    plot: Path | None = plot_option()

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        claim_outputs(run, self.plot, self.shown.output)
        has_parents: set[bool] = set()

        def check(record: Record) -> None:
            check_gold_graph(record)
            parents = None if self.folds or self.model else checked_parents(record)
            if has_parents - {parents is not None}:
                raise RecordError("only some records have `parents`; run `pprmctl build-graph` on all, or use `folds=`")
            if parents is None:
                check_fittable(record)
            elif len(parents) != len(record["gold_parents"]):
                raise RecordError("fields `parents` and `gold_parents` differ in length; give one list a step in each")
            has_parents.add(parents is not None)

        if not (records := [row.record for row in self.reader(run, sources, with_subset(check, self.by))]):
            raise PprmctlError("there is no solution to evaluate")
        unseen = [each for each in records if True not in has_parents or not was_fitted_on(each, "parents")]
        fitted_on, records = len(records) - len(unseen), unseen
        if not records:
            raise PprmctlError(
                f"no solution is left to evaluate, since all {fitted_on:,} are of problems that the graphs' weights "
                f"were fitted on; use other problems, or cross-validate with `folds={_FOLDS}`"
            )
        count(Count.EVALUATED, len(records))
        count(Count.SEEN, fitted_on)
        if True in has_parents:
            if self.seed or self.fitting != FitSettings():
                raise UsageError("`recall=` and `seed=` have no effect on given `parents`; add `folds=` to fit graphs")
            result = evaluate_graphs(records)
        else:
            with named_embedder(self.model) as embedder:
                result = cross_validate(records, self.folds or _FOLDS, self.fitting.recall, self.seed, embedder)
        if self.plot:
            from pprmctl.reports.plots import plot_graphs

            plot_graphs(result, self.plot)
        return publish(run, self, self.shown, result | {"fitted_on": fitted_on} | breakdown(self.by))
