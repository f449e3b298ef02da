"""Gathers the records of each problem, however they are scattered."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import groupby

from pprmctl.errors import PprmctlError
from pprmctl.records.fields import Row, Tally, is_solution, problem_id, problem_key
from pprmctl.records.scratch import Occurrences, scratch_database

_SCHEMA = """
CREATE TABLE problems (key TEXT UNIQUE);
CREATE TABLE rows (key TEXT, place BLOB, record BLOB);
"""


class ProblemIndex:
    """Reads all the rows to disk, then gives each problem's rows, in order of the problems' first appearance."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._database = scratch_database(_SCHEMA)
        for row in rows:
            key = problem_key(row.record)
            self._database.execute("INSERT OR IGNORE INTO problems VALUES (?)", [key])
            self._database.execute(
                "INSERT INTO rows VALUES (?, ?, ?)", [key, marshal.dumps(row.place), marshal.dumps(row.record)]
            )
        self._database.execute("CREATE INDEX by_problem ON rows (key)")

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM problems").fetchone()[0])

    def __iter__(self) -> Iterator[list[Row]]:
        for (key,) in self._database.execute("SELECT key FROM problems ORDER BY rowid"):
            found = self._database.execute("SELECT record, place FROM rows WHERE key = ? ORDER BY rowid", [key])
            yield [Row(marshal.loads(record), marshal.loads(place)) for record, place in found]


def _adjacent_groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    seen = Occurrences()
    for key, adjacent in groupby(rows, lambda row: problem_key(row.record)):
        group = list(adjacent)
        if seen.add(key) > 1:
            raise PprmctlError(
                f"{group[0].place}: problem {problem_id(group[0].record)} comes back after other problems; "
                "leave out --grouped for input in any order"
            )
        yield group


def by_problem(rows: Iterable[Row], *, grouped: bool = False) -> Iterable[list[Row]]:
    """With `grouped`, streams on the promise that a problem's rows are adjacent, and fails if they are not."""
    return _adjacent_groups(rows) if grouped else ProblemIndex(rows)


def first_of_each_problem(rows: Iterable[Row], tally: Tally, *, keep_solutions: bool = False) -> Iterator[Row]:
    """A problem that comes again would get the same seeds and ids again."""
    seen = Occurrences()
    for row in rows:
        if (keep_solutions and is_solution(row.record)) or seen.add(problem_key(row.record)) == 1:
            yield row
        else:
            tally["repeats of a problem passed over"] += 1
