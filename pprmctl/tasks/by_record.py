"""The task that holds when the user names none: each record's own `task`, and maths for a record without one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from pprmctl.records.fields import Record
from pprmctl.tasks.grading import PendingVerdict, TaskGrader
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Message, Task


class TaskByRecord(Task):
    """Passes each record on to the task that it names. Text that comes without a record is taken for maths."""

    system, tool_system = Maths.system, Maths.tool_system

    def __init__(self, kinds: Mapping[str, type[Task]]) -> None:
        self._maths: Task = Maths()
        self._named = {name: kind() for name, kind in kinds.items()}

    @property
    def name(self) -> str:
        return self._maths.name

    def with_settings(self, **attributes: Any) -> Self:
        if not attributes:
            return self
        named = {name: task.with_settings(**attributes) for name, task in self._named.items()}
        return super().with_settings(**attributes, _maths=self._maths.with_settings(**attributes), _named=named)

    def for_record(self, record: Record) -> Task:
        task = self._named.get(name, self._maths) if type(name := record.get("task")) is str else self._maths
        # With a gold answer and no tests, a record that says "code" means only its subject.
        is_subject = task.gold_field is None and record.get("answer") is not None and task.lacks_gold(record)
        return self._maths if is_subject else task

    def conversation(self, problem: Record, system: str | None, examples: Sequence[Record] = ()) -> list[Message]:
        """Returns the chat of the problem's own task, whose system prompt replaces the default one for maths."""
        task = self.for_record(problem)
        own = {self.system: task.system, self.tool_system: task.tool_system or task.system}
        return task.conversation(problem, system and own.get(system, system), examples)

    def with_chosen_steps(self, solution: Record) -> Record:
        return self.for_record(solution).with_chosen_steps(solution)

    def final_answer(self, solution: Record) -> str | None:
        return self.for_record(solution).final_answer(solution)

    def grade(self, solution: Record) -> bool | None:
        return self.for_record(solution).grade(solution)

    def check_problem(self, record: Record) -> None:
        self.for_record(record).check_problem(record)

    def lacks_gold(self, record: Record) -> bool:
        return self.for_record(record).lacks_gold(record)

    def is_finished(self, text: str) -> bool:
        return self._maths.is_finished(text)

    def gold_in_solution(self, text: str) -> str | None:
        return self._maths.gold_in_solution(text)

    def grader(self, settings: GraderSettings) -> TaskGrader:
        return _GraderByRecord(self, settings)


class _GraderByRecord(TaskGrader):
    """Starts each task's grader when its first record comes."""

    def __init__(self, task: TaskByRecord, settings: GraderSettings) -> None:
        super().__init__(task)
        self._settings = settings
        self._graders: dict[Task, TaskGrader] = {}

    def for_record(self, record: Record) -> TaskGrader:
        if (task := self.task.for_record(record)) not in self._graders:
            self._graders[task] = task.grader(self._settings)
        return self._graders[task]

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        return self.for_record(solution).start(solution, answer)

    def compare(self, first: str, second: str) -> PendingVerdict:
        return self.for_record({}).compare(first, second)

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        return self.for_record({}).fingerprints(answers)

    def close(self) -> None:
        for grader in self._graders.values():
            grader.close()
