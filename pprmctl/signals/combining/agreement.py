"""Guards the lowest opinion of several raters where no labels show how good each is.

That rule inherits every rater's false alarms, so it may be far worse than the best of them. It cannot be while it names
the same first error as each of them in nearly all solutions. The checks take no part, since they raise hardly any.
"""

from collections import Counter
from collections.abc import Sequence

from pprmctl.errors import UsageError
from pprmctl.records.signals import Values
from pprmctl.signals.combining.combination import Part

# Other raters may flag a step before any one rater does in this share of the solutions, and in this many more.
_SHARE, _SLACK = 0.05, 3


class Agreement:
    """Counts, for each rater, the solutions in which another flags an earlier step."""

    def __init__(self) -> None:
        self._solutions, self._overtaken = 0, Counter[int]()

    def check(self, parts: Sequence[Part], opinions: Sequence[Values]) -> None:
        """Takes one more solution, and refuses to go on if the raters differ too often."""
        rated = ((part.signal, values) for part, values in zip(parts, opinions, strict=True) if part.is_fallible)
        errors = [signal.first_bad(values) for signal, values in rated]
        first = min((error for error in errors if error >= 0), default=-1)
        self._solutions += 1
        self._overtaken.update(index for index, error in enumerate(errors) if error != first)
        if (most := max(self._overtaken.values(), default=0)) > _SHARE * self._solutions + _SLACK:
            raise UsageError(
                f"the raters name different first errors in {most:,} of {self._solutions:,} solutions, so their lowest "
                "opinion may be far worse than the best of them; fit weights to labelled solutions with `pprmctl "
                "combine` and `fit=True`, and give them as `weights=`; or use one rater; or insist with "
                "`lowest=True`"
            )
