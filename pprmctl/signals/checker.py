"""Checks as a rater: each step's consistency, from its own claims and from the problem's other solutions.

A worker that takes more than its limits of time or memory on one problem leaves all that problem's steps null.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from pprmctl.checks.step_checks import StepCheck, check_steps
from pprmctl.checks.support import consistency, step_support
from pprmctl.isolation.pool import CallFailedError, WorkerPool, default_workers
from pprmctl.isolation.watch import TimeLimitError
from pprmctl.records.counts import Count, count, counting, current_counts
from pprmctl.records.fields import Record, problem_key, require
from pprmctl.records.observations import is_run, without_calls
from pprmctl.records.provenance import Provenance, related_field, with_field
from pprmctl.records.signals import PROVED, UNSUPPORTED
from pprmctl.signals.rater import Rater, Rating
from pprmctl.signals.settings import PEERS, VerifySettings
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.tasks.solutions import as_solution

_log = logging.getLogger(__name__)

CONSISTENCY = "step_consistency"
# Starting a worker costs about as much as checking this many solutions.
_WORTH_WORKERS = 200
_CPU_SECONDS, _MEMORY_BYTES = 600, 4 << 30


def rating_of(checks: Sequence[StepCheck], support: Sequence[float | None], **details: Any) -> Rating:
    """Combines one solution's checks with its support from other solutions."""
    values = [consistency(check.value, share) for check, share in zip(checks, support, strict=True)]
    details = {"checks": [check.value for check in checks], "support": list(support), **details}
    recoveries = [check.recovers for check in checks] if any(check.recovers for check in checks) else None
    failures = [check.failure for check in checks]
    return Rating(list(values), explanations=failures, details=details, recoveries=recoveries)


def _check_solution(solution: Record, kind: str) -> list[StepCheck]:
    if kind != "none":
        # The arguments of a call are data or code, and no claims.
        steps = list(map(without_calls, solution["steps"])) if is_run(solution) else solution["steps"]
        return check_steps(solution.get("problem") or "", steps, physics=kind == "physics")
    # Code and proofs are no arithmetic. A problem's tests are its gold answer, so they play no part here.
    proved = solution.get(PROVED) or [None] * len(solution["steps"])
    reason = solution.get("grade_reason") or "the prover rejects it"
    return [StepCheck(None if value is None else int(value), reason if value == 0 else None) for value in proved]


def check_problem(
    solutions: list[Record], peers: int, kind: str
) -> list[tuple[list[StepCheck], Sequence[float | None]]]:
    """Returns the checks and the support of each of one problem's solutions. `kind` is their task's `checks`."""
    checks = [_check_solution(solution, kind) for solution in solutions]
    return list(zip(checks, step_support(solutions, 0 if kind == "none" else peers), strict=True))


def check_in_a_worker(solutions: list[Record], peers: int, kind: str) -> tuple[Any, dict[str, int]]:
    """Returns what `check_problem` does, and what it counted."""
    with counting() as counts:
        return check_problem(solutions, peers, kind), counts


def _unchecked(solution: Record) -> Rating:
    nothing: list[Any] = [None] * len(solution["steps"])
    return Rating(nothing, explanations=nothing, details={"checks": nothing, "support": nothing})


class Checker(Rater):
    """Rates steps by checking their claims, with no model. Solutions of one problem in one call support each other."""

    signal = CONSISTENCY

    def __init__(self, peers: int = PEERS, workers: int | None = None, task: Any = None) -> None:
        self._task = chosen_task(TaskSettings(task))
        settings = VerifySettings(peers, workers)
        self._peers, self._workers = settings.peers, settings.workers or default_workers()
        self._pool = self._idle_pool()
        # Lack of support may rank a step, but never flags it.
        self.threshold = UNSUPPORTED if self._peers else None

    def _idle_pool(self) -> WorkerPool:
        target = f"{__name__}:{check_in_a_worker.__name__}"
        return WorkerPool(target, workers=self._workers, cpu_seconds=_CPU_SECONDS, memory_bytes=_MEMORY_BYTES)

    @property
    def provenance(self) -> Provenance:
        # A calibration holds only for checks made in the same way, so this names what differs from the usual.
        return Provenance("verify", details="" if self._peers == PEERS else f"peers={self._peers}")

    def _kind(self, solutions: list[Record]) -> str:
        return self._task.for_record(solutions[0] if solutions else {}).checks

    def rate_problems(self, problems: list[list[Record]]) -> Iterator[list[Rating]]:
        """Yields the ratings of each problem's solutions, on several cores if there are enough of them."""
        if self._workers == 1 or len(problems) == 1 or sum(map(len, problems)) < _WORTH_WORKERS:
            for each in problems:
                yield [rating_of(*found) for found in check_problem(each, self._peers, self._kind(each))]
            return
        futures = [self._pool.submit(solutions, self._peers, self._kind(solutions)) for solutions in problems]
        for solutions, future in zip(problems, futures, strict=True):
            try:
                found, counts = future.result()
                current_counts().update(counts)
                yield [rating_of([StepCheck(*c) for c in checks], support) for checks, support in found]
            except (CallFailedError, TimeLimitError) as error:  # trying again here would be without any cap
                _log.warning("checking %s failed (%s), so its steps get null", solutions[0].get("id"), error)
                count(Count.UNCHECKED, len(solutions))
                yield list(map(_unchecked, solutions))

    def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        return self.ratings(solutions)

    def rate_as_completed(self, solutions: Sequence[Record]) -> Iterator[tuple[int, Rating]]:
        members: dict[str, list[int]] = {}
        for index, solution in enumerate(solutions):
            members.setdefault(problem_key(solution), []).append(index)
        problems = [[_with_steps(solutions[index]) for index in indices] for indices in members.values()]
        for indices, ratings in zip(members.values(), self.rate_problems(problems), strict=True):
            yield from zip(indices, ratings, strict=True)

    def annotate(self, solution: Record, rating: Rating, field: str | None = None) -> Record:
        field, source, details = field or self.signal, self.provenance, rating.details
        record = with_field(solution, related_field(field, "checks"), details["checks"], source)
        record[related_field(field, "failures")] = rating.explanations
        record = with_field(record, related_field(field, "support"), details["support"], source)
        record = with_field(record, field, rating.values, source)
        if rating.recoveries:
            for name in field, related_field(field, "checks"):
                record[related_field(name, "recoveries")] = rating.recoveries
        return record | ({related_field(field, "code"): details["code"]} if "code" in details else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Checker, (self._peers, self._workers, self._task)

    def close(self) -> None:
        self._pool.close()
        self._pool = self._idle_pool()  # a rater may be entered again


def _with_steps(record: Record) -> Record:
    require(solution := as_solution(record), "steps")
    return solution


def verify_solutions(solutions: list[Record], peers: int = PEERS, field: str = CONSISTENCY) -> list[Record]:
    """Checks the solutions of one problem without a model, and returns annotated copies in their order."""
    solutions = list(map(_with_steps, solutions))
    with Checker(peers, workers=1) as checker:
        [ratings] = checker.rate_problems([solutions])
        return [checker.annotate(*rated, field) for rated in zip(solutions, ratings, strict=True)]
