"""Signals: one number in [0, 1] a step, higher is better, null for no opinion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pprmctl.errors import RecordError, UsageError
from pprmctl.records.fields import Record, padded, require

Values = list[float | None]

SIGNALS = ("step_values", "step_verdicts", "step_scores", "step_consistency")
LABELS, REWARDS = "step_labels", "step_rewards"
Aggregate = Literal["min", "prod", "last", "mean"]
AGGREGATES: dict[Aggregate, Callable[[Sequence[float]], float]] = {
    "min": min,
    "prod": math.prod,
    "last": lambda values: values[-1],
    "mean": fmean,
}
_COMPANIONS = {
    ("step_scores", "rewards"): REWARDS,
    ("step_values", "rollouts"): "step_rollouts",
    ("step_values", "successes"): "step_successes",
    ("step_values", "root"): "root_value",
    ("step_verdicts", "label"): "judged_label",
    ("step_verdicts", "replies"): "judge_replies",
}


@dataclass(frozen=True)
class Signal:
    """A field of the records, and where it turns from bad to good."""

    field: str
    threshold: float = 0.5
    # Monte Carlo values are good *above* their threshold; every other signal is good from its threshold up.
    monte_carlo: bool = False

    @classmethod
    def of(cls, record: Record, field: str, threshold: float | None = None) -> "Signal":
        monte_carlo = field == "step_values" or str(source_of(record, field)).startswith("rollout")
        default = 0.0 if monte_carlo or field.endswith("_rewards") else 0.5
        return cls(field, default if threshold is None else threshold, monte_carlo)

    @property
    def unbounded(self) -> bool:
        """Raw rewards are no true signal, but can rank solutions."""
        return self.field.endswith("_rewards")

    def is_good(self, value: float) -> bool:
        return value > self.threshold if self.monte_carlo else value >= self.threshold

    def first_bad(self, values: Values) -> int:
        """The index of the first step that is flagged, or -1."""
        return next((index for index, value in enumerate(values) if value is not None and not self.is_good(value)), -1)

    def values(self, record: Record) -> Values:
        found = step_labels(record) if self.field == LABELS else record.get(self.field)
        if found is None:
            raise RecordError(f"field `{self.field}` is missing; add it, or name another signal with --signal")
        low, high = (-math.inf, math.inf) if self.unbounded else (0, 1)
        if not isinstance(found, list) or not all(
            value is None or (isinstance(value, int | float) and low <= value <= high) for value in found
        ):
            raise RecordError(f"field `{self.field}` is no signal; a signal is a list of numbers from 0 to 1, or nulls")
        return padded(found, record, self.field)


def find_signal(record: Record, field: str | None, threshold: float | None, *fallbacks: str) -> Signal | None:
    """The signal that `field` names; else the only one in the record; else the first of `fallbacks` that it has."""
    if field is None:
        present = [name for name in SIGNALS if record.get(name) is not None]
        if len(present) > 1:
            raise UsageError(f"the records have several signals ({', '.join(present)}); choose one with --signal")
        available = (name for name in fallbacks if (step_labels(record) if name == LABELS else record.get(name)))
        field = present[0] if present else next(available, None)
    return None if field is None else Signal.of(record, field, threshold)


class SignalChoice:
    """Settles on a signal at the first record, and holds every later record to it and to the fields in `needs`.

    If the signal is `optional`, then either all records have one or none does. `besides` has another use, and is passed
    over.
    """

    def __init__(
        self,
        field: str | None,
        threshold: float | None,
        *fallbacks: str,
        needs: tuple[str, ...] = (),
        optional: bool = False,
        besides: str | None = None,
    ) -> None:
        self._field, self._threshold, self._fallbacks = field, threshold, fallbacks
        self._needs, self._optional, self._besides = needs, optional, besides
        self._settled = False
        self.chosen: Signal | None = None

    def check(self, record: Record) -> None:
        require(record, *self._needs)
        offered = {**record, self._besides: None} if self._besides and not self.chosen else record
        signal = self.chosen or find_signal(offered, self._field, self._threshold, *self._fallbacks)
        if signal is None and not self._optional:
            raise RecordError(
                "the record has no signal; add one with `rollout`, `judge`, `score` or `verify`, or use --signal"
            )
        if signal is not None:
            if self._settled and self.chosen is None:
                raise RecordError(f"the record has `{signal.field}`, but those before it do not; add it to all")
            signal.values(record)
        self.chosen, self._settled = signal, True

    @property
    def signal(self) -> Signal:
        assert self.chosen is not None, "no record was checked yet"
        return self.chosen


def step_labels(record: Record) -> Values | None:
    """The truth for each step, from either form. After the first error it is unknown."""
    given: Values | None = record.get(LABELS)
    label, steps = record.get("label"), record.get("steps")
    if given is not None or label is None or steps is None:
        return given
    return [1] * len(steps) if label < 0 else padded([1] * label + [0], record, LABELS)


def first_error(record: Record) -> int | None:
    """The true first wrong step from either form: -1 if there is none, None if the labels do not tell."""
    label: int | None = record.get("label")
    labels = record.get(LABELS)
    if label is not None or not labels:
        return label
    if 0 in labels:
        return int(labels.index(0))
    return None if None in labels else -1


def sigmoid(value: float) -> float:
    return math.exp(min(value, 0)) / (1 + math.exp(-abs(value)))


def companion(field: str, what: str) -> str:
    """The field for a signal's by-product. A signal renamed with --as keeps its own apart, in FIELD_WHAT."""
    return _COMPANIONS.get((field, what), f"{field}_{what}")


def source_of(record: Record, field: str) -> str | None:
    return (record.get("sources") or {}).get(field)


def with_signal(record: Record, field: str, values: Values, source: str) -> Record:
    return {**record, field: values, "sources": {**(record.get("sources") or {}), field: source}}
