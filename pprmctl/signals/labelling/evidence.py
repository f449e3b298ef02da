"""Reads what a record knows about its solution's first error, and weighs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record, padded
from pprmctl.records.provenance import (
    GRADE,
    LABEL,
    PEOPLE,
    Provenance,
    holds_checks,
    holds_consistency,
    made_by,
    named_source,
    provenance_of,
    related_field,
    with_field,
)
from pprmctl.records.signals import (
    LABELS,
    SOUNDNESS,
    Signal,
    Values,
    has_opinion,
    signals_of,
    step_labels,
    was_fitted_on,
)
from pprmctl.signals.labelling import positions
from pprmctl.signals.labelling.positions import Array, Label, normalised
from pprmctl.signals.labelling.success_rates import RateModel, RolloutCounts
from pprmctl.tasks.guessing import guess_rate

# The hazard of a step that a rater scores 1, and of one that it scores 0. A judge is surer than it should be.
_MODEL_HAZARDS, _JUDGE_HAZARDS = (0.003, 0.97), (0.05, 0.75)
# For Monte Carlo values that do not say how many rollouts they rest on.
_USUAL_ROLLOUTS = 8
# A threshold on Monte Carlo values says how often a wrong step succeeds by luck, and is believed up to this much.
_HIGHEST_GUESS_RATE = 0.5
_PEOPLE_FIELDS = ("label", LABELS)


def independent_signals(record: Record) -> list[str]:
    """Lists a record's signals so that no opinion counts twice: a signal that is made of others gives way to them."""

    def is_made_of_others(name: str) -> bool:
        parts = record.get(related_field(name, "parts")) or [related_field(name, "checks")]
        return made_by(record, name, LABEL) or all(record.get(str(part)) is not None for part in parts)

    return [each.field for each in signals_of(record) if each.field != SOUNDNESS and not is_made_of_others(each.field)]


def _rater_hazards(record: Record, signal: Signal) -> Array:
    """A score at the rater's threshold becomes an even chance, and the odds of all others shift with it."""
    scores = np.array(signal.uncorrected_values(record), dtype=np.float64)
    threshold = np.clip(signal.threshold, 0.01, 0.99)
    wrong = (1 - scores) * threshold / ((1 - scores) * threshold + scores * (1 - threshold))
    is_judge = signal.field == "step_verdicts" or made_by(record, signal.field, "judge")
    least, most = _JUDGE_HAZARDS if is_judge else _MODEL_HAZARDS
    hazards: Array = least + (most - least) * wrong
    return hazards


def _numbers(record: Record, name: str, *, each_step: bool) -> Array:
    """A field of counts or rates, with NaN for what is missing."""
    found, size = record.get(name), len(record["steps"]) if each_step else 1
    listed = padded(found, record, name) if each_step and isinstance(found, list) else [found] * size
    if not all(each is None or (isinstance(each, int | float) and 0 <= each < 1e9) for each in listed):
        raise RecordError(f"field `{name}` is {found!r:.60}; it should hold numbers from 0 up")
    return np.array(listed, dtype=np.float64)


def _rollout_counts(record: Record, signal: Signal) -> RolloutCounts:
    """Older and imported records have values, but not every count behind them."""

    def related(what: str, *, each_step: bool = True) -> Array:
        return _numbers(record, related_field(signal.field, what), each_step=each_step)

    stated = re.search(r"\bk=(\d{1,9})$", str(provenance_of(record, signal.field)))
    rollouts = np.append(related("root_rollouts", each_step=False), related("rollouts"))
    usual = int(stated[1]) if stated else np.nan_to_num(rollouts).max() or _USUAL_ROLLOUTS
    values = np.append(related("root", each_step=False), np.array(signal.soft_values(record), dtype=np.float64))
    successes = np.append(np.nan, related("successes"))
    rollouts[-1] = 0  # the last step's value is the grade itself
    rollouts = np.where(np.isnan(rollouts), usual, rollouts)
    successes = np.where(np.isnan(successes), values * rollouts, successes)
    if (successes[:-1] > rollouts[:-1]).any():
        raise RecordError(f"field `{related_field(signal.field, 'successes')}` counts more successes than rollouts")
    is_known = np.isfinite(successes) & (rollouts > 0)
    return RolloutCounts(np.where(is_known, successes, 0), np.where(is_known, rollouts - successes, 0))


@dataclass
class Evidence:
    """All that is known about one solution's first error. It must have a step."""

    lengths: list[int]
    guess_rate: float
    correct: bool | None = None
    rater_hazards: list[Array] = field(default_factory=list)
    failed_checks: set[int] = field(default_factory=set)
    rollouts: list[RolloutCounts] = field(default_factory=list)
    people: Values | None = None
    # What had anything to say.
    sources: list[Provenance] = field(default_factory=list)

    @classmethod
    def of(cls, record: Record, fields: Sequence[str], least_guess_rate: float = 0.0) -> "Evidence":
        """Reads the record's grade, and the named signals or people's labels."""
        lucky = max(guess_rate(record.get("problem"), record.get("answer")), min(least_guess_rate, _HIGHEST_GUESS_RATE))
        evidence = cls(list(map(len, record["steps"])), lucky)
        # A solution that was cut off has no answer, which is no sign of an error.
        if record.get("correct") or (record.get("correct") is False and record.get("finish") in (None, "stop")):
            evidence.correct, evidence.sources = record["correct"], [GRADE]
        for name in dict.fromkeys(fields):
            if name in _PEOPLE_FIELDS:
                evidence._add_people(record)
            elif name != "correct" and evidence._add_signal(record, Signal.of(record, name)):
                source = provenance_of(record, name) or named_source(name)
                evidence.sources += source.parts or [source]
        return evidence

    def _add_people(self, record: Record) -> None:
        # `label` is complete, and `step_labels` may have gaps.
        labels = step_labels(record if record.get("label") is None else {**record, LABELS: None})
        if labels and has_opinion(labels) and self.people is None:
            self.people = labels
            self.sources.append(PEOPLE)

    def _add_signal(self, record: Record, signal: Signal) -> bool:
        """Says whether the signal has an opinion."""
        if signal.unbounded:
            raise RecordError(f"`{signal.field}` is unbounded; name a signal from 0 to 1, such as step_scores")
        if signal.monte_carlo:
            self.guess_rate = max(self.guess_rate, min(signal.threshold, _HIGHEST_GUESS_RATE))
            self.rollouts.append(counts := _rollout_counts(record, signal))
            outcome = (signal.soft_values(record) or [None])[-1]
            if record.get("correct") is None and self.correct is None and outcome is not None:  # as in imported values
                self.correct = signal.is_good(outcome)
                self.sources.append(GRADE)
            return counts.has_inner_states
        if holds_checks(record, signal.field) or holds_consistency(record, signal.field):
            failed = {step for step, value in enumerate(signal.uncorrected_values(record)) if value == 0}
            self.failed_checks |= failed
            return bool(failed)
        # Without a grade, a rater that missed a step and found no error before it would pass the solution for sound.
        is_partial = self.correct is None and signal.first_missed(signal.values(record), signal.recoveries(record)) >= 0
        if is_heard := has_opinion(signal.uncorrected_values(record)) and not is_partial:
            self.rater_hazards.append(_rater_hazards(record, signal))
        return is_heard

    def _graded(self, hazards: Array, faulty: float) -> Array:
        grade = positions.grade_likelihood(len(self.lengths), self.correct, self.guess_rate)
        return normalised(positions.position_chances(hazards, faulty) * grade)

    def usual_chances(self) -> Array:
        """Returns the chance of each position from the steps' lengths and the grade alone."""
        return self._graded(positions.hazards_by_length(self.lengths), 0.5)

    def chances(self) -> Array:
        """Returns the chance of each position: one for each step, and a last one for no error."""
        chances = usual = self.usual_chances()
        if self.rater_hazards:
            hazards = positions.pooled_hazards(np.array(self.rater_hazards))
            # A product over all steps would find an error in every long solution, unless the rater were calibrated.
            chances = self._graded(hazards, hazards.max())
        for step in self.failed_checks:
            chances = normalised(chances * positions.failed_check_likelihood(len(self.lengths), step))
        for counts in self.rollouts:
            chances = normalised(chances * RateModel(counts, usual, self.guess_rate).likelihood)
        return chances if self.people is None else normalised(chances * positions.positions_left_by(self.people))


def labelled(record: Record, fields: Sequence[str] = ()) -> Record:
    """Returns a copy of the solution with its label. It is null if the solution has no step, or nothing to go by.

    `fields` names the evidence to use beside the grade, which by default is all of it.
    """
    fields = fields or (*independent_signals(record), "label")
    evidence = Evidence.of(record, fields)
    label = Label.of(evidence.chances()) if evidence.sources and record["steps"] else None
    soundness = label.soundness if label else [None] * len(record["steps"])
    source = Provenance(LABEL, details="from" if evidence.sources else "", parts=tuple(evidence.sources))
    found = with_field(record, SOUNDNESS, soundness, source)
    found[related_field(SOUNDNESS, "label")] = label and label.first_error
    found[related_field(SOUNDNESS, "probability")] = label and label.probability
    if any(was_fitted_on(record, name) for name in fields):
        found[related_field(SOUNDNESS, "fitted")] = True
    return found
