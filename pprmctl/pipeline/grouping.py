"""Gathers the records of each problem, however they are scattered."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import groupby

from pprmctl.errors import PprmctlError
from pprmctl.files.scratch import Occurrences, scratch_database
from pprmctl.hashing import digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, is_solution, problem_id, problem_key
from pprmctl.records.images import image_references
from pprmctl.records.limits import ProblemSize, too_large_a_problem

_SCHEMA = """
CREATE TABLE problems (key TEXT UNIQUE, records, states, size);
CREATE TABLE rows (key TEXT, place BLOB, record BLOB);
"""


def _key(row: Row) -> str:
    """One question about two images is two problems, even where its text gave them one id."""
    key, images = problem_key(row.record), image_references(row.record)
    return digest(key, images) if images else key


def _runs(rows: Iterable[Row]) -> Iterator[tuple[str, Iterator[Row]]]:
    return groupby(rows, _key)


def _stored(row: Row, size: ProblemSize) -> bytes:
    """The record as bytes, once it is known to fit in its problem."""
    data = marshal.dumps(row.record)
    if limit := size.add(row.record, len(data)):
        raise too_large_a_problem(row.place, problem_id(row.record), limit)
    return data


class ProblemIndex:
    """Reads all the rows to disk, then gives each problem's rows, in order of the problems' first appearance."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._database = scratch_database(_SCHEMA)
        for key, run in _runs(rows):
            self._add(key, run)
        self._database.execute("CREATE INDEX by_problem ON rows (key)")

    def _add(self, key: str, rows: Iterable[Row]) -> None:
        execute = self._database.execute
        size = ProblemSize(*execute("SELECT records, states, size FROM problems WHERE key = ?", [key]).fetchone() or ())
        for row in rows:
            execute("INSERT INTO rows VALUES (?, ?, ?)", [key, marshal.dumps(row.place), _stored(row, size)])
        execute(
            "INSERT INTO problems VALUES (:key, :records, :states, :size) "
            "ON CONFLICT (key) DO UPDATE SET records = :records, states = :states, size = :size",
            {"key": key, "records": size.records, "states": size.states, "size": size.size},
        )

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM problems").fetchone()[0])

    def __iter__(self) -> Iterator[list[Row]]:
        for (key,) in self._database.execute("SELECT key FROM problems ORDER BY rowid"):
            found = self._database.execute("SELECT record, place FROM rows WHERE key = ? ORDER BY rowid", [key])
            yield [Row(marshal.loads(record), marshal.loads(place)) for record, place in found]


def _adjacent_groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    seen = Occurrences()
    for key, run in _runs(rows):
        size = ProblemSize()
        group = [row for row in run if _stored(row, size)]
        if seen.add(key) > 1:
            raise PprmctlError(
                f"{group[0].place}: problem {problem_id(group[0].record)} comes back after other problems; "
                "leave out `grouped=True` for input in any order"
            )
        yield group


def by_problem(rows: Iterable[Row], *, grouped: bool = False) -> Iterable[list[Row]]:
    """Groups rows by problem. With `grouped` it streams, and fails if a problem's rows are not adjacent."""
    return _adjacent_groups(rows) if grouped else ProblemIndex(rows)


class DistinctIds:
    """Gives a solution another id if an earlier one had its own, for a use in which ids must differ."""

    def __init__(self) -> None:
        self._seen = Occurrences()

    def __call__(self, record: Record) -> Record:
        if (times := self._seen.add(name := str(record["id"]))) == 1:
            return record
        return {**record, "id": digest(name, times, record.get("problem")), "problem_id": problem_id(record)}


def first_of_each_problem(rows: Iterable[Row], *, keep_solutions: bool = False) -> Iterator[Row]:
    """Drops and counts repeats of a problem, which would get the same seeds and ids again."""
    seen = Occurrences()
    for row in rows:
        if (keep_solutions and is_solution(row.record)) or seen.add(_key(row)) == 1:
            yield row
        else:
            count(Count.REPEATED_PROBLEMS)
