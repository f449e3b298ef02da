"""Verifies many problems, on several cores when there are enough of them."""

from collections.abc import Iterator
from typing import Self

from pprmctl.isolation.pool import CallFailedError, CallTimeoutError, WorkerPool, usable_cores
from pprmctl.records.fields import Record
from pprmctl.signals.checks.consistency import CONSISTENCY, verify_solutions
from pprmctl.signals.checks.settings import VerifySettings

# Starting a worker costs about as much as checking this many solutions.
_WORTH_WORKERS = 200
_MOST_WORKERS = 16


class Verifier:
    def __init__(self, settings: VerifySettings, field: str = CONSISTENCY) -> None:
        self._options = settings.peers, field
        self._workers = settings.workers or min(usable_cores(), _MOST_WORKERS)
        target = f"{verify_solutions.__module__}:{verify_solutions.__name__}"
        self._pool = WorkerPool(target, workers=self._workers, cpu_seconds=600, memory_bytes=4 << 30)

    def verify(self, problems: list[list[Record]]) -> Iterator[list[Record]]:
        """Each problem's verified solutions, in order."""
        if self._workers == 1 or len(problems) == 1 or sum(map(len, problems)) < _WORTH_WORKERS:
            yield from (verify_solutions(solutions, *self._options) for solutions in problems)
            return
        futures = [self._pool.submit(solutions, *self._options) for solutions in problems]
        for solutions, future in zip(problems, futures, strict=True):
            try:
                yield future.result()
            except (CallFailedError, CallTimeoutError):  # the result must not depend on a worker's fate
                yield verify_solutions(solutions, *self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
