from pprmctl.answers.settings import GraderSettings
from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.records.settings import InputSettings, OutputSettings

_AT_ONCE = 512


def grade(
    session: Session, grading: GraderSettings, reading: InputSettings, output: OutputSettings, files: Files = None
) -> None:
    """Check each solution's final answer against the gold one; adds final_answer, correct and grade.

    Example: pprmctl grade solutions.jsonl | jq -c 'select(.correct)'
    """
    from pprmctl.answers.grading import Grader
    from pprmctl.generation.grades import count_grade, grade_solutions
    from pprmctl.records.fields import require
    from pprmctl.records.flow import in_batches

    reader = session.reader(files, lambda record: require(record, "steps"), reading)
    with session.stage(reader, output) as stage, Grader(grading) as grader:
        for tasks in in_batches(stage.record_tasks() or (), _AT_ONCE):
            for task, result in zip(tasks, grade_solutions(grader, [task.records[0] for task in tasks]), strict=True):
                count_grade(result, session.tally)
                stage.finish(task, [{**task.records[0], **result.as_fields()}])
