"""The default search: rollouts go only to solutions whose first error is in doubt, and to the states that settle it.

A problem's solutions are searched at the same time, in rounds. They share the rollouts of a common prefix, and yet the
result does not depend on the order in which the engine finishes.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pprmctl.models.solver import Solution
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps
from pprmctl.records.hindsight import saw_the_labels
from pprmctl.records.provenance import GRADE, Provenance, related_field
from pprmctl.records.signals import Signal, was_fitted_on
from pprmctl.signals.labelling.evidence import Evidence, independent_signals
from pprmctl.signals.labelling.positions import Label
from pprmctl.signals.labelling.success_rates import RolloutCounts
from pprmctl.signals.rollouts.estimates import Estimate, Estimator, with_estimates
from pprmctl.signals.rollouts.probing import ProbePlan
from pprmctl.signals.settings import SearchSettings


class AdaptiveSearch:
    """Searches solutions of one problem, and writes what it found into their records, under `field`."""

    def __init__(self, estimator: Estimator, settings: SearchSettings, field: str) -> None:
        self._estimator, self._settings, self._field = estimator, settings, field
        self._searched: set[Steps] = set()

    def _heard(self, solution: Record) -> list[str]:
        """People's labels stay out, so that the result can be compared with them, and so do the values to replace."""
        names = independent_signals(solution)
        return [name for name in names if name != self._field and not saw_the_labels(solution, name)]

    def _evidence(self, solution: Record) -> Evidence:
        return Evidence.of(solution, self._heard(solution), least_guess_rate=self._settings.threshold)

    def _estimates(self, steps: Steps) -> list[Estimate]:
        return [self._estimator.so_far(steps[:depth]) for depth in range(len(steps))]

    def _counts(self, steps: Steps) -> RolloutCounts:
        successes, graded = np.array([*((each.successes, each.graded) for each in self._estimates(steps)), (0, 0)]).T
        return RolloutCounts(successes, graded - successes)

    async def _probe(self, states: list[Steps]) -> list[list[Solution]]:
        size = self._settings.probe_size
        if self._settings.max_tokens_per_problem is None:
            return await asyncio.gather(*(self._estimator.sample(state, size) for state in states))
        return [await self._estimator.sample(state, size) for state in states]

    async def search(self, solutions: Sequence[Record], most: int | None = None) -> None:
        """Probes the solutions that are in doubt until none is. It takes `most` of them at most, wrong ones first."""
        plans: dict[Steps, ProbePlan] = {}
        for solution in sorted(solutions, key=lambda each: each["correct"] is not False):
            if (steps := tuple(solution["steps"])) and steps not in plans and len(plans) != most:
                plan = ProbePlan(self._evidence(solution), self._settings)
                if plan.next_probe(self._counts(steps)) is not None:
                    plans[steps] = plan
        self._searched.update(plans)
        count(Count.SEARCHES, len(plans))
        while plans:
            depths = {steps: plan.next_probe(self._counts(steps)) for steps, plan in plans.items()}
            wanted = {steps: steps[:depth] for steps, depth in depths.items() if depth is not None}
            states = sorted(set(wanted.values()))
            sampled = dict(zip(states, await self._probe(states), strict=True))
            plans = {steps: plans[steps] for steps in wanted}
            for steps, state in wanted.items():
                plans[steps].pay_for(len(state), is_too_long=not sampled[state])

    def _first_error(self, solution: Record) -> int | None:
        """None where nothing is known, or only that the answer is wrong."""
        if not (steps := tuple(solution["steps"])):
            return None
        evidence, counts = self._evidence(solution), self._counts(steps)
        evidence.rollouts.append(counts)
        error = Label.of(evidence.chances()).first_error
        is_located = any(source != GRADE for source in evidence.sources) or (
            steps in self._searched and counts.has_inner_states
        )
        return error if is_located or (evidence.sources and (error < 0 or len(steps) == 1)) else None

    def siblings(self, solutions: Sequence[Record]) -> list[Solution]:
        """Returns, for each error, a right rollout that takes another step there, if one has been sampled."""
        found: dict[Steps, Solution] = {}
        for solution in solutions:
            if (error := self._first_error(solution)) is not None and error >= 0:
                wrong = tuple(solution["steps"][: error + 1])
                rollouts = self._estimator.so_far(wrong[:-1]).rollouts
                others = (r for r in rollouts if r.grade.correct and r.steps[error : error + 1] not in ((), wrong[-1:]))
                if sibling := min(others, key=lambda rollout: rollout.tokens, default=None):
                    found.setdefault(sibling.steps, sibling)
        return list(found.values())

    def with_values(self, solution: Record, source: Provenance) -> Record:
        """Returns the solution with its states' shares of successes, and with its first error if that is known.

        A share on the wrong side of the threshold for that error is left null: that of a sound state whose few rollouts
        failed, or of a lucky one after the error. A wrong solution that was not searched gets no shares at all, since
        those of a prefix that it has in common with another would pass for a search.
        """
        error, signal = self._first_error(solution), Signal(self._field, self._settings.threshold, monte_carlo=True)
        estimates = self._estimates(tuple(solution["steps"]))[1:]
        for step, estimate in enumerate(estimates):
            if error is None:
                estimates[step] = Estimate.of([])
            elif estimate.value is not None and signal.is_good(estimate.value) != (error < 0 or step < error):
                estimates[step] = replace(estimate, value=None)
        if heard := self._heard(solution):
            source = replace(source, details=f"with={'+'.join(heard)},{source.details}")
        found = with_estimates(solution, self._estimator.so_far(()), estimates, signal, source)
        if any(was_fitted_on(solution, name) for name in heard):
            found[related_field(self._field, "fitted")] = True
        return found if error is None else {**found, related_field(self._field, "label"): error}
