from pprmctl.cli.flags import As, Files, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings


def score(
    session: Session,
    model: ModelSettings,
    layout: FormatSettings,
    packing: PackingSettings,
    engine: EngineSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_scores",
) -> None:
    """Score each step with a reward model, ours or public; adds step_scores and step_rewards.

    Example: pprmctl score -m Qwen/Qwen2.5-Math-PRM-7B samples.jsonl | pprmctl show
    """
    from pprmctl.pipeline.concurrency import in_batches
    from pprmctl.signals.reward_model.planning import ScorerPlan
    from pprmctl.signals.reward_model.scorer import WINDOW, check_scorable, score_records

    check_signal_name(field, "step_scores")
    reader = session.reader(files, check_scorable, reading)
    plan = ScorerPlan(model, layout, packing, engine, reader.spool)
    with session.stage(reader, output, model, layout, field=field, weights=plan.revision) as stage:
        if remaining := stage.record_tasks():
            with plan.start() as scorer:
                for tasks in in_batches(remaining, WINDOW):
                    records = [task.records[0] for task in tasks]
                    for index, scored in score_records(scorer, records, plan.source, session.tally, field):
                        stage.finish(tasks[index], [scored])
