"""Our fields under other names: in another spelling, as other tools call them, or as `--map FIELD=COLUMN` says."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import unpacked
from pprmctl.files.reply_columns import as_nested, path_of, replies_in, reply_around
from pprmctl.records.fields import KNOWN, Record, problem_fields, validate, without_fields
from pprmctl.records.hindsight import copied_sources
from pprmctl.records.observations import is_run

# In order of preference.
_ALIASES = {
    "id": ("unique_id",),
    "problem": ("question", "prompt"),
    "answer": ("gold_answer", "ground_truth", "expected_answer", "reference_answer"),
    "steps": ("response", "completion"),
}
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")

# Fields whose values are of one kind, so that a column which is read as one of them still makes sense as the other.
_ALIKE = (
    {"id", "problem_id"},
    {"answer", "final_answer"},
    {"label", "judged_label"},
    {"steps", "filtered", "chosen", "rejected"},
    {"problem", "id", "problem_id"},
)


@lru_cache(1024)
def plain_spelling(name: str) -> str:
    """Returns the same text for `problem_id`, `Problem ID` and `problemId`; `_id` stays apart."""
    return _BETWEEN_WORDS.sub("", name.strip().lower())


_BESIDE_SIGNALS = (
    f"step_{name}_{what}" for name in ("scores", "values", "combined") for what in ("threshold", "fitted")
)
_FIELD_BY_SPELLING = {plain_spelling(name): name for name in (*KNOWN, *_BESIDE_SIGNALS, "finish")}
_FIELD_BY_ALIAS = {plain_spelling(other): ours for ours, others in _ALIASES.items() for other in others}
_PREFERENCE = {alias: rank for rank, alias in enumerate(_FIELD_BY_ALIAS)}


@lru_cache(1024)
def canonical_field(name: str) -> str | None:
    """Returns the record field that a key or column heading stands for, or None if it stands for none."""
    return _FIELD_BY_SPELLING.get(plain_spelling(name)) or _FIELD_BY_ALIAS.get(plain_spelling(name))


def column_of(row: Record, field: str) -> str | None:
    """Returns the column that has a value for one of our fields, under its own name or another."""
    if row.get(field) is not None:
        return field
    return next((key for key, value in row.items() if value is not None and canonical_field(key) == field), None)


@lru_cache(64)
def _plan(keys: tuple[str, ...]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The keys that are ours in another spelling, and those that are other names; each with its field."""
    respelt = {key: ours for key in keys if (ours := _FIELD_BY_SPELLING.get(plain_spelling(key), key)) != key}
    others = sorted(
        (key for key in keys if plain_spelling(key) in _FIELD_BY_ALIAS),
        key=lambda key: _PREFERENCE[plain_spelling(key)],
    )
    return respelt, [(key, _FIELD_BY_ALIAS[plain_spelling(key)]) for key in others]


def _respelt(row: Record, spellings: dict[str, str]) -> Record:
    """A field in our own spelling wins, and then the other spelling is just another field."""
    renamed: Record = {}
    for key, value in row.items():
        name = spellings[key] if key in spellings and row.get(spellings[key]) is None else key
        if renamed.get(name) is None:
            renamed[name] = value
        elif value not in (None, renamed[name]):
            raise RecordError(
                f"`{key}` and another key both spell `{name}`, and differ; choose with `map='{name}=KEY'`"
            )
    return renamed


def with_canonical_names(row: Record) -> Record:
    """Returns a copy with standard field names: `Problem ID` is renamed; an alias like `question` is also kept."""
    spellings, others = _plan(tuple(row))
    record = _respelt(row, spellings) if spellings else row.copy()
    for key, ours in others:
        # An agent's `ground_truth` is often the state that its environment should end in.
        is_a_state = ours == "answer" and is_run(record) and type(unpacked(record[key])) in (dict, list)
        if record.get(ours) is None and record[key] is not None and not is_a_state:
            record[ours] = record[key]
    return record


def _along(row: Record, path: str) -> list[Any]:
    """The row and the values that a path passes through, as in `choices.0.text`, for as far as it leads."""
    values: list[Any] = [as_nested(row)]
    for name in path_of(path):
        value = unpacked(values[-1])
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", name) and -len(value) <= int(name) < len(value):
            values.append(value[int(name)])
        elif isinstance(value, dict) and name in value:
            values.append(value[name])
        else:
            break
    return values


def _missing(row: Record, path: str) -> RecordError:
    return RecordError(f"`map=` needs the column `{path}` (the record has: {', '.join(row):.200})")


def _value_at(row: Record, path: str) -> Any:
    if path in row:
        return row[path]
    if len(values := _along(row, path)) <= len(path_of(path)):
        raise _missing(row, path)
    return values[-1]


def _solution_at(row: Record, field: str, path: str) -> Record:
    """A path to a part of a reply also brings the reply's thinking and its reason for stopping."""
    holders = _along(row, path)
    value = holders.pop() if len(holders) > len(path_of(path)) else None
    if (reply := reply_around(holders) if len(path_of(path)) > 1 else None) is None:
        found = {field: _value_at(row, path)}
    elif value is None and reply.text:
        raise _missing(row, path)
    else:  # the user has chosen the text, and so does without the calls of any tool
        reply = replace(reply, uses_tools=False, thinking="" if value == reply.thinking else reply.thinking)
        found = without_fields(reply.fields(), "steps") | {field: "" if value is None else value}
    # In `steps`, a list of parts would be taken for a list of steps.
    if field == "steps" and type(value) is list and len(replies := replies_in({path: value}, path)) == 1:
        return replies[0].fields() | without_fields(found, "steps")
    return found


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


def has_column(row: Record, path: str) -> bool:
    """Says whether the row has a value in the column in which a path of `map=` begins."""
    head = path_of(path)[0]
    return any(value is not None for key, value in row.items() if key == path or path_of(key)[0] == head)


def mapped(row: Record, entries: tuple[str, ...]) -> Record:
    """Returns the row with each FIELD=COLUMN applied. A column that would be misread under its own name is moved."""
    pairs = [(field, column) for field, _, column in (entry.partition("=") for entry in entries)]
    added: Record = {}
    for field, column in pairs:
        if canonical_field(field) == "steps":
            added = _solution_at(row, field, column) | added
        else:
            added[field] = _value_at(row, column)
    moved = {column for field, column in pairs if _would_be_misread(row, field, column)}
    if ("steps", "filtered") in pairs:  # the other fields of the solution count its former steps
        kept = {"id": row.get("id"), **problem_fields(row)}
        if is_run(row) and type(row.get("kept")) is list:
            added["observations"] = [text for step, text in enumerate(row["observations"]) if step in row["kept"]]
        return {**kept, **added, "original": {name: value for name, value in row.items() if name not in kept}}
    return {name: value for name, value in row.items() if name not in moved} | added | copied_sources(row, pairs)
