import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import Files, SignalSettings
from pprmctl.cli.session import Session
from pprmctl.errors import RecordError
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, RewardSettings
from pprmctl.solving.settings import SamplingSettings
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record
    from pprmctl.records.signals import Signal


def repair(
    session: Session,
    model: ModelSettings,
    signal: SignalSettings,
    reward: RewardSettings | None,
    layout: FormatSettings,
    sampling: SamplingSettings,
    engine: EngineSettings,
    grading: GraderSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    attempts: Annotated[int, typer.Option(min=1, help="Tries before settling for the longest sound prefix.")] = 5,
) -> None:
    """Sample each solution again from before its first failure, or on from the steps that `filter` kept.

    New steps are judged by verify's checks, or by --reward-model.

    Example: pprmctl repair -m Qwen/Qwen2.5-Math-7B-Instruct samples.jsonl | pprmctl eval accuracy
    """
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.models.generators.model_solver import open_solver
    from pprmctl.records.fields import require
    from pprmctl.records.signals import find_signal
    from pprmctl.signals.batching import SharedScorer
    from pprmctl.signals.reward_model.planning import plan_beside
    from pprmctl.solving.repairer import Inspector, Repairer, first_failed_check, first_low_score

    def signal_of(record: "Record") -> "Signal | None":
        require(record, "problem", "steps")
        if record.get("kept") is not None and not signal.signal:
            if any(index >= len(record["steps"]) for index in record["kept"]):
                raise RecordError("field `kept` names a step beyond the last; run `pprmctl filter` again")
            return None
        # A step that few other solutions share is unusual, and not thereby wrong.
        offered = {**record, "step_consistency": None} if record.get("step_checks") else record
        if found := find_signal(offered, signal.signal, signal.threshold, "step_checks"):
            found.values(record)
        return found

    reader = session.reader(files, signal_of, reading)
    plan = SamplerPlan(model, engine, reader.spool)
    scoring = plan_beside(plan, model, reward, layout, None, reader.spool) if reward else None
    groups = (model, signal, sampling, engine, *([reward, layout] if reward else []))
    with session.stage(reader, output, *groups, attempts=attempts) as stage, contextlib.ExitStack() as models:
        if tasks := stage.record_tasks():
            inspect: Inspector = first_failed_check
            if scoring:
                threshold = 0.5 if signal.threshold is None else signal.threshold
                inspect = first_low_score(SharedScorer(models.enter_context(scoring.start())), threshold)
            solver = models.enter_context(open_solver(plan, sampling, grading, session.tally))
            repairer = Repairer(solver, inspect, attempts, session.tally)

            async def mend(records: list["Record"]) -> list["Record"]:
                return [await repairer.repair(records[0], signal_of(records[0]))]

            stage.run(tasks, mend, solver.problems_in_flight(1))
