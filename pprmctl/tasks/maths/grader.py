"""Grades final answers: plain cases at once, the rest in worker processes, each distinct pair only once."""

from functools import cache, lru_cache
from typing import Self

from pprmctl.isolation.pool import WorkerPool, default_workers
from pprmctl.records.fields import Record
from pprmctl.tasks.grading import Grade, PendingVerdict, TaskGrader
from pprmctl.tasks.maths.equivalence import same_answer
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.latex import bracket_depths
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task

_CACHE_SIZE = 100_000
_MEMORY_BYTES = 2 * 2**30
# Beyond these an answer is left to a worker, where time and memory are capped.
_LONGEST_PLAIN, _DEEPEST_PLAIN = 300, 20


class _NeedsWorkerError(Exception):
    pass


def _no_algebra(gold: str, answer: str) -> bool:
    raise _NeedsWorkerError


def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_PLAIN and max(bracket_depths(text), default=0) <= _DEEPEST_PLAIN


class Grader:
    """Compares maths answers. Use it as a context manager, so that its workers end with it."""

    def __init__(self, settings: GraderSettings | None = None) -> None:
        settings = settings or GraderSettings()
        self._pool = WorkerPool(
            "pprmctl.tasks.maths.algebra:equivalent",
            workers=settings.grade_workers or default_workers(),
            cpu_seconds=settings.grade_timeout,
            memory_bytes=_MEMORY_BYTES,
        )
        self._compare_once = lru_cache(_CACHE_SIZE)(self._start_comparing)

    def _start_comparing(self, gold: str, answer: str) -> PendingVerdict:
        if _is_plain(gold) and _is_plain(answer):
            try:
                return PendingVerdict("match" if same_answer(gold, answer, _no_algebra) else "mismatch")
            except _NeedsWorkerError:
                pass
        return PendingVerdict(self._pool.submit(gold, answer))

    def compare(self, gold: str | None, answer: str | None) -> PendingVerdict:
        """Starts comparing two extracted answers, and returns at once."""
        if gold is None or not gold.strip():
            return PendingVerdict("no_gold")
        if answer is None:
            return PendingVerdict("no_answer")
        return self._compare_once(gold, answer)

    def grade(self, text: str, gold: str | None, problem: str = "", *, cut_off: bool = False) -> Grade:
        """Grades a whole solution, waiting for the verdict."""
        answer = extract_answer(text, problem, cut_off=cut_off)
        return Grade(answer, self.compare(gold, answer).result())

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

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        gold = solution.get(self.task.gold_field or "answer")
        return self._grader.compare(None if gold is None else str(gold), answer)

    def close(self) -> None:
        self._grader.close()
