"""Monte Carlo values of one problem's states. No rollout is paid for twice, and all stay within a budget of tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pprmctl.models.generator import PromptTooLongError
from pprmctl.models.solver import Solution, Solver
from pprmctl.pipeline.budget import least_room
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps
from pprmctl.records.provenance import Provenance, related_field, with_field
from pprmctl.records.signals import Signal


class BudgetSpentError(Exception):
    """The problem's budget of tokens leaves no room for another rollout."""


@dataclass(frozen=True)
class Estimate:
    """The rollouts sampled from one state. Those that could not be graded count neither way."""

    rollouts: list[Solution]
    graded: int
    successes: int
    value: float | None

    @classmethod
    def of(cls, rollouts: list[Solution]) -> "Estimate":
        """Counts the successes among rollouts."""
        verdicts = [rollout.grade.correct for rollout in rollouts if rollout.grade.correct is not None]
        return cls(rollouts, len(verdicts), sum(verdicts), sum(verdicts) / len(verdicts) if verdicts else None)


def with_estimates(
    solution: Record, root: Estimate, inner: Sequence[Estimate], signal: Signal, source: Provenance
) -> Record:
    """Returns a copy of the solution with its states' values and counts. The last step's value is the grade."""
    outcome = Estimate([], 0, 0, None if solution["correct"] is None else float(solution["correct"]))
    estimates = [*inner, outcome] if solution["steps"] else []
    related = {
        "rollouts": [each.graded for each in estimates],
        "successes": [each.successes for each in estimates],
        "root": root.value,
        "root_rollouts": root.graded,
    }
    added = {related_field(signal.field, what): given for what, given in related.items()}
    found = with_field({**solution, **added}, signal.field, [each.value for each in estimates], source)
    found.pop(related_field(signal.field, "label"), None)  # an earlier search's
    return found | ({related_field(signal.field, "threshold"): signal.threshold} if signal.threshold else {})


class Estimator:
    """Samples rollouts from a problem's states, and keeps them.

    `known` has the states that are settled. One that was only begun has rollouts, but no value.
    """

    def __init__(self, problem: Record, solver: Solver, k: int, budget: int | None) -> None:
        self._problem, self._solver, self._k, self._budget = problem, solver, k, budget
        self._sampled: dict[Steps, list[Solution]] = {}
        self.known: dict[Steps, Estimate] = {}

    def value(self, state: Steps) -> float | None:
        """Returns a settled state's value, without sampling."""
        return self.known[state].value if state in self.known else None

    def so_far(self, state: Steps) -> Estimate:
        """Returns the estimate from the rollouts that a state already has."""
        return Estimate.of(list(self._sampled.get(state, ())))

    def all_rollouts(self) -> Iterator[Solution]:
        """Yields everything that was sampled, from the bare problem first."""
        return (rollout for state in sorted(self._sampled) for rollout in self._sampled[state])

    async def sample(self, state: Steps, n: int) -> list[Solution]:
        """Samples `n` more rollouts from a state; none if the state is too long to continue.

        Only as many start as would fit the budget at full length: shortening them instead would turn right ones into
        wrong ones. Under the default limit they share what is left, and all are dropped if that cuts one off.
        """
        rollouts = self._sampled.setdefault(state, [])
        start, room = len(rollouts), (most := self._solver.max_tokens)
        while missing := start + n - len(rollouts):
            if self._budget is not None:
                if not (missing := min(missing, self._budget // least_room(most))):
                    raise BudgetSpentError
                room = min(most, self._budget // missing)
            try:
                more = await self._solver.solve(self._problem, state, missing, len(rollouts), room)
            except PromptTooLongError:
                if not state:
                    raise
                count(Count.LONG_STATES)
                break
            if self._budget is not None:
                self._budget -= sum(rollout.tokens for rollout in more)
            if room < most and any(each.finish == "length" and each.tokens >= room for each in more):
                self._budget = 0
                raise BudgetSpentError
            rollouts += more
        return rollouts[start:]

    async def estimate(self, state: Steps) -> float | None:
        """Settles a state by k rollouts, and returns its value. Raises `BudgetSpentError` rather than use fewer."""
        if state not in self.known:
            try:
                await self.sample(state, self._k)
            except BudgetSpentError:
                if not state:  # root samples are solutions in their own right
                    self.known[state] = self.so_far(state)
                raise
            self.known[state] = self.so_far(state)
        return self.known[state].value
