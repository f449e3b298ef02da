"""How large input may be. Each limit is far above real use, and is checked before the memory or time is spent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pprmctl.errors import PprmctlError, RecordError

RECORD_CHARACTERS = 32 << 20
# LiveCodeBench's rows hold their tests, which the reader then sets aside.
LIVECODEBENCH_CHARACTERS = 1 << 30
BLANK_LINES = 100_000
NESTING = 100
STEPS = 10_000
SAMPLES = 10_000
PROBLEM_RECORDS = 100_000
PROBLEM_STATES = 1_000_000
PROBLEM_BYTES = 512 << 20
# A state is kept as its whole prefix, so a tree's memory is the sum of its states' depths.
TREE_DEPTHS = 200_000_000
# Weights and calibrations list the problems that they were fitted on, and this holds some six million.
STORED_FILE_BYTES = 128 << 20

TOO_DEEP = f"the record nests more than {NESTING} lists or objects, which is the limit; flatten it"


def most_characters(start: str) -> int:
    """Returns how long a record may be, from the start of its JSON."""
    return LIVECODEBENCH_CHARACTERS if start.startswith('{"question_title":') else RECORD_CHARACTERS


def too_long(place: str) -> PprmctlError:
    """Returns the error for an overlong record or line. It is fatal, not skippable: the record may never end."""
    return PprmctlError(
        f"{place}: a record or line is longer than the limit of {RECORD_CHARACTERS:,} characters; "
        "check that this is the right file, with one record a line"
    )


def too_blank(place: str) -> PprmctlError:
    """Returns the error for too many consecutive blank lines at `place`."""
    return PprmctlError(
        f"{place}: more blank lines in a row than the limit of {BLANK_LINES:,}; is this the right file?"
    )


def too_large_a_problem(place: str, problem: object, limit: str) -> PprmctlError:
    """Returns the error for a problem whose records are past the `limit` that `ProblemSize` names."""
    return PprmctlError(
        f"{place}: problem {problem} is past the limit of {limit}; "
        "keep fewer of its records, or check that `problem_id` tells problems apart"
    )


def check_nesting(values: Iterable[Any], depth: int = 1) -> None:
    """Raises `RecordError` if a record's field `values` nest lists or objects more than `NESTING` deep."""
    if depth > NESTING:
        raise RecordError(TOO_DEEP)
    for value in values:
        if type(value) is list:
            check_nesting(value, depth + 1)
        elif type(value) is dict:
            check_nesting(value.values(), depth + 1)


def check_steps(name: str, steps: object) -> None:
    """Raises `RecordError` if field `name` is a list of more than `STEPS` steps."""
    if type(steps) is list and len(steps) > STEPS:
        raise RecordError(f"field `{name}` has {len(steps):,} steps, and the limit is {STEPS:,}; join short steps")


def check_samples(name: str, samples: int, shared_bytes: int = 0) -> None:
    """Raises `RecordError` if field `name` lists too many samples, each of which repeats the row's other fields."""
    if samples > SAMPLES:
        raise RecordError(f"field `{name}` has {samples:,} items, and the limit is {SAMPLES:,}; spread them over rows")
    if samples * shared_bytes > PROBLEM_BYTES:
        raise RecordError(
            f"each of the {samples:,} samples in `{name}` would repeat {shared_bytes:,} bytes of other fields, and the "
            f"limit is {PROBLEM_BYTES:,} in all; remove the large fields"
        )


def check_depths(problem: object, depths: int) -> None:
    """Raises `RecordError` if the summed depths of a problem's states exceed `TREE_DEPTHS`."""
    if depths > TREE_DEPTHS:
        raise RecordError(
            f"the depths of the rated states of problem {problem} add up to {depths:,}, and the limit is "
            f"{TREE_DEPTHS:,}; use fewer solutions of it, or join short steps"
        )


@dataclass(slots=True)
class ProblemSize:
    """The running size of one problem's records, which are held in memory together. Each step counts as a state."""

    records: int = 0
    states: int = 0
    size: int = 0

    def add(self, record: dict[str, Any], size: int, times: int = 1) -> str | None:
        """Counts a record of `size` bytes; returns a description of the limit now exceeded, or None."""
        self.records += times
        self.states += times * len(record.get("steps") or ())
        self.size += times * size
        if self.records > PROBLEM_RECORDS:
            return f"{PROBLEM_RECORDS:,} records"
        if self.states > PROBLEM_STATES:
            return f"{PROBLEM_STATES:,} states (steps of all its solutions)"
        return f"{PROBLEM_BYTES:,} bytes" if self.size > PROBLEM_BYTES else None
