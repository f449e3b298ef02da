"""A rater that the user supplies to a stage: as an object, as a class, or as `FILE.py:OBJECT`."""

import contextlib
from collections.abc import Iterable, Sequence

from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance
from pprmctl.signals.rater import Rater, Rating
from pprmctl.tasks.lookup import file_checksum, load_object


class UserRater(Rater):
    """Stands for the user's rater until a `with` block gives the rater itself. One passed as an object is left open."""

    def __init__(self, given: object) -> None:
        self.rater = load_object(given, Rater, "model")  # type: ignore[type-abstract]
        self._is_borrowed, self._opened = self.rater is given, contextlib.ExitStack()
        self.signal, self.revision = self.rater.signal, self.rater.provenance.revision or file_checksum(given)

    @property
    def provenance(self) -> Provenance:
        return self.rater.provenance

    def rate(self, solutions: Sequence[Record]) -> Iterable[Rating]:
        return self.rater.rate(solutions)

    def __enter__(self) -> Rater:  # type: ignore[override]
        return self.rater if self._is_borrowed else self._opened.enter_context(self.rater)

    def close(self) -> None:
        self._opened.close()
