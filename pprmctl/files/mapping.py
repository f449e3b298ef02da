"""`--map FIELD=COLUMN`: reads our fields from columns with other names."""

import re
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import unpacked
from pprmctl.files.names import canonical_field
from pprmctl.records.fields import Record, problem_fields, validate

# Fields whose values are of one kind, so that a column which is read as one of them still makes sense as the other.
_ALIKE = (
    {"id", "problem_id"},
    {"answer", "final_answer"},
    {"label", "judged_label"},
    {"steps", "filtered", "chosen", "rejected"},
    {"problem", "id", "problem_id"},
)


def _value_at(row: Record, path: str) -> Any:
    """A path reaches into objects and lists, as in `choices.0.text` or `turns[-1].content`."""
    value: Any = row
    for name in [path] if path in row else re.findall(r"[^.\[\]]+", path):
        value = unpacked(value)
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", name) and -len(value) <= int(name) < len(value):
            value = value[int(name)]
        elif isinstance(value, dict) and name in value:
            value = value[name]
        else:
            raise RecordError(f"`map=` needs the column `{path}` (the record has: {', '.join(row):.200})")
    return value


def _would_be_misread(row: Record, field: str, column: str) -> bool:
    """Whether the column has the name of one of our fields, and another meaning: a gold answer in `label`, say."""
    ours, target = canonical_field(column), canonical_field(field)
    if column not in row or ours in (None, target):
        return False
    if target is None:
        try:
            validate({str(ours): row[column]} if ours != "steps" else {})
        except RecordError:
            return True
        return False
    are_signals = str(ours).startswith("step_") and target.startswith("step_")
    return not (are_signals or any({ours, target} <= kind for kind in _ALIKE))


def mapped(row: Record, entries: tuple[str, ...]) -> Record:
    """Returns the row with each FIELD=COLUMN applied. A column that would be misread under its own name is moved."""
    pairs = [(field, column) for field, _, column in (entry.partition("=") for entry in entries)]
    added = {field: _value_at(row, column) for field, column in pairs}
    moved = {column for field, column in pairs if _would_be_misread(row, field, column)}
    if ("steps", "filtered") in pairs:  # the other fields of the solution count its former steps
        kept = {"id": row.get("id"), **problem_fields(row)}
        return {**kept, **added, "original": {name: value for name, value in row.items() if name not in kept}}
    return {name: value for name, value in row.items() if name not in moved} | added
