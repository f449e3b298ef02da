"""Grades solution records by their task."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from pprmctl.errors import RecordError
from pprmctl.isolation.pool import CallFailedError, CallTimeoutError
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, require
from pprmctl.records.finishes import was_interrupted
from pprmctl.tasks.response_parts import whole_solution

if TYPE_CHECKING:
    from pprmctl.tasks.task import Task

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
# How many problems an evaluation reads beyond the one that it is at, so that slow grading uses every core.
_PROBLEMS_AHEAD = 64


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


class TaskGrader:
    """Grades by calling the task's methods in this process. Use it as a context manager."""

    # Whether it runs each solution, which takes long enough to be worth `start_early`.
    is_slow = False

    def __init__(self, task: "Task") -> None:
        self.task = task

    def for_record(self, record: Record) -> "TaskGrader":
        """Returns the grader of the task that a record belongs to."""
        return self

    def compare(self, first: str, second: str) -> PendingVerdict:
        """Starts comparing two answers."""
        return PendingVerdict("match" if self.task.same_answer(first, second) else "mismatch")

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        """Yields texts for each answer, of which equivalent answers share one. By default any two may be equivalent."""
        return ([""] for _ in answers)

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        """Starts grading a solution whose final answer has been found."""
        if self.task.lacks_gold(solution):
            return PendingVerdict("no_gold")
        if was_interrupted(solution):
            return PendingVerdict("no_answer")
        if (correct := self.task.grade(whole_solution(solution))) is None:
            return PendingVerdict("error")
        return PendingVerdict("match" if correct else "no_answer" if answer is None else "mismatch")

    def close(self) -> None:
        """Ends any workers."""

    def _answer(self, solution: Record) -> str | None:
        answer = None if was_interrupted(solution) else self.task.final_answer(whole_solution(solution))
        return None if answer is None else str(answer)

    async def grade(self, solution: Record) -> Grade:
        """Grades one solution without blocking the event loop on a worker."""
        answer = self._answer(solution)
        await (pending := self.start(solution, answer)).wait()
        return pending.grade_of(answer)

    def grade_all(self, solutions: list[Record]) -> list[Grade]:
        """Grades solutions. It starts all of them before it waits for any, so that every worker has work."""
        answers = list(map(self._answer, solutions))
        pending = list(map(self.start, solutions, answers))
        return [verdict.grade_of(answer) for answer, verdict in zip(answers, pending, strict=True)]

    def answer_and_truth(self, solution: Record, truth: str) -> tuple[str | None, bool | None]:
        """Returns a solution's answer and whether it is right: from its fields if it has them, else by grading."""
        extracted = "final_answer" in solution or solution.get("steps") is None
        answer = solution.get("final_answer") if extracted else self._answer(solution)
        regrades = truth == "correct" and self.task.grade_function and solution.get("steps") is not None
        if truth in solution and not regrades:
            return answer, None if solution[truth] is None else bool(solution[truth])
        return answer, self.start(solution, answer).grade_of(answer).correct

    def start_early(self, solution: Record) -> None:
        """Starts on a solution that will be asked for soon. Only a slow grader does, and remembers the verdict."""

    def looking_ahead(self, problems: Iterable[list[Record]], truth: str) -> Iterator[list[Record]]:
        """Yields each problem's solutions for `answer_and_truth`, while those of the next problems are being graded."""
        waiting: deque[list[Record]] = deque()
        for solutions in problems:
            for solution in solutions:
                if truth not in solution and solution.get("steps") is not None:
                    self.for_record(solution).start_early(solution)
            waiting.append(solutions)
            if len(waiting) > (_PROBLEMS_AHEAD if any(self.for_record(s).is_slow for s in solutions[:1]) else 0):
                yield waiting.popleft()
        yield from waiting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_gradable(record: Record, truth: str, task: "Task") -> None:
    """Raises `RecordError` unless the field `truth` says whether the solution is right, or it can be graded."""
    if record.get("problem_id") is None:
        require(record, "problem")
    if truth == "correct" and truth not in record:
        require(record, "steps")
        task.for_record(record).require_gold(record)
    elif truth not in record or record[truth] not in (True, False, None):
        raise RecordError(f"field `{truth}` must be true, false or null in every record; check `truth=`")
