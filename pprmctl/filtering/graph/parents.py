"""A solution's dependency graph: for each step, the earlier steps that it needs. Step order is a topological order."""

from collections.abc import Sequence

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance, provenance_of, sourced_fields
from pprmctl.records.signals import SIGNALS

Parents = Sequence[Sequence[int]]

# The names of graphs that no weights made: each step needs the one before; or the user's own `parents`.
CHAIN, GIVEN = "chain", "given"
# The kind of provenance that graphs have.
BUILDER = "build-graph"


def chain(count: int) -> list[list[int]]:
    """Returns the graph in which each step needs the one before."""
    return [[step - 1] if step else [] for step in range(count)]


def is_chain(parents: Parents) -> bool:
    """Says whether every step descends from all those before it."""
    return all(step - 1 in needed for step, needed in enumerate(parents) if step)


def ancestors(parents: Parents) -> list[set[int]]:
    """Returns each step's ancestors, which is the graph's transitive closure."""
    found: list[set[int]] = []
    for needed in parents:
        above: set[int] = set()
        for parent in sorted(needed, reverse=True):
            if parent not in above:
                above |= {parent} | found[parent]
        found.append(above)
    return found


def indirect_ancestors(parents: Parents) -> list[set[int]]:
    """Returns, for each step, the ancestors of its parents. An edge from one of those is implied by a longer path."""
    above = ancestors(parents)
    return [set().union(*(above[parent] for parent in needed)) for needed in parents]


def distances(parents: Parents) -> list[dict[int, int]]:
    """Returns, for each step, the fewest edges from each of its ancestors."""
    found: list[dict[int, int]] = []
    for needed in parents:
        nearest = dict.fromkeys(needed, 1)
        for parent in needed:
            for ancestor, distance in found[parent].items():
                nearest[ancestor] = min(distance + 1, nearest.get(ancestor, distance + 1))
        found.append(nearest)
    return found


def step_count(record: Record) -> int:
    """Counts a solution's steps; without their text, by its longest signal."""
    names = ["steps"] if record.get("steps") is not None else [*SIGNALS, *sourced_fields(record)]
    return max((len(record[name]) for name in names if isinstance(record.get(name), list)), default=0)


def checked_parents(record: Record, field: str = "parents") -> Parents | None:
    """Returns the graph in `field`, if any. Raises `RecordError` unless each step lists earlier steps only."""
    parents: Parents | None = record.get(field)
    if parents is None:
        return None
    if (steps := record.get("steps")) is not None and len(parents) != len(steps):
        raise RecordError(f"field `{field}` has {len(parents)} lists for {len(steps)} steps; give one list a step")
    for step, needed in enumerate(parents):
        if not all(0 <= parent < step for parent in needed):
            raise RecordError(f"field `{field}`[{step}] is {needed!r:.60}; a step needs earlier steps only, from 0")
    return parents


def graph_name(record: Record) -> str:
    """Says how the record's graph was made. A calibration holds for graphs that are made the same way."""
    if record.get("parents") is None:
        return CHAIN
    return str(provenance_of(record, "parents") or GIVEN).removeprefix(f"{BUILDER} ")


def same_graph(first: str, second: str) -> bool:
    """Says whether two results of `graph_name` mean the same, however an embedding model's path was spelt."""
    return Provenance.parse(f"{BUILDER} {first}").matches(Provenance.parse(f"{BUILDER} {second}"))
