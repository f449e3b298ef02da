"""Whether a signal's values are the chances that steps are right."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, step_labels

_BINS = 10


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
            values = signal.values(record)
            labels = step_labels({**record, "steps": record.get("steps") or values}) or ()
            for value, label in zip(values, labels, strict=False):
                if value is not None and label is not None:
                    sums[min(int(value * _BINS), _BINS - 1)] += value, label, 1
        total, right, steps = sums[sums[:, 2] > 0].T
        return cls((total / steps).tolist(), (right / steps).tolist(), steps.astype(int).tolist())
