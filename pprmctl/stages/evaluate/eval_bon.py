from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.evaluation.best_of_n import BestOfN
from pprmctl.evaluation.resampling import Evaluation, side_by_side
from pprmctl.files.reading import Source
from pprmctl.models.loadable import Borrowed, Loadable
from pprmctl.models.settings import LoadingSettings
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, require
from pprmctl.records.signals import COMBINED, REWARDS, Aggregate, Signal, SignalChoice
from pprmctl.settings import Unused, name_of, needing, option
from pprmctl.signals.combining.combination import Part, check_weight_count, with_combination
from pprmctl.signals.comparer import Comparer
from pprmctl.signals.rater_settings import ExtraRunSettings
from pprmctl.solving.settings import sureness_option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import ComparisonSettings, breakdown, named_runs, publish_runs, whole_and_groups
from pprmctl.stages.options import by_option, grouped_option, plot_option, signals_option, truth_option
from pprmctl.stages.results import Result, claim_outputs
from pprmctl.stages.stage import ReadingStage
from pprmctl.tasks.grading import RunGrader, check_gradable
from pprmctl.tasks.settings import GraderSettings


def eval_bon(
    records: Input,
    *,
    signal: str | Sequence[str] | None = None,
    aggregate: str | None = None,
    by: str | None = None,
    plot: StrPath | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure the accuracy of the best of n solutions, and of votes among them.

    It also replays `sample --until-sure` on the solutions, to show what that would save.

    A signal that has seen the gold answer, such as that of rollouts, never ranks.

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl eval bon --plot best-of-n.png

    `settings` takes the other flags of `pprmctl eval bon --help` as keywords.

    >>> right = {"problem": "1+2", "answer": "3", "steps": ["It is 3."], "step_scores": [0.9]}
    >>> wrong = {"problem": "1+2", "answer": "3", "steps": ["It is 4."], "step_scores": [0.2]}
    >>> [(row["n"], row["best"]) for row in pprmctl.eval_bon([right, wrong])["results"]]
    [(1, 0.5), (2, 1.0)]
    """
    return run_stage(
        EvalBonStage, records, signal=signal, aggregate=aggregate, by=by, plot=plot, output=output, **settings
    )


@dataclass(kw_only=True)
class EvalBonStage(ReadingStage[Result]):
    """Ranks each problem's solutions by each signal."""

    name = "eval bon"

    grading: GraderSettings
    combining: ExtraRunSettings
    loading: LoadingSettings
    shown: ComparisonSettings
    signal: tuple[str, ...] = signals_option()
    comparer: Any = option(
        "Pick the best by comparing solutions in pairs: with PairRM, such as llm-blender/PairRM-hf, or with your own "
        "pprmctl.Comparer as FILE.py:OBJECT. Beside --signal it is a run of its own.",
        default=None,
        metavar="MODEL",
    )
    aggregate: Aggregate = option("How a solution's step scores become one.", default="min")
    sureness: float = sureness_option("In the replay of `sample --until-sure`")
    truth: str = truth_option()
    grouped: bool = grouped_option()
    by: str | None = by_option()
    plot: Path | None = plot_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.combining.combine and len(set(self.signal)) < 2:
            raise UsageError("`combine=True` needs several signals; name each with `signal=`")
        self.image_use = None if self.comparer is None else "unseen"
        self._weights = self.combining.read()
        check_weight_count(self._weights, len(set(self.signal)))

    def unused(self) -> Unused:
        yield from super().unused()
        yield from needing("weights to fall back on, which only `eval processbench` and `eval prmbench` fit", "lowest")
        if self.comparer is None:
            yield from needing("`comparer=`", LoadingSettings)
        elif not self.signal:
            yield from needing("`signal=`", "aggregate")

    def _combined(self, record: Record) -> Record:
        parts = [Part.of(record, field) for field in dict.fromkeys(self.signal)]
        return with_combination(record, parts, self._weights)

    def _evaluations(self, run: Run, sources: Sequence[Source]) -> list[tuple[str, Evaluation]]:
        comparing: Loadable[Comparer | None] = Borrowed(None, "")
        if self.comparer is not None:
            from pprmctl.signals.lookup import named_comparer

            comparing = named_comparer(self.comparer, self.loading)
        fields = self.signal or ([""] if self.comparer is None else [])  # "" is whichever signal the records have
        choices = {
            field: SignalChoice(field or None, None, REWARDS, optional=True, uses_threshold=False, ranks=True)
            for field in fields
        }

        def check(record: Record) -> None:
            check_gradable(record, self.truth, self.task)
            if self.comparer is not None:
                require(record, "problem", "steps")
            for choice in choices.values():
                choice.check(record)
            if self.combining.combine:
                self._combined(record)

        groups = by_problem(self.reader(run, sources, check), grouped=self.grouped)
        _, problems = peek([row.record for row in rows] for rows in groups)  # the first record settles the signals
        with RunGrader(self.task, self.grading) as grader, comparing as comparer:
            ranking = partial(
                BestOfN,
                aggregate=self.aggregate,
                truth=self.truth,
                grader=grader,
                predict=self.shown.predicts,
                sureness=self.sureness,
            )
            rankings = {field: ranking(choice.chosen) for field, choice in choices.items()}
            if comparer:
                rankings[name_of(comparer)] = ranking(None, comparer=comparer)
            combined = ranking(Signal(COMBINED))
            for records in grader.looking_ahead(problems, self.truth):
                for each in rankings.values():
                    each.add(records)
                if self.combining.combine:
                    combined.add(list(map(self._combined, records)))
        found = [(name, each.evaluation()) for name, each in rankings.items()]
        return [*found, ("combined", combined.evaluation())] if self.combining.combine else found

    def _runs(self, run: Run, sources: Sequence[Source]) -> dict[str, Evaluation]:
        return named_runs(sources, self.shown, partial(self._evaluations, run))

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        claim_outputs(run, self.plot, self.shown.output, self.shown.predictions)
        runs, groups = whole_and_groups(self, run, sources, self.by, EvalBonStage._runs, compare=self.shown.compare)
        if self.plot:
            from pprmctl.reports.plots import plot_best_of_n

            plot_best_of_n(side_by_side(runs), self.plot)
        by_group = breakdown(self.by, {name: side_by_side(own) for name, own in groups.items()})
        return publish_runs(run, self, self.shown, runs, by_group)
