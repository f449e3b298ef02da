"""Our fields under other names: in another letter case or spelling, or as other tools call them."""

import re
from functools import lru_cache

from pprmctl.errors import RecordError
from pprmctl.records.fields import KNOWN, Record

# In order of preference.
_OTHER_NAMES = {
    "id": ("unique_id",),
    "problem": ("question", "prompt"),
    "answer": ("gold_answer", "ground_truth", "expected_answer", "reference_answer"),
    "steps": ("response", "completion"),
}
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


def _letters(name: str) -> str:
    """The same for `problem_id`, `Problem ID` and `problemId`; `_id` stays apart."""
    return _BETWEEN_WORDS.sub("", name.strip().lower())


_OURS = {_letters(name): name for name in (*KNOWN, "finish")}
_OTHERS = {_letters(other): ours for ours, others in _OTHER_NAMES.items() for other in others}
_PREFERENCE = {letters: rank for rank, letters in enumerate(_OTHERS)}


@lru_cache(1024)
def meaning_of(name: str) -> str | None:
    """The field of ours that a key or a heading stands for."""
    return _OURS.get(_letters(name)) or _OTHERS.get(_letters(name))


@lru_cache(64)
def _plan(keys: tuple[str, ...]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The keys that are ours in another spelling, and those that are other names; each with its field."""
    respelt = {key: ours for key in keys if (ours := _OURS.get(_letters(key), key)) != key}
    others = sorted((key for key in keys if _letters(key) in _OTHERS), key=lambda key: _PREFERENCE[_letters(key)])
    return respelt, [(key, _OTHERS[_letters(key)]) for key in others]


def _respelt(row: Record, spellings: dict[str, str]) -> Record:
    """A field in our own spelling wins, and then the other spelling is just another field."""
    renamed: Record = {}
    for key, value in row.items():
        name = spellings[key] if key in spellings and row.get(spellings[key]) is None else key
        if renamed.get(name) is None:
            renamed[name] = value
        elif value not in (None, renamed[name]):
            raise RecordError(f"`{key}` and another key both spell `{name}`, and differ; choose with --map {name}=KEY")
    return renamed


def with_our_names(row: Record) -> Record:
    """A copy. Another spelling is replaced by ours; another name is kept beside ours."""
    spellings, others = _plan(tuple(row))
    record = _respelt(row, spellings) if spellings else row.copy()
    for key, ours in others:
        if record.get(ours) is None and record[key] is not None:
            record[ours] = record[key]
    return record
