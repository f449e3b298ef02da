from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pprmctl.answers.settings import GraderSettings
from pprmctl.cli.flags import Files, Grouped, ResultSettings, SignalField
from pprmctl.cli.session import Session
from pprmctl.records.settings import InputSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def eval_bon(
    session: Session,
    grading: GraderSettings,
    reading: InputSettings,
    shown: ResultSettings,
    files: Files = None,
    signal: SignalField = None,
    aggregate: Annotated[
        Literal["min", "prod", "last", "mean"], typer.Option(help="How a solution's step scores become one.")
    ] = "min",
    truth: Annotated[
        str, typer.Option(metavar="FIELD", help="Whether a solution is right. Records without `correct` get graded.")
    ] = "correct",
    grouped: Grouped = False,
) -> None:
    """Accuracy of the best of n solutions and of votes among them, for n = 1, 2, 4...

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl eval bon
    """
    from pprmctl.answers.grading import Grader
    from pprmctl.cli.results import print_result
    from pprmctl.display.tables import best_of_n_table
    from pprmctl.evaluation.best_of_n import BestOfN, check_candidate
    from pprmctl.records.flow import peek
    from pprmctl.records.grouping import by_problem
    from pprmctl.records.signals import REWARDS, SignalChoice

    choice = SignalChoice(signal, None, REWARDS, optional=True)

    def check(record: "Record") -> None:
        check_candidate(record, truth)
        choice.check(record)

    with session.reader(files, check, reading) as reader, Grader(grading) as grader:
        reader.protect_from(shown.output)
        _, problems = peek([row.record for row in rows] for rows in by_problem(reader, grouped=grouped))
        result = BestOfN(choice.chosen, aggregate, truth, grader, session.tally).evaluate(problems)
    print_result(session, result, best_of_n_table, shown)
