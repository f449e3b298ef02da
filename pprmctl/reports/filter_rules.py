"""What a filter goes by, as a reader is told it."""

from typing import NamedTuple

from pprmctl.records.fields import Record
from pprmctl.records.provenance import provenance_of
from pprmctl.reports.signal_names import SignalName, signal_name


class FilterRule(NamedTuple):
    """The signal that a filter goes by, its alpha, and its threshold on risk, which may be "infinity"."""

    signal: SignalName
    alpha: float
    threshold: float | str

    def in_words(self) -> list[str]:
        """Says which steps are kept, and what is promised of them."""
        name = self.signal.name
        if isinstance(self.threshold, str):
            test = f"its value from {name} is above 0, since the threshold on its risk came out infinite"
        else:
            test = f"its risk is below the threshold {self.threshold:.2f}. A low value from {name} is a high risk"
        return [
            f"A step is kept if all the steps that it needs are kept, and {test}.",
            f"The threshold was calibrated with alpha {self.alpha:g}: on average, at most {100 * self.alpha:g}% of "
            "solutions like those that it was calibrated on keep a wrong step.",
        ]


def filter_rule(record: Record) -> FilterRule | None:
    """Returns the rule by which a solution was filtered, if it says."""
    match record.get("filter_rule"):
        case {"signal": str(field), "alpha": float(alpha), "threshold": (float() | int() | "infinity") as threshold}:
            return FilterRule(signal_name(field, provenance_of(record, field)), alpha, threshold)
    return None
