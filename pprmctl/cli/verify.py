from typing import TYPE_CHECKING

from pprmctl.cli.flags import As, Files, Grouped, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.signals.checks.settings import VerifySettings
from pprmctl.solving.settings import TranslationSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record

_AT_ONCE = 256


def verify(
    session: Session,
    verifying: VerifySettings,
    model: ModelSettings | None,
    translation: TranslationSettings,
    engine: EngineSettings,
    isolation: SandboxSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_consistency",
    grouped: Grouped = False,
) -> None:
    """Check the claims in each step; adds step_checks, step_failures, step_support and step_consistency.

    It needs no model. With -m, a model also turns each step into assertions, which run in a sandbox.

    With --as NAME the fields are NAME_checks, NAME_failures, NAME_support and NAME.

    Example: pprmctl verify solutions.jsonl | pprmctl show
    """
    from pprmctl.pipeline.concurrency import in_batches
    from pprmctl.pipeline.grouping import by_problem
    from pprmctl.records.fields import require
    from pprmctl.signals.checks.checker import Verifier
    from pprmctl.signals.checks.consistency import CONSISTENCY, field_names

    def counted(verified: list["Record"]) -> list["Record"]:
        session.tally["with a failed check"] += sum(0 in record[field_names(field)[0]] for record in verified)
        return verified

    check_signal_name(field, CONSISTENCY)
    reader = session.reader(files, lambda record: require(record, "steps"), reading)
    if model is None:
        with session.stage(reader, output, verifying, field=field) as stage, Verifier(verifying, field) as verifier:
            for tasks in in_batches(stage.tasks(by_problem(reader, grouped=grouped), "problems") or (), _AT_ONCE):
                for task, verified in zip(tasks, verifier.verify([task.records for task in tasks]), strict=True):
                    stage.finish(task, counted(verified))
        return
    from pprmctl.isolation.sandbox import Sandbox
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.signals.checks.code_checks import CodeChecker

    groups = verifying, model, translation, engine, isolation
    with Sandbox(isolation) as sandbox, session.stage(reader, output, *groups, field=field) as stage:
        plan = SamplerPlan(model, engine, reader.spool, chat=True)
        if remaining := stage.tasks(by_problem(reader, grouped=grouped), "problems"):
            with plan.start() as sampler:
                checker = CodeChecker(sampler, plan.message_prompt, sandbox, translation, session.tally)

                async def check(solutions: list["Record"]) -> list["Record"]:
                    return counted(await checker.verify(solutions, verifying.peers, field, plan.description))

                stage.run(remaining, check, max(4, sampler.capacity // 2))
