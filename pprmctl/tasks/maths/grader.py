"""Grades final answers: plain cases at once, the rest in worker processes, each distinct pair only once."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache, lru_cache, partial
from typing import Any, NoReturn, Self

from pprmctl.isolation.pool import CallFailedError, WorkerPool, default_workers
from pprmctl.isolation.watch import TimeLimitError
from pprmctl.records.fields import Record
from pprmctl.tasks.grades import Grade, PendingVerdict, explained
from pprmctl.tasks.maths.choices import in_the_same_terms
from pprmctl.tasks.maths.equivalence import same_answer
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.fingerprints import fingerprints
from pprmctl.tasks.maths.latex import bracket_depths
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader

_CACHE_SIZE = 100_000
_MEMORY_GIB = 2
# Beyond these an answer is left to a worker, where time and memory are capped.
_LONGEST_PLAIN, _DEEPEST_PLAIN = 300, 20


class _NeedsWorkerError(Exception):
    pass


def _no_algebra(*_: str) -> NoReturn:
    raise _NeedsWorkerError


def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_PLAIN and max(bracket_depths(text), default=0) <= _DEEPEST_PLAIN


def _compared(gold: str, answer: str, call: Callable[..., Any]) -> Grade:
    """A comparison that fails is held against the answer, unless the gold answer cannot be read by itself either."""
    try:
        return Grade(None, "match" if call("compare", gold, answer) else "mismatch")
    except TimeLimitError as error:
        failed = explained("timeout", f"comparing it with the gold answer {error}")
    except CallFailedError as error:
        if str(error) == "UnparsedLatexError":  # only the gold answer raises that
            return Grade(None, "error")
        cause = f"it needs over {_MEMORY_GIB} GiB" if str(error) == "MemoryError" else error
        failed = explained("mismatch", f"it cannot be compared with the gold answer ({cause})")
    try:
        call("read", gold)
    except (TimeLimitError, CallFailedError):
        return Grade(None, "error")
    return failed


class Grader:
    """Compares maths answers. Use it as a context manager, so that its workers end with it."""

    def __init__(self, settings: GraderSettings | None = None) -> None:
        settings = settings or GraderSettings()
        self._pool = WorkerPool(
            "pprmctl.tasks.maths.algebra:work",
            workers=settings.grade_workers or default_workers(),
            cpu_seconds=settings.grade_timeout,
            memory_bytes=_MEMORY_GIB * 2**30,
        )
        self._compare_once = lru_cache(_CACHE_SIZE)(self._start_comparing)
        self._fingerprint_once = lru_cache(_CACHE_SIZE)(self._start_fingerprinting)

    def _start_comparing(self, gold: str, answer: str) -> PendingVerdict:
        if _is_plain(gold) and _is_plain(answer):
            try:
                return PendingVerdict("match" if same_answer(gold, answer, _no_algebra) else "mismatch")
            except _NeedsWorkerError:
                pass
        return PendingVerdict(self._pool.submit_job(partial(_compared, gold, answer)))

    def _start_fingerprinting(self, answer: str) -> list[str] | Future[list[str]]:
        with contextlib.suppress(_NeedsWorkerError):
            if _is_plain(answer):
                return fingerprints(answer, _no_algebra)
        return self._pool.submit("fingerprint", answer)

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        """Yields texts of which equivalent answers share one. An answer past the limits of time or memory has none."""
        for found in list(map(self._fingerprint_once, answers)):
            try:
                yield found if isinstance(found, list) else found.result()
            except (CallFailedError, TimeLimitError):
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
        return self.compare(gold, answer, problem).grade_of(answer)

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


os.register_at_fork(after_in_child=shared_grader.cache_clear)  # its threads stay with the parent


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
