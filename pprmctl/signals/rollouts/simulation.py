"""A policy whose truth is known, for estimating what a search will cost without running a model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import fmean

from pprmctl.hashing import derive_seed
from pprmctl.models.solver import Solution
from pprmctl.pipeline.concurrency import map_concurrently
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, Steps, is_solution
from pprmctl.records.signals import Signal
from pprmctl.records.tree import rollout_length
from pprmctl.signals.labelling.evidence import Evidence, independent_signals
from pprmctl.signals.rollouts.problem_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.grades import Grade

_USUAL_STEPS = 8
_RATES = (0.15, 0.85)
_USUAL_RESCUE = 0.03


@dataclass
class SimulatedSolver:
    """A `Solver` without a model, whose solutions have `steps` steps and `tokens` tokens.

    From a sound prefix they end right at `rate`, and seldom from one that holds any of the `wrong_steps`.
    """

    steps: int
    tokens: float
    rate: float
    seed: int
    max_tokens: int
    wrong_steps: set[str]
    name: str = "simulated"
    revision: str | None = None
    spent: int = 0

    def _rollout(self, prefix: Steps, index: int) -> Solution:
        generator = random.Random(derive_seed(self.seed, prefix, index))
        sound = self.wrong_steps.isdisjoint(prefix)
        right = generator.random() < (self.rate if sound else _USUAL_RESCUE)
        new = [f"{generator.random():.12f}" for _ in range(max(self.steps - len(prefix), 1))]
        if sound and not right:
            self.wrong_steps.add(generator.choice(new))
        tokens = round(self.tokens * len(new) / self.steps)
        self.spent += tokens
        return Solution((*prefix, *new), len(prefix), tokens, "stop", Grade("", "match" if right else "mismatch"))

    async def solve(
        self, problem: Record, prefix: Steps, n: int, first: int = 0, room: int | None = None
    ) -> list[Solution]:
        """Makes up `n` continuations of the prefix."""
        return [self._rollout(prefix, first + index) for index in range(n)]

    def can_grade(self, problem: Record) -> bool:
        """Says yes, since the truth of every simulated solution is known."""
        return True

    async def grade(self, solution: Record) -> Grade:
        """Takes a given solution to be wrong, unless it is known to be right."""
        return Grade("", "match" if solution.get("correct") else "mismatch")


@dataclass(frozen=True)
class Forecast:
    """What a search of one problem takes and gives, on average."""

    tokens: float
    # The solutions whose first error, or lack of one, is known; and those of them that have an error.
    labels: float
    errors: float


def _drawn_errors(solutions: list[Record], seed: int) -> set[str]:
    """A wrong step for each wrong solution, drawn by what its raters say."""
    generator, errors = random.Random(seed), set()
    for solution in (each for each in solutions if not each.get("correct")):
        chances = Evidence.of({**solution, "correct": False}, independent_signals(solution)).chances()
        errors.update(generator.choices(solution["steps"], cum_weights=list(accumulate(chances[:-1]))))
    return errors


def _first_error(solution: Record, signal: Signal) -> int | None:
    """A wrong solution that nobody searched has a bad last step, with no good one before it."""
    values = signal.values(solution)
    error = signal.first_bad(values)
    return None if error > 0 and values[error - 1] is None else error


def forecast(
    problems: Sequence[list[Record]], solution_tokens: int, max_tokens: int, settings: SearchSettings, q: QSettings
) -> Forecast:
    """Simulates these problems' searches, with their success rates spread from 0.15 to 0.85.

    Given solutions bring their own lengths, and their raters' scores.
    """
    found, signal = [], Signal("step_values", settings.threshold, monte_carlo=True)
    for index, records in enumerate(problems):
        given = [record for record in records if is_solution(record) and record["steps"]]
        steps, tokens = _USUAL_STEPS, float(solution_tokens)
        if given:
            steps, tokens = round(fmean(len(record["steps"]) for record in given)), fmean(map(rollout_length, given))
        rate = _RATES[0] + (_RATES[1] - _RATES[0]) * (index + 0.5) / len(problems)
        solver = SimulatedSolver(steps, tokens, rate, index, max_tokens, _drawn_errors(given, index))
        with counting():  # nothing that is counted here has happened
            search = partial(search_problem, solver=solver, settings=settings, q=q)
            [solutions] = map_concurrently([given or records], search, 1)
        errors = [error for each in solutions if (error := _first_error(each, signal)) is not None]
        found.append((solver.spent, len(errors), sum(error >= 0 for error in errors)))
    return Forecast(*map(fmean, zip(*found, strict=True))) if found else Forecast(0, 0, 0)
