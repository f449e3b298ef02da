"""Finds the row of a joined file that belongs to a row of the input: which ids to compare, and what they name."""

import marshal
import re
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.files.literals import as_text
from pprmctl.files.names import canonical_field, plain_spelling
from pprmctl.files.scratch import scratch_database
from pprmctl.records.fields import Record

_OF_PROBLEMS = ("problem_id", "task_id", "custom_id", "question_id")
# In order of preference. `id` is last, since it may be a problem's, a solution's, or the number of a row.
KEYS = (*_OF_PROBLEMS, "unique_id", "trajectory_id", "problem_name", "name", "key", "id")
_BY_SPELLING = {plain_spelling(name): name for name in KEYS}
_DERIVED = re.compile("[0-9a-f]{16}")
_NUMBERS_PROBLEMS = re.compile("(?:problem|question|task|prompt|doc|q)(?:id|idx|index)|idx|index")
_SCHEMA = "CREATE TABLE rows (row BLOB); CREATE TABLE keys (name, value, row, PRIMARY KEY (name, value)) WITHOUT ROWID;"

# Says whether a row's text shows that a candidate is of its problem, or None if one of the two has no text.
Confirm = Callable[[Record], bool | None]


def key_name(column: str) -> str | None:
    """Returns the id that a column holds, in our spelling, or None if it holds none."""
    return _BY_SPELLING.get(plain_spelling(column))


def keys_of(row: Record) -> dict[str, str]:
    """Returns a row's ids as text, in order of preference."""
    found = {key_name(column): value for column, value in row.items() if value is not None}
    # EvalPlus calls MBPP's second problem Mbpp/2.
    return {name: as_text(found[name]).removeprefix("Mbpp/") for name in KEYS if name in found}


class Partners:
    """The rows of a file, on disk, by their ids. The first row that finds a partner settles which ids are compared.

    Two ids that are words hardly agree by chance, and two numbers do. So numbers are compared only where both must
    count the same things, or where the problems' texts bear that out.
    """

    def __init__(self, name: str, rows: Iterable[tuple[int, Record]], has_solution: Callable[[Record], object]) -> None:
        self._name, self._database = name, scratch_database(_SCHEMA)
        # The input's id and the file's.
        self.compared: tuple[str, str] | None = None
        # Whether the rows say anything of a solution, and anything of a problem.
        self.has_solutions = self.has_problems = False
        self._is_number: dict[str, bool] = {}
        repeats: dict[str, str] = {}
        for line, row in rows:
            self.has_solutions = self.has_solutions or bool(has_solution(row))
            self.has_problems = self.has_problems or not {"problem", "answer"}.isdisjoint(map(canonical_field, row))
            place = self._database.execute("INSERT INTO rows VALUES (?)", [marshal.dumps(row)]).lastrowid
            for key, value in keys_of(row).items():
                self._is_number.setdefault(key, value.isdigit())
                entry = key, value, place
                if not self._database.execute("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", entry).rowcount:
                    repeats.setdefault(key, f"{name}:{line}: a second row has the `{key}` {value:.60}")
        self._unique = [key for key in KEYS if key in self._is_number and key not in repeats]
        if not self._unique:
            fault = next(iter(repeats.values()), f"{name} has no row with any of {', '.join(KEYS)}")
            raise PprmctlError(f"{fault}; `join=` needs an id that tells its rows apart")

    def _find(self, key: str, value: str | None) -> Record | None:
        query = "SELECT rows.row FROM keys JOIN rows ON rows.rowid = keys.row WHERE name = ? AND value = ?"
        found = self._database.execute(query, [key, value]).fetchone()
        return marshal.loads(found[0]) if found else None

    def _rank(self, pair: tuple[str, str]) -> int:
        own, other = pair
        if "id" not in pair:
            return own != other
        return 5 if other != "id" else 3 if own == "id" else 4 if self.has_solutions else 2

    def _may_count_other_things(self, own: str, other: str, keys: dict[str, str]) -> bool:
        if own != "id":
            return other == "id" and own != "custom_id" and self.has_solutions
        if other != "id" and (keys[own] in ("0", "1") or other not in KEYS[:3]):  # as rows are numbered
            return True
        names_its_problem = any(not _DERIVED.fullmatch(keys[key]) for key in _OF_PROBLEMS if key in keys)
        return names_its_problem and (other != "id" or self.has_problems or not self.has_solutions)

    def _settle(self, keys: dict[str, str], confirm: Confirm) -> None:
        """Takes the first pair of ids that finds a partner, and is no guess."""
        missed = guessed = contradicted = None
        for own, other in sorted(product(keys, self._unique), key=self._rank):
            is_number = keys[own].isdigit()
            if is_number and (own == "key") != (other == "key"):  # it is Gemini's id, or else an answer key
                continue
            if (partner := self._find(other, keys[own])) is None:
                if (own == other != "id" and not _DERIVED.fullmatch(keys[own])) or (
                    is_number and self._is_number[other]
                ):
                    missed = missed or own
            elif (is_confirmed := confirm(partner)) is False:
                contradicted = contradicted or own
            elif is_confirmed or not (
                contradicted or (is_number and (missed or self._may_count_other_things(own, other, keys)))
            ):
                self.compared = own, other
                return
            elif not missed:
                guessed = guessed or (own, other)
        if contradicted:
            raise self._other_problem(contradicted)
        if guessed:
            raise PprmctlError(
                f"the `{guessed[0]}` {keys[guessed[0]]} and the `{guessed[1]}` of {self._name} may count different "
                "things, such as rows and problems; give the ids one name, as with `map='problem_id=COLUMN'`"
            )
        raise self._no_partner(missed or next(iter(keys), None), keys)

    def _other_problem(self, key: str) -> RecordError:
        return RecordError(f"the row of {self._name} with this `{key}` has another problem's text")

    def _no_partner(self, key: str | None, keys: dict[str, str]) -> RecordError:
        if key is None or key not in keys:
            return RecordError(f"`join=` needs {f'`{key}`' if key else 'one of ' + ', '.join(KEYS)} in every row")
        return RecordError(f"{self._name} has no row for the `{key}` {keys[key]:.60}")

    def _refuse_other_numbers(self, row: Record, partner: Record) -> None:
        """Rows that share a number in `id` are of different problems if another of their ids says so."""
        for column in row.keys() & partner.keys():
            values: list[Any] = [row[column], partner[column]]
            if None not in values and _NUMBERS_PROBLEMS.fullmatch(plain_spelling(column)):
                own, other = map(as_text, values)
                if own != other and not (_DERIVED.fullmatch(own) or _DERIVED.fullmatch(other)):
                    raise PprmctlError(
                        f"a row has the `{column}` {own:.60}, and that of {self._name} with the same `id` has "
                        f"{other:.60}; if `id` only numbers the rows, join by `map='problem_id={column}'`"
                    )

    def partner_of(self, row: Record, confirm: Confirm) -> Record:
        """Returns the file's row with this row's id. Raises an error if there is none, or if it is in doubt."""
        keys = keys_of(row)
        if self.compared is None:
            self._settle(keys, confirm)
        assert self.compared is not None
        own, other = self.compared
        if (partner := self._find(other, keys.get(own))) is None:
            raise self._no_partner(own, keys)
        if (is_confirmed := confirm(partner)) is False:
            raise self._other_problem(own)
        if own == "id" and keys[own].isdigit() and not is_confirmed:
            self._refuse_other_numbers(row, partner)
        return partner
