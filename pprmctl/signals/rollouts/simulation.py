"""A policy whose truth is known, for estimating what a search will cost without running a model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from pprmctl.hashing import derive_seed
from pprmctl.models.solver import Solution
from pprmctl.pipeline.concurrency import map_concurrently
from pprmctl.records.fields import Record, Steps, is_solution
from pprmctl.records.tree import rollout_length
from pprmctl.signals.rollouts.tree_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.grades import Grade

_USUAL_STEPS = 8
_RATES = (0.15, 0.85)
_USUAL_RESCUE = 0.03


@dataclass
class SimulatedSolver:
    """A `Solver` without a model, whose solutions have steps of `step_tokens`.

    From a sound prefix they end right at `rate`, and from any other, at `rescue`.
    """

    step_tokens: Sequence[int]
    rate: float
    rescue: float
    seed: int
    max_tokens: int
    name: str = "simulated"
    revision: str | None = None
    spent: int = 0

    def written(self, prefix: Steps, error: int | None, right: bool, name: object) -> Steps:
        """Makes a solution that goes on from `prefix`, with a first new error at step `error`."""
        new = [f"{'error' if depth == error else 'step'} {name}" for depth in range(len(prefix), len(self.step_tokens))]
        return (*prefix, *new[:-1], f"{new[-1] if new else 'step'} {'right' if right else 'wrong'}")

    def _rollout(self, prefix: Steps, index: int) -> Solution:
        generator = random.Random(derive_seed(self.seed, prefix, index))
        sound = not any(step.startswith("error") for step in prefix)
        right = generator.random() < (self.rate if sound else self.rescue)
        depths = len(prefix), max(len(self.step_tokens), len(prefix) + 1)
        error = generator.randrange(*depths) if sound and not right else None
        steps = self.written(prefix, error, right, f"{generator.random():.6f}")
        tokens = sum(self.step_tokens[len(prefix) :])
        self.spent += tokens
        return Solution(steps, len(prefix), tokens, "stop", Grade("", "match" if right else "mismatch"))

    async def solve(self, problem: Record, prefix: Steps, n: int, first: int = 0) -> list[Solution]:
        """Makes up `n` continuations of the prefix."""
        return [self._rollout(prefix, first + index) for index in range(n)]

    def can_grade(self, problem: Record) -> bool:
        """Says yes, since the truth of every simulated solution is known."""
        return True

    async def grade(self, solution: Record) -> Grade:
        """Reads the verdict from a simulated solution's last step."""
        return Grade("", "match" if solution["steps"][-1].endswith("right") else "mismatch")


def simulated_tokens(
    problems: Sequence[list[Record]], solution_tokens: int, max_tokens: int, settings: SearchSettings, q: QSettings
) -> float:
    """Estimates the mean tokens of these problems' searches, if their success rates are spread from 0.15 to 0.85.

    Given solutions bring their own lengths; one that is not known to be right is taken to be wrong.
    """
    costs = []
    for index, records in enumerate(problems):
        given = [record for record in records if is_solution(record) and record["steps"]]
        steps, tokens = _USUAL_STEPS, float(solution_tokens)
        if given:
            steps = round(fmean(len(record["steps"]) for record in given))
            tokens = fmean(map(rollout_length, given))
        rate = _RATES[0] + (_RATES[1] - _RATES[0]) * (index + 0.5) / len(problems)
        lengths = [int(tokens * (depth + 1) / steps) - int(tokens * depth / steps) for depth in range(steps)]
        solver = SimulatedSolver(lengths, rate, _USUAL_RESCUE, index, max_tokens)
        problem: Record = {"id": index, "problem": "", "answer": "1"}
        solutions = []
        for number, record in enumerate(given):
            right = bool(record.get("correct"))
            error = None if right else derive_seed(index, number) % steps
            solutions.append({**problem, "steps": list(solver.written((), error, right, number))})
        map_concurrently([solutions or [problem]], partial(search_problem, solver=solver, settings=settings, q=q), 1)
        costs.append(solver.spent)
    return fmean(costs) if costs else 0.0
