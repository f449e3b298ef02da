"""`--join FILE`: adds to each row the fields of another file's row with the same id."""

import marshal
from collections.abc import Iterable
from itertools import product
from typing import Any

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.json_text import Unreadable
from pprmctl.files.large_tests import with_tests_set_aside
from pprmctl.files.literals import as_text
from pprmctl.files.names import canonical_field, plain_spelling
from pprmctl.files.scratch import scratch_database
from pprmctl.records.fields import Record

# In order of preference.
_KEYS = ("problem_id", "task_id", "custom_id", "id", "unique_id", "question_id", "problem_name", "name")
# These name a benchmark's problems, and never stand for a row's `id`.
_OF_BENCHMARKS = _KEYS[-3:]
_BY_SPELLING = {plain_spelling(name): name for name in _KEYS}
_SCHEMA = "CREATE TABLE rows (row BLOB); CREATE TABLE keys (name, value, row, PRIMARY KEY (name, value)) WITHOUT ROWID;"


def _keys(row: Record) -> dict[str, str]:
    found = {_BY_SPELLING.get(plain_spelling(key)): value for key, value in row.items() if value is not None}
    # EvalPlus calls MBPP's second problem Mbpp/2.
    return {name: as_text(found[name]).removeprefix("Mbpp/") for name in _KEYS if name in found}


def _problem_texts(row: Record) -> list[str]:
    texts = (value for key, value in row.items() if canonical_field(key) == "problem" and isinstance(value, str))
    return [" ".join(text.split()) for text in texts if text.strip()]


class JoinedFile:
    """The rows of a file, on disk, by their ids. The first row that finds a partner settles which ids are compared."""

    def __init__(self, name: str, values: Iterable[tuple[int, Any]]) -> None:
        self._name, self._database = name, scratch_database(_SCHEMA)
        self._compared: tuple[str, str] | None = None
        seen: set[str] = set()
        repeats: dict[str, str] = {}
        for line, row in values:
            if not isinstance(row, dict):
                raise PprmctlError(f"{name}:{line}: {row.reason if isinstance(row, Unreadable) else 'not an object'}")
            stored = marshal.dumps(with_tests_set_aside(row))
            place = self._database.execute("INSERT INTO rows VALUES (?)", [stored]).lastrowid
            for key, value in _keys(row).items():
                seen.add(key)
                if not self._database.execute(
                    "INSERT OR IGNORE INTO keys VALUES (?,?,?)", [key, value, place]
                ).rowcount:
                    repeats.setdefault(key, f"{name}:{line}: a second row has the `{key}` {value:.60}")
        self._unique = [key for key in _KEYS if key in seen and key not in repeats]
        if not self._unique:
            fault = next(iter(repeats.values()), f"{name} has no row with any of {', '.join(_KEYS)}")
            raise PprmctlError(f"{fault}; `join=` needs an id that tells its rows apart")

    def _find(self, key: str, value: str | None) -> Record | None:
        query = "SELECT rows.row FROM keys JOIN rows ON rows.rowid = keys.row WHERE name = ? AND value = ?"
        found = self._database.execute(query, [key, value]).fetchone()
        return marshal.loads(found[0]) if found else None

    def _partner(self, row: Record) -> Record:
        keys = _keys(row)
        pairs = [(own, other) for own in keys for other in sorted(self._unique, key=lambda other: other != own)]
        # A solution's own id is no id of a problem, even where the numbers agree.
        pairs = [pair for pair in pairs if pair[0] == pairs[0][0] or not keys[pair[0]].isdigit()]
        pairs = [pair for pair in pairs if "id" not in pair or not set(pair) & set(_OF_BENCHMARKS)]
        for own, other in [self._compared] if self._compared else pairs:
            if (partner := self._find(other, keys.get(own))) is not None:
                self._compared = own, other
                return partner
        sought = self._compared[0] if self._compared else next(iter(keys), None)
        if sought not in keys:
            raise RecordError(f"`join=` needs {f'`{sought}`' if sought else 'one of ' + ', '.join(_KEYS)} in every row")
        raise RecordError(f"{self._name} has no row for the `{sought}` {keys[sought]:.60}")

    def added_to(self, row: Record) -> Record:
        """Returns the row with its partner's fields. Its own win, and the partner's id names its problem."""
        partner = self._partner(row)
        assert self._compared is not None
        texts = list(product(_problem_texts(row), _problem_texts(partner)))
        is_imports = "problem_description" in partner  # LeetCodeDataset's `prompt` is no problem
        if texts and not is_imports and not any(own in other or other in own for own, other in texts):
            raise RecordError(f"the row of {self._name} with this `{self._compared[0]}` has another problem's text")
        added = {key: value for key, value in partner.items() if row.get(key) is None}
        own_kinds = ("steps", *(["solution"] if "entry_point" in partner else []))
        if any(value is not None and (canonical_field(key) or key) in own_kinds for key, value in row.items()):
            # The partner's, under a name that is preferred, would be read in its place.
            added = {key: value for key, value in added.items() if canonical_field(key) != "steps"}
        if self._compared[0] not in ("id", "unique_id"):
            added = {key: value for key, value in added.items() if canonical_field(key) != "id"}
            if "problem_id" not in _keys(row):
                named = next(key for key in row if _BY_SPELLING.get(plain_spelling(key)) == self._compared[0])
                added["problem_id"] = row[named]
        return row | added
