"""The interface that hides the kind of problem from everything else."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, Self

from pprmctl.records.fields import SEPARATOR, Record, was_interrupted
from pprmctl.tasks.grades import PendingVerdict, explained
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.splitting import SplitRule, split_steps
from pprmctl.tasks.thinking import began_in_thinking, without_thinking
from pprmctl.tasks.users_code import ExitedError, without_exits

# A chat turn, with `role` and `content`.
Message = dict[str, Any]


class Task(ABC):
    """A kind of problem: how it is asked, what a step is, and when a solution is right.

    A subclass must say how to find a solution's final answer. Everything else has a default.
    """

    # What stored runs and messages call the task: its class's name, unless the class gives another.
    name: str
    # The system prompt, unless the user gives another; and the one for sampling with tools.
    system: str = ""
    tool_system: str = ""
    # What stands between two steps in the model's text. A partial solution is continued after it.
    separator: str = SEPARATOR
    # The field that a problem needs in order to be graded. None if `grade` needs no such field.
    gold_field: str | None = "answer"
    # What `verify` checks: the mathematics in each step, its physics too, or nothing but what a prover has found.
    checks: Literal["maths", "physics", "none"] = "maths"
    # False if two answers that differ may both be right, as two programs may. They are then no rivals in a vote.
    has_one_right_answer: bool = True
    # True if a step is an agent's turn, which its environment answers. Chats are then read turn by turn, and commands
    # that sample refuse the task, since they have no such environment.
    takes_turns: bool = False
    _split_rule: SplitRule = "auto"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in cls.__dict__:
            cls.name = cls.__name__
        if not cls.__module__.startswith("pprmctl."):
            # Our stricter rules know only the answers that we find.
            for name in {"gives_answer", "states_answer"} - vars(cls).keys() if "final_answer" in vars(cls) else ():
                setattr(cls, name, vars(Task)[name])
            for name in vars(Task).keys() & vars(cls).keys():
                if inspect.isfunction(method := vars(cls)[name]):
                    setattr(cls, name, without_exits(method))

    def messages(self, problem: Record) -> list[Message]:
        """Returns the chat turns that ask the problem. They follow the system prompt, and end with the user's."""
        return [{"role": "user", "content": problem["problem"]}]

    def split_steps(self, text: str) -> list[str]:
        """Splits a response into steps. It may drop text between steps, but must not change any."""
        if self.separator == SEPARATOR:
            return split_steps(text, self._split_rule)
        return [step.strip() for step in text.split(self.separator) if step.strip()]

    @abstractmethod
    def final_answer(self, solution: Record) -> str | None:
        """Returns the answer that a solution gives, or None. Its `finish` is "length" if it was cut off."""

    def gives_answer(self, solution: Record) -> bool:
        """Says whether a solution commits to a final answer. A trainer pays least for one that does not."""
        return self.final_answer(solution) is not None

    def states_answer(self, solution: Record) -> bool:
        """Says whether the answer that a solution gives is marked as such. A trainer pays less for one that is not."""
        return True

    def is_finished(self, text: str) -> bool:
        """Says whether a response that ends with this text is complete."""
        return self.final_answer({"problem": "", "steps": self.split_steps(text)}) is not None

    def same_answer(self, first: str, second: str) -> bool:
        """Says whether two answers mean the same. It grades by default, and groups answers for a vote."""
        return first.strip() == second.strip()

    def can_grade(self, problem: Record) -> bool:
        """Says whether a problem has what `grade` needs. By default that is a `gold_field` that is not blank."""
        gold = problem.get(self.gold_field) if self.gold_field else True
        return bool(gold.strip()) if isinstance(gold, str) else gold is not None

    def grade(self, solution: Record) -> bool | None:
        """Says whether a solution is right, or returns None if that cannot be told. It gets the whole record."""
        if self.gold_field is None or not self.can_grade(solution):
            return None
        answer = self.final_answer(solution)
        return answer is not None and self.same_answer(str(solution[self.gold_field]), answer)

    def grader(self, settings: GraderSettings) -> "TaskGrader":
        """Returns what grades this task's solutions during a run. Override it to grade in other processes."""
        return TaskGrader(self)


class OpenEnded(Task):
    """Problems that are asked as they stand. Solutions have steps to rate, and no grade unless `grader=` gives one."""

    name = "open"
    gold_field = None
    has_one_right_answer = False

    def final_answer(self, solution: Record) -> str | None:
        return None

    def gives_answer(self, solution: Record) -> bool:
        return solution.get("finish") != "length"

    def can_grade(self, problem: Record) -> bool:
        return False


class TaskGrader:
    """Grades one task's solutions, by calling the task's methods in this process. Use it as a context manager."""

    # Whether it runs each solution. That takes so long that it is started early, and remembers its verdicts.
    is_slow = False

    def __init__(self, task: Task) -> None:
        self.task = task

    def compare(self, first: str, second: str) -> PendingVerdict:
        """Starts comparing two answers."""
        return PendingVerdict("match" if self.task.same_answer(first, second) else "mismatch")

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        """Yields texts for each answer, of which equivalent answers share one. By default any two may be equivalent."""
        return ([""] for _ in answers)

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        """Starts grading a solution whose final answer has been found."""
        if not self.task.can_grade(solution):
            return PendingVerdict("no_gold")
        if was_interrupted(solution):
            return PendingVerdict("no_answer")
        try:
            correct = self.task.grade(whole_solution(solution))
        except ExitedError as error:
            return PendingVerdict(explained("error", str(error), correct=None))
        if correct is None:
            return PendingVerdict("error")
        return PendingVerdict("match" if correct else "no_answer" if answer is None else "mismatch")

    def is_correct(self, solution: Record) -> bool | None:
        """Grades one solution, and waits for the verdict."""
        answer = answer_of(self.task, solution)
        return self.start(solution, answer).grade_of(answer).correct

    def close(self) -> None:
        """Ends any workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def answer_of(task: Task, solution: Record) -> str | None:
    """Returns the final answer of a whole response, whichever part is in `steps`. One that was interrupted has none."""
    answer = None if was_interrupted(solution) else task.final_answer(whole_solution(solution))
    return None if answer is None else str(answer)


def reply_of(task: Task, solution: Record) -> str:
    """Returns what a solution says outside its thinking, which is nothing if that never ends."""
    text = task.separator.join((whole := whole_solution(solution))["steps"])
    return without_thinking(text, starts_in_thinking=began_in_thinking(whole, text)).strip()


def splitting_by(task: Task, rule: SplitRule) -> Task:
    """Returns a copy of the task whose inherited `split_steps` follows the rule."""
    changed = copy.copy(task)
    changed._split_rule = rule
    return changed


def splits_by_auto(task: Task) -> bool:
    """Says whether the task's steps are those of the rule `auto`, and of no other rule, method or separator."""
    return task._split_rule == "auto" and type(task).split_steps is Task.split_steps and task.separator == SEPARATOR
