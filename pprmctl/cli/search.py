from typing import TYPE_CHECKING

from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.solving.settings import BeamSettings, SamplingSettings
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record


def search(
    session: Session,
    model: ModelSettings,
    reward: RewardSettings,
    layout: FormatSettings,
    beam: BeamSettings,
    sampling: SamplingSettings,
    engine: EngineSettings,
    packing: PackingSettings,
    grading: GraderSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
) -> None:
    """Solve each problem step by step, keeping the steps that a reward model likes best.

    Example: pprmctl search -m Qwen/Qwen2.5-7B-Instruct --reward-model prm/ math500 | pprmctl eval accuracy
    """
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.models.generators.model_solver import open_solver
    from pprmctl.pipeline.grouping import first_of_each_problem
    from pprmctl.records.fields import require
    from pprmctl.signals.batching import SharedScorer
    from pprmctl.signals.reward_model.planning import plan_beside
    from pprmctl.solving.guided_search import GuidedSearch

    sampling.leave_room_for_a_stop()
    reader = session.reader(files, lambda record: require(record, "problem"), reading)
    plan = SamplerPlan(model, engine, reader.spool)
    scoring = plan_beside(plan, model, reward, layout, packing, reader.spool)
    with session.stage(
        reader, output, model, reward, layout, beam, sampling, engine, weights=scoring.revision
    ) as stage:
        problems = ([row] for row in first_of_each_problem(reader, session.tally))
        if tasks := stage.tasks(problems, "problems", reader.estimate_count()):
            with scoring.start() as scorer, open_solver(plan, sampling, grading, session.tally) as solver:
                searcher = GuidedSearch(solver, SharedScorer(scorer), scoring.source, beam, session.tally)

                async def solve(records: list["Record"]) -> list["Record"]:
                    return [await searcher.solve(records[0])]

                stage.run(tasks, solve, solver.problems_in_flight(beam.beams * beam.candidates))
