"""What the tasks share whose solutions are graded by running them: programs and formal proofs."""

import logging
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pprmctl.hashing import digest
from pprmctl.isolation.pool import default_workers
from pprmctl.records.fields import Record, problem_id, was_interrupted
from pprmctl.tasks import listings
from pprmctl.tasks.grades import Grade, PendingVerdict, Verdict
from pprmctl.tasks.listings import Listing
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task, TaskGrader
from pprmctl.tasks.thinking import after_thinking, began_in_thinking, own_turn

if TYPE_CHECKING:
    from pprmctl.isolation.sandbox import Sandbox

T = TypeVar("T")

_log = logging.getLogger(__name__)
_REMEMBERED = 2**15
_LONGEST_REASON = 500


class ExecutedTask(Task):
    """A task whose final answer is a listing of code. Steps are joined by blank lines, which change no program."""

    gold_field = None
    checks = "none"
    has_one_right_answer = False
    # The fields of a problem that grading reads, and what to do when a problem has none that it needs.
    test_fields: ClassVar[tuple[str, ...]]
    remedy: ClassVar[str]

    @abstractmethod
    def cut_points(self, code: str) -> Iterable[int]:
        """Yields the positions in a listing at which a step may begin."""

    @abstractmethod
    def has_tests(self, record: Record) -> bool:
        """Says whether a problem has what its solutions are run against."""

    def chosen_listing(self, candidates: list[Listing], solution: Record) -> Listing | None:
        """Picks the listing that is the answer."""
        return candidates[-1]

    def listing_in(self, text: str, solution: Record, *, is_whole: bool) -> Listing | None:
        """Returns the answer in a model's turn. That of a turn which was cut off must have come to its fence."""
        found = [each for each in listings.find_listings(text) if each.text.strip() and (is_whole or each.is_closed)]
        return self.chosen_listing(found, solution) if found else None

    def split_steps(self, text: str) -> list[str]:
        return self.steps_after((), text)

    def steps_after(self, prefix: Sequence[str], text: str) -> list[str]:
        """Splits the text that continues `prefix`, which may have opened a block or a function."""
        given = self.separator.join([*prefix, ""])
        whole = given + text.replace("\r\n", "\n")
        starts = [] if self._split_rule == "whole" else listings.step_starts(whole, self.cut_points)
        return listings.steps_between(whole, [len(given), *(at for at in starts if at > len(given))])

    def is_finished(self, text: str) -> bool:
        return text.rstrip().endswith("```")

    def listing_of(self, solution: Record) -> Listing | None:
        """Returns the code that a solution gives. Whatever follows an end token is no part of it."""
        turn, has_ended = own_turn(text := self.separator.join(solution["steps"]))
        if began_in_thinking(solution, text) and after_thinking(turn) is None:
            return None
        return self.listing_in(turn, solution, is_whole=has_ended or solution.get("finish") != "length")

    def final_answer(self, solution: Record) -> str | None:
        listing = self.listing_of(solution)
        return listings.trimmed(listing.text) if listing else None

    def states_answer(self, solution: Record) -> bool:
        """Says whether the solution closes any block of code that it opens."""
        is_closed = (listing := self.listing_of(solution)) is not None and listing.is_closed
        return is_closed or not any("```" in step for step in solution["steps"])

    def same_answer(self, first: str, second: str) -> bool:
        return _without_blank_lines(first) == _without_blank_lines(second)

    def can_grade(self, problem: Record) -> bool:
        return self.has_tests(problem)

    def grade(self, solution: Record) -> bool | None:
        with self.grader(GraderSettings()) as grader:
            return grader.is_correct(solution)


def _without_blank_lines(code: str) -> str:
    return "\n".join(filter(None, map(str.rstrip, code.splitlines())))


@dataclass(frozen=True)
class RunOutcome:
    """How a run of one solution ended."""

    verdict: Verdict
    reason: str | None = None
    # The line of a proof's listing at which it failed, from 0, if that is known.
    line: int | None = None
    # Whether the lines before that one were checked at all.
    is_checked: bool = True
    # Further fields for the record.
    details: Record = field(default_factory=dict)


class ExecutingGrader(TaskGrader):
    """Runs solutions on several cores, and equal solutions of a problem only once."""

    is_slow = True
    task: ExecutedTask

    def __init__(self, task: ExecutedTask, settings: GraderSettings) -> None:
        super().__init__(task)
        self.settings, self._threads = settings, ThreadPoolExecutor(settings.grade_workers or default_workers())
        self._runs: OrderedDict[str, Future[Any]] = OrderedDict()
        self._lock, self._has_warned = threading.RLock(), False
        self.sandbox: Sandbox | None = None

    @abstractmethod
    def job(self, solution: Record, listing: Listing) -> Callable[[], RunOutcome]:
        """Returns what runs a solution in a thread. It raises at once if the tools for that are missing."""

    def step_fields(self, solution: Record, listing: Listing | None, outcome: RunOutcome) -> Record:
        """Returns the fields that say what a run showed of each step."""
        return {}

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        return ([_without_blank_lines(answer)] for answer in answers)

    def _graded(self, solution: Record, listing: Listing | None, outcome: RunOutcome) -> Grade:
        if outcome.verdict == "error" and not self._has_warned:
            self._has_warned = True
            _log.warning("%s: %s; such solutions get null, and are counted", problem_id(solution), outcome.reason)
        details = {"grade_reason": outcome.reason and outcome.reason[:_LONGEST_REASON], **outcome.details}
        answer = listings.trimmed(listing.text) if listing else None
        return Grade(answer, outcome.verdict, details | self.step_fields(solution, listing, outcome))

    def once(self, problem: Record, code: str | None, preparing: Callable[[], Callable[[], T]]) -> Future[T]:
        """Starts the work that `preparing` returns, unless that has been done for this problem's tests and this code.

        Work begins in the order of these calls, so it may wait for any that was started before it.
        """
        key = digest(code, [problem.get(name) for name in self.task.test_fields])
        with self._lock:
            if key not in self._runs:
                self._runs[key] = self._threads.submit(preparing())
                if len(self._runs) > _REMEMBERED:
                    self._runs.popitem(last=False)
            return self._runs[key]

    def unanswered(self, solution: Record) -> RunOutcome:
        """Returns the outcome of a solution that holds no code."""
        return RunOutcome("no_answer")

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        if not self.task.can_grade(solution):
            return PendingVerdict("no_gold")
        graded: Future[Grade] = Future()
        if (listing := None if was_interrupted(solution) else self.task.listing_of(whole_solution(solution))) is None:
            graded.set_result(self._graded(solution, None, self.unanswered(solution)))
            return PendingVerdict(graded)

        def finish(run: Future[RunOutcome]) -> None:
            try:
                graded.set_result(self._graded(solution, listing, run.result()))
            except BaseException as error:  # whoever waits for the grade gets it
                graded.set_exception(error)

        self.once(solution, listing.text, lambda: self.job(solution, listing)).add_done_callback(finish)
        return PendingVerdict(graded)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self.sandbox:  # that ends the solutions that are running
            self.sandbox.close()
        self._threads.shutdown()
