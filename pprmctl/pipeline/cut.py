"""Where a spent budget ends a run's output: before the first unit that was left undone.

A later unit may have finished, for being short or for needing no model. Writing it would bias the output towards such
units, and make it depend on timing. It stays in FILE.partial, and a larger budget gets it for nothing.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.work import Finished, Results
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record

_log = logging.getLogger(__name__)


class Cut:
    """Stops a run's work once its budget is spent, and says afterwards where that was.

    With `reads_on`, the rest of the input is read all the same. That counts it, and lets the writer of a pipe finish.
    """

    def __init__(self, budget: Budget, *, reads_on: bool = True) -> None:
        self.budget, self.reads_on = budget, reads_on
        # The number of units before the cut; None if there was no need for one.
        self.position: int | None = None
        # The number of units that were read.
        self.total = 0
        # The units that have been handed out and not yielded, in their order.
        self._begun: deque[Unit] = deque()

    def counting(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """Passes on all the units of the input, those that an earlier start has finished among them."""
        for unit in units:
            self.total += 1
            yield unit

    def _affordable(self, units: Iterator[Unit]) -> Iterator[Unit]:
        while not self.budget.is_spent and (unit := next(units, None)):
            self._begun.append(unit)
            yield unit

    def results(
        self, units: Iterator[Unit], work: Callable[[Iterable[Unit]], Finished], keep: Callable[[Finished], Results]
    ) -> Results:
        """Yields the results before the cut, in order. `keep` sees each as it finishes, wherever it lies."""
        early: dict[int, list[Record] | None] = {}
        if not self.budget.is_spent:
            try:
                with contextlib.closing(keep(work(self._affordable(units)))) as results:
                    for unit, records in results:
                        early[unit.position] = records
                        while self._begun and self._begun[0].position in early:
                            yield self._begun[0], early.pop(self._begun.popleft().position)
            except (Exception, KeyboardInterrupt, SystemExit):  # a failed run makes no cut, and gives what it has
                yield from ((unit, early[unit.position]) for unit in list(self._begun) if unit.position in early)
                raise
        for unit in chain(self._begun, units):
            if unit.position in early:
                yield unit, early[unit.position]
            elif reason := self.budget.history.rejected.get(unit.position):  # there is no budget to try it again
                yield from keep(_refused(unit, reason))
            else:
                self.position = unit.position
                break
        if self.reads_on:
            deque(units, maxlen=0)

    def report(self, unit_name: str) -> None:
        """Counts and notes what the budget left undone. Raises an error if the output would be of no use."""
        budget, covered = self.budget, self.budget.history.covered
        if budget.spent > budget.limit and budget.spent > budget.spent_before:
            _log.warning("the replies took %s tokens, since some went past their limit", f"{budget.spent:,}")
        if self.position is None:
            return
        if self.position < covered:
            raise PprmctlError(
                f"the run had finished {covered:,} {unit_name}, but some are missing from its .partial file, and the "
                "budget does not cover doing them again. Nothing was overwritten. Raise `budget=`"
            )
        budget.note("stopped", budget.needed, self.position)
        if not self.position:
            raise self.too_small(f"for the first of the {unit_name}")
        count(Count.LEFT_AT_BUDGET, self.total - self.position)
        _log.info(
            "the budget is spent: %s of %s tokens finished the first %s %s%s%s",
            f"{budget.spent:,}",
            f"{budget.limit:,}",
            f"{self.position:,}",
            f"of {self.total:,} " if self.reads_on else "",
            unit_name,
            "; the same command with a larger `budget=` goes on from there" if budget.ledger else "",
        )

    def too_small(self, for_what: str) -> PprmctlError:
        """Returns the error for a budget that was spent before it bought anything of use."""
        budget = self.budget
        return PprmctlError(
            f"`budget=` is too small {for_what}: {budget.spent:,} of {budget.limit:,} tokens are spent, and the next "
            f"request may take {budget.needed - budget.spent:,}. No reply is shortened to fit, so raise `budget=`, or "
            "ask for fewer or shorter replies"
        )


def _refused(unit: Unit, reason: str) -> Finished:
    yield unit, RecordError(reason)
