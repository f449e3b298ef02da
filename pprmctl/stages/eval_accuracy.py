from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation.accuracy import evaluate_accuracy
from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.files.images import ImageUse
from pprmctl.files.reading import Source
from pprmctl.models.generators.settings import GreedySettings
from pprmctl.models.settings import EngineSettings, LoadingSettings
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row, is_solution
from pprmctl.records.provenance import Provenance
from pprmctl.reports.evaluation_tables import accuracy_reports
from pprmctl.reports.tables import Report
from pprmctl.settings import name_of, option
from pprmctl.stages.options import grouped_option, truth_option
from pprmctl.stages.results import ComparingStage, Result
from pprmctl.tasks.grading import check_gradable
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.user_grader import open_grader


@dataclass(kw_only=True)
class EvalAccuracyStage(ComparingStage):
    """Measure the accuracy and pass@k of solutions, or of a model on problems.

    Example: pprmctl eval accuracy -m policy/ gsm8k math500 amc23

    >>> solutions = [{"problem": "1+2", "answer": "3", "response": text} for text in ("It is 3.", "It is 4.")]
    >>> [(row["k"], row["accuracy"]) for row in pprmctl.eval_accuracy(solutions)["pass_at_k"]]
    [(1, 0.5), (2, 1.0)]
    """

    main_flags = ("--model", "-n", "--compare", "--by", "--output")

    loading: LoadingSettings
    sampling: GreedySettings
    engine: EngineSettings
    grading: GraderSettings
    model: tuple[Any, ...] = option(
        "A policy to run on the problems. May repeat.", "-m", "--model", default=(), metavar="MODEL", accepts="Model"
    )
    n: int = option("With -m: solutions for each problem, for pass@k.", "-n", default=1, at_least=1)
    truth: str = truth_option()
    grouped: bool = grouped_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n > 1 and not (self.model and self.sampling.temperature):
            raise UsageError("`n=` samples several solutions; it needs `model=`, and a `temperature=` above 0")
        if self.model and self.truth != "correct":
            raise UsageError("`model=` makes new solutions, which have no `truth=` field; leave one out")

    def use_of_images(self) -> ImageUse | None:
        return "shown" if self.model else None

    def check(self, record: Record) -> None:
        if self.model:
            self.task.check_problem(record)
        elif is_solution(record) or self.truth in record:
            check_gradable(record, self.truth, self.task)
        else:
            raise RecordError("this is a problem without a solution; name a policy to solve it with `model=`")

    def _measured(self, problems: Iterable[list[Record]], **described: Any) -> Evaluation:
        with open_grader(self.task, self.grading) as grader:
            evaluation = evaluate_accuracy(problems, self.truth, grader, predict=self.predicts)
        evaluation.result |= {"model": None, "revision": None, **described}
        return evaluation

    def _of_policy(self, run: Run, model: Any, problems: list[list[Row]]) -> Evaluation:
        from pprmctl.stages.sample import SampleStage

        stage = self.another(SampleStage, self.loading, self.sampling, self.engine, self.grading, model=model, n=self.n)
        solutions, name = stage.apply(run, problems), name_of(model)
        source = Provenance("sample", name, stage.plan.revision, details=f"temperature={self.sampling.temperature:g}")
        return self._measured(solutions, model=name, revision=source.revision, sources=[str(source)])

    def evaluations(self, run: Run, sources: Sequence[Source]) -> list[tuple[str, Evaluation]]:
        reader = self.reader(run, sources)
        if not self.model:
            return [
                ("", self._measured([row.record for row in rows] for rows in by_problem(reader, grouped=self.grouped)))
            ]
        if not (problems := [[row] for row in first_of_each_problem(reader)]):
            raise PprmctlError("there is no problem to solve")
        return [(name_of(model), self._of_policy(run, model, problems)) for model in self.model]

    def reports(self, result: Result) -> list[Report]:
        return accuracy_reports(result)
