"""What the rest of pprmctl asks of a policy: graded solutions, from a problem's start or from some steps in."""

from dataclasses import dataclass
from typing import Protocol

from pprmctl.records.fields import Record, problem_fields, problem_id
from pprmctl.records.tree import Steps
from pprmctl.tasks.maths.grader import Grade


@dataclass(frozen=True)
class Solution:
    """The first `branch` steps were given, and the rest took `tokens` to sample."""

    steps: Steps
    branch: int
    tokens: int
    finish: str
    grade: Grade

    def as_record(self, problem: Record, name: object) -> Record:
        own = {"steps": list(self.steps), "branch": self.branch, "tokens": self.tokens, "finish": self.finish}
        return {"id": f"{problem_id(problem)}/{name}", **problem_fields(problem), **own, **self.grade.as_fields()}


class Solver(Protocol):
    max_tokens: int
    description: str

    async def solve(self, problem: Record, prefix: Steps, n: int, first: int = 0) -> list[Solution]:
        """Samples number `first` to `first + n - 1` from this prefix; the same ones whenever they are asked for."""

    async def grade(self, solution: Record) -> Grade: ...


async def sample_solutions(solver: Solver, problem: Record, n: int) -> list[Record]:
    return [solution.as_record(problem, index) for index, solution in enumerate(await solver.solve(problem, (), n))]
