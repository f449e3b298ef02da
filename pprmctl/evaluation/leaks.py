"""Keeps out of an evaluation whatever a signal has been told of the answers."""

from pprmctl.errors import PprmctlError
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, was_fitted_on


class SeenSolutions:
    """Leaves out the solutions of problems that a signal's model or weights were trained or chosen on."""

    def __init__(self, signal: Signal | None) -> None:
        self._signal, self.solutions = signal, 0

    def leaves_out(self, record: Record) -> bool:
        """Says whether the solution is one of them, and counts it if so."""
        is_seen = self._signal is not None and was_fitted_on(record, self._signal.field)
        self.solutions += is_seen
        count(Count.SEEN, is_seen)
        return is_seen

    def nothing_left(self, otherwise: str) -> PprmctlError:
        """Returns the error for an evaluation without solutions."""
        if not self.solutions:
            return PprmctlError(otherwise)
        return PprmctlError(
            f"no solution is left to evaluate, since {self.solutions:,} are of problems that the model or the weights "
            "were trained or chosen on; use other problems"
        )
