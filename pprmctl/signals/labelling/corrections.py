"""A person's labels, which are laid over the solutions with the same ids."""

from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.formats import read_values
from pprmctl.files.json_text import Unreadable
from pprmctl.files.literals import as_text
from pprmctl.files.names import plain_spelling
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, validate
from pprmctl.records.signals import LABELS

_LABEL_FIELDS = ("label", LABELS)
_NAMES = {plain_spelling(name): name for name in ("id", *_LABEL_FIELDS, "problem", "steps")}


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


class Corrections:
    """The rows of a file that have an `id`, and a `label` or `step_labels`. A row without a label was not reviewed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # By id: the row's line, and its labels with any text that it was made for.
        self._rows: dict[str, tuple[int, Record]] = {}
        self._met: set[str] = set()
        with path.open("rb") as file:
            for line, row in read_values(file, str(path)):
                try:
                    self._add(line, row)
                except RecordError as error:
                    raise PprmctlError(f"{path}:{line}: {error}") from None
        if not self._rows:
            raise PprmctlError(f"{path} has no `label`; give each row an `id`, and the first wrong step from 0, or -1")

    def _add(self, line: int, row: Any) -> None:
        if not isinstance(row, dict):
            raise RecordError(row.reason if isinstance(row, Unreadable) else "expected an object with named fields")
        named = ((_NAMES.get(plain_spelling(key)), value) for key, value in row.items())
        given = {field: value for field, value in named if field and not _is_blank(value)}
        if given.keys().isdisjoint(_LABEL_FIELDS):
            return
        if (name := given.pop("id", None)) is None:
            raise RecordError("field `id` is missing; it says which solution the label is for")
        validate(given)
        first_line, first = self._rows.setdefault(as_text(name), (line, given))
        if first != given:
            raise RecordError(f"line {first_line} has the same `id` and another label; keep one of the two")

    def check(self, record: Record) -> None:
        """Takes note of a solution, and raises `RecordError` if its correction may be meant for another."""
        if (name := as_text(record["id"])) in self._rows:
            if name in self._met:
                raise RecordError(f"a second solution has the id {name:.60}, so its correction is ambiguous")
            self._met.add(name)
            self._corrected(record, name)

    def _corrected(self, record: Record, name: str) -> Record:
        line, given = self._rows[name]
        corrected = {key: value for key, value in record.items() if key not in _LABEL_FIELDS}
        corrected |= {key: given[key] for key in _LABEL_FIELDS if key in given}
        try:
            for key in ("problem", "steps"):
                if key in given and given[key] != record.get(key):
                    raise RecordError(f"it was made for a solution with other text in `{key}`")
            validate(corrected)
        except RecordError as error:
            raise RecordError(f"the correction at {self._path}:{line} does not fit: {error}") from None
        return corrected

    def laid_over(self, record: Record) -> Record | None:
        """Returns the solution with the person's labels in place of any that it had, or None if there are none."""
        return self._corrected(record, name) if (name := as_text(record["id"])) in self._rows else None

    def count_unused(self) -> None:
        """Counts the corrections for which no solution has been checked."""
        count(Count.UNUSED_CORRECTIONS, len(self._rows) - len(self._met))
