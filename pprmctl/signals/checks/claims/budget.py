"""A cap on the work for one solution. It counts operations, not time, so every machine gives the same result."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_LEFT: ContextVar[list[int] | None] = ContextVar("operations left", default=None)


class _SpentError(Exception):
    """Unlike `UnsureError`, no check may catch it: a search that was cut short must not count as having failed."""


def spend(operations: int) -> None:
    if (left := _LEFT.get()) is not None:
        left[0] -= operations
        if left[0] < 0:
            raise _SpentError


@contextlib.contextmanager
def at_most(operations: int) -> Iterator[None]:
    """Leaves the block quietly once the operations are spent."""
    token = _LEFT.set([operations])
    try:
        with contextlib.suppress(_SpentError):
            yield
    finally:
        _LEFT.reset(token)
