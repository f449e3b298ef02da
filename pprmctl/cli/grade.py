from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.tasks.settings import GraderSettings

_AT_ONCE = 512


def grade(
    session: Session, grading: GraderSettings, reading: InputSettings, output: OutputSettings, files: Files = None
) -> None:
    """Check each solution's final answer against the gold one; adds final_answer, correct and grade.

    Example: pprmctl grade solutions.jsonl | jq -c 'select(.correct)'
    """
    from pprmctl.pipeline.concurrency import in_batches
    from pprmctl.records.fields import require
    from pprmctl.tasks.grading import count_grade, grade_solutions
    from pprmctl.tasks.maths.grader import Grader

    reader = session.reader(files, lambda record: require(record, "steps"), reading)
    with session.stage(reader, output) as stage, Grader(grading) as grader:
        for tasks in in_batches(stage.record_tasks() or (), _AT_ONCE):
            for task, result in zip(tasks, grade_solutions(grader, [task.records[0] for task in tasks]), strict=True):
                count_grade(result, session.tally)
                stage.finish(task, [{**task.records[0], **result.as_fields()}])
