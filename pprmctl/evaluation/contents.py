"""Says what a stream of records holds and how reliable its signals are, in memory that does not grow with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pprmctl.files.scratch import Occurrences
from pprmctl.hashing import digest
from pprmctl.records.fields import OBSERVATIONS, Record, is_independent, is_pair, is_solution, problem_key
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.records.signals import LABELS, Signal, first_error, signals_of, step_labels

# Past this many distinct texts, a tally counts the further ones together.
_MOST_NAMES, _OTHERS = 200, "(others)"
_EXACT_BELOW = 1000
_BINS = 10


class _Names(Counter[str]):
    def add(self, name: str) -> None:
        self[name if name in self or len(self) < _MOST_NAMES else _OTHERS] += 1

    def by_frequency(self) -> dict[str, int]:
        return dict(sorted(self.items(), key=lambda item: (-item[1], item[0])))


class _Sizes:
    """Whole numbers. Their quantiles are exact below 1,000, and to three digits above."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._total, self._most = 0, 0

    def add(self, size: int) -> None:
        self._counts[size if size < _EXACT_BELOW else round(size, 3 - len(str(size)))] += 1
        self._total, self._most = self._total + size, max(self._most, size)

    def _quantile(self, share: float) -> int:
        left = share * self._counts.total()
        return next(min(size, self._most) for size in sorted(self._counts) if (left := left - self._counts[size]) <= 0)

    def summary(self) -> dict[str, Any] | None:
        if not (n := self._counts.total()):
            return None
        quantiles = {"min": self._quantile(0), "median": self._quantile(0.5), "p95": self._quantile(0.95)}
        return {"n": n, "total": self._total, "mean": self._total / n, **quantiles, "max": self._most}

    def histogram(self) -> dict[str, int]:
        return {str(size): self._counts[size] for size in sorted(self._counts)}


class _SignalTally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._sum, self._sources, self._thresholds, self._depths = 0.0, _Names(), _Names(), _Sizes()
        self._first: Provenance | None = None

    def add(self, record: Record, signal: Signal) -> None:
        values = signal.soft_values(record)
        known = [value for value in values if value is not None]
        self._counts.update(solutions=1, values=len(known), nulls=len(values) - len(known))
        self._counts["unread"] += signal.first_missed(values) >= 0 and signal.verdict(record) is None
        self._sum += sum(known)
        self._sources.add(str((source := provenance_of(record, signal.field)) or "not stated"))
        if self._counts["solutions"] == 1:
            self._first = source
        elif source != self._first and not (source and self._first and source.is_same_rater(self._first)):
            self._counts["other_source"] += 1
        self._thresholds.add(f"{signal.threshold:g}")
        if (depth := signal.first_bad(signal.values(record))) >= 0:
            self._counts["flagged"] += 1
            self._depths.add(depth)

    def summary(self) -> dict[str, Any]:
        """Several raters have no one mean or share, and the share is unknown if some solutions were not read."""
        counts, is_of_one = self._counts, not self._counts["other_source"]
        return {
            **{name: counts[name] for name in ("solutions", "values", "nulls", "flagged", "unread")},
            "mean": self._sum / counts["values"] if counts["values"] and is_of_one else None,
            "flagged_share": counts["flagged"] / counts["solutions"] if is_of_one and not counts["unread"] else None,
            "first_flagged_step": self._depths.summary(),
            "first_flagged_steps": self._depths.histogram(),
            "thresholds": self._thresholds.by_frequency(),
            "sources": self._sources.by_frequency(),
        }


class Statistics:
    """Tallies records. `seen` is the table on disk that tells new problems and duplicates, which groups may share."""

    def __init__(self, seen: Occurrences | None = None, name: str = "") -> None:
        self._seen, self._name, self._last_problem = seen or Occurrences(), name, ""
        self._counts: Counter[str] = Counter()
        self._sizes: dict[str, _Sizes] = defaultdict(_Sizes)
        self._names: dict[str, _Names] = defaultdict(_Names)
        self._signals: dict[str, _SignalTally] = defaultdict(_SignalTally)

    def _is_new(self, *parts: object) -> bool:
        return self._seen.add(digest(self._name, *parts)) == 1

    def _add_solution(self, record: Record) -> None:
        self._counts.update(solutions=1, independent=is_independent(record))
        self._counts[{True: "correct", False: "wrong", None: "ungraded"}[record.get("correct")]] += 1
        for name in ("steps", "kept"):
            if record.get(name) is not None:
                self._sizes[name].add(len(record[name]))
        for observation in record.get("observations") or ():
            if observation is not None:
                self._sizes["observations"].add(len(observation))
        if record.get("tokens") is not None:
            self._sizes["tokens"].add(record["tokens"])
        for name in ("grade", "finish"):
            if record.get(name) is not None:
                self._names[name].add(str(record[name])[:100])
        if record.get("label") is not None or record.get(LABELS):
            label = first_error(record)
            self._counts["incomplete" if label is None else "sound" if label < 0 else "with_error"] += 1
            if label is not None and label >= 0:
                self._sizes["error_step"].add(label)
        for signal in signals_of(record):
            if signal.field in self._signals or len(self._signals) < _MOST_NAMES:
                self._signals[signal.field].add(record, signal)

    def _add_pair(self, record: Record) -> None:
        sides = zip(record.get("chosen") or (), record.get("rejected") or (), strict=False)
        shared = next((index for index, (one, other) in enumerate(sides) if one != other), None)
        self._counts["pairs"] += 1
        lengths = (len(record.get(side) or ()) for side in ("chosen", "rejected"))
        self._sizes["pair_step"].add(min(lengths) if shared is None else shared)

    def add(self, record: Record) -> None:
        """Takes in one record of any kind."""
        self._counts["records"] += 1
        # Without a problem's text, a solution's own id would pass for its problem's.
        has_problem = record.get("problem") is not None or record.get("problem_id") is not None
        if has_problem and (key := problem_key(record)) != self._last_problem:
            self._counts["problems"] += (is_new := self._is_new(key))
            self._counts["problems_with_gold"] += is_new and record.get("answer") is not None
            self._last_problem = key
        content = [record.get(name) for name in ("problem", *OBSERVATIONS, *OBSERVATIONS.values())]
        self._counts["duplicates"] += not self._is_new(content if content[0] else [content, record.get("id")])
        for name, value in record.items():
            self._names["fields"].add(name)
            if value is None:
                self._names["nulls"].add(name)
        if is_pair(record):
            self._add_pair(record)
        elif is_solution(record) or "correct" in record or record.get("label") is not None or signals_of(record):
            self._add_solution(record)

    def summary(self) -> dict[str, Any]:
        """Returns the figures, as JSON values."""
        counts, sizes, names = self._counts, self._sizes, self._names
        graded = counts["correct"] + counts["wrong"]
        totals = ("records", "problems", "problems_with_gold", "solutions", "independent", "pairs", "duplicates")
        return {
            **{name: int(counts[name]) for name in totals},
            **{name: sizes[name].summary() for name in ("steps", "tokens", "kept", "observations")},
            "correct": {name: counts[name] for name in ("correct", "wrong", "ungraded")},
            "accuracy": counts["correct"] / graded if graded else None,
            "grades": names["grade"].by_frequency(),
            "finishes": names["finish"].by_frequency(),
            "labels": {name: counts[name] for name in ("sound", "with_error", "incomplete")},
            "error_step": sizes["error_step"].summary(),
            "error_steps": sizes["error_step"].histogram(),
            "pair_step": sizes["pair_step"].summary(),
            "pair_steps": sizes["pair_step"].histogram(),
            "signals": {field: self._signals[field].summary() for field in sorted(self._signals)},
            "fields": dict(sorted(names["fields"].items())),
            "nulls": names["nulls"].by_frequency(),
        }


@dataclass(frozen=True)
class Reliability:
    """For each tenth of the range that has steps: their mean value, the share labelled right, and their number."""

    values: list[float]
    right: list[float]
    steps: list[int]

    @classmethod
    def of(cls, records: Iterable[Record], signal: Signal) -> "Reliability":
        """Measures a signal on every step that has both a value and a label."""
        sums = np.zeros((_BINS, 3))
        for record in records:
            values = signal.soft_values(record)
            labels = step_labels({**record, "steps": record.get("steps") or values}) or ()
            for value, label in zip(values, labels, strict=False):
                if value is not None and label is not None:
                    sums[min(int(value * _BINS), _BINS - 1)] += value, label, 1
        total, right, steps = sums[sums[:, 2] > 0].T
        return cls((total / steps).tolist(), (right / steps).tolist(), steps.astype(int).tolist())
