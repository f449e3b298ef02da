from pprmctl.cli.flags import As, Files, Grouped, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.consistency.verify_settings import VerifySettings
from pprmctl.records.settings import InputSettings, OutputSettings

_AT_ONCE = 256


def verify(
    session: Session,
    verifying: VerifySettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_consistency",
    grouped: Grouped = False,
) -> None:
    """Check the claims in each step; adds step_checks, step_failures, step_support and step_consistency.

    With --as NAME they are NAME_checks, NAME_failures, NAME_support and NAME.

    Example: pprmctl verify solutions.jsonl | pprmctl show
    """
    from pprmctl.consistency.verifier import Verifier
    from pprmctl.consistency.verifying import CONSISTENCY, field_names
    from pprmctl.records.fields import require
    from pprmctl.records.flow import in_batches
    from pprmctl.records.grouping import by_problem

    check_signal_name(field, CONSISTENCY)
    checks_field = field_names(field)[0]
    reader = session.reader(files, lambda record: require(record, "steps"), reading)
    with session.stage(reader, output, verifying, field=field) as stage, Verifier(verifying, field) as verifier:
        for tasks in in_batches(stage.tasks(by_problem(reader, grouped=grouped), "problems") or (), _AT_ONCE):
            for task, verified in zip(tasks, verifier.verify([task.records for task in tasks]), strict=True):
                session.tally["with a failed check"] += sum(0 in record[checks_field] for record in verified)
                stage.finish(task, verified)
