"""The task of a run: the one that the user names or that each record names, with the user's choices about it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from pprmctl.records.fields import Record
from pprmctl.records.images import with_images
from pprmctl.records.observations import is_run
from pprmctl.settings import Unused, needing
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.lookup import TASKS, file_checksum, load_task
from pprmctl.tasks.maths.maths_task import Maths, MultipleChoice
from pprmctl.tasks.response_parts import with_steps_from
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.tasks.task import Message, OpenEnded, Task, splitting_by
from pprmctl.tasks.users_grader import UsersGrader, users_grader

# The tasks that reading writes into records, and all that a record may name.
_RECORDED = ("code", "physics", "lean", "isabelle", "agent")
_NAMED_BY_RECORDS = (*_RECORDED, "choice", "open")
# A sentence of several words. An answer in words has no full stop.
_PROSE = re.compile(r"(?:\b[A-Za-z]{2,} [^.\n]{0,40}?){3}[.\n]")
# The built-in tasks that use each setting of grading.
_RUN_SOLUTIONS = ("code", "lean", "isabelle")
_USED_BY = {
    "grade_timeout": ("maths", "physics"),
    "grade_workers": ("maths", "physics", *_RUN_SOLUTIONS),
    "tolerance": ("physics",),
    "test_timeout": _RUN_SOLUTIONS,
    "test_memory": ("code", "lean"),
    "prover": ("lean", "isabelle"),
    "prover_project": ("lean", "isabelle"),
    "sandbox": _RUN_SOLUTIONS,
}


@dataclass(frozen=True, eq=False)
class ChosenTask:
    """Gives each record its `Task`, and tells a `Reader` how that task's text becomes fields."""

    settings: TaskSettings
    # The task that the user named. Without one it is maths, for the records that name none of `by_record`.
    default: Task
    by_record: Mapping[str, Task]
    # The user's `grader`, which grades in place of the task.
    grade_function: UsersGrader | None
    # What a run stores under --task, which is None if the choice is left to the records, and under any --grader.
    stored: Mapping[str, str | None]

    def for_record(self, record: Record) -> Task:
        """Returns the task that handles a record."""
        name = record.get("task")
        if type(name) is not str or (task := self.by_record.get(name)) is None:
            # A run's own `task` is often what the agent was asked to do.
            return self.by_record.get("agent", self.default) if is_run(record) else self.default
        return task if record.get("answer") is None or self._suits_the_gold(task, record) else self.default

    def needs_an_environment(self, record: Record) -> bool:
        """Says whether a record is an agent's run or an agent's problem, for which nothing can be sampled here."""
        return is_run(record) or self.for_record(record).takes_turns

    def _suits_the_gold(self, task: Task, record: Record) -> bool:
        """A data set's own `task` may mean only a subject or a style, as "code" does with an answer and no tests."""
        if isinstance(task, MultipleChoice):
            return task.can_grade(record)
        if isinstance(task, ExecutedTask):
            return self.grade_function is not None or task.can_grade(record)
        return is_run(record) if task.takes_turns else not isinstance(task, OpenEnded)

    @property
    def separator(self) -> str:
        """What stands between two steps. All the tasks that records may name have the same."""
        return self.default.separator

    @property
    def takes_turns(self) -> bool:
        """Whether the task that the user named is an agent's."""
        return self.default.takes_turns

    @property
    def recorded_as(self) -> str | None:
        """What the records that are read get as their `task`, so that later commands need not be told."""
        return _recorded_as(type(self.default))

    def steps_in(self, record: Record, text: str, *, labelled: bool = False) -> list[str]:
        """Splits a record's response. One with labels or signals is by default split at blank lines."""
        task = self.for_record(record)
        return (splitting_by(task, self.settings.split_by or "blank-lines") if labelled else task).split_steps(text)

    def with_chosen_steps(self, solution: Record) -> Record:
        """Returns the solution with the steps of the part of its response that `steps_from` names."""
        part = self.settings.steps_from
        return with_steps_from(solution, part, self.for_record(solution).split_steps) if part else solution

    def is_finished(self, text: str) -> bool:
        """Says whether a response that ends with this text is complete, where its record is not yet known."""
        return self.default.is_finished(text)

    def gold_in_solution(self, text: str, record: Record | None = None) -> str | None:
        """Returns the boxed answer in a maths problem's worked solution: '' if it is blank, None if there is no box."""
        if isinstance(task := self.for_record(record or {}), Maths) and "\\boxed" in text:
            return task.final_answer({"steps": [text]}) or ""
        return None

    def gold_in_label(self, text: str, record: Record) -> str | None:
        """Returns the gold answer in a trainer's label, which may be a worked solution."""
        if (boxed := self.gold_in_solution(text, record)) is not None:
            return boxed or None
        if "#### " in text or self.grade_function or not isinstance(task := self.for_record(record), Maths):
            return text.rpartition("#### ")[2]
        is_worked = task.is_finished(text) or _PROSE.search(text[-2000:])
        return (task.final_answer({"steps": [text], "finish": "stop"}) if is_worked else None) or text


@cache
def _recorded_as(kind: type[Task]) -> str | None:
    return next((name for name in _RECORDED if issubclass(kind, TASKS[name])), None)


def _stored_name(name: str, given: object) -> str:
    return f"{name} (checksum {checksum})" if (checksum := file_checksum(given)) else name


def chosen_task(settings: TaskSettings, grading: GraderSettings | None = None) -> ChosenTask:
    """Loads the task, and any grader of the user's. A stage gives its own result to one that it calls, as `task=`."""
    if isinstance(settings.task, ChosenTask):
        return settings.task

    def loaded(given: object) -> Task:
        return splitting_by(load_task(given), settings.split_by) if settings.split_by else load_task(given)

    is_named = settings.task is not None
    default = loaded(settings.task if is_named else "maths")
    by_record = {} if is_named else {name: loaded(name) for name in _NAMED_BY_RECORDS}
    stored, function = {"--task": _stored_name(default.name, settings.task) if is_named else None}, None
    if grading and grading.grader is not None:
        function = users_grader(grading.grader)
        stored["--grader"] = _stored_name(function.name, grading.grader)
    return ChosenTask(settings, default, by_record, function, stored)


def unused_by_task(settings: TaskSettings) -> Unused:
    """Yields the settings of grading that the named task cannot use. Records, or a task of the user's, may use any."""
    if isinstance(settings.task, str) and settings.task in TASKS:
        for name, tasks in _USED_BY.items():
            if settings.task not in tasks:
                yield from needing(f"`task=` {' or '.join(tasks)}", name)


def conversation(
    chosen: ChosenTask, problem: Record, system: str | None, examples: Sequence[Record] = ()
) -> list[Message]:
    """Returns the whole chat for a problem: the system prompt, any solved examples, and its turns and images.

    A record that names its own task gets that task's system prompt in place of the default task's.
    """
    task = chosen.for_record(problem)
    if system is None or system == chosen.default.system:
        system = task.system
    elif system and system == chosen.default.tool_system:
        system = task.tool_system or task.system
    turns: list[Message] = [{"role": "system", "content": system}] if system else []
    for example in examples:
        turns += [*task.messages(example), {"role": "assistant", "content": task.separator.join(example["steps"])}]
    *earlier, last = task.messages(problem)
    content = with_images(last["content"], problem) if isinstance(last["content"], str) else last["content"]
    return [*turns, *earlier, {**last, "content": content}]
