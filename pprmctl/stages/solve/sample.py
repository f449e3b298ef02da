import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.reading import Source
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import EngineSettings, ModelSettings, SamplingSettings
from pprmctl.models.solver import open_solver, read_examples, sample_solutions, solution_request
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, concurrently
from pprmctl.records.fields import Record
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.judges.sharing import shared_by_units
from pprmctl.signals.lookup import rater_beside
from pprmctl.signals.rater_settings import GuideSettings
from pprmctl.solving.settings import StoppingSettings, ToolSettings
from pprmctl.solving.tools import ToolUser
from pprmctl.solving.until_sure import UntilSure
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.dry_runs import EstimateSettings, dry_units
from pprmctl.stages.stage import NO_ENVIRONMENT, RecordStage
from pprmctl.tasks.settings import GraderSettings

_log = logging.getLogger(__name__)


def sample(
    records: Input,
    *,
    model: Model,
    n: int | None = None,
    until_sure: bool | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    base_url: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Sample solutions of each problem from a language model, and grade them.

    With --until-sure, it stops each problem once its answer is settled; `pick` then gives that answer.

    Example: pprmctl sample -m Qwen/Qwen2.5-Math-7B-Instruct -n 64 problems.jsonl -o samples.jsonl

    `settings` takes the other flags of `pprmctl sample --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> problems = [{"id": "sum", "problem": "1+2+3", "answer": "6"}]
    >>> [solution["id"] for solution in pprmctl.sample(problems, model=MODEL, n=2, max_tokens=32)]
    ['sum/0', 'sum/1']
    """
    return run_stage(
        SampleStage,
        records,
        model=model,
        n=n,
        until_sure=until_sure,
        temperature=temperature,
        max_tokens=max_tokens,
        base_url=base_url,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class SampleStage(RecordStage):
    """Samples and grades many problems at once."""

    name = "sample"
    refuses_runs = NO_ENVIRONMENT
    image_use = "shown"
    needs = ("problem",)
    unit = "problem"

    model: ModelSettings
    sampling: SamplingSettings
    engine: EngineSettings
    stopping: StoppingSettings
    guide: GuideSettings | None
    tools: ToolSettings
    isolation: SandboxSettings
    grading: GraderSettings
    estimate: EstimateSettings
    n: int = option("Solutions for each problem.", "-n", default=1, at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stopping.until_sure and self.n < 2:
            raise UsageError("`until_sure=True` needs the most solutions that a problem may get, such as `n=32`")
        self._has_tools = self.tools.tools != "none"
        if self._has_tools:
            self.sampling.leave_room_for_a_stop()
            if self.sampling.system == self.task.default.system and self.task.default.tool_system:
                self.sampling = replace(self.sampling, system=self.task.default.tool_system)

    def unused(self) -> Unused:
        yield from super().unused()
        yield from self.engine.unused_in_sampling(shares_loading=self.guide is not None)
        if not self.stopping.until_sure:
            yield from needing("`until_sure=True`", "reward_model", GuideSettings)
        elif self.guide is None:
            yield from needing("`reward_model=`", "aggregate")
        if not self._has_tools:
            yield from needing("`tools='python'`", SandboxSettings)

    def has_result(self, record: Record) -> bool:
        return record["grade"] != "error" or not (self.task.grade_function and "grade_reason" in record)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        self._sandbox = run.enter_context(Sandbox(self.isolation)) if self._has_tools else None
        self._policy = language_model(self.model, self.engine, must_continue=self._has_tools)
        self._rater = rater_beside(self._policy, self.model, self.guide) if self.guide else None
        return [self._policy, self._rater] if self._rater else [self._policy]

    def run(self, units: Iterable[Unit]) -> Finished:
        with (
            self._rater or contextlib.nullcontext() as rater,
            open_solver(self._policy, self.task, self.sampling, self.grading) as solver,
        ):
            tools = ToolUser(solver, self._sandbox, self.tools.max_tool_calls) if self._sandbox else None
            solve = tools.sample if tools else partial(sample_solutions, solver)

            async def sampled(problem: Record, n: int, first: int = 0) -> list[Record]:
                return list(map(self.task.with_chosen_steps, await solve(problem, n, first)))

            if self.stopping.until_sure:
                in_rounds = UntilSure(sampled, solver.grader, rater and shared_by_units(rater), self.stopping)
                # A round may be a single solution, so it takes many more problems to keep the engine full.
                width = solver.problems_in_flight(1)
                yield from concurrently(units, lambda unit: in_rounds.sample(unit[0], self.n), width)
            else:
                width = solver.problems_in_flight(self.n)
                yield from concurrently(units, lambda unit: sampled(unit[0], self.n), width, asks_once=not tools)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.estimate.dry_run:
            return super().execute(run, sources)
        if self.stopping.until_sure:
            _log.info("this is the cost of all %s solutions; `eval bon` on a few problems shows the saving", self.n)
        first_request = partial(solution_request, self.task, self.sampling, read_examples(self.sampling, self.task))
        units = ((self.n, [replace(first_request(problem), n=self.n)]) for [problem] in dry_units(self, run, sources))
        estimate = self.estimate.tokens_of(units, self.model, self.engine, self.token_budget)
        return run.outputs.write_object(None, estimate)
