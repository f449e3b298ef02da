"""The solutions of one problem as a tree of steps, with a signal's value at each state."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import mean

from pprmctl.records import limits
from pprmctl.records.fields import Record, Steps
from pprmctl.records.signals import LABELS, Signal

# A prefix, a value for it if there is one, and the record that says so.
Opinion = tuple[Steps, float | None, Record]

# For solutions whose tokens nobody counted.
CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True)
class State:
    """A prefix of steps. `length` is that of the shortest rollout that it came from, in tokens."""

    steps: Steps
    value: float
    length: float


def _rollout_length(record: Record) -> float:
    tokens: int | None = record.get("tokens")
    return tokens if tokens is not None else sum(map(len, record.get("steps") or ())) / CHARACTERS_PER_TOKEN


def _mean(values: list[float]) -> float:
    """Exact, so that equal values on a threshold stay on it."""
    return float(values[0] if len(set(values)) == 1 else mean(values))


def merge_states(opinions: Iterable[Opinion]) -> dict[Steps, State]:
    """Averages the opinions of each state over the solutions that pass through it. Parents come before children."""
    values: dict[Steps, list[float]] = defaultdict(list)
    lengths: dict[Steps, list[float]] = defaultdict(list)
    for steps, value, record in opinions:
        if value is not None and steps:
            values[steps].append(value)
            lengths[steps].append(_rollout_length(record))
    return {steps: State(steps, _mean(values[steps]), min(lengths[steps])) for steps in sorted(values)}


def _opinions(record: Record, signal: Signal) -> Iterator[Opinion]:
    steps = tuple(record["steps"])
    for depth, value in enumerate(signal.values(record), 1):
        if value is not None:
            yield steps[:depth], value, record
    if signal.field == LABELS:
        for alternative in record.get("alternatives") or ():
            yield (*steps[: alternative["depth"]], alternative["text"]), alternative.get("label"), record


def rated_states(solutions: Iterable[Record], signal: Signal) -> dict[Steps, State]:
    """Returns each state of one problem's solutions to which the signal gives a value."""
    solutions = list(solutions)
    depths = (
        depth for record in solutions for depth, value in enumerate(signal.values(record), 1) if value is not None
    )
    if solutions:
        limits.check_depths(solutions[0].get("problem_id"), sum(depths))
    return merge_states(opinion for record in solutions for opinion in _opinions(record, signal))
