"""Monte Carlo values of one problem's states, each paid for once, within a budget of tokens."""

from dataclasses import dataclass

from pprmctl.generation.solver import Solution, Solver
from pprmctl.models.samplers.base import PromptTooLongError
from pprmctl.records.fields import Record, Tally
from pprmctl.records.tree import Steps


class BudgetSpentError(Exception):
    pass


@dataclass(frozen=True)
class Estimate:
    """The rollouts sampled from one state. Those that could not be graded count neither way."""

    rollouts: list[Solution]
    graded: int
    value: float | None

    @classmethod
    def of(cls, rollouts: list[Solution]) -> "Estimate":
        verdicts = [rollout.grade.correct for rollout in rollouts if rollout.grade.correct is not None]
        return cls(rollouts, len(verdicts), sum(verdicts) / len(verdicts) if verdicts else None)


class Estimator:
    def __init__(self, problem: Record, solver: Solver, k: int, budget: int | None, tally: Tally) -> None:
        self._problem, self._solver, self._k, self._tally = problem, solver, k, tally
        self._budget = budget
        self.known: dict[Steps, Estimate] = {}

    def value(self, state: Steps) -> float | None:
        return self.known[state].value if state in self.known else None

    async def _rollouts(self, state: Steps) -> list[Solution]:
        """Up to k rollouts. Only as many start as would fit the budget at full length: shortening them instead would
        turn right ones into wrong ones."""
        if self._budget is None:
            return await self._solver.solve(self._problem, state, self._k)
        rollouts: list[Solution] = []
        while count := min(self._k - len(rollouts), self._budget // self._solver.max_tokens):
            more = await self._solver.solve(self._problem, state, count, len(rollouts))
            self._budget -= sum(rollout.tokens for rollout in more)
            rollouts += more
        return rollouts

    async def estimate(self, state: Steps) -> float | None:
        """The state's value; None if it cannot be had. Raises `BudgetSpentError` rather than estimate from too few."""
        if state not in self.known:
            try:
                rollouts = await self._rollouts(state)
            except PromptTooLongError:
                if not state:
                    raise
                self._tally["states too long to continue"] += 1
                self.known[state] = Estimate.of([])
                return None
            if len(rollouts) == self._k or not state:  # root samples are solutions in their own right
                self.known[state] = Estimate.of(rollouts)
            if len(rollouts) < self._k:
                raise BudgetSpentError
        return self.known[state].value
