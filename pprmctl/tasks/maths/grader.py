"""Grades final answers: plain cases at once, the rest in worker processes, each distinct pair only once."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

from pprmctl.isolation.pool import CallFailedError, CallTimeoutError, WorkerPool, usable_cores
from pprmctl.tasks.maths.equivalence import same_answer
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.latex import bracket_depths
from pprmctl.tasks.settings import GraderSettings

Verdict = Literal["match", "mismatch", "no_answer", "no_gold", "timeout", "error"]

_CORRECT: dict[Verdict, bool] = {"match": True, "mismatch": False, "no_answer": False}
_CACHE_SIZE = 100_000
_MEMORY_BYTES = 2 * 2**30
_MOST_WORKERS = 16
# Beyond these an answer is left to a worker, where time and memory are capped.
_LONGEST_PLAIN, _DEEPEST_PLAIN = 300, 20


@dataclass(frozen=True)
class Grade:
    final_answer: str | None
    verdict: Verdict

    @property
    def correct(self) -> bool | None:
        """None when we cannot tell: a missing gold, a time-out or an error is never a wrong answer."""
        return _CORRECT.get(self.verdict)

    def as_fields(self) -> dict[str, Any]:
        return {"final_answer": self.final_answer, "correct": self.correct, "grade": self.verdict}


class _NeedsWorkerError(Exception):
    pass


def _no_algebra(gold: str, answer: str) -> bool:
    raise _NeedsWorkerError


def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_PLAIN and max(bracket_depths(text), default=0) <= _DEEPEST_PLAIN


@dataclass(frozen=True)
class PendingVerdict:
    """A verdict that is known, or that a worker is still busy with."""

    _outcome: Verdict | Future[bool]

    def result(self) -> Verdict:
        if isinstance(self._outcome, str):
            return self._outcome
        try:
            return "match" if self._outcome.result() else "mismatch"
        except CallTimeoutError:
            return "timeout"
        except CallFailedError:
            return "error"

    async def wait(self) -> Verdict:
        if not isinstance(self._outcome, str) and not self._outcome.done():
            # Not wrap_future: cancelling one waiter would cancel the call for all who share it through the cache.
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self._outcome.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
            await finished.wait()
        return self.result()


class Grader:
    """Use it as a context manager, so that its workers end with it."""

    def __init__(self, settings: GraderSettings | None = None) -> None:
        settings = settings or GraderSettings()
        self._pool = WorkerPool(
            "pprmctl.tasks.maths.algebra:equivalent",
            workers=settings.grade_workers or min(usable_cores(), _MOST_WORKERS),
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
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
