"""Fits the weights that combine signals to labelled solutions.

An example is a step up to and including its solution's first error. Nothing after that error is read, so scores that
stop there teach nothing through their nulls, and neither does the number of steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.processbench import best_threshold, f1_of
from pprmctl.hashing import digest
from pprmctl.logistic import fit_logistic
from pprmctl.records.fields import Record
from pprmctl.records.provenance import provenance_of, related_field, with_field
from pprmctl.records.signals import Signal, Values, first_error, refuse_if_told_the_labels, sigmoid
from pprmctl.signals.combining.combination import Combination, Part, opinions_by_step, rescaled, with_combination
from pprmctl.signals.combining.weights import (
    TEXT_FEATURES,
    CombinationWeights,
    SignalWeight,
    log_odds,
    problem_keys,
    text_features,
)

_FOLDS, _RIDGE, _DECIMALS = 5, 1.0, 4
# Labels can choose between rules once this many problems have a solution with an error, and as many one without. To
# speak for unlabelled solutions too, they must be more.
_ENOUGH_PROBLEMS, _ENOUGH_FOR_OTHERS = 5, 25
# The F1 by which a rule may fall short of the best signal alone.
_TOLERATED_LOSS = 0.02


@dataclass(frozen=True, slots=True)
class LabelledSolution:
    """A labelled solution up to its first error: each step's opinions and text features."""

    problem: str
    label: int
    steps: list[tuple[tuple[float | None, ...], dict[str, float]]]

    @classmethod
    def of(
        cls, record: Record, parts: Sequence[Part], holders: Sequence[Record] | None = None, *, text: bool = False
    ) -> "LabelledSolution | None":
        """Reads a solution, and each part from it or from its holder. None if its labels name no first error."""
        if (label := first_error(record)) is None:
            return None
        held = list(zip(parts, holders or [record] * len(parts), strict=True))
        for part, holder in held:
            refuse_if_told_the_labels(holder, part.signal.field)
        opinions = [part.signal.values(holder) for part, holder in held]
        rows = opinions_by_step(parts, opinions)
        rows = rows if label < 0 else rows[: label + 1]
        features = text_features(record.get("problem") or "", record["steps"]) if text else ({} for _ in rows)
        return cls(problem_keys(record)[0], label, list(zip(rows, features, strict=False)))

    def opinions(self, index: int) -> Values:
        """Returns one signal's values."""
        return [row[index] for row, _ in self.steps]

    def values(self, weights: CombinationWeights) -> Values:
        """Returns what the weights make of its steps."""
        return [weights.value(*step) for step in self.steps]


def folds_of(
    examples: Sequence[LabelledSolution], folds: int
) -> Iterator[tuple[list[LabelledSolution], list[LabelledSolution]]]:
    """Deals the problems into folds, whatever their order, and yields the examples outside and inside each."""
    problems = sorted({example.problem for example in examples})
    if len(problems) < 2:
        raise PprmctlError("cross-validation needs labelled solutions of several problems; give more")
    for fold in range(min(folds, len(problems))):
        held = set(problems[fold::folds])
        yield [e for e in examples if e.problem not in held], [e for e in examples if e.problem in held]


def _fitted_weights(
    examples: Sequence[LabelledSolution], parts: Sequence[Part], names: Sequence[str]
) -> CombinationWeights:
    rows = [
        [*(np.nan if value is None else log_odds(value) for value in opinions), *(features[name] for name in names)]
        for example in examples
        for opinions, features in example.steps
    ]
    sound = [step != example.label for example in examples for step in range(len(example.steps))]
    table = np.ma.masked_invalid(np.reshape(rows, (-1, len(parts) + len(names))))
    # A missing opinion counts as an average one, plus what its indicator learns. So a signal that never abstained here
    # sways nothing when it does later.
    means = table.mean(axis=0).filled(0)
    inputs = np.column_stack([(table - means).filled(0), np.ma.getmaskarray(table)[:, : len(parts)]])
    weights, intercept = fit_logistic(inputs, sound, _RIDGE, intercept=True)
    slopes, indicators = np.split(weights, [len(means)])
    missing = indicators + (slopes * means)[: len(parts)]
    signals = [
        SignalWeight(
            field=part.signal.field, source=str(part.source) if part.source else None, weight=slope, missing=absent
        )
        for part, slope, absent in zip(parts, slopes.round(_DECIMALS), missing.round(_DECIMALS), strict=False)
    ]
    text = dict(zip(names, slopes[len(parts) :].round(_DECIMALS), strict=True))
    return CombinationWeights(signals=signals, text=text, bias=round(intercept - slopes @ means, _DECIMALS))


def _best_alone(examples: Sequence[LabelledSolution], parts: Sequence[Part]) -> tuple[float, int]:
    """The best F1 of one signal at its own threshold, and that signal's place."""
    return max(
        (f1_of(((example.opinions(index), example.label) for example in examples), part.signal), index)
        for index, part in enumerate(parts)
    )


def _weights_of_one(fitted: CombinationWeights, index: int, part: Part) -> CombinationWeights:
    """Weights that flag what one signal flags, and ignore the others."""
    signals = [each.model_copy(update={"weight": 0.0, "missing": 0.0}) for each in fitted.signals]
    signals[index] = signals[index].model_copy(update={"weight": 1.0, "missing": log_odds(1)})
    return CombinationWeights(signals=signals, bias=0, threshold=sigmoid(log_odds(part.good_from)))


def fit_combination(examples: Sequence[LabelledSolution], parts: Sequence[Part], *, text: bool) -> CombinationWeights:
    """Fits a ridge logistic regression, and the threshold with the best F1 in cross-validation by problem.

    If one signal alone does clearly better than that, the weights take only that signal.
    """
    if not any(0 <= example.label < len(example.steps) for example in examples):
        raise PprmctlError("there is no rated wrong step to fit weights to; give solutions with and without an error")
    examples = sorted(examples, key=lambda example: digest(example.problem, example.label, example.steps))
    names, predicted = TEXT_FEATURES if text else (), []
    for others, held in folds_of(examples, _FOLDS):
        weights = _fitted_weights(others, parts, names)
        predicted += [(example.values(weights), example.label) for example in held]
    if all(label >= 0 for _, label in predicted):  # the steps before an error stand in for sound solutions
        predicted += [(values[:label], -1) for values, label in predicted if label]
    threshold, f1 = best_threshold(predicted) or (0.5, None)
    weights = _fitted_weights(examples, parts, names).model_copy(update={"threshold": threshold})
    if f1 is not None and _are_enough(examples):
        f1_alone, index = _best_alone(examples, parts)
        if f1 < f1_alone - _TOLERATED_LOSS:
            weights, f1 = _weights_of_one(weights, index, parts[index]), f1_alone
    problems = sorted({example.problem for example in examples})
    return weights.model_copy(update={"f1": f1, "solutions": len(examples), "problems": problems})


def _are_enough(examples: Sequence[LabelledSolution], least: int = _ENOUGH_PROBLEMS) -> bool:
    kinds = ({each.problem for each in examples if (each.label < 0) == is_sound} for is_sound in (True, False))
    return min(map(len, kinds)) >= least


def needs_weights(examples: Sequence[LabelledSolution], parts: Sequence[Part], solutions: int) -> bool | None:
    """Says whether the lowest opinion does clearly worse than the best signal alone.

    Returns None if the examples are too few to speak for the `solutions` that they were found among.
    """
    if not _are_enough(examples, _ENOUGH_PROBLEMS if len(examples) == solutions else _ENOUGH_FOR_OTHERS):
        return None
    lowest = Combination(parts)
    combined = ((lowest.values({}, list(map(each.opinions, range(len(parts))))), each.label) for each in examples)
    return f1_of(combined, Signal("", lowest.threshold)) < _best_alone(examples, parts)[0] - _TOLERATED_LOSS


class CrossValidation:
    """Combines each problem's signals by weights that were fitted to the other folds."""

    def __init__(
        self, examples: Sequence[LabelledSolution], parts: Sequence[Part], folds: int = _FOLDS, *, text: bool = False
    ) -> None:
        self._rule = f"weights in {folds} folds"
        self._held_out: dict[str, CombinationWeights] = {}
        for others, held in folds_of(examples, folds):
            self._last = fit_combination(others, parts, text=text)
            self._held_out |= dict.fromkeys((example.problem for example in held), self._last)

    def combined(
        self, record: Record, parts: Sequence[Part], field: str, holders: Sequence[Record] | None = None
    ) -> Record:
        """Each fold has a threshold of its own, so all are rescaled to 0.5. Any fold suits an unlabelled problem."""
        weights = self._held_out.get(problem_keys(record)[0], self._last)
        combined = with_combination(record, parts, weights, field, holders)
        source = provenance_of(combined, field)
        assert source is not None
        values = [value and rescaled(value, weights.threshold, 0.5) for value in combined[field]]
        kept = (related_field(field, what) for what in ("parts", "fitted"))
        found = with_field(record, field, values, replace(source, details=self._rule))
        return found | {name: combined[name] for name in kept if name in combined}
