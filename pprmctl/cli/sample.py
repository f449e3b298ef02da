import contextlib
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from pprmctl.cli.flags import Files
from pprmctl.cli.session import Session
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.settings import DEFAULT_SYSTEM, EngineSettings, ModelSettings
from pprmctl.solving.settings import SamplingSettings, ToolSettings
from pprmctl.tasks.settings import GraderSettings


def sample(
    session: Session,
    model: ModelSettings,
    sampling: SamplingSettings,
    engine: EngineSettings,
    tools: ToolSettings,
    isolation: SandboxSettings,
    grading: GraderSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    n: Annotated[int, typer.Option("-n", min=1, help="Solutions for each problem.")] = 1,
) -> None:
    """Sample graded solutions of each problem.

    Example: pprmctl sample -m Qwen/Qwen2.5-Math-7B-Instruct -n 64 problems.jsonl -o samples.jsonl
    """
    from pprmctl.isolation.sandbox import Sandbox
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.models.generators.model_solver import open_solver
    from pprmctl.models.generators.solver import sample_solutions
    from pprmctl.pipeline.grouping import first_of_each_problem
    from pprmctl.records.fields import require
    from pprmctl.solving.tools import TOOL_SYSTEM, ToolUser

    if uses_tools := tools.tools != "none":
        sampling.leave_room_for_a_stop()
        sampling = replace(sampling, system=TOOL_SYSTEM) if sampling.system == DEFAULT_SYSTEM else sampling
    reader = session.reader(files, lambda record: require(record, "problem"), reading)
    with (
        Sandbox(isolation) if uses_tools else contextlib.nullcontext() as sandbox,
        session.stage(reader, output, model, sampling, engine, tools, isolation, n=n) as stage,
    ):
        plan = SamplerPlan(model, engine, reader.spool)
        problems = ([row] for row in first_of_each_problem(reader, session.tally))
        if tasks := stage.tasks(problems, "problems", reader.estimate_count()):
            with open_solver(plan, sampling, grading, session.tally) as solver:
                solve = (
                    ToolUser(solver, sandbox, tools.max_tool_calls, session.tally).sample
                    if sandbox
                    else partial(sample_solutions, solver)
                )
                stage.run(tasks, lambda records: solve(records[0], n), solver.problems_in_flight(n))
