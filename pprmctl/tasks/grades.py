"""A solution's grade, and a verdict that is still being worked out."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record

Verdict = Literal["match", "mismatch", "no_answer", "no_gold", "timeout", "crash", "error"]

_CORRECT: dict[Verdict, bool] = {"match": True, "mismatch": False, "no_answer": False, "timeout": False, "crash": False}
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
    # Further fields for the record, such as `grade_reason`.
    details: Record = field(default_factory=dict, compare=False, repr=False)

    @property
    def correct(self) -> bool | None:
        """Whether the answer is right. It is None without a gold answer, or if that, the tests or a grader failed."""
        return _CORRECT.get(self.verdict)

    def as_fields(self) -> dict[str, Any]:
        """Returns the fields that a graded record gets."""
        return {"final_answer": self.final_answer, "correct": self.correct, "grade": self.verdict, **self.details}

    def added_to(self, solution: Record) -> Record:
        """Returns the solution with the grade's fields.

        Where there is no verdict, its own `correct` stays, unless `details` overrules that.
        """
        graded = {**solution, **self.as_fields()}
        if "grade_reason" not in self.details and solution.get("grade") != self.verdict:
            graded.pop("grade_reason", None)  # it explained another grade
        if "sources" in self.details:
            graded["sources"] = (solution.get("sources") or {}) | self.details["sources"]
        if self.correct is None and "correct" not in self.details and solution.get("correct") is not None:
            count(Count.OWN_GRADES)
            graded["correct"] = solution["correct"]
        return graded

    def counted(self) -> Self:
        """Adds the verdict to the run's counts, and returns the grade."""
        count(_COUNTS[self.verdict])
        return self


def explained(verdict: Verdict, reason: str, **fields: Any) -> Grade:
    """Returns a grade with its `grade_reason`, for a `PendingVerdict` to give its final answer."""
    return Grade(None, verdict, {"grade_reason": reason, **fields})


@dataclass(frozen=True)
class PendingVerdict:
    """A verdict that is known, or that a worker is still busy with."""

    _outcome: Verdict | Grade | Future[Grade]

    def result(self) -> Verdict:
        """Blocks until the verdict is known, and returns it."""
        return self._outcome if isinstance(self._outcome, str) else self.grade_of(None).verdict

    def grade_of(self, answer: str | None) -> Grade:
        """Blocks until the verdict is known, and returns the grade of the solution with this final answer."""
        if isinstance(self._outcome, str):
            return Grade(answer, self._outcome)
        found = self._outcome.result() if isinstance(self._outcome, Future) else self._outcome
        return replace(found, final_answer=answer) if found.final_answer is None else found

    def when_known(self, call: Callable[[], object]) -> None:
        """Has a function called once the verdict is known: at once, or later from another thread."""
        if isinstance(self._outcome, Future):
            self._outcome.add_done_callback(lambda _: call())
        else:
            call()

    async def wait(self) -> Verdict:
        """Awaits the verdict, and returns it."""
        import asyncio

        if isinstance(self._outcome, Future) and not self._outcome.done():
            # Not wrap_future: cancelling one waiter would cancel the call for all who share it through the cache.
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self.when_known(lambda: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
            await finished.wait()
        return self.result()
