from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pprmctl.errors import UsageError
from pprmctl.evaluation.best_of_n import BestOfN
from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.files.reading import Source
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record
from pprmctl.records.signals import COMBINED, REWARDS, Aggregate, Signal, SignalChoice
from pprmctl.reports.evaluation_tables import best_of_n_reports
from pprmctl.reports.tables import Report
from pprmctl.settings import option
from pprmctl.signals.combining.combination import Part, check_weight_count, with_combination
from pprmctl.signals.combining.settings import ExtraRunSettings
from pprmctl.stages.options import grouped_option, plot_option, signals_option, truth_option
from pprmctl.stages.results import ComparingStage, Result
from pprmctl.tasks.grading import check_gradable
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.user_grader import open_grader


@dataclass(kw_only=True)
class EvalBonStage(ComparingStage):
    """Accuracy of the best of n solutions and of votes among them, for n = 1, 2, 4...

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl eval bon --plot best-of-n.png

    >>> right = {"problem": "1+2", "answer": "3", "steps": ["It is 3."], "step_scores": [0.9]}
    >>> wrong = {"problem": "1+2", "answer": "3", "steps": ["It is 4."], "step_scores": [0.2]}
    >>> [(row["n"], row["best"]) for row in pprmctl.eval_bon([right, wrong])["results"]]
    [(1, 0.5), (2, 1.0)]
    """

    grading: GraderSettings
    combining: ExtraRunSettings
    signal: tuple[str, ...] = signals_option()
    aggregate: Aggregate = option("How a solution's step scores become one.", default="min")
    rank_truncated: bool = option(
        "Rank a solution that is too long for the reward model by the steps that were read, instead of last.",
        default=False,
    )
    truth: str = truth_option()
    grouped: bool = grouped_option()
    plot: Path | None = plot_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.combining.combine and len(set(self.signal)) < 2:
            raise UsageError("`combine=True` needs several signals; name each with `signal=`")
        self._weights = self.combining.read()
        check_weight_count(self._weights, len(set(self.signal)))

    def _combined(self, record: Record) -> Record:
        parts = [Part.of(record, field) for field in dict.fromkeys(self.signal)]
        return with_combination(record, parts, self._weights)

    def evaluations(self, run: Run, sources: Sequence[Source]) -> list[tuple[str, Evaluation]]:
        fields = dict.fromkeys(self.signal or [""])
        choices = [SignalChoice(field or None, None, REWARDS, optional=True, uses_threshold=False) for field in fields]

        def check(record: Record) -> None:
            check_gradable(record, self.truth, self.task)
            for choice in choices:
                choice.check(record)
            if self.combining.combine:
                self._combined(record)

        groups = by_problem(self.reader(run, sources, check), grouped=self.grouped)
        _, problems = peek([row.record for row in rows] for rows in groups)  # the first record settles the signals
        options = {"predict": bool(self.predictions), "rank_truncated": self.rank_truncated}
        with open_grader(self.task, self.grading) as grader:
            rankings = [BestOfN(choice.chosen, self.aggregate, self.truth, grader, **options) for choice in choices]
            combined = BestOfN(Signal(COMBINED), self.aggregate, self.truth, grader, **options)
            for records in grader.looking_ahead(problems, self.truth):
                for ranking in rankings:
                    ranking.add(records)
                if self.combining.combine:
                    combined.add(list(map(self._combined, records)))
        found = [(field, ranking.evaluation()) for field, ranking in zip(fields, rankings, strict=True)]
        return [*found, ("combined", combined.evaluation())] if self.combining.combine else found

    def draw(self, runs: dict[str, Evaluation], path: Path) -> None:
        from pprmctl.reports.plots import plot_best_of_n

        plot_best_of_n(runs, path)

    def reports(self, result: Result) -> list[Report]:
        return best_of_n_reports(result)
