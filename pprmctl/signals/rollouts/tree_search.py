"""The tree search of the PPRM paper (section 3.1), which is OmegaPRM's.

Sample k solutions. Then, again and again, take the most promising wrong rollout of a state that sometimes succeeds,
find its first bad step, and estimate a sibling of that step from a correct rollout. Every estimate brings new rollouts
to choose from. The root is searched whenever its samples are mixed; any other state only if it is good, since below a
bad one the first error lies behind us.

The paper's most promising rollout is a short one from a state of high value, so its errors crowd onto the last steps.
Under `spread`, the search goes first where it has found the fewest errors.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from pprmctl.models.solver import Solution, Solver
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, Steps, is_solution, problem_fields
from pprmctl.records.provenance import Provenance, related_field, with_field
from pprmctl.signals.pairs import q_chosen
from pprmctl.signals.rollouts.estimates import BudgetSpentError, Estimator
from pprmctl.signals.rollouts.locating import LOCATORS
from pprmctl.signals.settings import QSettings, SearchSettings

# By the share of the root's samples that are right.
_NOT_SEARCHED = {None: Count.PROBLEMS_UNGRADED, 0.0: Count.PROBLEMS_NEVER_SOLVED, 1.0: Count.PROBLEMS_ALWAYS_SOLVED}


def exploration_bonus(picks: int, all_picks: int, weight: float) -> float:
    """Returns the bonus of a state that `picks` of `all_picks` searches started from (PPRM, section 3.1)."""
    return weight * math.sqrt(all_picks) / (1 + picks)


class _Search:
    def __init__(self, problem: Record, solver: Solver, settings: SearchSettings, q: QSettings) -> None:
        self._problem, self._settings, self._q = problem, settings, q
        self._estimator = Estimator(problem, solver, settings.k, settings.max_tokens_per_problem)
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
            if trusted and min(found) < self._settings.searches / len(rollout.steps):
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
                await self._locator.rate_sibling(sibling.steps[: len(error)])
            self._paths.setdefault(sibling.steps, sibling)

    async def _locate(self, steps: Steps, start: int, *, siblings: bool) -> None:
        depth = await self._locator.first_bad_depth(steps, start)
        count(Count.SEARCHES)
        if depth is not None:
            self._errors[depth] += 1
            if siblings:
                await self._add_sibling(steps[:depth])

    async def explore(self) -> None:
        root = await self._estimator.estimate(())
        if root in _NOT_SEARCHED:
            count(_NOT_SEARCHED[root])
            return
        for _ in range(self._settings.searches):
            candidates = self._spread_candidates() if self._settings.spread else self._candidates()
            _, rollout = max(candidates, key=lambda candidate: candidate[0], default=(0, None))
            if rollout is None:
                return
            self._picks[rollout.steps[: rollout.branch]] += 1
            self._taken.add(rollout.steps)
            self._paths.setdefault(rollout.steps, rollout)
            await self._locate(rollout.steps, rollout.branch, siblings=self._settings.siblings is not False)

    async def label(self, solutions: list[Record]) -> None:
        await self._estimator.estimate(())
        for steps, correct in sorted({(tuple(s["steps"]), s["correct"] is not False) for s in solutions if s["steps"]}):
            if correct:
                await self._locator.label_correct(steps)
            else:
                await self._locate(steps, 0, siblings=bool(self._settings.siblings))

    def sampled_records(self, *, roots: bool) -> list[Record]:
        """The root samples and the searched paths, or under `keep_rollouts` everything that was sampled."""
        known = self._estimator.known
        solutions = list(known[()].rollouts) if roots or self._settings.keep_rollouts else []
        if self._settings.keep_rollouts:
            solutions += [rollout for state in sorted(known) if state for rollout in known[state].rollouts]
        else:
            solutions += [path for path in self._paths.values() if path.branch or not roots]
        mark = "" if roots else "r"  # given solutions may have come from `sample`, and have its ids
        return [solution.as_record(self._problem, f"{mark}{index}") for index, solution in enumerate(solutions)]

    def with_values(self, record: Record, field: str, source: Provenance) -> Record:
        steps, correct = tuple(record["steps"]), record["correct"]
        estimates = [self._estimator.known.get(steps[:depth]) for depth in range(1, len(steps))]
        values = [estimate.value if estimate else None for estimate in estimates]
        counts = [estimate.graded if estimate else 0 for estimate in estimates]
        successes = [estimate.successes if estimate else 0 for estimate in estimates]
        if steps:
            values.append(None if correct is None else float(correct))
            counts.append(0)
            successes.append(0)
        added = {
            related_field(field, "rollouts"): counts,
            related_field(field, "successes"): successes,
            related_field(field, "root"): self._estimator.value(()),
        }
        return with_field({**record, **added}, field, values, source)


def search_units(rows: Iterable[Row], *, grouped: bool = False) -> Iterable[list[Row]]:
    """Groups the input: problems stream one by one, and solutions are gathered by problem to share their estimates."""
    first, rows = peek(rows)
    if first and is_solution(first.record):
        return by_problem(rows, grouped=grouped)
    return ([row] for row in first_of_each_problem(rows, keep_solutions=True))


async def search_problem(
    records: list[Record],
    solver: Solver,
    settings: SearchSettings,
    q: QSettings,
    field: str = "step_values",
) -> list[Record]:
    """Labels the solutions among one problem's records; if there are none, grows the problem's tree."""
    problem = problem_fields(*records) | ({"answer": records[0]["answer"]} if "answer" in records[0] else {})
    search = _Search(problem, solver, settings, q)
    given = [(await solver.grade(record)).added_to(record) for record in records if is_solution(record)]
    source = Provenance("rollout", solver.name, solver.revision, details=f"k={settings.k}")
    if not solver.can_grade(problem):
        count(Count.PROBLEMS_WITHOUT_GOLD)
        return [search.with_values(record, field, source) for record in given]
    try:
        await (search.label(given) if given else search.explore())
    except BudgetSpentError:
        count(Count.PROBLEMS_OVER_BUDGET)
    return [search.with_values(record, field, source) for record in given + search.sampled_records(roots=not given)]
