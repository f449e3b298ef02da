"""SHIM: the old names, until /tmp/handover/tasks_callsites.py has been run. It deletes this file."""

from typing import Any

from pprmctl.tasks import chosen, grading, partial_solutions
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.tasks.task import Task, TaskGrader


def chosen_task(choice: TaskSettings, settings: GraderSettings | None) -> Any:
    return chosen.chosen_task(choice, settings)


def open_grader(task: Any, settings: GraderSettings) -> Any:
    return grading.RunGrader(task, settings)


def _run(task: Any) -> Any:
    return vars(task).get("_chosen") or chosen.chosen_task(TaskSettings(task))


for _name, _value in {
    "name": property(lambda self: self.default.name),
    "system": property(lambda self: self.default.system),
    "tool_system": property(lambda self: self.default.tool_system),
    "steps_from": property(lambda self: self.settings.steps_from),
    "conversation": chosen.conversation,
    "lacks_gold": grading.lacks_gold,
    "check_problem": grading.require_problem,
    "grader": open_grader,
    "final_answer": lambda self, solution: self.for_record(solution).final_answer(solution),
}.items():
    setattr(chosen.ChosenTask, _name, _value)
for _name, _value in {
    "conversation": lambda self, *rest: chosen.conversation(_run(self), *rest),
    "require_gold": lambda self, record: grading.require_gold(_run(self), record),
    "with_chosen_steps": lambda self, record: _run(self).with_chosen_steps(record),
    "for_record": lambda self, record: self,
    "split_continuation": partial_solutions.split_continuation,
    "as_step": partial_solutions.as_step,
    "needs_more": partial_solutions.needs_more,
}.items():
    setattr(Task, _name, _value)
TaskGrader.grade = lambda self, solution: open_grader(_run(self.task), GraderSettings()).grade(solution)  # type: ignore[attr-defined]
