from typing import TYPE_CHECKING

from pprmctl.cli.flags import As, Files, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.signals.settings import JudgeSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def judge(
    session: Session,
    model: ModelSettings,
    judging: JudgeSettings,
    engine: EngineSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_verdicts",
) -> None:
    """Have a language model review each solution's steps; adds step_verdicts and judged_label.

    Example: pprmctl judge -m Qwen/Qwen2.5-72B-Instruct --votes 8 samples.jsonl | pprmctl select-pairs
    """
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.signals.judge.reviews import load_template
    from pprmctl.signals.judge.voting import open_judge
    from pprmctl.signals.reward_model.scorer import check_scorable

    check_signal_name(field, "step_verdicts")
    template = load_template(judging.style, judging.template)
    reader = session.reader(files, check_scorable, reading)
    with session.stage(reader, output, model, judging, engine, field=field) as stage:
        plan = SamplerPlan(model, engine, reader.spool, chat=True)
        if tasks := stage.record_tasks():
            with open_judge(plan, template, judging, session.tally) as reviewer:

                async def review(records: list["Record"]) -> list["Record"]:
                    return [await reviewer.review(records[0], field)]

                stage.run(tasks, review, reviewer.solutions_in_flight)
