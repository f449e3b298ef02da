"""Grades final answers: plain cases at once, the rest in worker processes, each distinct pair only once."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cache, lru_cache
from typing import NoReturn, Self

from pprmctl.isolation.pool import CallFailedError, CallTimeoutError, WorkerPool, default_workers
from pprmctl.records.fields import Record
from pprmctl.tasks.grades import Grade, PendingVerdict
from pprmctl.tasks.maths.choices import in_the_same_terms
from pprmctl.tasks.maths.equivalence import same_answer
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.fingerprints import fingerprints
from pprmctl.tasks.maths.latex import bracket_depths
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader

_CACHE_SIZE = 100_000
_MEMORY_BYTES = 2 * 2**30
# Beyond these an answer is left to a worker, where time and memory are capped.
_LONGEST_PLAIN, _DEEPEST_PLAIN = 300, 20


class _NeedsWorkerError(Exception):
    pass


def _no_algebra(*_: str) -> NoReturn:
    raise _NeedsWorkerError


def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_PLAIN and max(bracket_depths(text), default=0) <= _DEEPEST_PLAIN


class Grader:
    """Compares maths answers. Use it as a context manager, so that its workers end with it."""

    def __init__(self, settings: GraderSettings | None = None) -> None:
        settings = settings or GraderSettings()
        self._pool = WorkerPool(
            "pprmctl.tasks.maths.algebra:work",
            workers=settings.grade_workers or default_workers(),
            cpu_seconds=settings.grade_timeout,
            memory_bytes=_MEMORY_BYTES,
        )
        self._compare_once = lru_cache(_CACHE_SIZE)(self._start_comparing)
        self._fingerprint_once = lru_cache(_CACHE_SIZE)(self._start_fingerprinting)

    def _start_comparing(self, gold: str, answer: str) -> PendingVerdict:
        if _is_plain(gold) and _is_plain(answer):
            try:
                return PendingVerdict("match" if same_answer(gold, answer, _no_algebra) else "mismatch")
            except _NeedsWorkerError:
                pass
        return PendingVerdict(self._pool.submit(gold, answer))

    def _start_fingerprinting(self, answer: str) -> list[str] | Future[list[str]]:
        with contextlib.suppress(_NeedsWorkerError):
            if _is_plain(answer):
                return fingerprints(answer, _no_algebra)
        return self._pool.submit(answer)

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        """Yields texts of which equivalent answers share one. An answer past the limits of time or memory has none."""
        for found in list(map(self._fingerprint_once, answers)):
            try:
                yield found if isinstance(found, list) else found.result()
            except (CallFailedError, CallTimeoutError):
                yield []

    def compare(self, gold: str | None, answer: str | None, problem: str = "") -> PendingVerdict:
        """Starts comparing two extracted answers, and returns at once. The problem may list options for them."""
        if gold is None or not gold.strip():
            return PendingVerdict("no_gold")
        if answer is None:
            return PendingVerdict("no_answer")
        return self._compare_once(*in_the_same_terms(gold, answer, problem))

    def grade(self, text: str, gold: str | None, problem: str = "", *, cut_off: bool = False) -> Grade:
        """Grades a whole solution, waiting for the verdict."""
        answer = extract_answer(text, problem, cut_off=cut_off)
        return Grade(answer, self.compare(gold, answer, problem).result())

    def close(self) -> None:
        """Ends the workers."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@cache
def shared_grader() -> Grader:
    """Returns the grader for comparisons outside a run. Its workers start when needed, and end with the process."""
    return Grader()


class MathsGrader(TaskGrader):
    """Grades a run's solutions with a `Grader` of its own, so that many comparisons are under way at once."""

    def __init__(self, task: Task, settings: GraderSettings) -> None:
        super().__init__(task)
        self._grader = Grader(settings)

    def compare(self, first: str, second: str) -> PendingVerdict:
        return self._grader.compare(first, second)

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        return self._grader.fingerprints(answers)

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        gold = solution.get(self.task.gold_field or "answer")
        return self._grader.compare(None if gold is None else str(gold), answer, solution.get("problem") or "")

    def close(self) -> None:
        self._grader.close()
