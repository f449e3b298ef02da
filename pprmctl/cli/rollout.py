from pprmctl.answers.settings import GraderSettings
from pprmctl.cli.flags import As, Files, Grouped, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.errors import UsageError
from pprmctl.generation.settings import SamplingSettings
from pprmctl.labeling.settings import QSettings, SearchSettings
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.records.settings import InputSettings, OutputSettings


def rollout(
    session: Session,
    model: ModelSettings,
    search: SearchSettings,
    sampling: SamplingSettings,
    q: QSettings,
    engine: EngineSettings,
    grading: GraderSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_values",
    grouped: Grouped = False,
) -> None:
    """Find wrong steps by Monte Carlo tree search; adds step_values.

    Given problems, it writes their root samples and every searched path. Given solutions, it labels those.

    Example: pprmctl rollout -m Qwen/Qwen2.5-Math-7B-Instruct problems.jsonl -o tree.jsonl
    """
    from pprmctl.generation.model_solver import open_solver
    from pprmctl.labeling.search import check_searchable, search_problem, search_tasks
    from pprmctl.models.samplers.choice import SamplerPlan

    check_signal_name(field, "step_values")
    if (search.max_tokens_per_problem or sampling.max_tokens) < sampling.max_tokens:
        raise UsageError(
            f"--max-tokens-per-problem leaves no room for one solution of --max-tokens {sampling.max_tokens}"
        )
    reader = session.reader(files, check_searchable, reading)
    with session.stage(reader, output, model, search, sampling, q, engine, field=field) as stage:
        plan = SamplerPlan(model, engine, reader.spool)
        if tasks := stage.tasks(
            search_tasks(reader, session.tally, grouped=grouped), "problems", reader.estimate_count()
        ):
            with open_solver(plan, sampling, grading, session.tally) as solver:
                stage.run(
                    tasks,
                    lambda records: search_problem(records, solver, search, q, session.tally, field),
                    solver.problems_in_flight(search.k),
                )
