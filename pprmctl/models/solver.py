"""What the rest of pprmctl asks of a policy, which is graded solutions, and how a generator and a task give them."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from pprmctl.files.reading import Reader
from pprmctl.hashing import derive_seed
from pprmctl.models.generator import Completion, Generator, Request
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import SamplingSettings
from pprmctl.records import limits
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps, problem_fields, problem_id, require
from pprmctl.settings import name_of
from pprmctl.tasks.chosen import ChosenTask, conversation
from pprmctl.tasks.grades import Grade
from pprmctl.tasks.grading import RunGrader, lacks_gold
from pprmctl.tasks.partial_solutions import split_continuation
from pprmctl.tasks.settings import GraderSettings

# For a model that cannot continue its own reply.
_ASK_TO_CONTINUE = "\n\nA solution begins as follows.\n\n{}\n\nWrite the rest of it, from the next step on."
# A model that loops until it is cut off may write many thousands of steps. The rest become one, which costs one rating.
_MOST_STEPS_OF_A_LOOP = 256


@dataclass(frozen=True)
class Solution:
    """A graded solution. Its first `branch` steps were given, and the rest took `tokens` to sample."""

    steps: Steps
    branch: int
    tokens: int
    finish: str
    grade: Grade
    starts_in_thinking: bool = False
    # The thinking that a server gave apart from the text.
    thinking: str = ""
    # The fields that name the model that wrote it, and say whether that had seen the problem.
    authorship: Record = field(default_factory=dict, compare=False)

    def as_record(self, problem: Record, name: object) -> Record:
        """Returns the solution as a record that inherits its problem's fields."""
        own = {"steps": list(self.steps), "branch": self.branch, "tokens": self.tokens, "finish": self.finish}
        own |= self.authorship
        own |= {"starts_in_thinking": True} if self.starts_in_thinking else {}
        own |= {"thinking": self.thinking} if self.thinking else {}
        return {"id": f"{problem_id(problem)}/{name}", **problem_fields(problem), **own, **self.grade.as_fields()}


class Solver(Protocol):
    """A policy that writes graded solutions."""

    max_tokens: int
    name: str
    revision: str | None

    async def solve(
        self, problem: Record, prefix: Steps, n: int, first: int = 0, room: int | None = None
    ) -> list[Solution]:
        """Continues `prefix` with samples number `first` to `first + n - 1`, which are the same on every call.

        `room` is a lower limit of tokens than `max_tokens`.
        """

    async def grade(self, solution: Record) -> Grade:
        """Grades a solution that was given."""

    def can_grade(self, problem: Record) -> bool:
        """Says whether the problem has what grading needs, such as a gold answer."""


async def sample_solutions(solver: Solver, problem: Record, n: int, first: int = 0) -> list[Record]:
    """Samples `n` solutions of a problem from its start, as records that are numbered from `first`."""
    solutions = await solver.solve(problem, (), n, first)
    return [solution.as_record(problem, index) for index, solution in enumerate(solutions, first)]


def read_examples(settings: SamplingSettings, task: ChosenTask) -> list[Record]:
    """Reads the solved problems that are shown before each problem."""
    if settings.examples is None:
        return []
    with Reader([settings.examples], task, lambda record: require(record, "problem", "steps")) as reader:
        return [row.record for row in reader]


def solution_request(
    task: ChosenTask,
    settings: SamplingSettings,
    examples: list[Record],
    problem: Record,
    prefix: Steps = (),
    begun: str = "",
) -> Request:
    """Returns the request for a problem's first sample, which continues the steps in `prefix` and the text `begun`."""
    name = str(problem_id(problem))
    return Request(
        messages=conversation(task, problem, settings.system, examples),
        n=1,
        max_tokens=settings.max_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p,
        seed=derive_seed(settings.seed, name, prefix, *filter(None, [begun])),
        stop=settings.stop,
        affinity=derive_seed(name),
        reply_start=task.separator.join([*prefix, begun]),
    )


def _as_a_question(request: Request, steps: str) -> Request:
    """The start of the reply moves into the user's turn."""
    *earlier, last = request.messages
    more = _ASK_TO_CONTINUE.format(steps)
    asked = {
        **last,
        "content": last["content"] + (more if type(last["content"]) is str else [{"type": "text", "text": more}]),
    }
    return replace(request, messages=[*earlier, asked], reply_start="")


class ModelSolver:
    """Asks a generator to solve problems, and has their task split and grade what it writes."""

    def __init__(
        self, generator: Generator, grader: RunGrader, settings: SamplingSettings, examples: list[Record]
    ) -> None:
        self._generator, self.grader, self._settings, self._examples = generator, grader, settings, examples
        self.task, self.max_tokens = grader.task, settings.max_tokens
        self.name, self.revision = name_of(generator), generator.revision
        self._author = self.name + (f"@{self.revision[:12]}" if self.revision else "")
        # What every solution of this model says of itself, so that grading it again gives the same verdict.
        self.reply_fields = {"starts_in_thinking": True} if generator.starts_in_thinking else {}

    def problems_in_flight(self, samples_each: int) -> int:
        """Returns how many problems keep the engine full while some wait for their slowest sample or for a grade."""
        return max(4, 3 * self._generator.capacity // samples_each)

    def can_grade(self, problem: Record) -> bool:
        """Says whether the problem has what grading needs."""
        return not lacks_gold(self.task, problem)

    async def grade(self, solution: Record) -> Grade:
        """Grades a solution that was given."""
        return await self.grader.grade(solution)

    async def graded(self, problem: Record, steps: Steps, branch: int, tokens: int, finish: str) -> Solution:
        """Grades and counts a solution that was sampled."""
        if len(steps) > (most := max(_MOST_STEPS_OF_A_LOOP if finish == "length" else limits.STEPS, branch + 1)):
            steps = (*steps[: most - 1], self.task.for_record(problem).separator.join(steps[most - 1 :]))
        grade = await self.grade({**problem, "steps": list(steps), "finish": finish, **self.reply_fields})
        count(Count.SAMPLED)
        count(Count.CUT_OFF, finish == "length")
        count(Count.INTERRUPTED, finish == "interrupted")
        is_seen = self._generator.has_seen(problem.get("problem") or "")
        authorship = {"generator": self._author} | ({"generator_fitted": True} if is_seen else {})
        if finish == "length" and grade.correct is False:
            grade = replace(grade, details={**grade.details, "grade_reason": self._why_cut_off(tokens)})
        return Solution(
            steps, branch, tokens, finish, grade.counted(), self._generator.starts_in_thinking, authorship=authorship
        )

    def _why_cut_off(self, tokens: int) -> str:
        if tokens >= self.max_tokens:
            return f"cut off at the limit of {self.max_tokens:,} tokens"
        return f"cut off after {tokens:,} tokens, where the context or another limit ended it"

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
        """Samples raw continuations of the steps in `prefix` and the text `begun`, which also end before `stop`."""
        request = solution_request(self.task, self._settings, self._examples, problem, prefix, begun)
        stops = (*request.stop, stop) if stop else request.stop
        request = replace(request, n=n, max_tokens=max_tokens, seed=request.seed + first, stop=stops)
        if not prefix or self._generator.can_continue:
            return await self._generator.complete(request)
        given = self.task.separator.join(prefix)
        replies = await self._generator.complete(_as_a_question(request, given))
        return [replace(reply, text=reply.text.lstrip().removeprefix(given)) for reply in replies]

    async def solve(
        self, problem: Record, prefix: Steps, n: int, first: int = 0, room: int | None = None
    ) -> list[Solution]:
        """Continues `prefix` with samples number `first` to `first + n - 1`, and grades them."""

        async def solution(reply: Completion) -> Solution:
            steps = (*prefix, *split_continuation(self.task.for_record(problem), prefix, reply.text))
            graded = await self.graded(problem, steps, len(prefix), reply.tokens, reply.finish)
            return replace(graded, thinking=reply.thinking)

        replies = await self.complete(problem, prefix, n, room or self.max_tokens, first)
        return await asyncio.gather(*map(solution, replies))


@contextlib.contextmanager
def open_solver(
    policy: Loadable[Generator], task: ChosenTask, settings: SamplingSettings, grading: GraderSettings
) -> Iterator[ModelSolver]:
    """Loads the policy and starts the task's grader, for the length of a `with` block."""
    examples = read_examples(settings, task)
    with policy as generator, RunGrader(task, grading) as grader:
        yield ModelSolver(generator, grader, settings, examples)
