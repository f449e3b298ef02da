"""Tells the copies of a record from samples that are merely equal, for a stage that pools records.

A record that comes again with the same id and content is a copy, if the id names one sample. Two kinds of id do not:
those that we derive from content, and those of an input in which different solutions of a problem share an id, as two
runs of `sample` do. Equal records with such ids are samples, unless a whole file, or the whole input, comes again.
"""

import marshal
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from pprmctl.files.scratch import scratch_database
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, problem_id
from pprmctl.records.limits import ProblemSize, too_large_a_problem

_TEXTS = ("steps", "chosen", "rejected")
_IN_NAME_OR_TEXT = frozenset({"id", "problem_id", "problem", *_TEXTS})
_SCHEMA = """
CREATE TABLE seen (content TEXT PRIMARY KEY, name TEXT, text TEXT, is_derived, times) WITHOUT ROWID;
CREATE TABLE held (source, repeats TEXT, row BLOB);
"""
_SHARED_ID = "SELECT 1 FROM seen GROUP BY name HAVING count(DISTINCT text) > 1"
_ONE_FEWER = "UPDATE seen SET times = times - 1 WHERE content = ? AND times > 1"


class IdOrigin(Enum):
    """Where a record's id comes from."""

    GIVEN = auto()
    DERIVED_EARLIER = auto()
    DERIVED_NOW = auto()


def _noted(database: sqlite3.Connection, record: Record, is_derived: bool) -> tuple[str, int]:
    """Takes note of a record, and returns its digest and how often it has come."""
    name = digest(str(record["id"]), str(problem_id(record)), record.get("problem"))
    text = digest(*texts) if any(texts := list(map(record.get, _TEXTS))) else digest(record.get("correct"))
    others = {key: value for key, value in record.items() if value is not None and key not in _IN_NAME_OR_TEXT}
    content = digest(name, text, others)
    if database.execute(
        "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?, 1)", [content, name, text, is_derived]
    ).rowcount:
        return content, 1
    database.execute("UPDATE seen SET times = times + 1 WHERE content = ?", [content])
    return content, database.execute("SELECT times FROM seen WHERE content = ?", [content]).fetchone()[0]


def _leave_the_samples(database: sqlite3.Connection, sources: dict[int, SetDigest]) -> None:
    """Takes the copies off each record's `times`, which leaves the number of its samples."""
    first_with = {str(whole): source for source, whole in reversed(sources.items())}
    for source in sources.keys() - first_with.values():
        database.executemany(_ONE_FEWER, database.execute("SELECT repeats FROM held WHERE source = ?", [source]))
        count(Count.DUPLICATES, database.execute("DELETE FROM held WHERE source = ?", [source]).rowcount)
    is_shared = database.execute(_SHARED_ID).fetchone() is not None
    # If the whole input came three times, each record came a multiple of three times.
    found = database.execute("SELECT DISTINCT times FROM seen WHERE is_derived OR ?", [is_shared])
    rounds = math.gcd(*(times for (times,) in found))
    database.execute("UPDATE seen SET times = CASE WHEN is_derived OR ? THEN times / ? ELSE 1 END", [is_shared, rounds])


def without_copies(rows: Iterable[tuple[int, IdOrigin, Row]]) -> Iterator[Row]:
    """Yields the rows in their order, and counts the copies that it leaves out. Each comes with its source's index.

    Only the whole input shows what a repeat is, so from the first one on the rows wait on disk.
    """
    database, is_holding = scratch_database(_SCHEMA), False
    sources: dict[int, SetDigest] = defaultdict(SetDigest)
    for source, origin, row in rows:
        if origin is IdOrigin.DERIVED_NOW:
            content, times = "", 1
        else:
            content, times = _noted(database, row.record, origin is IdOrigin.DERIVED_EARLIER)
        sources[source].add(content or row.record["id"])  # a new id makes its source unlike any other
        if not (is_holding := is_holding or times > 1):
            yield row
            continue
        stored = marshal.dumps((row.record, row.place))
        if times > 1 and (limit := ProblemSize().add(row.record, len(stored), times)):
            raise too_large_a_problem(row.place, problem_id(row.record), limit)
        database.execute("INSERT INTO held VALUES (?, ?, ?)", [source, content if times > 1 else None, stored])
    if is_holding:
        _leave_the_samples(database, sources)
    for content, stored in database.execute("SELECT repeats, row FROM held ORDER BY rowid"):
        if content is None or database.execute(_ONE_FEWER, [content]).rowcount:
            yield Row(*marshal.loads(stored))
        else:
            count(Count.DUPLICATES)
