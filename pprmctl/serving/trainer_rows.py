"""Finds the gold answer, or the tests, in a row of a trainer's data set."""

import json
import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.code_sets import has_cases
from pprmctl.files.literals import unpacked
from pprmctl.files.public_sets import from_public_layout
from pprmctl.records.fields import Record, require, validate, without_fields
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.code.python_source import compiles
from pprmctl.tasks.grading import lacks_gold
from pprmctl.tasks.maths.maths_task import Maths
from pprmctl.tasks.task import Task

# In order of preference.
_GOLD = ("answer", "ground_truth", "gold_answer", "expected_answer", "reference_answer", "final_answer", "solution")
# A data set may have them for a solution of its own.
_OF_ANOTHER_SOLUTION = ("steps", "finish", "thinking", "after_thinking")
_TESTS = re.compile(r"^(?:\s*assert\b|def check\()", re.MULTILINE)
# Longer than any answer in words.
_WORKED = re.compile(r"(?:(?<![\\\w])[A-Za-z]{2,}\b.{1,200}?){8}", re.DOTALL)


def _gold_in(row: Record) -> Any:
    return next((gold for gold in map(row.get, _GOLD) if gold is not None and str(gold).strip()), None)


def _answer_in(text: str, task: Task) -> str | None:
    """A gold answer may come inside a worked solution."""
    if isinstance(task, Maths) and ("\\boxed" in text or task.is_finished(text) or _WORKED.search(text[:2000])):
        return task.final_answer({"steps": [text], "finish": "stop"}) or (None if "\\boxed" in text else text)
    return text.rpartition("#### ")[2]


def _as_fields(gold: Any) -> Record:
    """The fields that a label stands for. It may be an answer, tests, or an object with a problem's fields."""
    opened = unpacked(gold)
    if has_cases({"answer": gold}):
        return {"answer": gold if isinstance(gold, str) else json.dumps(gold)}
    if isinstance(opened, dict):
        inner = _as_fields(_gold_in(opened))
        return opened | inner | ({"answer": gold} if inner["answer"] is None and isinstance(gold, str) else {})
    if isinstance(opened, list) and opened and all(_TESTS.match(str(item)) for item in opened):
        return {"answer": None, "test_list": opened}
    return {"answer": None, "test": gold} if isinstance(gold, str) and _TESTS.search(gold) else {"answer": gold}


def _by_its_layout(row: Record, asked: str) -> Record:
    """A benchmark's columns tell its task and its answer. The order of options is the prompt's, so it is not chosen."""
    read = from_public_layout({"prompt": asked, **row, "steps": []})[0]
    if read.get("task") == "choice":
        return row
    if "prompt" not in row and not ("entry_point" in row and compiles(asked)):  # code is the start of the program
        read = without_fields(read, "prompt")
    return read | ({"task": "code"} if "task" not in read and Code().has_tests(read) else {})


def problem_of_row(chosen: ChosenTask, columns: Record, asked: str) -> Record:
    """Returns the problem that a row describes, with any gold answer as `answer`. `asked` is its text by default."""
    row = {name: value for name, value in columns.items() if value is not None}
    given = _gold_in(row)
    row = {name: value for name, value in (row | _as_fields(given)).items() if value is not None}
    row = _by_its_layout(row, asked)
    known = {"problem": columns.get("problem") or asked, "answer": row.get("answer")}
    task = chosen.for_record(row)
    if isinstance(known["answer"], str):
        known["answer"] = _answer_in(known["answer"], task)
    validate(known)
    require(known, "problem")
    row = without_fields(row, *_OF_ANOTHER_SOLUTION) | known
    if task.gold_field:
        row.setdefault(task.gold_field, known["answer"])
    if isinstance(given, dict) and given and given.keys().isdisjoint(_GOLD) and lacks_gold(chosen, row):
        raise RecordError(f"the label {given!r:.60} has no `answer` and no tests; add one, or give a `grader=`")
    return ({"task": chosen.recorded_as} if chosen.recorded_as else {}) | row
