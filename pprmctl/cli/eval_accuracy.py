from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Compare, Files, Grouped, Predictions, ResultSettings, Truth
from pprmctl.cli.session import Session
from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.settings import InputSettings
from pprmctl.models.settings import EngineSettings, LoadingSettings
from pprmctl.solving.settings import GreedySettings, SamplingSettings
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.files.reading import Reader
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.records.fields import Record, Row


def _sampled(
    session: Session,
    reader: "Reader",
    rows: list["Row"],
    plan: "SamplerPlan",
    sampling: SamplingSettings,
    grading: GraderSettings,
    n: int,
) -> list[list["Record"]]:
    from pprmctl.models.generators.model_solver import open_solver
    from pprmctl.models.generators.solver import sample_solutions
    from pprmctl.pipeline.concurrency import run_concurrently

    solutions: list[list[Record]] = [[] for _ in rows]
    with open_solver(plan, sampling, grading, session.tally) as solver:

        async def solve(index: int) -> None:
            try:
                solutions[index] = await sample_solutions(solver, rows[index].record, n)
            except RecordError as error:
                reader.reject(rows[index], error)
            session.progress.advance()

        session.progress.start(len(rows), "problems")
        run_concurrently(range(len(rows)), solve, solver.problems_in_flight(n))
    return solutions


def eval_accuracy(
    session: Session,
    loading: LoadingSettings,
    sampling: GreedySettings,
    engine: EngineSettings,
    grading: GraderSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    models: Annotated[
        list[str] | None,
        typer.Option("-m", "--model", metavar="MODEL", help="A policy to run on the problems. May repeat."),
    ] = None,
    n: Annotated[int, typer.Option("-n", min=1, help="With -m: solutions for each problem, for pass@k.")] = 1,
    compare: Compare = False,
    truth: Truth = "correct",
    grouped: Grouped = False,
    predictions: Predictions = None,
) -> None:
    """Accuracy and pass@k of solutions, or of the policy -m on problems, for each data set.

    Example: pprmctl eval accuracy -m policy/ gsm8k math500 amc23
    """
    from pprmctl.cli.results import distinct, file_groups, print_runs, run_name
    from pprmctl.evaluation.accuracy import evaluate_accuracy
    from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
    from pprmctl.records.fields import is_solution, require
    from pprmctl.reports.evaluation_tables import accuracy_reports
    from pprmctl.tasks.grading import check_gradable
    from pprmctl.tasks.maths.grader import Grader

    if n > 1 and not (models and sampling.temperature):
        raise UsageError("-n samples several solutions; it needs -m, and a --temperature above 0")
    if models and truth != "correct":
        raise UsageError("-m makes new solutions, which have no --truth field; leave one out")

    def check(record: "Record") -> None:
        if models:
            require(record, "problem", *(() if "answer" in record else ("answer",)))
        elif is_solution(record) or truth in record:
            check_gradable(record, truth)
        else:
            raise RecordError("this is a problem without a solution; name a policy to solve it with -m")

    session.will_write(shown.output, predictions)
    runs, predict = {}, bool(predictions)
    for label, group in file_groups(files, compare=compare).items():
        with session.reader(group, check, reading) as reader, Grader(grading) as grader:
            if not models:
                problems = ([row.record for row in rows] for rows in by_problem(reader, grouped=grouped))
                runs[label] = evaluate_accuracy(problems, truth, grader, session.tally, predict=predict)
                runs[label].result |= {"model": None, "revision": None}
                continue
            from pprmctl.models.generators.language_model import SamplerPlan

            if not (rows := list(first_of_each_problem(reader, session.tally))):
                raise PprmctlError("there is no problem to solve")
            for model, name in zip(models, distinct(models), strict=True):
                plan = SamplerPlan(loading.of(model), engine)
                solutions = _sampled(session, reader, rows, plan, sampling, grading, n)
                run = evaluate_accuracy(solutions, truth, grader, session.tally, predict=predict)
                source = f"sample {plan.description} temperature={sampling.temperature:g}"
                run.result |= {"model": model, "revision": plan.revision, "sources": [source]}
                runs[run_name(label, name, len(models))] = run
    print_runs(session, runs, accuracy_reports, shown, predictions)
