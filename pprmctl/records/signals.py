"""Signals: one number in [0, 1] a step, higher is better, and null for no opinion or for a step that was not read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.records.fields import Record, padded, require
from pprmctl.records.hindsight import has_hindsight, hindsight_error, saw_the_labels
from pprmctl.records.nulls import Nulls, nulls_of
from pprmctl.records.provenance import (
    GRADE,
    has_outlived_a_part,
    holds_consistency,
    holds_raw_rewards,
    made_by,
    named_source,
    provenance_of,
    related_field,
    sourced_fields,
)

Values = list[float | None]

LABELS, REWARDS, COMBINED = "step_labels", "step_rewards", "step_combined"
SIGNALS = ("step_values", "step_verdicts", "step_scores", "step_consistency", COMBINED)
# The prover's signal comes with every grade of a proof, so it counts only where there is no other.
PROVED = "step_proved"
# What `label` writes. It sums up the other signals, so a command that wants labels prefers it to them.
SOUNDNESS = "step_soundness"
# The consistency of a step that no other solution supports and no check fails. Only a failed check lies below it.
UNSUPPORTED = 0.25
Aggregate = Literal["min", "prod", "last", "mean"]
AGGREGATES: dict[Aggregate, Callable[[Sequence[float]], float]] = {
    "min": min,
    "prod": math.prod,
    "last": lambda values: values[-1],
    "mean": fmean,
}
# Where a threshold came from: the signal's kind, the record, the user, or a search for the best one.
ThresholdOrigin = Literal["default", "stored", "given", "tuned"]


def stored_threshold(record: Record, field: str) -> float | None:
    """Returns the threshold that a signal's rater wrote beside it, if it wrote one."""
    found = record.get(name := related_field(field, "threshold"))
    if found is not None and (isinstance(found, bool) or not isinstance(found, int | float) or not 0 <= found <= 1):
        raise RecordError(f"field `{name}` is {found!r:.60}; it is the threshold of `{field}`, a number from 0 to 1")
    return None if found is None else float(found)


@dataclass(frozen=True)
class Signal:
    """A field of per-step values, and the threshold at which a step turns from bad to good."""

    field: str
    threshold: float = 0.5
    # Monte Carlo values are good *above* their threshold; every other signal is good from its threshold up.
    monte_carlo: bool = False
    # Raw rewards are no true signal, but can rank solutions.
    unbounded: bool = False
    origin: ThresholdOrigin = "default"
    nulls: Nulls = Nulls.UNKNOWN

    @classmethod
    def of(cls, record: Record, field: str, threshold: float | None = None) -> "Signal":
        """Describes a field of the record as a signal, with the given threshold, else the stored or the usual one."""
        source = provenance_of(record, field)
        is_named_so = named_source("step_values") in (named_source(field), source)
        monte_carlo = is_named_so or made_by(record, field, "rollout")
        unbounded, nulls = holds_raw_rewards(record, field), nulls_of(field, source)
        if threshold is not None:
            return cls(field, threshold, monte_carlo, unbounded, "given", nulls)
        if (stored := stored_threshold(record, field)) is not None:
            return cls(field, stored, monte_carlo, unbounded, "stored", nulls)
        # Lack of support may rank a step, but never flags it.
        usual = UNSUPPORTED if holds_consistency(record, field) else 0.5
        is_support = field == "step_support" or (field.endswith("_support") and made_by(record, field, "verify"))
        return cls(field, 0.0 if monte_carlo or unbounded or is_support else usual, monte_carlo, unbounded, nulls=nulls)

    def check_threshold(self, record: Record) -> None:
        """Raises `RecordError` if the threshold was taken from an earlier record, and this one has another."""
        if self.origin in ("given", "tuned"):
            return
        stored = stored_threshold(record, self.field)
        if stored is None and self.origin == "default":
            return
        if (own := Signal.of(record, self.field).threshold) != self.threshold:
            raise RecordError(
                f"`{self.field}` has the threshold {own} here, and {self.threshold} in the records before; "
                "take each rater's records on their own, or give all of them one threshold"
            )

    def threshold_fields(self) -> Record:
        """Returns the field that stores the threshold in a record, or nothing if it is the usual one."""
        return {} if self.origin == "default" else {related_field(self.field, "threshold"): self.threshold}

    def is_good(self, value: float) -> bool:
        """Says whether a value passes the threshold."""
        return value > self.threshold if self.monte_carlo else value >= self.threshold

    def first_bad(self, values: Values) -> int:
        """Returns the index of the first step below the threshold, or -1."""
        return next((index for index, value in enumerate(values) if value is not None and not self.is_good(value)), -1)

    def values(self, record: Record) -> Values:
        """Returns the values by which the record's steps are good or bad. Raises `RecordError` if it has none.

        `label` and the adaptive search name a first error from more than these values. Unless the user gives another
        threshold, the values follow that verdict: they are good before the error, 0 at it, and null after it.
        """
        values = self.soft_values(record)
        if (error := self.verdict(record)) is None:
            return values
        source = provenance_of(record, self.field)
        if error >= 0 and len(values) > 1 and source and source.parts == (GRADE,):
            return [None] * len(values)  # a wrong answer alone does not say where the error is
        sound: Values = [1] * len(values)
        if self.monte_carlo:
            root = record.get(related_field(self.field, "root"))
            sound = [next(each for each in (value, root, 1) if each and self.is_good(each)) for value in values]
        return sound if error < 0 else [*sound[:error], 0, *[None] * (len(values) - error - 1)]

    def marks(self, record: Record) -> list[bool | None]:
        """Says of each step whether to show it as good. A value about the whole prefix stays bad after the error."""
        values = self.values(record)
        error = self.first_bad(values) if self.verdict(record) is not None else -1
        marks = [None if value is None else self.is_good(value) for value in values]
        return marks if error < 0 else [*marks[:error], *[False] * (len(marks) - error)]

    def verdict(self, record: Record) -> int | None:
        """Returns the first error that `label` or the adaptive search named, if this threshold is their own."""
        if self.monte_carlo:
            applies = self.threshold == (stored_threshold(record, self.field) or 0)
        else:
            applies = self.field == SOUNDNESS and self.origin == "default"
        if not applies:
            return None
        found, steps = record.get(name := related_field(self.field, "label")), len(record.get(self.field) or ())
        if found is not None and (type(found) is not int or not -1 <= found < steps):
            raise RecordError(f"field `{name}` is {found!r:.60} with {steps} steps; steps count from 0, and -1 is none")
        return found

    def soft_values(self, record: Record) -> Values:
        """Returns the stored values, one a step. Raises `RecordError` if they are missing or out of range."""
        found = step_labels(record) if self.field == LABELS else record.get(self.field)
        if found is None:
            raise RecordError(f"field `{self.field}` is missing; add it, or name another signal with `signal=`")
        low, high = (-math.inf, math.inf) if self.unbounded else (0, 1)
        if not isinstance(found, list) or not all(
            value is None or (isinstance(value, int | float) and low <= value <= high) for value in found
        ):
            raise RecordError(f"field `{self.field}` is no signal; a signal is a list of numbers from 0 to 1, or nulls")
        return padded(found, record, self.field)

    def without_corrected_errors(self, values: Values, recoveries: Sequence[bool | None] | None) -> Values:
        """Returns the values with None for each bad step that a later step recovers from."""
        last = max((index for index, recovers in enumerate(recoveries or ()) if recovers), default=0)
        kept = (None if value is None or not self.is_good(value) else value for value in values[:last])
        return [*kept, *values[last:]]

    def recoveries(self, record: Record) -> list[bool | None] | None:
        """Returns which of the record's steps correct the errors before them, if the signal's source said so."""
        found = record.get(related_field(self.field, "recoveries"))
        return found if isinstance(found, list) else None

    def uncorrected_values(self, record: Record) -> Values:
        """Returns the record's values without the errors that the solution itself corrects."""
        return self.without_corrected_errors(self.values(record), self.recoveries(record))

    def first_missed(self, values: Values, recoveries: Sequence[bool | None] | None = None) -> int:
        """Returns the first step that was not read, or -1. A rater need not read on after an error that stands."""
        if not (unread := self.nulls.unread(values)):
            return -1
        error = self.first_bad(self.without_corrected_errors(values, recoveries))
        return -1 if 0 <= error < unread[0] else unread[0]

    def first_failure(self, values: Values, recoveries: Sequence[bool | None] | None) -> int:
        """Returns the first step that is bad and not corrected, or that was not read; -1 if all have passed."""
        missed = self.first_missed(values, recoveries)
        return missed if missed >= 0 else self.first_bad(self.without_corrected_errors(values, recoveries))

    def ranked_values(self, values: Values, recoveries: Sequence[bool | None] | None) -> list[float]:
        """Returns the values whose aggregate ranks a solution; none if it ranks last, as a step of it was missed.

        Losing a value never raises the aggregate, since an unread step after an error counts as the worst there is. A
        solution of which the checks have no opinion lies on the threshold.
        """
        if not values or self.first_missed(values, recoveries) >= 0:
            return []
        kept = self.without_corrected_errors(values, recoveries)
        for step in self.nulls.unread(values):
            kept[step] = -math.inf if self.unbounded else 0.0
        return [value for value in kept if value is not None] or [self.threshold]


def find_signal(record: Record, field: str | None, threshold: float | None, *fallbacks: str) -> Signal | None:
    """Returns the signal that `field` names; else the record's combined or only one, or its first of `fallbacks`.

    A caller that would fall back on people's labels wants labels, and so gets those of `label` before any other signal.
    """
    if field is None and LABELS in fallbacks and record.get(SOUNDNESS) is not None:
        field = SOUNDNESS
    if field is None and record.get(COMBINED) is not None:
        if has_outlived_a_part(record, COMBINED):
            raise UsageError(
                f"a signal in `{COMBINED}` has been replaced since; run `pprmctl combine` again, or choose a signal "
                "with `signal=`"
            )
        field = COMBINED
    if field is None:
        present = [name for name in (*SIGNALS, SOUNDNESS) if record.get(name) is not None]
        if len(present) > 1:
            raise UsageError(
                f"the records have several signals ({', '.join(present)}); choose one with `signal=`, "
                "or pass them through `pprmctl combine`"
            )
        fallbacks = (*fallbacks, PROVED)
        available = (name for name in fallbacks if (step_labels(record) if name == LABELS else record.get(name)))
        field = present[0] if present else next(available, None)
    return None if field is None else Signal.of(record, field, threshold)


def find_ranking_signal(record: Record, field: str | None, threshold: float | None, *fallbacks: str) -> Signal | None:
    """Finds a signal as `find_signal` does, but passes over those with hindsight, and refuses one that is named."""
    if field is None:
        present = (name for name in (*SIGNALS, SOUNDNESS, PROVED, *fallbacks) if record.get(name) is not None)
        record = record | {name: None for name in present if has_hindsight(record, name)}
    elif has_hindsight(record, field):
        raise hindsight_error(field)
    return find_signal(record, field, threshold, *fallbacks)


def signals_of(record: Record) -> list[Signal]:
    """Returns every signal that a solution has, under its usual name or under one that `sources` gives."""
    found = []
    for field in dict.fromkeys((*SIGNALS, SOUNDNESS, "step_checks", PROVED, *sourced_fields(record))):
        values = record.get(field)
        if type(values) is list and all(v is None or (type(v) in (int, float) and 0 <= v <= 1) for v in values):
            found.append(Signal.of(record, field))
    return [signal for signal in found if not signal.unbounded and not signal.field.endswith(("_support", "kept"))]


class SignalChoice:
    """Chooses a signal at the first record, and requires it and the fields in `needs` of every later one.

    An `optional` signal must be in all records or in none. `exclude` is a field to ignore when detecting the signal,
    such as the one that holds the truth. The records must agree on its threshold, unless one is given or the caller
    says with `uses_threshold=False` that it has no use for theirs. A signal that `ranks` must have no hindsight.
    """

    def __init__(
        self,
        field: str | None,
        threshold: float | None,
        *fallbacks: str,
        needs: tuple[str, ...] = (),
        optional: bool = False,
        exclude: str | None = None,
        uses_threshold: bool = True,
        ranks: bool = False,
    ) -> None:
        self._field, self._threshold, self._fallbacks = field, threshold, fallbacks
        self._needs, self._optional, self._exclude = needs, optional, exclude
        self._uses_threshold, self._ranks, self._settled = uses_threshold, ranks, False
        self.chosen: Signal | None = None

    def check(self, record: Record) -> None:
        """Raises `RecordError` unless the record has the chosen signal."""
        require(record, *self._needs)
        offered = {**record, self._exclude: None} if self._exclude and not self.chosen else record
        if self._ranks:  # a field that the first record has lost must not change what ranks the others
            own = find_ranking_signal(offered, self._field, self._threshold, *self._fallbacks)
            signal = self.chosen or own
        else:
            signal = own = self.chosen or find_signal(offered, self._field, self._threshold, *self._fallbacks)
        if signal is None and not self._optional:
            raise RecordError(
                "the record has no signal; add one with `rollout`, `judge`, `score` or `verify`, or use `signal=`"
            )
        if signal is not None:
            signal.values(record)
            if own and self._settled and (self.chosen is None or own.field != signal.field):
                raise RecordError(f"the record has `{own.field}`, but those before it do not; add it to all")
            if self._uses_threshold:
                signal.check_threshold(record)
        self.chosen, self._settled = signal, True

    @property
    def signal(self) -> Signal:
        """The signal that was chosen."""
        assert self.chosen is not None, "no record was checked yet"
        return self.chosen


def step_labels(record: Record) -> Values | None:
    """Returns each step's label, from `step_labels` or `label`. Steps after the first error are unknown."""
    given: Values | None = record.get(LABELS)
    label, steps = record.get("label"), record.get("steps")
    if given is not None or label is None or steps is None:
        return given
    return [1] * len(steps) if label < 0 else padded([1] * label + [0], record, LABELS)


def first_error(record: Record) -> int | None:
    """Returns the index of the true first wrong step: -1 if there is none, None if the labels do not tell."""
    label: int | None = record.get("label")
    labels = record.get(LABELS)
    if label is not None or not labels:
        return label
    if 0 in labels:
        return int(labels.index(0))
    return None if None in labels else -1


def has_opinion(values: Values) -> bool:
    """Says whether any step has a value, or there is no step to have one."""
    return not values or any(value is not None for value in values)


def is_cut_short(values: Values) -> bool:
    """Says whether a rater stopped before a solution's end, as a reward model does at its length limit."""
    return values[-1:] == [None]


def was_fitted_on(record: Record, field: str) -> bool:
    """Says whether the model or the weights behind a signal were trained or chosen on the record's own problem."""
    owners = (name for name in ("step_scores", *sourced_fields(record)) if related_field(name, "rewards") == field)
    return any(record.get(related_field(name, "fitted")) is True for name in (field, *owners))


def refuse_if_told_the_labels(record: Record, field: str) -> None:
    """Refuses to measure a signal against people's labels if those went into it."""
    if saw_the_labels(record, field):
        raise PprmctlError(
            f"`{field}` of {record.get('id')!s:.60} was made from people's labels, or made the labels, so it cannot be "
            "measured against them; make it again with `signal=` naming the other evidence"
        )


def solution_score(values: Values, aggregate: Aggregate = "min") -> float:
    """Combines a rater's step values into one score for ranking solutions.

    A solution that was cut short ranks below all that were read whole, since its unread steps may hold any error.
    """
    known = [value for value in values if value is not None]
    return AGGREGATES[aggregate](known) if known and not is_cut_short(values) else -math.inf


def sigmoid(value: float) -> float:
    """Computes the logistic function without overflowing."""
    return math.exp(min(value, 0)) / (1 + math.exp(-abs(value)))
