"""Finds the gold answer, or the tests, in a row of a trainer's data set."""

import json
import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.code_sets import has_cases
from pprmctl.files.literals import unpacked
from pprmctl.files.names import plain_spelling
from pprmctl.files.public_sets import from_public_layout
from pprmctl.records.fields import Record, require, validate, without_fields
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.code.python_source import compiles
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.grading import lacks_gold
from pprmctl.tasks.task import OpenEnded

# In order of preference, and in their plain spelling.
_GOLD = ("answer", "groundtruth", "goldanswer", "expectedanswer", "referenceanswer", "finalanswer", "solution")
# A data set may have them for a solution of its own.
_OF_ANOTHER_SOLUTION = ("steps", "observations", "finish", "thinking", "after_thinking")
_TESTS = re.compile(r"^(?:\s*assert\b|def check\()", re.MULTILINE)


def _gold_in(row: Record) -> Any:
    golds = (gold for wanted in _GOLD for name, gold in row.items() if plain_spelling(name) == wanted)
    return next((gold for gold in golds if gold is not None and str(gold).strip()), None)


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
    # Beside a program, a proof or an essay, `solution` is only an example.
    is_example = isinstance(chosen.for_record({"task": row.get("task")}), ExecutedTask | OpenEnded)
    given = _gold_in(without_fields(row, "solution") if is_example else row)
    row = {name: value for name, value in (row | _as_fields(given)).items() if value is not None}
    row = _by_its_layout(row, asked)
    known = {"problem": columns.get("problem") or asked, "answer": row.get("answer")}
    task = chosen.for_record(row)
    if isinstance(known["answer"], str):
        known["answer"] = chosen.gold_in_label(known["answer"], row)
    validate(known)
    require(known, "problem")
    row = without_fields(row, *_OF_ANOTHER_SOLUTION) | known
    if task.gold_field:
        row.setdefault(task.gold_field, known["answer"])
    is_unknown = isinstance(given, dict) and given and set(map(plain_spelling, given)).isdisjoint(_GOLD)
    if is_unknown and lacks_gold(chosen, row):
        raise RecordError(f"the label {given!r:.60} has no `answer` and no tests; add one, or give a `grader=`")
    return ({"task": chosen.recorded_as} if chosen.recorded_as else {}) | row
