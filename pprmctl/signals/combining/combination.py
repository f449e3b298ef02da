"""Combines the values of several signals.

A weak model's best threshold is high, so it flags steps that it holds more likely right than wrong. The checks overrule
such a *doubt* if their first failure comes after it, or if the step passes and twice its odds reach the threshold. The
first case is the only one in which a step's value depends on a later step. That solution has a 0 in any case, so its
lowest value and its product stay as they were, and a search ranks it as it would have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from pprmctl.errors import RecordError, UsageError
from pprmctl.records.fields import Record, require
from pprmctl.records.nulls import Nulls
from pprmctl.records.provenance import (
    COMBINE,
    Provenance,
    holds_checks,
    holds_consistency,
    named_source,
    provenance_of,
    related_field,
    with_field,
)
from pprmctl.records.signals import COMBINED, LABELS, SIGNALS, Signal, Values, was_fitted_on
from pprmctl.signals.combining.weights import CombinationWeights

# A Monte Carlo value is good above its threshold, which is to say from this much more.
_JUST_ABOVE = 1e-9
# A bad value from here up is only a doubt: its own signal holds the step more likely right than wrong.
_EVEN = 0.5
# A passed check rules out a slip in the arithmetic but no other error, so it multiplies a step's odds by just this.
_ODDS_OF_A_PASS = 2


def rescaled(value: float, threshold: float, target: float) -> float:
    """Maps a value so that `threshold` lands on `target`, linearly on either side. 0 and 1 stay where they are."""
    if threshold == target or value in (0, 1):
        return value
    if value < threshold:  # rounding must not carry a value across
        return min(value / threshold * target, math.nextafter(target, 0))
    return min(target + (value - threshold) / (1 - threshold) * (1 - target), 1.0)


@dataclass(frozen=True)
class Part:
    """One of the signals in a combination, and what made it."""

    signal: Signal
    source: Provenance | None
    # Checks and labels are 0 or 1, which every threshold tells apart.
    is_binary: bool = False
    is_checks: bool = False
    # Whether it may flag many a sound step, as all do but the checks and people's labels.
    is_fallible: bool = True

    @classmethod
    def of(cls, record: Record, field: str, threshold: float | None = None) -> "Part":
        """Describes a field of the record. Raises `RecordError` if it holds raw rewards."""
        signal, source = Signal.of(record, field, threshold), provenance_of(record, field)
        if signal.unbounded:
            raise RecordError(f"`{field}` is unbounded, and only signals from 0 to 1 can be combined; use step_scores")
        if holds_checks(record, field):
            return cls.of_checks(field, source)
        is_fallible = not (field == LABELS or signal.nulls is Nulls.NONE or holds_consistency(record, field))
        return cls(signal, source, field == LABELS, is_fallible=is_fallible)

    @classmethod
    def of_checks(cls, field: str, source: Provenance | None) -> "Part":
        """Describes the checks of `verify`."""
        signal = Signal(field, nulls=Nulls.NONE)
        return cls(signal, source and source.without_peers(), is_binary=True, is_checks=True, is_fallible=False)

    @property
    def origin(self) -> Provenance:
        """What made the signal; or the name of its field, if that is all that is known."""
        return self.source or named_source(self.signal.field)

    def first_lost(self, values: Values) -> int:
        """Returns the first step for which the other signals must not stand in, as this one did not read it; or -1.

        Judges, rollouts and labels end at the first error by design. A reward model's scores never do.
        """
        if self.origin.kind == "judge" or self.signal.field == "step_verdicts" or self.origin.has_hindsight:
            return self.signal.first_missed(values)
        return min(self.signal.nulls.unread(values), default=-1)

    @property
    def good_from(self) -> float:
        """The least good value. In a combination 0 is always bad, and 1 always good."""
        return min(max(self.signal.threshold + (_JUST_ABOVE if self.signal.monte_carlo else 0), _JUST_ABOVE), 1.0)


def _without_overruled_doubts(values: Values, good_from: float, checks: Values) -> Values:
    """Raises to `good_from` each doubt that the checks overrule.

    They almost never fail a sound step, so their first failure is a better guess at the error than a doubt before it.
    """
    failure = next((step for step, check in enumerate(checks) if check == 0), 0)
    passed = {step for step, check in enumerate(checks) if check == 1}

    def is_overruled(step: int, value: float) -> bool:
        after_a_pass = _ODDS_OF_A_PASS * value / (_ODDS_OF_A_PASS * value + 1 - value)
        return _EVEN <= value < good_from and (step < failure or (step in passed and after_a_pass >= good_from))

    return [
        good_from if value is not None and is_overruled(step, value) else value for step, value in enumerate(values)
    ]


def usual_parts(record: Record) -> list[str]:
    """Lists the usual signals that a record has, with the checks in place of the consistency that they are part of."""
    names = ("step_checks" if name == "step_consistency" and "step_checks" in record else name for name in SIGNALS)
    return [name for name in names if name != COMBINED and record.get(name) is not None]


def opinions_by_step(parts: Sequence[Part], opinions: Sequence[Values]) -> list[tuple[float | None, ...]]:
    """Returns the signals' opinions of each step, up to the first that a rater among them did not read."""
    rows = list(zip_longest(*opinions))
    lost = (part.first_lost([row[index] for row in rows]) for index, part in enumerate(parts))
    return rows[: min((step for step in lost if step >= 0), default=None)]


def check_weight_count(weights: CombinationWeights | None, given: int) -> None:
    """Refuses weights that were fitted for another number of signals."""
    if weights is not None and len(weights.signals) != given:
        names = ", ".join(signal.field for signal in weights.signals)
        raise UsageError(f"the weights combine {names}; give as many signals or raters, in that order, and not {given}")


class Combination:
    """A rule for given signals: their lowest opinion of each step, or with `weights` a fitted chance.

    The lowest opinion has the threshold of the first signal, passing over checks and Monte Carlo values if there is
    another kind. The others are rescaled to that threshold, so a step is bad exactly when some signal finds it bad.
    Only the checks can overrule another signal, and only where that signal's bad value is at least a half.
    """

    def __init__(self, parts: Sequence[Part], weights: CombinationWeights | None = None) -> None:
        self.parts, self.weights = parts, weights
        self._good_from = [part.good_from for part in parts]
        self._checks = [index for index, part in enumerate(parts) if part.is_checks]
        if weights is None:
            self.threshold = min(parts, key=lambda part: (part.is_binary, part.signal.monte_carlo)).good_from
            graded = [part.good_from for part in parts if not part.is_binary]
            overrules = bool(self._checks) and any(each > _EVEN for each in graded)
            rule = "lowest after the checks" if overrules else "lowest"
            if overrules or len(set(graded)) > 1:
                rule += f" at {', '.join(f'{each:.6g}' for each in graded)}"
        else:
            self._check_sources(weights)
            self.threshold, rule = weights.threshold, weights.name
        self.provenance = Provenance(COMBINE, details=rule, parts=tuple(part.origin for part in parts))

    def _check_sources(self, weights: CombinationWeights) -> None:
        check_weight_count(weights, len(self.parts))
        for part, fitted in zip(self.parts, weights.signals, strict=True):
            if part.source and fitted.source and not part.source.matches(Provenance.parse(fitted.source)):
                raise RecordError(
                    f"`{part.signal.field}` comes from {str(part.source)!r}, but its weight is for {fitted.source!r}; "
                    "give the same raters in the same order, or fit again"
                )

    def _lowest(self, row: Sequence[float | None]) -> float | None:
        given = zip(row, self._good_from, strict=True)
        return min((rescaled(value, own, self.threshold) for value, own in given if value is not None), default=None)

    def _after_the_checks(self, opinions: Sequence[Values]) -> Sequence[Values]:
        """Fitted weights give the checks a say of their own, so they take the opinions as they are."""
        if self.weights or not self._checks:
            return opinions
        by_step = zip_longest(*(opinions[index] for index in self._checks))
        checks = [min((check for check in row if check is not None), default=None) for row in by_step]
        given = zip(opinions, self._good_from, strict=True)
        return [_without_overruled_doubts(values, good_from, checks) for values, good_from in given]

    def values(self, solution: Record, opinions: Sequence[Values]) -> Values:
        """Combines the parts' values. From a step that a rater did not read, all get None, so they stay unread."""
        rows = opinions_by_step(self.parts, self._after_the_checks(opinions))
        if self.weights and self.weights.text:
            require(solution, "steps")
        found = self.weights.values(solution, rows) if self.weights else list(map(self._lowest, rows))
        return found + [None] * (max(map(len, opinions)) - len(found))

    def recoveries(
        self, opinions: Sequence[Values], marked: Sequence[Sequence[bool | None] | None]
    ) -> list[bool] | None:
        """Returns the steps at which one part recovers and no other has an error left; None if there is none."""
        given = list(zip(self.parts, self._after_the_checks(opinions), (marks or () for marks in marked), strict=True))

        def is_clear(step: int) -> bool:
            return all(
                part.signal.first_bad(part.signal.without_corrected_errors(values, marks[: step + 1])[:step]) < 0
                for part, values, marks in given
            )

        steps = {step for _, _, marks in given for step, recovers in enumerate(marks) if recovers and is_clear(step)}
        return [step in steps for step in range(max(map(len, opinions)))] if steps else None

    def annotate(
        self, solution: Record, values: Values, field: str, part_fields: Sequence[str], recoveries: object = None
    ) -> Record:
        """Returns a copy of the solution with the combined values in `field`, and the names of its parts' fields."""
        record = with_field(solution, field, values, self.provenance)
        record[related_field(field, "parts")] = list(part_fields)
        if recoveries:
            record[related_field(field, "recoveries")] = recoveries
        if self.threshold != 0.5:
            record[related_field(field, "threshold")] = self.threshold
        if any(was_fitted_on(solution, name) for name in part_fields) or (self.weights and self.weights.saw(solution)):
            record[related_field(field, "fitted")] = True
        return record


def with_combination(
    solution: Record,
    parts: Sequence[Part],
    weights: CombinationWeights | None = None,
    field: str = COMBINED,
    holders: Sequence[Record] | None = None,
) -> Record:
    """Returns a copy of the solution with its parts combined. Each is read from the solution, or from its holder."""
    held = list(zip(parts, holders or [solution] * len(parts), strict=True))
    combination, opinions = Combination(parts, weights), [part.signal.values(holder) for part, holder in held]
    names = [part.signal.field for part in parts]
    recoveries = combination.recoveries(opinions, [part.signal.recoveries(holder) for part, holder in held])
    record = combination.annotate(solution, combination.values(solution, opinions), field, names, recoveries)
    if any(was_fitted_on(holder, part.signal.field) for part, holder in held):
        record[related_field(field, "fitted")] = True
    return record
