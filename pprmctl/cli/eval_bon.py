from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pprmctl.cli.flags import Compare, Files, Grouped, Plot, Predictions, ResultSettings, SignalFields, Truth
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def eval_bon(
    session: Session,
    grading: GraderSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    signals: SignalFields = None,
    compare: Compare = False,
    aggregate: Annotated[
        Literal["min", "prod", "last", "mean"], typer.Option(help="How a solution's step scores become one.")
    ] = "min",
    truth: Truth = "correct",
    grouped: Grouped = False,
    predictions: Predictions = None,
    plot: Plot = None,
) -> None:
    """Accuracy of the best of n solutions and of votes among them, for n = 1, 2, 4...

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl eval bon --plot best-of-n.png
    """
    from pprmctl.cli.results import file_groups, print_runs, run_name
    from pprmctl.evaluation.best_of_n import BestOfN
    from pprmctl.pipeline.concurrency import peek
    from pprmctl.pipeline.grouping import by_problem
    from pprmctl.records.signals import REWARDS, SignalChoice
    from pprmctl.reports.evaluation_tables import best_of_n_reports
    from pprmctl.tasks.grading import check_gradable
    from pprmctl.tasks.maths.grader import Grader

    session.will_write(shown.output, predictions, plot)
    runs, fields = {}, list(dict.fromkeys(signals or ())) or [""]
    for label, group in file_groups(files, compare=compare).items():
        choices = [SignalChoice(field or None, None, REWARDS, optional=True) for field in fields]

        def check(record: "Record", choices: list[SignalChoice] = choices) -> None:
            check_gradable(record, truth)
            for choice in choices:
                choice.check(record)

        with session.reader(group, check, reading) as reader, Grader(grading) as grader:
            _, problems = peek([row.record for row in rows] for rows in by_problem(reader, grouped=grouped))
            rankings = [BestOfN(c.chosen, aggregate, truth, grader, session.tally, bool(predictions)) for c in choices]
            for records in problems:
                for ranking in rankings:
                    ranking.add(records)
        for field, ranking in zip(fields, rankings, strict=True):
            runs[run_name(label, field, len(fields))] = ranking.evaluation()
    if plot:
        from pprmctl.reports.plots import plot_best_of_n

        plot_best_of_n(runs, plot)
    print_runs(session, runs, best_of_n_reports, shown, predictions)
