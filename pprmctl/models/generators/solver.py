"""What the rest of pprmctl asks of a policy: graded solutions, from a problem's start or from some steps in."""

from dataclasses import dataclass
from typing import Protocol

from pprmctl.records.fields import Record, Steps, problem_fields, problem_id
from pprmctl.tasks.grades import Grade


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

    def as_record(self, problem: Record, name: object) -> Record:
        """Returns the solution as a record that inherits its problem's fields."""
        own = {"steps": list(self.steps), "branch": self.branch, "tokens": self.tokens, "finish": self.finish}
        own |= {"starts_in_thinking": True} if self.starts_in_thinking else {}
        own |= {"thinking": self.thinking} if self.thinking else {}
        return {"id": f"{problem_id(problem)}/{name}", **problem_fields(problem), **own, **self.grade.as_fields()}


class Solver(Protocol):
    """A policy that writes graded solutions."""

    max_tokens: int
    name: str
    revision: str | None

    async def solve(self, problem: Record, prefix: Steps, n: int, first: int = 0) -> list[Solution]:
        """Continues `prefix` with samples number `first` to `first + n - 1`, which are the same on every call."""

    async def grade(self, solution: Record) -> Grade:
        """Grades a solution that was given."""

    def can_grade(self, problem: Record) -> bool:
        """Says whether the problem has what grading needs, such as a gold answer."""


async def sample_solutions(solver: Solver, problem: Record, n: int) -> list[Record]:
    """Samples `n` solutions of a problem from its start, as records."""
    return [solution.as_record(problem, index) for index, solution in enumerate(await solver.solve(problem, (), n))]
