"""A `Solver` made of a sampler and the grader."""

import asyncio
import contextlib
from collections.abc import Iterator

from pprmctl.files.reading import Reader
from pprmctl.hashing import derive_seed
from pprmctl.models.generators.engine import Completion, Engine, Request
from pprmctl.models.generators.language_model import SamplerPlan
from pprmctl.models.generators.solver import Solution
from pprmctl.models.prompts import Prompter, prompt_format
from pprmctl.records.fields import Record, Tally, problem_id, require
from pprmctl.records.tree import Steps
from pprmctl.solving.settings import SamplingSettings
from pprmctl.tasks.grading import count_grade, grade_solution
from pprmctl.tasks.maths.grader import Grade, Grader
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.splitting import join_steps, split_steps


def _examples(settings: SamplingSettings) -> list[tuple[str, str]]:
    if settings.examples is None:
        return []
    with Reader([settings.examples], lambda record: require(record, "problem", "steps")) as reader:
        return [(row.record["problem"], join_steps(row.record["steps"])) for row in reader]


class ModelSolver:
    def __init__(
        self, sampler: Engine, prompter: Prompter, grader: Grader, settings: SamplingSettings, name: str, tally: Tally
    ) -> None:
        self._sampler, self._prompter, self._grader = sampler, prompter, grader
        self._settings, self._tally = settings, tally
        self.max_tokens, self.description = settings.max_tokens, name

    def problems_in_flight(self, samples_each: int) -> int:
        """Enough to keep the engine full while some wait for their slowest sample or for a grade."""
        return max(4, 3 * self._sampler.capacity // samples_each)

    async def grade(self, solution: Record) -> Grade:
        return await grade_solution(self._grader, solution)

    async def graded(self, problem: Record, steps: Steps, branch: int, tokens: int, finish: str) -> Solution:
        grade = await self.grade({**problem, "steps": steps, "finish": finish})
        self._tally["sampled"] += 1
        self._tally["cut off at the token limit"] += finish == "length"
        count_grade(grade, self._tally)
        return Solution(steps, branch, tokens, finish, grade)

    async def complete(
        self,
        problem: Record,
        prefix: Steps,
        n: int,
        max_tokens: int,
        first: int = 0,
        *,
        stop: str = "",
        begun: str = "",
    ) -> list[Completion]:
        """Raw continuations of `prefix` and the text `begun`, which also end before `stop`."""
        settings, name = self._settings, str(problem_id(problem))
        request = Request(
            prompt=self._prompter(problem["problem"], prefix, begun),
            n=n,
            max_tokens=max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=derive_seed(settings.seed, name, prefix, *filter(None, [begun])) + first,
            stop=(*settings.stop, stop) if stop else settings.stop,
            affinity=derive_seed(name),
        )
        completions = await asyncio.wrap_future(self._sampler.submit(request))
        self._tally["tokens"] += sum(completion.tokens for completion in completions)
        return completions

    async def solve(self, problem: Record, prefix: Steps, n: int, first: int = 0) -> list[Solution]:
        completions = await self.complete(problem, prefix, n, self.max_tokens, first)
        return await asyncio.gather(
            *(
                self.graded(problem, (*prefix, *split_steps(c.text)), len(prefix), c.tokens, c.finish)
                for c in completions
            )
        )


@contextlib.contextmanager
def open_solver(
    plan: SamplerPlan, settings: SamplingSettings, grading: GraderSettings, tally: Tally
) -> Iterator[ModelSolver]:
    prompter = Prompter(plan.tokenizer, prompt_format(plan.tokenizer, settings.system, _examples(settings)))
    with plan.start() as sampler, Grader(grading) as grader:
        yield ModelSolver(sampler, prompter, grader, settings, plan.description, tally)
