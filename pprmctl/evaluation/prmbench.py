"""PRMBench's metric (Song et al., 2025).

Every labelled step counts, with a right step as the positive class. PRMScore is the mean of the F1 for right steps
and the F1 for wrong ones, from counts pooled over all steps. So the overall figure is not the categories' mean.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.pooling import OneRater
from pprmctl.evaluation.resampling import Evaluation, central_interval, resampled_sums
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, Values, has_opinion, refuse_if_told_the_labels, step_labels

_Array = NDArray[np.float64]
# The benchmark's categories, spelt as in its data.
_OFFICIAL_ORDER = (
    *("redundency", "circular", "counterfactual", "step_contradiction", "domain_inconsistency", "confidence"),
    *("missing_condition", "deception", "multi_solutions"),
)


def check_step_labels(record: Record) -> None:
    """Raises `RecordError` if a solution has no labels for its steps."""
    if step_labels(record) is None:
        raise RecordError("field `step_labels` is missing; give 1 for each right step and 0 for each wrong one")


def _tally(labels: Values, passed: list[bool]) -> list[int]:
    """Counts right steps passed and flagged, wrong steps passed and flagged, and a first error missed or flagged."""
    steps = list(zip(labels, passed, strict=True))
    first_error = passed[labels.index(0)] if 0 in labels else None
    cases = ((1, True), (1, False), (0, True), (0, False))
    return [*map(steps.count, cases), first_error is True, first_error is False]


def _rates(tallies: _Array) -> dict[str, _Array]:
    """The figures for each row of tallies. One that the labels leave undefined is NaN."""
    right_passed, right_flagged, wrong_passed, wrong_flagged, first_missed, first_flagged = tallies.T
    right, wrong, mistakes = right_passed + right_flagged, wrong_passed + wrong_flagged, right_flagged + wrong_passed
    with np.errstate(invalid="ignore"):
        f1 = np.where(right > 0, 2 * right_passed / (2 * right_passed + mistakes), np.nan)
        negative_f1 = np.where(wrong > 0, 2 * wrong_flagged / (2 * wrong_flagged + mistakes), np.nan)
        return {
            "prm_score": (f1 + negative_f1) / 2,
            "f1": f1,
            "negative_f1": negative_f1,
            "correct_step_accuracy": right_passed / right,
            "wrong_step_accuracy": wrong_flagged / wrong,
            "step_accuracy": (right_passed + wrong_flagged) / (right + wrong),
            "first_error_accuracy": first_flagged / (first_flagged + first_missed),
        }


def _figures(by_problem: dict[str, _Array]) -> dict[str, Any]:
    """Pools the tallies. The intervals resample problems, since several solutions were made from each."""
    tallies = np.array([by_problem[key] for key in sorted(by_problem)])
    total, draws = tallies.sum(axis=0), _rates(resampled_sums(tallies))
    figures: dict[str, Any] = {"correct_steps": int(total[:2].sum()), "wrong_steps": int(total[2:4].sum())}
    for name, [value] in _rates(total[None]).items():
        defined = not np.isnan(value)
        figures[name] = float(value) if defined else None
        figures[f"{name}_interval"] = central_interval(draws[name][~np.isnan(draws[name])]) if defined else None
    return figures


def _pooled_score(means: dict[Any, _Array]) -> _Array | None:
    scores = _rates(means["all"])["prm_score"] if means else np.array([np.nan])
    return None if np.isnan(scores[0]) else np.nan_to_num(scores, nan=scores[0])


def evaluate_steps(records: Iterable[Record], signal: Signal, *, predict: bool = False) -> Evaluation:
    """Returns PRMScore and its parts, overall and by category (a record's `subset`).

    A step that the signal did not read is a miss, whatever its label. Other steps without a value pass.
    """
    pooled: dict[str, _Array] = defaultdict(lambda: np.zeros(6))
    categories: dict[str, dict[str, _Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(6)))
    sizes: dict[str, int] = defaultdict(int)
    solutions_of: dict[str, SetDigest] = defaultdict(SetDigest)
    data, rater, predictions = SetDigest(), OneRater(signal.field), []
    counts = {"truncated": 0, "unreadable": 0}
    seen = SeenSolutions(signal)
    for record in records:
        signal.check_threshold(record)
        labels, values = step_labels(record) or [], signal.values(record)
        if not any(label is not None for label in labels):
            count(Count.INCOMPLETE_LABELS)
            continue
        refuse_if_told_the_labels(record, signal.field)
        if seen.leaves_out(record):
            continue
        data.add(record.get("problem"), record.get("steps") or record.get("id"), labels)
        rater.check(record)
        if len(values) != len(labels):
            raise PprmctlError(f"record {record.get('id')} has {len(values)} values for {len(labels)} step labels")
        passed = [value is None or signal.is_good(value) for value in values]
        if signal.first_missed(values) >= 0:
            counts["truncated" if has_opinion(values) else "unreadable"] += 1
            for step in signal.nulls.unread(values):
                passed[step] = labels[step] == 0
        category, problem = str(record.get("subset") or "all"), digest(record.get("problem") or record.get("id"))
        pooled[problem] += (tally := _tally(labels, passed))
        categories[category][problem] += tally
        sizes[category] += 1
        solutions_of[problem].add(record.get("id"), labels)
        if predict:
            known = {"id": None, **record, **signal.threshold_fields(), "subset": category, "step_labels": labels}
            match = all(label in (None, verdict) for label, verdict in zip(labels, passed, strict=False))
            outcome = {"prediction": list(map(int, passed)), "prediction_of": signal.field, "match": match}
            predictions.append({**known, **outcome, "values": values})
        count(Count.EVALUATED)
    if counts["unreadable"] == sum(sizes.values()):
        raise seen.nothing_left(f"there is no labelled solution with a verdict to evaluate ({summary()})")
    names = [*(name for name in _OFFICIAL_ORDER if name in sizes), *sorted(sizes.keys() - set(_OFFICIAL_ORDER))]
    by_category = {name: {"n": sizes[name], **_figures(categories[name])} for name in names}
    result = {
        "n": sum(sizes.values()),
        **_figures(pooled),
        "threshold": signal.threshold,
        "threshold_from": signal.origin,
        "categories": by_category,
        "signal": signal.field,
        "sources": rater.conclude(),
        **counts,
        "fitted_on": seen.solutions,
        "data_hash": str(data),
    }
    evaluation = Evaluation(result, {}, _pooled_score, predictions)
    for problem, tallies in pooled.items():  # runs are compared only where both rated the same solutions
        evaluation.outcomes[digest(problem, str(solutions_of[problem]))] = ("all", tuple(tallies))
    return evaluation
