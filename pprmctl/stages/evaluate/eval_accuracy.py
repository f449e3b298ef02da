from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation.accuracy import evaluate_accuracy
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.reading import Source
from pprmctl.models.settings import EngineSettings, GreedySettings, LoadingSettings
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, Row, is_solution
from pprmctl.records.provenance import Provenance
from pprmctl.settings import Unused, name_of, needing, option
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.evaluate.comparing import ComparisonSettings, breakdown, named_runs, publish_runs, with_subset
from pprmctl.stages.evaluate.kept_work import KeptWork, RestartSettings
from pprmctl.stages.evaluate.sampled_runs import SampledRuns, refuse_budget_in_comparison
from pprmctl.stages.options import by_option, grouped_option, truth_option
from pprmctl.stages.results import Result
from pprmctl.stages.stage import NO_ENVIRONMENT, ReadingStage
from pprmctl.tasks.grading import RunGrader, check_gradable, require_problem
from pprmctl.tasks.settings import GraderSettings


def eval_accuracy(
    records: Input,
    *,
    model: Model | Sequence[Model] | None = None,
    n: int | None = None,
    compare: bool | None = None,
    by: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Result:
    """Measure the accuracy and pass@k of solutions, or of a model on problems.

    With -m, --limit takes a random sample of the problems, in which each subset has its share.

    Example: pprmctl eval accuracy -m policy/ gsm8k math500 amc23

    `settings` takes the other flags of `pprmctl eval accuracy --help` as keywords.

    >>> solutions = [{"problem": "1+2", "answer": "3", "response": text} for text in ("It is 3.", "It is 4.")]
    >>> [(row["k"], row["accuracy"]) for row in pprmctl.eval_accuracy(solutions)["pass_at_k"]]
    [(1, 0.5), (2, 1.0)]
    """
    return run_stage(EvalAccuracyStage, records, model=model, n=n, compare=compare, by=by, output=output, **settings)


@dataclass(kw_only=True)
class EvalAccuracyStage(ReadingStage[Result]):
    """Grades given solutions, or samples them first."""

    name = "eval accuracy"

    loading: LoadingSettings
    sampling: GreedySettings
    engine: EngineSettings
    grading: GraderSettings
    shown: ComparisonSettings
    again: RestartSettings
    model: tuple[Any, ...] = option(
        "A policy to run on the problems. May repeat.", "-m", "--model", default=(), metavar="MODEL"
    )
    n: int = option("With -m: solutions for each problem, for pass@k.", "-n", default=1, at_least=1)
    truth: str = truth_option()
    grouped: bool = grouped_option()
    by: str | None = by_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.image_use = "shown" if self.model else None
        if self.n > 1 and not (self.model and self.sampling.temperature):
            raise UsageError("`n=` samples several solutions; it needs `model=`, and a `temperature=` above 0")

    def unused(self) -> Unused:
        yield from super().unused()
        if self.model:
            yield from needing("given solutions, which `model=` replaces", "truth", "grouped")
            yield from self.engine.unused_in_sampling()
        else:
            yield from needing("`model=`", "n", LoadingSettings, GreedySettings, EngineSettings, RestartSettings)

    @property
    def samples_at_limit(self) -> bool:
        return bool(self.model)

    def check(self, record: Record) -> None:
        if self.model and self.task.needs_an_environment(record):
            raise RecordError(f"`model=` cannot solve an agent's task: {NO_ENVIRONMENT}")
        if self.model:
            require_problem(self.task, record)
        elif is_solution(record) or self.truth in record:
            check_gradable(record, self.truth, self.task)
        else:
            raise RecordError("this is a problem without a solution; name a policy to solve it with `model=`")

    def _accuracy_of(self, problems: Iterable[list[Record]]) -> Evaluation:
        with RunGrader(self.task, self.grading) as grader:
            return evaluate_accuracy(
                problems, self.truth, grader, predict=self.shown.predicts, is_broken_down=bool(self.by)
            )

    def _of_policies(self, run: Run, work: KeptWork, problems: list[Row]) -> list[tuple[str, Evaluation]]:
        from pprmctl.stages.solve.sample import SampleStage

        sample = SampledRuns(self, work, problems, len(self.model))
        groups, found = (self.loading, self.sampling, self.engine, self.grading), []
        solved = (sample.run(SampleStage, run, *groups, task=self.task, model=each, n=self.n) for each in self.model)
        for name, (solutions, revision) in zip(map(name_of, self.model), sample.settled(solved), strict=True):
            is_sent = "temperature" not in run.server_notes.unsent.get(name, ())
            temperature = f"{self.sampling.temperature:g}" if is_sent else "refused"
            source = Provenance("sample", name, revision, details=f"temperature={temperature}")
            evaluation = self._accuracy_of(solutions[index] for index in sample.indices)
            evaluation.result |= {"model": name, "revision": revision, "sources": [str(source)]}
            evaluation.result["max_tokens"] = self.sampling.max_tokens
            found.append((name, evaluation))
        sample.report(found)
        return found

    def _evaluations(self, run: Run, work: KeptWork, sources: Sequence[Source]) -> list[tuple[str, Evaluation]]:
        reader = self.reader(run, sources, with_subset(self.check, self.by))
        if not self.model:
            groups = by_problem(reader, grouped=self.grouped)
            return [("", self._accuracy_of([row.record for row in rows] for rows in groups))]
        if not (problems := list(first_of_each_problem(reader))):
            raise PprmctlError("there is no problem to solve")
        return self._of_policies(run, work, problems)

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        refuse_budget_in_comparison(self, self.shown)
        run.outputs.claim(self.shown.output, self.shown.predictions)
        with KeptWork(self, run, sources, self.shown, self.again) as work:
            runs = named_runs(sources, self.shown, partial(self._evaluations, run, work))
            return publish_runs(run, self, self.shown, runs, breakdown(self.by), work)
        return work.earlier_result
