"""Grades the solutions of a run, each by its own task or by the user's function, and says which can be graded."""

import queue
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Self

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record, require, was_interrupted
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.grades import Grade, PendingVerdict
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import TaskGrader, answer_of
from pprmctl.tasks.users_grader import UsersGrader

# How many problems an evaluation reads beyond the one that it is at, so that slow grading uses every core.
_PROBLEMS_AHEAD = 64


class RunGrader:
    """Grades a run's solutions. It starts a task's grader when its first record comes. Use it as a context manager."""

    def __init__(self, task: ChosenTask, settings: GraderSettings) -> None:
        self.task, self._settings = task, settings
        self._graders: dict[str, TaskGrader] = {}

    def for_record(self, record: Record) -> TaskGrader:
        """Returns the grader of a record's task, which also compares that task's answers."""
        if (task := self.task.for_record(record)).name not in self._graders:
            self._graders[task.name] = task.grader(self._settings)
        return self._graders[task.name]

    def _by_function(self, function: UsersGrader, solution: Record, answer: str | None) -> PendingVerdict:
        if (solution.get("finish") == "length" and answer is None) or was_interrupted(solution):
            return PendingVerdict("no_answer")
        text = self.task.separator.join(whole_solution(solution)["steps"])
        return function.start({**solution, "steps": list(solution["steps"]), "response": text, "final_answer": answer})

    def _answer(self, solution: Record) -> str | None:
        return answer_of(self.task.for_record(solution), solution)

    def _start(self, solution: Record, answer: str | None) -> PendingVerdict:
        if function := self.task.grade_function:
            return self._by_function(function, solution, answer)
        return self.for_record(solution).start(solution, answer)

    async def grade(self, solution: Record) -> Grade:
        """Grades one solution without blocking the event loop on a worker."""
        answer = self._answer(solution)
        await (pending := self._start(solution, answer)).wait()
        return pending.grade_of(answer)

    def grade_as_completed(self, solutions: list[Record]) -> Iterator[tuple[int, Grade]]:
        """Yields each solution's index and grade as soon as that is known. It starts all before it waits."""
        known: queue.SimpleQueue[tuple[int, str | None, PendingVerdict]] = queue.SimpleQueue()
        left = len(solutions)
        for number, solution in enumerate(solutions, 1):
            started = self._start(solution, found := self._answer(solution))
            started.when_known(partial(known.put, (number - 1, found, started)))
            while left and (number == len(solutions) or not known.empty()):
                index, answer, verdict = known.get()
                left -= 1
                yield index, verdict.grade_of(answer)

    def grade_all(self, solutions: list[Record]) -> list[Grade]:
        """Grades solutions, and returns the grades in their order."""
        grades = dict(self.grade_as_completed(solutions))
        return [grades[index] for index in range(len(solutions))]

    def final_answer(self, solution: Record) -> str | None:
        """Returns a solution's `final_answer` if it has that field, and otherwise finds the answer in its steps."""
        extracted = "final_answer" in solution or solution.get("steps") is None
        return solution.get("final_answer") if extracted else self._answer(solution)

    def answer_and_truth(self, solution: Record, truth: str) -> tuple[str | None, bool | None]:
        """Returns a solution's answer and whether it is right: from its fields if it has them, else by grading."""
        answer = self.final_answer(solution)
        regrades = truth == "correct" and self.task.grade_function and solution.get("steps") is not None
        # A stored time-out may have null, and leaving it out would raise the accuracy.
        is_open = truth == "correct" and solution.get(truth) is None and solution.get("grade") == "timeout"
        if truth in solution and not regrades and not (is_open and solution.get("steps") is not None):
            return answer, None if solution[truth] is None else bool(solution[truth])
        return answer, self._start(solution, answer).grade_of(answer).correct

    def looking_ahead(self, problems: Iterable[list[Record]], truth: str) -> Iterator[list[Record]]:
        """Yields each problem's solutions for `answer_and_truth`, while those of the next problems are being run."""
        waiting: deque[list[Record]] = deque()
        for solutions in problems:
            slow = [] if self.task.grade_function else [each for each in solutions if self.for_record(each).is_slow]
            for solution in slow:
                if truth not in solution and solution.get("steps") is not None:
                    self._start(solution, None)
            waiting.append(solutions)
            if len(waiting) > (_PROBLEMS_AHEAD if slow else 0):
                yield waiting.popleft()
        yield from waiting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for grader in self._graders.values():
            grader.close()
        if self.task.grade_function:
            self.task.grade_function.close()


def lacks_gold(chosen: ChosenTask, problem: Record) -> bool:
    """Says whether a problem lacks what grading needs. A grader of the user's needs nothing."""
    return chosen.grade_function is None and not chosen.for_record(problem).can_grade(problem)


def gold_field(chosen: ChosenTask, problem: Record) -> str | None:
    """Returns the field with the problem's gold answer, if its grading reads one."""
    return None if chosen.grade_function else chosen.for_record(problem).gold_field


def require_gold(chosen: ChosenTask, problem: Record) -> None:
    """Raises `RecordError` unless the problem has the gold answer or the tests that grading reads."""
    if field := gold_field(chosen, problem):
        require(problem, field)
    elif isinstance(task := chosen.for_record(problem), ExecutedTask) and lacks_gold(chosen, problem):
        raise RecordError(f"the problem cannot be graded as {task.name}; {task.remedy}")


def require_problem(chosen: ChosenTask, record: Record) -> None:
    """Raises `RecordError` unless the record is a problem to solve and grade. A blank gold answer is only counted."""
    require(record, "problem")
    if gold_field(chosen, record) not in record:
        require_gold(chosen, record)


def check_gradable(record: Record, truth: str, chosen: ChosenTask) -> None:
    """Raises `RecordError` unless the field `truth` says whether the solution is right, or it can be graded."""
    if record.get("problem_id") is None:
        require(record, "problem")
    if truth == "correct" and truth not in record:
        require(record, "steps")
        require_gold(chosen, record)
    elif truth not in record or record[truth] not in (True, False, None):
        raise RecordError(f"field `{truth}` must be true, false or null in every record; check `truth=`")
