"""A cap on the work for one solution. It counts operations, not time, so every machine gives the same result."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_REMAINING: ContextVar[list[int] | None] = ContextVar("operations left", default=None)


class _BudgetExceededError(Exception):
    """Unlike `AbstainError`, no check may catch it: a search that was cut short must not count as having failed."""


def spend(operations: int) -> None:
    """Charges operations to the enclosing `operation_budget` block, if any, and aborts it once it is spent."""
    if (left := _REMAINING.get()) is not None:
        left[0] -= operations
        if left[0] < 0:
            raise _BudgetExceededError


@contextlib.contextmanager
def operation_budget(operations: int) -> Iterator[None]:
    """Runs a block with a budget of operations, and leaves it without an error when the budget runs out."""
    token = _REMAINING.set([operations])
    try:
        with contextlib.suppress(_BudgetExceededError):
            yield
    finally:
        _REMAINING.reset(token)
