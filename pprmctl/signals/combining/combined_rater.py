"""Several raters as one."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pprmctl.errors import UsageError
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance, related_field
from pprmctl.records.signals import COMBINED, Values
from pprmctl.signals.checker import Checker
from pprmctl.signals.combining.agreement import Agreement
from pprmctl.signals.combining.combination import Combination, Part
from pprmctl.signals.combining.weights import CombinationWeights, read_combination_weights
from pprmctl.signals.rater import Rater, Rating, UserRater, signal_of
from pprmctl.tasks.solutions import as_solution


def _part(rater: Rater) -> Part:
    if isinstance(rater, Checker):
        return Part.of_checks(related_field(rater.signal, "checks"), rater.provenance)
    return Part(signal_of(rater), rater.provenance)


def _opinion(rater: Rater, rating: Rating) -> Values:
    """A checker's consistency is 0.5 where it has nothing to check, which would hide the others' opinions."""
    values: Values = rating.details["checks"] if isinstance(rater, Checker) else rating.values
    return [None if value is None else float(value) for value in values]


class Combined(Rater):
    """Rates each step by the lowest opinion of several raters, or by `weights` that `pprmctl.combine` fitted.

    Raters that often name different errors are refused, unless they have weights or `lowest` is set.

    A `Checker` takes part with its checks alone. Records get each rater's own fields too. Closing it closes the raters.
    """

    signal = COMBINED

    def __init__(
        self,
        *raters: Rater,
        weights: str | Path | dict[str, Any] | CombinationWeights | None = None,
        lowest: bool = False,
    ) -> None:
        if not raters or not all(isinstance(rater, Rater) for rater in raters):
            raise UsageError("Combined takes raters, as in Combined(pprmctl.RewardModel(name), pprmctl.Checker())")
        self._raters, self.batch_size = raters, max(rater.batch_size for rater in raters)
        fitted = None if weights is None else read_combination_weights(weights)
        self._agreement = Agreement() if weights is None and not lowest else None
        self._combination = Combination(list(map(_part, raters)), fitted)
        self.threshold = self._combination.threshold

    @property
    def provenance(self) -> Provenance:
        return self._combination.provenance

    @property
    def name(self) -> str:
        return " + ".join(rater.name for rater in self._raters)

    def rate(self, solutions: Sequence[Record]) -> list[Rating]:
        solutions = list(map(as_solution, solutions))
        by_solution = zip(solutions, *(rater.ratings(solutions) for rater in self._raters), strict=True)
        return [self._combined(solution, ratings) for solution, *ratings in by_solution]

    def _combined(self, solution: Record, ratings: list[Rating]) -> Rating:
        opinions = list(map(_opinion, self._raters, ratings))
        if self._agreement:
            self._agreement.check(self._combination.parts, opinions)
        recoveries = self._combination.recoveries(opinions, [rating.recoveries for rating in ratings])
        return Rating(self._combination.values(solution, opinions), details={"ratings": ratings}, recoveries=recoveries)

    def _fields(self, field: str) -> list[str]:
        """The raters' usual fields, with a number on any repeat. Under another name, all are numbered after it."""
        fields: list[str] = []
        for number, rater in enumerate(self._raters, 1):
            usual = rater.signal if field == COMBINED else field
            fields.append(f"{usual}_{number}" if usual in (field, *fields) else usual)
        return fields

    def annotate(self, solution: Record, rating: Rating, field: str | None = None) -> Record:
        field, names = field or self.signal, []
        for rater, own, name in zip(self._raters, rating.details["ratings"], self._fields(field), strict=True):
            solution = rater.annotate(solution, own, name)
            names.append(related_field(name, "checks") if isinstance(rater, Checker) else name)
        return self._combination.annotate(solution, rating.values, field, names, rating.recoveries)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for rater in self._raters:
                closing.callback(rater.close)


class CombinedByName(Combined):
    """The combination of raters that a stage's settings name. A `with` block loads them all, in their order."""

    def __init__(self, raters: Sequence[Rater], weights: CombinationWeights | None, lowest: bool) -> None:
        super().__init__(*(each.rater if isinstance(each, UserRater) else each for each in raters), weights=weights)
        self._named, self._weights, self._lowest, self._opened = raters, weights, lowest, contextlib.ExitStack()
        self.revision = " + ".join(each.revision or "-" for each in raters)
        self.takes_gpus = any(each.takes_gpus for each in raters)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            # A rater may learn its threshold only as it loads.
            super().__init__(*map(on_failure.enter_context, self._named), weights=self._weights, lowest=self._lowest)
            self._opened = on_failure.pop_all()
        return self

    def close(self) -> None:
        self._opened.close()
