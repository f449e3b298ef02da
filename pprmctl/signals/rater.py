"""The interface that hides where opinions about steps come from: reward models, judges, checks, or the user's code."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from pprmctl.errors import PprmctlError
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.work import Finished, batched
from pprmctl.records.fields import Record
from pprmctl.records.hindsight import hindsight_error
from pprmctl.records.nulls import nulls_of
from pprmctl.records.provenance import Provenance, related_field, with_field
from pprmctl.records.signals import Signal, Values
from pprmctl.tasks.lookup import file_checksum, load_object


@dataclass(frozen=True)
class Rating:
    """A rater's opinion of one solution. Each list has an entry for every step, and None where there is no opinion."""

    # From 0 to 1; higher is better.
    values: Values
    # The unbounded numbers behind the values, if there are any. Policy training prefers them.
    rewards: Values | None = None
    uncertainty: Values | None = None
    explanations: Sequence[str | None] | None = None
    # Whatever else is worth keeping, by the name of the related field that it goes to.
    details: dict[str, Any] = field(default_factory=dict)
    # True for a step that corrects every error before it. Such errors no longer count against the solution.
    recoveries: Sequence[bool | None] | None = None

    @property
    def rewards_or_values(self) -> Values:
        """The finest numbers that the rater gives."""
        return self.values if self.rewards is None else self.rewards


class Rater(ABC):
    """Rates the steps of solutions. A subclass needs only `rate`. Use it as a context manager."""

    # The field that its values go to, unless the user names another.
    signal: str = "step_scores"
    # How many units of input a stage gives it at once.
    batch_size: int = 256
    # The value from which a step counts as good, if the rater knows a better one than 0.5. Records store it.
    threshold: float | None = None
    # What tells this version of the rater from others, so that a run is not resumed with another.
    revision: str | None = None
    # Whether entering it locks GPUs.
    takes_gpus: bool = False

    @abstractmethod
    def rate(self, solutions: Sequence[Record]) -> Iterable[Rating]:
        """Returns a rating for each solution, in order. Each record has `steps`, and the fields of its problem."""

    @property
    def provenance(self) -> Provenance:
        """The source that records name for its values. A calibration holds for one provenance only."""
        return Provenance("rater", type(self).__name__)

    @property
    def name(self) -> str:
        """What tables and stored runs call the rater."""
        return self.provenance.model or self.provenance.kind

    @property
    def good_from(self) -> float:
        """The value from which a step counts as good: `threshold`, or 0.5 without one."""
        if self.threshold is None:
            return 0.5
        if not isinstance(self.threshold, Real) or not 0 <= self.threshold <= 1:
            raise PprmctlError(f"{self.name} has the threshold {self.threshold!r:.60}; it must be from 0 to 1, or None")
        return float(self.threshold)

    def rate_as_completed(self, solutions: Sequence[Record]) -> Iterator[tuple[int, Rating]]:
        """Yields each solution's index and checked rating. A rater that works out of order overrides this."""
        ratings = iter(self.rate(solutions))
        for index, solution in enumerate(solutions):
            rating = next(ratings, None)
            if not isinstance(rating, Rating) or len(rating.values) != len(solution["steps"]):
                raise PprmctlError(f"{self.name} must give each solution a pprmctl.Rating with a value for every step")
            if not all(value is None or 0 <= value <= 1 for value in rating.values):
                raise PprmctlError(f"{self.name} gave {rating.values!r:.60}; values must be from 0 to 1, or None")
            yield index, rating

    def ratings(self, solutions: Sequence[Record]) -> list[Rating]:
        """Returns the checked ratings, in the order of the solutions."""
        found = dict(self.rate_as_completed(solutions))
        return [found[index] for index in range(len(solutions))]

    def annotate(self, solution: Record, rating: Rating, field: str | None = None) -> Record:
        """Returns a copy of the solution with the rating's values in `field`, and the rest in its related fields."""
        field = field or self.signal
        extras: Record = {
            "uncertainty": rating.uncertainty and _plain(rating.uncertainty),
            "explanations": rating.explanations,
            "recoveries": rating.recoveries,
        }
        extras = {what: list(given) for what, given in extras.items() if given is not None} | rating.details
        beside = {related_field(field, what): given for what, given in extras.items()}
        # They come before the field in the record, and must outlast its removal of earlier values' related fields.
        record = with_field({**solution, **beside}, field, _plain(rating.values), self.provenance) | beside
        if self.threshold is not None:
            record[related_field(field, "threshold")] = self.good_from
        if rating.rewards is None:
            return record
        return with_field(record, related_field(field, "rewards"), _plain(rating.rewards), self.provenance)

    def annotate_all(self, solutions: Sequence[Record], field: str | None = None) -> list[Record]:
        """Rates the solutions, and returns annotated copies in their order."""
        return [self.annotate(*rated, field) for rated in zip(solutions, self.ratings(solutions), strict=True)]

    def rate_units(self, units: Iterable[Unit], field: str | None = None) -> Finished:
        """Annotates the records of a stage's units, and yields each unit as it finishes."""

        def annotated(solutions: list[Record]) -> Iterator[tuple[int, Record]]:
            return ((i, self.annotate(solutions[i], rating, field)) for i, rating in self.rate_as_completed(solutions))

        return batched(units, annotated, self.batch_size)

    def close(self) -> None:  # noqa: B027
        """Gives back the rater's memory and workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _plain(values: Values) -> Values:
    """A user's rater may give NumPy's numbers, which JSON has no form for."""
    return [None if value is None else float(value) for value in values]


def signal_of(rater: Rater) -> Signal:
    """Describes a rater's values as a signal."""
    return Signal(rater.signal, rater.good_from, nulls=nulls_of(rater.signal, rater.provenance))


def without_hindsight(rater: Rater) -> Rater:
    """Returns a rater that is to guide or reward a policy. Refuses one whose provenance says that it has hindsight."""
    if rater.provenance.has_hindsight:
        raise hindsight_error(rater.name)
    return rater


class UserRater(Rater):
    """Stands for the user's rater until a `with` block gives the rater itself.

    The user gives it as a class, as `FILE.py:OBJECT`, or as an object, which is left open.
    """

    def __init__(self, given: object) -> None:
        self.rater = load_object(given, Rater, "model")  # type: ignore[type-abstract]
        self._is_borrowed, self._opened = self.rater is given, contextlib.ExitStack()
        self.signal, self.revision = self.rater.signal, self.rater.provenance.revision or file_checksum(given)

    @property
    def provenance(self) -> Provenance:
        return self.rater.provenance

    def rate(self, solutions: Sequence[Record]) -> Iterable[Rating]:
        return self.rater.rate(solutions)

    def __enter__(self) -> Rater:  # type: ignore[override]
        return self.rater if self._is_borrowed else self._opened.enter_context(self.rater)

    def close(self) -> None:
        self._opened.close()
