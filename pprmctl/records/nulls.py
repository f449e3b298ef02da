"""What a null among a signal's values means: that its source had no opinion of the step, or that it did not read it."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

from pprmctl.records.fields import Record
from pprmctl.records.provenance import COMBINE, FIELD, Provenance, is_of_checks, named_source, parts_of, provenance_of

_Values = Sequence[float | None]


class Nulls(Enum):
    """Which of a signal's nulls stand for steps that were not read. A gap is a null that a value follows."""

    # None do: the checks speak only where there is something to check.
    NONE = auto()
    # All but the gaps: rollouts, labels, an outcome model and a user's rater may pass over a step.
    TRAILING = auto()
    # All do: a process reward model or a judge rates every step.
    ALL = auto()
    # The source is unknown, so a gap is no opinion. Only in ranking, where it could hide an error, does it count.
    UNKNOWN = auto()

    def unread(self, values: _Values) -> list[int]:
        """Lists the steps that were not read."""
        if self is Nulls.NONE or None not in values:
            return []
        gaps = [] if self is not Nulls.ALL or _rates_only_the_end(values) else _gaps(values)
        return [*gaps, *range(steps_reached(values), len(values))]


def steps_reached(values: _Values) -> int:
    """Returns the number of steps up to the last that has a value."""
    return max((step for step, value in enumerate(values, 1) if value is not None), default=0)


def _gaps(values: _Values) -> list[int]:
    return [step for step in range(steps_reached(values)) if values[step] is None] if None in values else []


def _rates_only_the_end(values: _Values) -> bool:
    return steps_reached(values) == len(values) and all(value is None for value in values[:-1])


def _rates_every_step(source: Provenance | None) -> bool:
    return source is not None and source.family not in ("", "outcome")


@lru_cache(256)
def nulls_of(field: str, source: Provenance | None) -> Nulls:
    """Returns what a signal's nulls mean, by its source or else by the name of its field."""
    source = source or named_source(field)
    if source.kind == COMBINE and source.parts:
        if all(part.kind == "verify" or (part.kind == FIELD and is_of_checks(part.model)) for part in source.parts):
            return Nulls.NONE
        return Nulls.ALL if any(map(_rates_every_step, source.parts)) else Nulls.TRAILING
    if source.kind == "rater" or source.family == "outcome":
        return Nulls.TRAILING
    if source.kind in ("score", "judge"):
        return Nulls.ALL
    if source.has_hindsight or named_source(field).has_hindsight:
        return Nulls.TRAILING
    return Nulls.NONE if is_of_checks(field) else Nulls.UNKNOWN


def emptied_at_gaps(solutions: Sequence[Record], field: str) -> list[Record]:
    """Returns one problem's solutions for ranking, with a signal emptied where it, or a part of it, has lost a score.

    A value for the last step alone is an outcome model's, unless the source or another solution shows otherwise.
    """

    def scores(record: Record, name: str) -> _Values:
        values, nulls = record.get(name), nulls_of(name, provenance_of(record, name))
        return values if isinstance(values, list) and nulls in (Nulls.ALL, Nulls.UNKNOWN) else ()

    @lru_cache
    def has_inner_scores(name: str) -> bool:
        return any(value is not None for each in solutions for value in scores(each, name)[:-1])

    def has_gap(record: Record, name: str) -> bool:
        return bool(_gaps(scores(record, name))) and (
            has_inner_scores(name) or _rates_every_step(provenance_of(record, name))
        )

    return [
        {**each, field: [None] * len(each[field])}
        if any(has_gap(each, name) for name in (field, *parts_of(each, field)))
        else each
        for each in solutions
    ]
