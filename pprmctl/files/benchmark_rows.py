"""What the readers of benchmarks share: how a layout is declared, and how a row becomes a problem of a task."""

from collections.abc import Callable
from typing import Any

from pprmctl.files.literals import unpacked
from pprmctl.files.samples import one_record_each
from pprmctl.records.fields import Record

_USUAL_SOLUTIONS = ("steps", "response", "completion")

# A layout's name; the types of the fields that tell it; the field that it supplies, which a row must lack; its reader.
Layout = tuple[str, dict[str, type], str, Callable[[Record], list[Record]]]


def first_given(row: Record, *names: str) -> Any:
    """Returns the value of the first of these columns that is not empty."""
    return next((row[name] for name in names if row.get(name) not in (None, "")), None)


def with_defaults(row: Record, ours: Record) -> Record:
    """Returns the row with the fields of `ours` that it lacks. What `map=` or `join=` has given it comes first."""
    return row | {name: value for name, value in ours.items() if row.get(name) is None and value is not None}


def problem_of(task: str, row: Record, problem: str, name: Any, *solutions: str) -> list[Record]:
    """Makes records of a task from a row. `solutions` are the columns with a solution, where the usual ones are not."""
    record = {**row, "task": task, "problem": row.get("problem") or problem}
    if row.get("problem_id") is None and isinstance(name, str | int):
        record["problem_id"] = name
    if all(row.get(column) is None for column in _USUAL_SOLUTIONS):
        column = next((each for each in solutions if row.get(each) is not None), None)
        if column and isinstance(listed := unpacked(row[column]), list) and column.endswith("_list"):
            return one_record_each(record, column, listed)
        record |= {"steps": row[column]} if column else {}
    return [record]
