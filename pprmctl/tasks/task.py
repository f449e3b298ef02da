"""The interface that hides the kind of problem from everything else."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pprmctl.records.fields import SEPARATOR, Record, require
from pprmctl.records.images import with_images
from pprmctl.tasks.grading import TaskGrader
from pprmctl.tasks.response_parts import StepsFrom, with_steps_from
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.splitting import SplitRule, is_long_thinking, needs_more, split_steps, split_thinking
from pprmctl.tasks.thinking import after_thinking

# A chat turn, with `role` and `content`.
Message = dict[str, Any]


class Task(ABC):
    """A kind of problem: how it is asked, what a step is, and when a solution is right.

    A subclass must say how to find a solution's final answer. Everything else has a default.
    """

    # The system prompt, unless the user gives another; and the one for sampling with tools.
    system: str = ""
    tool_system: str = ""
    # What stands between two steps in the model's text. A partial solution is continued after it.
    separator: str = SEPARATOR
    # The field that a problem needs in order to be graded. None if `grade` needs no such field.
    gold_field: str | None = "answer"
    # The rule for splitting text into steps, where the user has chosen one.
    split_by: SplitRule | None = None
    # Whether an answer counts in a reply that was cut off, where it may be only a draft.
    grade_cut_off: bool = False
    # The part of a response with thinking that becomes steps, where the user has chosen one.
    steps_from: StepsFrom | None = None
    # What `verify` checks: the mathematics in each step, its physics too, or nothing but what a prover has found.
    checks: Literal["maths", "physics", "none"] = "maths"
    # What the records that it reads get as their `task`, so that later commands need not be told.
    recorded_as: str | None = None
    # The user's `grader`, which grades in place of the task.
    grade_function: Callable[[Record], object] | None = None

    @property
    def name(self) -> str:
        """What stored runs and messages call the task."""
        return type(self).__name__

    def for_record(self, record: Record) -> "Task":
        """Returns the task that handles a record: this one, unless the user has left the choice to the records."""
        return self

    def messages(self, problem: Record) -> list[Message]:
        """Returns the chat turns that ask the problem. They follow the system prompt, and end with the user's."""
        return [{"role": "user", "content": problem["problem"]}]

    def split_steps(self, text: str) -> list[str]:
        """Splits a response into steps. It may drop text between steps, but must not change any."""
        if self.separator == SEPARATOR:
            return split_steps(text, self.split_by or "auto")
        return [step.strip() for step in text.split(self.separator) if step.strip()]

    def split_labelled(self, text: str) -> list[str]:
        """Splits text that comes with labels or signals: by default at blank lines, so that they still line up."""
        return self.with_settings(split_by=self.split_by or "blank-lines").split_steps(text)

    def with_chosen_steps(self, solution: Record) -> Record:
        """Returns the solution with the steps of the part of its response that `steps_from` names."""
        return with_steps_from(solution, self.steps_from, self.split_steps)

    def as_step(self, text: str) -> str:
        """Returns text that was sampled up to a separator as a step."""
        return text.strip()

    @property
    def _splits_by_auto(self) -> bool:
        by_auto = self.split_by in (None, "auto") and type(self).split_steps is Task.split_steps
        return by_auto and self.separator == SEPARATOR

    def needs_more(self, text: str) -> bool:
        """Says whether text is no step by itself, as a heading or a lead-in is not."""
        return self._splits_by_auto and bool(text.strip()) and needs_more(text.strip())

    def with_settings(self, **attributes: Any) -> Self:
        """Returns a copy of the task with other values of its attributes, or the task itself if none is given."""
        changed = copy.copy(self) if attributes else self
        vars(changed).update(attributes)
        return changed

    @abstractmethod
    def final_answer(self, solution: Record) -> str | None:
        """Returns the answer that a solution gives, or None. Its `finish` is "length" if it was cut off."""

    def is_finished(self, text: str) -> bool:
        """Says whether a response that ends with this text is complete."""
        return self.final_answer({"problem": "", "steps": self.split_steps(text)}) is not None

    def same_answer(self, first: str, second: str) -> bool:
        """Says whether two answers mean the same. It grades by default, and groups answers for a vote."""
        return first.strip() == second.strip()

    def grade(self, solution: Record) -> bool | None:
        """Says whether a solution is right, or returns None if that cannot be told. It gets the whole record."""
        if self.gold_field is None or self.lacks_gold(solution):
            return None
        answer = self.final_answer(solution)
        return answer is not None and self.same_answer(str(solution[self.gold_field]), answer)

    def gold_in_solution(self, text: str) -> str | None:
        """Returns the gold answer in a data set's worked solution: '' if it is blank, None if none is stated."""
        return None

    def grader(self, settings: GraderSettings) -> TaskGrader:
        """Returns what grades this task's solutions during a run. Override it to grade in other processes."""
        return TaskGrader(self)

    def check_problem(self, record: Record) -> None:
        """Raises `RecordError` unless the problem has the field that grading needs. A blank one is only counted."""
        require(record, "problem", *([self.gold_field] if self.gold_field and self.gold_field not in record else []))

    def require_gold(self, record: Record) -> None:
        """Raises `RecordError` unless the problem can be graded."""
        require(record, *filter(None, [self.gold_field]))

    def lacks_gold(self, record: Record) -> bool:
        """Says whether the field that grading needs is missing or blank."""
        gold = record.get(self.gold_field) if self.gold_field else True
        return gold is None or (isinstance(gold, str) and not gold.strip())

    def conversation(self, problem: Record, system: str | None, examples: Sequence[Record] = ()) -> list[Message]:
        """Returns the whole chat for a problem: the system prompt, any solved examples, and its turns and images."""
        system = self.system if system is None else system
        turns: list[Message] = [{"role": "system", "content": system}] if system else []
        for example in examples:
            turns += [*self.messages(example), {"role": "assistant", "content": self.separator.join(example["steps"])}]
        *earlier, last = self.messages(problem)
        content = with_images(last["content"], problem) if isinstance(last["content"], str) else last["content"]
        return [*turns, *earlier, {**last, "content": content}]

    def split_continuation(self, prefix: Sequence[str], text: str) -> list[str]:
        """Splits the text that continues `prefix` as it would be split inside the whole solution."""
        given = self.separator.join(prefix)
        if prefix and self._splits_by_auto and is_long_thinking(given + self.separator + text):
            return split_thinking(text, len(given)) if after_thinking(given) is None else split_steps(text)
        before = self.split_steps(prefix[-1])[-1:] if prefix else []
        steps = self.split_steps(self.separator.join([*before, text]))
        return steps[len(before) :] if steps[: len(before)] == before else self.split_steps(text)
