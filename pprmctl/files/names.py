"""Our fields under other names: in another spelling, as other tools call them, or as `--map FIELD=COLUMN` says."""

import re
from functools import lru_cache
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import unpacked
from pprmctl.records.fields import KNOWN, Record, problem_fields, validate
from pprmctl.records.hindsight import copied_sources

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
        if record.get(ours) is None and record[key] is not None:
            record[ours] = record[key]
    return record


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


def has_column(row: Record, path: str) -> bool:
    """Says whether the row has a value in the column in which a path of `map=` begins."""
    return row.get(path if path in row else re.split(r"[.\[]", path)[0]) is not None


def mapped(row: Record, entries: tuple[str, ...]) -> Record:
    """Returns the row with each FIELD=COLUMN applied. A column that would be misread under its own name is moved."""
    pairs = [(field, column) for field, _, column in (entry.partition("=") for entry in entries)]
    added = {field: _value_at(row, column) for field, column in pairs}
    moved = {column for field, column in pairs if _would_be_misread(row, field, column)}
    if ("steps", "filtered") in pairs:  # the other fields of the solution count its former steps
        kept = {"id": row.get("id"), **problem_fields(row)}
        return {**kept, **added, "original": {name: value for name, value in row.items() if name not in kept}}
    return {name: value for name, value in row.items() if name not in moved} | added | copied_sources(row, pairs)
