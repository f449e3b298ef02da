"""Fits the weights that combine signals to labelled solutions.

An example is a step up to and including its solution's first error. Nothing after that error is read, so scores that
stop there teach nothing through their nulls, and neither does the number of steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.processbench import best_threshold
from pprmctl.hashing import digest
from pprmctl.logistic import fit_logistic
from pprmctl.records.fields import Record
from pprmctl.records.signals import Values, first_error, refuse_if_told_the_labels
from pprmctl.signals.combining.combination import Part, opinions_by_step
from pprmctl.signals.combining.weights import (
    TEXT_FEATURES,
    CombinationWeights,
    SignalWeight,
    log_odds,
    problem_keys,
    text_features,
)

_FOLDS, _RIDGE, _DECIMALS = 5, 1.0, 4


@dataclass(frozen=True, slots=True)
class LabelledSolution:
    """A labelled solution up to its first error: each step's opinions and text features."""

    problem: str
    label: int
    steps: list[tuple[tuple[float | None, ...], dict[str, float]]]

    @classmethod
    def of(cls, record: Record, parts: Sequence[Part], *, text: bool) -> "LabelledSolution | None":
        """Reads a solution. Returns None if its labels do not tell where its first error is."""
        if (label := first_error(record)) is None:
            return None
        for part in parts:
            refuse_if_told_the_labels(record, part.signal.field)
        rows = opinions_by_step(parts, [part.signal.values(record) for part in parts])
        rows = rows if label < 0 else rows[: label + 1]
        features = text_features(record.get("problem") or "", record["steps"]) if text else ({} for _ in rows)
        return cls(problem_keys(record)[0], label, list(zip(rows, features, strict=False)))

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


def fit_combination(examples: Sequence[LabelledSolution], parts: Sequence[Part], *, text: bool) -> CombinationWeights:
    """Fits a ridge logistic regression, and the threshold with the best F1 in cross-validation by problem."""
    if not any(0 <= example.label < len(example.steps) for example in examples):
        raise PprmctlError("there is no rated wrong step to fit weights to; give solutions with and without an error")
    examples = sorted(examples, key=lambda example: digest(example.problem, example.label, example.steps))
    names, predicted = TEXT_FEATURES if text else (), []
    for others, held in folds_of(examples, _FOLDS):
        weights = _fitted_weights(others, parts, names)
        predicted += [(example.values(weights), example.label) for example in held]
    threshold, f1 = best_threshold(predicted) or (0.5, None)
    found = {"threshold": threshold, "f1": f1, "solutions": len(examples)}
    problems = sorted({example.problem for example in examples})
    return _fitted_weights(examples, parts, names).model_copy(update={**found, "problems": problems})
