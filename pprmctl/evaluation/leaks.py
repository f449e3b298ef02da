"""Keeps out of an evaluation whatever a signal has been told of the answers."""

from pprmctl.errors import PprmctlError
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, was_fitted_on


class SeenSolutions:
    """Leaves out the solutions of problems that a signal's model or weights were trained or chosen on.

    An evaluation `of_a_policy` also leaves out those that the policy was, or the rater that picked the solution.
    """

    def __init__(self, signal: Signal | None, *, of_a_policy: bool = False) -> None:
        of_the_solution = ["generator", "pick_probability"] if of_a_policy else []
        self._fields = [*([signal.field] if signal else []), *of_the_solution]
        self.solutions = 0

    def leaves_out(self, record: Record) -> bool:
        """Says whether the solution is one of them, and counts it if so."""
        is_seen = any(was_fitted_on(record, field) for field in self._fields)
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
