"""`rollout`'s work on one problem: sample or grade its solutions, search them, and return them with their values."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from pprmctl.models.solver import Solution, Solver
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, is_solution, problem_fields
from pprmctl.records.provenance import Provenance
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.rollouts.adaptive_search import AdaptiveSearch
from pprmctl.signals.rollouts.estimates import BudgetSpentError, Estimator
from pprmctl.signals.rollouts.tree_search import TreeSearch
from pprmctl.signals.settings import QSettings, SearchSettings

# By the share of the root's samples that are right.
_NOT_SEARCHED = {None: Count.PROBLEMS_UNGRADED, 0.0: Count.PROBLEMS_NEVER_SOLVED, 1.0: Count.PROBLEMS_ALWAYS_SOLVED}


def search_units(rows: Iterable[Row], *, grouped: bool = False) -> Iterable[list[Row]]:
    """Groups the input: problems stream one by one, and solutions are gathered by problem to share their estimates."""
    first, rows = peek(rows)
    if first and is_solution(first.record):
        return by_problem(rows, grouped=grouped)
    return ([row] for row in first_of_each_problem(rows, keep_solutions=True))


@contextlib.contextmanager
def _until_the_budget_is_spent() -> Iterator[None]:
    try:
        yield
    except BudgetSpentError:
        count(Count.PROBLEMS_OVER_BUDGET)


class _Problem:
    def __init__(
        self, problem: Record, given: list[Record], solver: Solver, settings: SearchSettings, rater: SharedRater | None
    ) -> None:
        self._problem, self._given, self._settings, self._rater = problem, given, settings, rater
        self._estimator = Estimator(problem, solver, settings.rollouts, settings.max_tokens_per_problem)
        self._source = Provenance("rollout", solver.name, solver.revision, details=f"k={settings.rollouts}")
        self._can_grade = solver.can_grade(problem)
        self._wants_siblings = not given if settings.siblings is None else settings.siblings

    async def _is_solved_sometimes(self) -> bool:
        """Samples the problem's own solutions. If all are right or none is, rollouts cannot tell steps apart."""
        share = await self._estimator.estimate(())
        if share in _NOT_SEARCHED:
            count(_NOT_SEARCHED[share])
        return share not in _NOT_SEARCHED

    def _roots(self) -> list[Solution]:
        return [] if self._given else self._estimator.so_far(()).rollouts[: self._settings.rollouts]

    def _records(self, solutions: Sequence[Solution], first: int = 0) -> list[Record]:
        mark = "r" if self._given else ""  # given solutions may have come from `sample`, and have its ids
        return [each.as_record(self._problem, f"{mark}{index}") for index, each in enumerate(solutions, first)]

    def _further_records(self, paths: Iterable[Solution], rollouts: Iterable[Solution]) -> list[Record]:
        """The paths beyond the problem's own solutions, or under `keep_rollouts` all the rollouts beyond them."""
        roots = self._roots()
        if self._settings.keep_rollouts:
            return self._records(list(rollouts)[len(roots) :], len(roots))
        return self._records([path for path in paths if path.branch or path not in roots], len(roots))

    async def _rated(self, solutions: list[Record]) -> list[Record]:
        if self._rater is None or not solutions:
            return solutions
        ratings = await self._rater.rate_independently(solutions)
        return list(map(self._rater.rater.annotate, solutions, ratings))

    async def by_tree_search(self, q: QSettings, field: str) -> list[Record]:
        search = TreeSearch(self._estimator, self._settings, q, siblings=self._wants_siblings)
        with _until_the_budget_is_spent():
            if self._can_grade and self._given:
                await search.label(self._given)
            elif self._can_grade and await self._is_solved_sometimes():
                await search.explore()
        known = self._estimator.known
        further = self._further_records(search.paths, (r for state in sorted(known) for r in known[state].rollouts))
        solutions = *self._given, *self._records(self._roots()), *further
        return [search.with_values(solution, field, self._source) for solution in solutions]

    async def by_adaptive_search(self, field: str) -> list[Record]:
        search, is_searched = AdaptiveSearch(self._estimator, self._settings, field), bool(self._given)
        with _until_the_budget_is_spent():
            is_searched = self._can_grade and (is_searched or await self._is_solved_sometimes())
        solutions = await self._rated(self._given or self._records(self._roots()))
        if is_searched:
            with _until_the_budget_is_spent():
                await search.search(solutions, None if self._given else self._settings.most_searches)
        siblings = search.siblings(solutions) if self._wants_siblings else []
        solutions += await self._rated(self._further_records(siblings, self._estimator.all_rollouts()))
        return [search.with_values(solution, self._source) for solution in solutions]


async def search_problem(
    records: list[Record],
    solver: Solver,
    settings: SearchSettings,
    q: QSettings,
    field: str = "step_values",
    rater: SharedRater | None = None,
) -> list[Record]:
    """Labels the solutions among one problem's records; if there are none, samples some and labels those."""
    fields = problem_fields(*records) | ({"answer": records[0]["answer"]} if "answer" in records[0] else {})
    given = [(await solver.grade(record)).added_to(record) for record in records if is_solution(record)]
    count(Count.PROBLEMS_WITHOUT_GOLD, not solver.can_grade(fields))
    problem = _Problem(fields, given, solver, settings, rater)
    return await (problem.by_adaptive_search(field) if settings.is_adaptive else problem.by_tree_search(q, field))
