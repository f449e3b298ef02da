"""The tree search of the PPRM paper (section 3.1), which is OmegaPRM's.

Sample k solutions. Then, again and again, take the most promising wrong rollout of a state that sometimes succeeds,
find its first bad step, and estimate a sibling of that step from a correct rollout. Every estimate brings new rollouts
to choose from. The root is searched whenever its samples are mixed; any other state only if it is good, since below a
bad one the first error lies behind us.

The paper's most promising rollout is a short one from a state of high value, so its errors crowd onto the last steps.
It has the highest Q_chosen + `exploration_bonus`. Under `spread`, the search goes first where it has found the fewest
errors, and that sum only breaks ties.
"""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from pprmctl.models.solver import Solution
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import Signal
from pprmctl.signals.pairs import q_chosen
from pprmctl.signals.rollouts.estimates import Estimate, Estimator, with_estimates
from pprmctl.signals.rollouts.locating import LOCATORS
from pprmctl.signals.settings import QSettings, SearchSettings


def exploration_bonus(picks: int, all_picks: int, weight: float) -> float:
    """Returns the bonus of a state that `picks` of `all_picks` searches started from (PPRM, section 3.1)."""
    return weight * math.sqrt(all_picks) / (1 + picks)


class TreeSearch:
    """Searches one problem's tree. With `siblings`, each error gets a sound partner."""

    def __init__(self, estimator: Estimator, settings: SearchSettings, q: QSettings, *, siblings: bool) -> None:
        self._estimator, self._settings, self._q, self._siblings = estimator, settings, q, siblings
        self._locator = LOCATORS[settings.locate](self._estimator, settings)
        self._picks: Counter[Steps] = Counter()
        self._errors: Counter[int] = Counter()  # by depth
        self._taken: set[Steps] = set()
        self._paths: dict[Steps, Solution] = {}

    def _candidates(self) -> Iterator[tuple[float, Solution]]:
        q, all_picks = self._q, self._picks.total()
        # Sorted, so that ties do not fall by the order in which the engine happened to finish.
        for state, estimate in sorted(self._estimator.known.items()):
            if estimate.value and (not state or self._locator.is_good(state)):
                bonus = exploration_bonus(self._picks[state], all_picks, self._settings.exploration)
                for rollout in estimate.rollouts:
                    if rollout.grade.correct is False and rollout.steps != state and rollout.steps not in self._taken:
                        yield q_chosen(estimate.value, rollout.tokens, q.q_alpha, q.q_beta, q.q_length) + bonus, rollout

    def _spread_candidates(self) -> Iterator[tuple[tuple[float, float], Solution]]:
        """The candidates that may hold an error at a depth short of its even share, ranked by how few are there."""
        root = self._estimator.value(()) or 0.0
        for score, rollout in self._candidates():
            found = [self._errors[depth + 1] for depth in range(rollout.branch, len(rollout.steps))]
            # A state that seldom succeeds has many wrong rollouts, and may be a wrong state that was rescued.
            trusted = (self._estimator.value(rollout.steps[: rollout.branch]) or 0.0) >= root / 2
            if trusted and min(found) < self._settings.most_searches / len(rollout.steps):
                yield (-fmean(found), score), rollout

    async def _add_sibling(self, error: Steps) -> None:
        parent = error[:-1]
        rollouts = self._estimator.so_far(parent).rollouts
        options = [r for r in rollouts if r.grade.correct and r.steps != parent and r.steps[: len(error)] != error]

        def promise(rollout: Solution) -> tuple[bool, bool, int]:
            """One that is known to be good costs nothing; one that is known to be bad is of no use."""
            step = rollout.steps[: len(error)]
            return (
                step == rollout.steps or self._locator.is_good(step),
                step not in self._estimator.known,
                -rollout.tokens,
            )

        if options:
            sibling = max(options, key=promise)
            if len(sibling.steps) > len(error):
                await self._estimator.estimate(sibling.steps[: len(error)])
            self._paths.setdefault(sibling.steps, sibling)

    async def _locate(self, steps: Steps, start: int) -> None:
        depth = await self._locator.first_bad_depth(steps, start)
        count(Count.SEARCHES)
        if depth is not None:
            self._errors[depth] += 1
            if self._siblings:
                await self._add_sibling(steps[:depth])

    async def explore(self) -> None:
        """Searches the wrong rollouts of a problem whose root has been estimated, one after another."""
        for _ in range(self._settings.most_searches):
            candidates = self._spread_candidates() if self._settings.spread else self._candidates()
            _, rollout = max(candidates, key=lambda candidate: candidate[0], default=(0, None))
            if rollout is None:
                return
            self._picks[rollout.steps[: rollout.branch]] += 1
            self._taken.add(rollout.steps)
            self._paths.setdefault(rollout.steps, rollout)
            await self._locate(rollout.steps, rollout.branch)

    async def label(self, solutions: list[Record]) -> None:
        """Searches solutions that were given."""
        await self._estimator.estimate(())
        for steps, correct in sorted({(tuple(s["steps"]), s["correct"] is not False) for s in solutions if s["steps"]}):
            if correct:
                await self._locator.label_correct(steps)
            else:
                await self._locate(steps, 0)

    @property
    def paths(self) -> list[Solution]:
        """The rollouts that were searched, and their siblings."""
        return list(self._paths.values())

    def with_values(self, solution: Record, field: str, source: Provenance) -> Record:
        """Returns the solution with the values of those of its states that were estimated."""
        steps, signal = tuple(solution["steps"]), Signal(field, self._settings.threshold, monte_carlo=True)
        root, *inner = (self._estimator.known.get(steps[:depth], Estimate.of([])) for depth in range(len(steps) or 1))
        return with_estimates(solution, root, inner, signal, source)
