from pprmctl.cli.flags import As, Files, ScoreBatchSize, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.records.settings import InputSettings, OutputSettings


def score(
    session: Session,
    model: ModelSettings,
    packing: PackingSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_scores",
    batch_size: ScoreBatchSize = None,
) -> None:
    """Score each step with a reward model; adds step_scores and step_rewards.

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl show
    """
    from pprmctl.models.scorers.base import WINDOW, check_scorable, score_records
    from pprmctl.models.scorers.own import OwnScorer
    from pprmctl.records.flow import in_batches

    check_signal_name(field, "step_scores")
    reader = session.reader(files, check_scorable, reading)
    scorer = OwnScorer(model, packing, batch_size, reader.spool)
    with session.stage(reader, output, model, field=field, weights=scorer.revision) as stage:
        for tasks in in_batches(stage.record_tasks() or (), WINDOW):
            for index, scored in score_records(scorer, [task.records[0] for task in tasks], session.tally, field):
                stage.finish(tasks[index], [scored])
