"""A solution's grade, and a verdict that is still being worked out."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pprmctl.isolation.pool import CallFailedError, CallTimeoutError
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record

Verdict = Literal["match", "mismatch", "no_answer", "no_gold", "timeout", "crash", "error"]

_CORRECT: dict[Verdict, bool] = {"match": True, "mismatch": False, "no_answer": False, "crash": False}
_COUNTS: dict[Verdict, Count] = {
    "match": Count.CORRECT,
    "mismatch": Count.WRONG,
    "no_answer": Count.NO_ANSWER,
    "no_gold": Count.NO_GOLD,
    "timeout": Count.GRADING_TIMEOUTS,
    "crash": Count.CRASHES,
    "error": Count.GRADING_ERRORS,
}


@dataclass(frozen=True)
class Grade:
    """A solution's final answer, and how it compares with the gold one."""

    final_answer: str | None
    verdict: Verdict
    # Further fields for the record, from a task that runs its solutions.
    details: Record = field(default_factory=dict, compare=False, repr=False)

    @property
    def correct(self) -> bool | None:
        """Whether the answer is right. A missing gold answer, an error or a comparison that timed out gives None."""
        return self.details.get("correct", _CORRECT.get(self.verdict))

    def as_fields(self) -> dict[str, Any]:
        """Returns the fields that a graded record gets."""
        return {"final_answer": self.final_answer, "correct": self.correct, "grade": self.verdict, **self.details}

    def added_to(self, solution: Record) -> Record:
        """Returns the solution with the grade's fields. Where there is no verdict, its own `correct` stays."""
        graded = {**solution, **self.as_fields()}
        if "sources" in self.details:
            graded["sources"] = (solution.get("sources") or {}) | self.details["sources"]
        if self.correct is None and solution.get("correct") is not None:
            count(Count.OWN_GRADES)
            graded["correct"] = solution["correct"]
        return graded

    def counted(self) -> Self:
        """Adds the verdict to the run's counts, and returns the grade."""
        count(_COUNTS[self.verdict])
        return self


@dataclass(frozen=True)
class PendingVerdict:
    """A verdict that is known, or that a worker is still busy with."""

    _outcome: Verdict | Future[bool] | Future[Grade]

    def result(self) -> Verdict:
        """Blocks until the verdict is known, and returns it."""
        if isinstance(self._outcome, str):
            return self._outcome
        try:
            found = self._outcome.result()
        except CallTimeoutError:
            return "timeout"
        except CallFailedError:
            return "error"
        return found.verdict if isinstance(found, Grade) else "match" if found else "mismatch"

    def grade_of(self, answer: str | None) -> Grade:
        """Blocks until the verdict is known, and returns the grade of the solution with this final answer."""
        verdict = self.result()
        found = None if isinstance(self._outcome, str) or self._outcome.exception() else self._outcome.result()
        return found if isinstance(found, Grade) else Grade(answer, verdict)

    async def wait(self) -> Verdict:
        """Awaits the verdict, and returns it."""
        import asyncio

        if not isinstance(self._outcome, str) and not self._outcome.done():
            # Not wrap_future: cancelling one waiter would cancel the call for all who share it through the cache.
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self._outcome.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
            await finished.wait()
        return self.result()
