import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.generators.generator import Request
from pprmctl.models.generators.model_solver import open_solver, read_examples, solution_request
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.generators.settings import SamplingSettings
from pprmctl.models.generators.solver import sample_solutions
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, concurrently
from pprmctl.records.fields import Record
from pprmctl.settings import option
from pprmctl.solving.settings import ToolSettings
from pprmctl.solving.tools import ToolUser
from pprmctl.stages.dry_runs import AskingStage
from pprmctl.tasks.settings import GraderSettings


@dataclass(kw_only=True)
class SampleStage(AskingStage):
    """Sample solutions of each problem from a language model, and grade them.

    Example: pprmctl sample -m Qwen/Qwen2.5-Math-7B-Instruct -n 64 problems.jsonl -o samples.jsonl

    >>> problems = [{"id": "sum", "problem": "1+2+3", "answer": "6"}]
    >>> [solution["id"] for solution in pprmctl.sample(problems, model=MODEL, n=2, max_tokens=32)]
    ['sum/0', 'sum/1']
    """

    main_flags = ("--model", "-n", "--temperature", "--max-tokens", "--base-url", "--output")
    image_use = "shown"
    needs = ("problem",)
    unit = "problem"

    model: ModelSettings
    sampling: SamplingSettings
    engine: EngineSettings
    tools: ToolSettings
    isolation: SandboxSettings
    grading: GraderSettings
    n: int = option("Solutions for each problem.", "-n", default=1, at_least=1)

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self._sandbox = None
        if self.tools.tools != "none":
            self.sampling.leave_room_for_a_stop()
            if self.sampling.system == self.task.system and self.task.tool_system:
                self.sampling = replace(self.sampling, system=self.task.tool_system)
            self._sandbox = run.enter_context(Sandbox(self.isolation))
        self.plan = GeneratorPlan(self.model, self.engine, wait_for_input)
        if self._sandbox:
            self.plan.require_continuing()

    @cached_property
    def _examples(self) -> list[Record]:
        return read_examples(self.sampling, self.task)

    def planned_requests(self, unit: list[Record]) -> list[Request]:
        return [replace(solution_request(self.task, self.sampling, self._examples, unit[0]), n=self.n)]

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        with open_solver(self.plan, self.task, self.sampling, self.grading) as solver:
            tools = ToolUser(solver, self._sandbox, self.tools.max_tool_calls) if self._sandbox else None
            solve = tools.sample if tools else partial(sample_solutions, solver)

            async def sample(problem: list[Record]) -> list[Record]:
                return list(map(self.task.with_chosen_steps, await solve(problem[0], self.n)))

            yield concurrently(sample, solver.problems_in_flight(self.n))
