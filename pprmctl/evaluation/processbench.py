"""ProcessBench's metric (Zheng et al., 2024).

A prediction is the first step judged wrong, or -1, and counts only if it equals the label. A subset's F1 is the
harmonic mean of the accuracies on solutions with and without an error; the headline is the plain mean over subsets.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.evaluation.agent_runs import RatedRun, measure_runs
from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.pooling import OneRater
from pprmctl.evaluation.resampling import RESAMPLES, Evaluation, central_interval, unseen_rates
from pprmctl.hashing import SetDigest, derive_seed, digest
from pprmctl.pipeline.concurrency import peek
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.observations import is_run
from pprmctl.records.provenance import Provenance, provenance_of, related_field
from pprmctl.records.signals import Signal, Values, first_error, refuse_if_told_the_labels
from pprmctl.tasks.solutions import as_solution

_SUBSET_IN_ID = re.compile(r"([A-Za-z]\w*)-\d+(?:[-/]|$)")
_OFFICIAL_ORDER = ("gsm8k", "math", "olympiadbench", "omnimath")
_SCALAR_FAMILIES = ("pprmctl", "skywork", "eurus", "outcome", "universal")
_SWEEP_POINTS = 201
_Array = NDArray[np.float64]


def is_tuned_in_published_tables(source: Provenance | None) -> bool:
    """Says whether a signal, or a part of it, is from a family of scalar rewards, whose threshold papers tune."""
    if source is None:
        return False
    return source.family in _SCALAR_FAMILIES or any(map(is_tuned_in_published_tables, source.parts))


def check_labelled(record: Record) -> None:
    """Raises `RecordError` if a solution that would be evaluated has no label."""
    if is_independent(record) and record.get("label") is None and record.get("step_labels") is None:
        raise RecordError("field `label` is missing; give the first wrong step, from 0, or -1 for a sound solution")


def subset_of(record: Record) -> str:
    """Returns the subset of a record: its `subset`, or the prefix of an id such as `gsm8k-12`, or `all`."""
    if record.get("subset") is not None:
        return str(record["subset"])
    prefix = _SUBSET_IN_ID.match(str(record.get("id")))
    return prefix[1] if prefix else "all"


def harmonic_mean(first: _Array, second: _Array) -> _Array:
    """Computes the harmonic mean of two accuracies, which is 0 if either is."""
    return 2 * first * second / np.maximum(first + second, 1e-300)


class _Subset:
    """A solution is judged rightly when the threshold lies between two of its scores: above that of its wrong step,
    and below those of all the steps before. So two numbers a solution serve for every threshold."""

    def __init__(self) -> None:
        self.erroneous: list[tuple[float, float]] = []
        self.sound: list[tuple[float, float]] = []
        self.labels: list[int] = []

    def add(self, values: Values | None, label: int) -> tuple[float, float]:
        """Without `values`, no threshold is right."""
        scores = [math.inf if value is None else value for value in values or ()]
        if values is None:
            bounds = math.inf, math.inf
        elif label < 0:
            bounds = -math.inf, min(scores, default=math.inf)
        else:
            bounds = scores[label] if label < len(scores) else math.inf, min(scores[:label], default=math.inf)
        (self.sound if label < 0 else self.erroneous).append(bounds)
        self.labels.append(label)
        return bounds

    def accuracies(self, thresholds: _Array, signal: Signal) -> list[_Array | None]:
        """On erroneous and on sound solutions, at each threshold."""
        side: Literal["left", "right"] = "right" if signal.monte_carlo else "left"
        results: list[_Array | None] = []
        for ranges in (self.erroneous, self.sound):
            low, high = np.sort(np.array([pair for pair in ranges if pair[0] < pair[1]]).reshape(-1, 2), axis=0).T
            hits = np.searchsorted(low, thresholds, side) - np.searchsorted(high, thresholds, side)
            results.append(hits / len(ranges) if ranges else None)
        return results

    def best_threshold(self, signal: Signal) -> float | None:
        """The middle of the lowest gap between scores that gives the best F1. The benchmark has no rule for ties."""
        scores = np.unique([*self.erroneous, *self.sound])
        scores = scores[np.isfinite(scores)]
        if not (self.erroneous and self.sound and len(scores)):
            return None
        candidates = (scores[1:] + scores[:-1]) / 2 if len(scores) > 1 else scores
        candidates = np.append(candidates, max((scores[-1] + 1) / 2, scores[-1]))
        errors, sound = self.accuracies(candidates, signal)
        assert errors is not None and sound is not None
        return float(candidates[harmonic_mean(errors, sound).argmax()])

    def result(self, name: str, signal: Signal, threshold: float) -> tuple[dict[str, Any], _Array | None]:
        """The subset's figures, and its F1 in each resample."""
        generator = np.random.default_rng(derive_seed(name))
        sizes = len(self.erroneous), len(self.sound)
        result: dict[str, Any] = {"n": sum(sizes), "n_error": sizes[0], "n_correct": sizes[1]}
        rates, draws = self.accuracies(np.array([threshold]), signal), []
        for key, rate, size in zip(("error_accuracy", "correct_accuracy"), rates, sizes, strict=True):
            result[key] = result[f"{key}_interval"] = None
            if rate is not None:  # resampling hits and misses is a binomial draw
                draws.append(generator.binomial(size, rate[0], RESAMPLES) / size)
                if rate[0] in (0, 1):
                    draws[-1] = abs(rate[0] - unseen_rates(generator, size))
                result[key], result[f"{key}_interval"] = float(rate[0]), central_interval(draws[-1])
        if rates[0] is None or rates[1] is None:
            return {**result, "f1": None, "f1_interval": None}, None
        f1, f1_draws = float(harmonic_mean(rates[0], rates[1])[0]), harmonic_mean(*draws)
        return {**result, "f1": f1, "f1_interval": central_interval(f1_draws)}, f1_draws


def best_threshold(solutions: Iterable[tuple[Values, int]]) -> tuple[float, float] | None:
    """Returns the threshold with the best F1 on solutions' values and labels, and that F1.

    Returns None unless there are scored solutions both with and without an error.
    """
    subset, signal = _Subset(), Signal("")
    for values, label in solutions:
        subset.add(values, label)
    if (threshold := subset.best_threshold(signal)) is None:
        return None
    return threshold, subset.result("", signal, threshold)[0]["f1"]


def f1_of(solutions: Iterable[tuple[Values, int]], signal: Signal) -> float:
    """Returns a signal's F1 on solutions' values and labels, among which must be some with and without an error."""
    subset = _Subset()
    for values, label in solutions:
        subset.add(values, label)
    errors, sound = subset.accuracies(np.array([signal.threshold]), signal)
    assert errors is not None and sound is not None
    return float(harmonic_mean(errors, sound)[0])


def _tuned_threshold(subsets: dict[str, _Subset], name: str, signal: Signal) -> float:
    if name not in subsets:
        raise PprmctlError(f"there is no subset {name} to tune on; give `tune_on=` one of: {', '.join(subsets)}")
    if (threshold := subsets[name].best_threshold(signal)) is None:
        raise PprmctlError(f"cannot tune on {name}: it needs scored solutions both with and without an error")
    return threshold


def _mean_f1(means: dict[Any, _Array]) -> _Array | None:
    """The strata are each subset's solutions with and without an error."""
    if not (names := sorted({name for name, _ in means})) or len(means) < 2 * len(names):
        return None
    return np.asarray(np.mean([harmonic_mean(means[name, True], means[name, False]) for name in names], axis=0))


def _sweep(subsets: dict[str, _Subset], signal: Signal) -> dict[str, tuple[list[float], list[float]]]:
    """Each subset's F1 over the range of the scores, and last their mean."""
    scores = np.concatenate([np.ravel([*subset.erroneous, *subset.sound]) for subset in subsets.values()])
    scores = scores[np.isfinite(scores)]
    thresholds = np.linspace(scores.min(), scores.max(), _SWEEP_POINTS) if len(scores) else scores
    curves = {}
    for name, subset in subsets.items():
        errors, sound = subset.accuracies(thresholds, signal)
        if errors is not None and sound is not None:
            curves[name] = harmonic_mean(errors, sound)
    if len(curves) == len(subsets) > 1:
        curves["mean"] = np.mean(list(curves.values()), axis=0)
    return {name: (thresholds.tolist(), f1.tolist()) for name, f1 in curves.items()}


def blind_f1(labels: Iterable[int]) -> float:
    """Computes the best F1 that can be expected of a guess that reads nothing, for labels of which some are errors.

    The guess names the commonest position of an error, which a share q of the errors have, or with a chance p no
    error. Its accuracies are (1 - p) q and p, and their harmonic mean peaks at p = sqrt(q) / (1 + sqrt(q)).
    """
    positions = Counter(label for label in labels if label >= 0)
    commonest = max(positions.values()) / positions.total()
    return 2 * commonest / (1 + math.sqrt(commonest)) ** 2


@dataclass(frozen=True, slots=True)
class _Item:
    key: str
    text: str
    subset: str
    label: int
    # The thresholds between which it is judged rightly.
    bounds: tuple[float, float]
    run: RatedRun | None

    def is_hit(self, signal: Signal) -> bool:
        return not signal.is_good(self.bounds[0]) and signal.is_good(self.bounds[1])


def _of_agents(items: list[_Item], signal: Signal) -> dict[str, Any]:
    """The figures of the agents' benchmarks, over all runs and by subset; nothing if there is no run."""
    by_subset = defaultdict(list)
    for item in items:
        if item.run:
            by_subset[item.subset].append((item.run, item.is_hit(signal)))
    if not by_subset:
        return {}
    subsets = {name: measure_runs(runs, signal) for name, runs in sorted(by_subset.items())}
    return {"agents": measure_runs([run for runs in by_subset.values() for run in runs], signal) | {"subsets": subsets}}


def _values(record: Record, signal: Signal, label_field: str, vote: bool) -> Values | None:
    """None if a judge gave no verdict. With `vote`, values that first fail where most of its votes did."""
    if label_field in record and record[label_field] is None:
        return None
    if label_field in record and vote:
        return [*[1.0] * record[label_field], 0.0] if record[label_field] >= 0 else [1.0]
    return signal.soft_values(record)


def _no_values(record: Record) -> Values:
    """An empty list is whole only for a solution that is known to have no steps."""
    return [] if record.get("steps") == [] else [None]


def _is_unread_up_to(label: int, values: Values, record: Record, signal: Signal) -> bool:
    return any(label < 0 or step <= label for step in signal.nulls.unread(values or _no_values(record)))


def evaluate_first_errors(
    records: Iterable[Record],
    signal: Signal,
    tune_on: str | None = None,
    *,
    must_tune: bool = True,
    vote: bool = True,
    predict: bool = False,
) -> Evaluation:
    """Measures how often a signal finds the first wrong step: each subset's F1, and their mean.

    With `tune_on`, the threshold that is best on that subset serves for all of them. Without `must_tune`, the
    signal's own threshold stays if that subset cannot give one. With `vote`, a judge predicts by its commonest vote, as
    in the benchmark's own script. A judge without a verdict misses, as it does there. So does a signal that left a step
    unread, unless that step comes after the first error.
    """
    subsets: dict[str, _Subset] = defaultdict(_Subset)
    data, rater, items, kept = SetDigest(), OneRater(signal.field), [], []
    counts = {"truncated": 0, "unreadable": 0}
    seen, left_out = SeenSolutions(signal), set()
    label_field, judged = related_field(signal.field, "label"), False
    for record in records:
        label = first_error(record)
        if not is_independent(record) or label is None:
            count(Count.INCOMPLETE_LABELS if is_independent(record) else Count.NOT_INDEPENDENT)
            continue
        refuse_if_told_the_labels(record, signal.field)
        rater.check(record)
        if seen.leaves_out(record):
            left_out.add(subset_of(record))
            continue
        if tune_on is None or not must_tune:
            signal.check_threshold(record)
        values, subset = _values(record, signal, label_field, vote), subset_of(record)
        is_missed = values is not None and _is_unread_up_to(label, values, record, signal)
        bounds = subsets[subset].add(None if is_missed else values, label)
        text = digest(record.get("problem"), record.get("steps"))
        run = RatedRun.of(record, label, signal, values) if is_run(record) else None
        items.append(_Item(digest(subset, record.get("id"), label), text, subset, label, bounds, run))
        if predict:
            kept.append((record, values))
        data.add(record.get("problem"), record.get("steps") or record.get("id"), label)
        judged |= label_field in record
        counts["unreadable"] += values is None
        counts["truncated"] += is_missed
        count(Count.EVALUATED)
    if not subsets:
        raise seen.nothing_left("there is no labelled, independent solution to evaluate")
    if counts["unreadable"] == len(items):
        raise PprmctlError(f"the judge gave no verdict on any solution ({summary()})")
    if tune_on is not None and not must_tune and subsets.get(tune_on, _Subset()).best_threshold(signal) is None:
        tune_on = None
    if tune_on is not None:
        signal = replace(signal, threshold=_tuned_threshold(subsets, tune_on, signal), origin="tuned")
    names = [*(name for name in _OFFICIAL_ORDER if name in subsets), *sorted(subsets.keys() - set(_OFFICIAL_ORDER))]
    results = {name: subsets[name].result(name, signal, signal.threshold) for name in names}
    scored = [(result["f1"], draws) for result, draws in results.values() if draws is not None]
    if len(scored) < len(left_out | subsets.keys()):  # the mean of the others would be another figure
        scored = []
    result = {
        "mean_f1": float(np.mean([f1 for f1, _ in scored])) if scored else None,
        "mean_f1_interval": central_interval(np.mean([draws for _, draws in scored], axis=0)) if scored else None,
        "blind_f1": fmean(blind_f1(subsets[name].labels) for name in names) if scored else None,
        "threshold": signal.threshold,
        "threshold_from": signal.origin,
        "tuned_on": tune_on,
        "by_vote": judged and vote,
        "subsets": {name: result for name, (result, _) in results.items()},
        **_of_agents(items, signal),
        "signal": signal.field,
        "sources": rater.conclude(),
        **counts,
        "fitted_on": seen.solutions,
        "data_hash": str(data),
    }
    evaluation = Evaluation(result, {}, _mean_f1, curves=_sweep({name: subsets[name] for name in names}, signal))
    sharing, met = Counter(item.key for item in items), Counter[str]()
    for item in items:
        key, hit = item.key, item.is_hit(signal)
        if sharing[key] > 1:  # solutions that share an id are matched by their text, in whatever order they come
            met[key := digest(key, item.text)] += 1
            key = digest(key, met[key])
        evaluation.outcomes[key] = ((item.subset, item.label >= 0), float(hit))
    for item, (record, values) in zip(items, kept, strict=False):
        has_verdict = values is not None and signal.first_missed(values or _no_values(record)) < 0
        guess = signal.first_bad(values or []) if has_verdict else None
        known = {"id": None, **record, **signal.threshold_fields(), "subset": item.subset, "label": item.label}
        outcome = {"prediction": guess, "prediction_of": signal.field, "match": guess == item.label}
        evaluation.predictions.append({**known, **outcome, "values": values})
    return evaluation


def evaluate_by_default(
    first: Record, records: Iterable[Record], signal: Signal, *, predict: bool = False
) -> Evaluation:
    """Measures a signal at its own threshold; or, if it has none and published tables tune it, as they do on gsm8k."""
    is_tuned = signal.origin == "default" and is_tuned_in_published_tables(provenance_of(first, signal.field))
    return evaluate_first_errors(records, signal, "gsm8k" if is_tuned else None, must_tune=False, predict=predict)


def evaluate_processbench(
    solutions: Iterable[Record], signal: str = "step_scores", threshold: float | None = None
) -> dict[str, Any]:
    """Measures one signal of solutions that have it already. `pprmctl.eval_processbench` does this and more."""
    first, solutions = peek(map(as_solution, solutions))
    return evaluate_first_errors(solutions, Signal.of(first or {}, signal, threshold), vote=threshold is None).result
