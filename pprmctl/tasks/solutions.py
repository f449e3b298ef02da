"""Reads records by the default task's rules, for callers outside a stage."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pprmctl.errors import RecordError
from pprmctl.files.layouts import to_records
from pprmctl.files.reading import STDIN, Reader
from pprmctl.records.fields import Record, validate
from pprmctl.tasks.chosen import ChosenTask, chosen_task
from pprmctl.tasks.settings import TaskSettings


@cache
def _default_task() -> ChosenTask:
    return chosen_task(TaskSettings())


def read_records(*files: str | Path) -> Iterator[Record]:
    """Yields the validated records of files or named data sets, in any format and layout; or of standard input."""
    with Reader(files or [STDIN], _default_task()) as reader:
        for row in reader:
            yield row.record


def as_solution(record: Record) -> Record:
    """Returns the record with its `problem` and its list of `steps`, as a reader would find them in a file's row."""
    if isinstance(record.get("steps"), list | tuple) and isinstance(record.get("problem"), str):
        return record
    if len(read := to_records(record, _default_task())) != 1:
        raise RecordError(f"the row holds {len(read)} solutions; pass it through `pprmctl.data` first")
    found = {name: read[0][name] for name in ("problem", "steps", "observations") if read[0].get(name) is not None}
    validate(found)
    return {**record, **found}
