"""When a result counts as the expected one, by LiveCodeBench's rules and by EvalPlus's. It runs in the sandbox."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

_FLOAT_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-7


def _same_numbers(given: str, expected: str) -> bool:
    from decimal import Decimal

    try:
        return list(map(Decimal, given.split())) == list(map(Decimal, expected.split()))
    except ArithmeticError:
        return False


def same_output(given: str, expected: str) -> bool:
    """Compares printed output by stripped lines, and a line that differs as decimal numbers."""
    lines, wanted = ([line.strip() for line in text.strip().split("\n")] for text in (given, expected))
    return len(lines) == len(wanted) and all(a == b or _same_numbers(a, b) for a, b in zip(lines, wanted, strict=True))


def _holds_floats(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, float) for item in items)


class ReferenceComparison:
    """Compares results with the reference solution's, as EvalPlus does for one set of inputs.

    `kind` is "sets" or "not-none" for the MBPP problems that EvalPlus lists as such, "mbpp" for its others, else "".
    """

    def __init__(self, entry: str, kind: str, tolerance: float) -> None:
        self._entry, self._kind, self._tolerance = entry, kind, tolerance

    def _is_other_reading(self, given: Any, arguments: Callable[[], Any]) -> bool:
        """A few of MBPP's statements can be read in two ways, and EvalPlus accepts both."""
        if self._entry in ("surface_Area", "digit_distance_nums"):
            other = getattr(import_module("evalplus.eval._special_oracle"), f"_{self._entry}")(*arguments())
            return bool(abs(given - other) <= self._tolerance)
        return self._entry == "are_equivalent" or (self._entry == "sum_div" and given == 0)

    def _matches(self, given: Any, expected: Any, arguments: Callable[[], Any]) -> bool:
        if self._kind == "sets":
            return set(given) == set(expected)
        if self._kind == "not-none":
            return (given if isinstance(given, bool) else given is not None) == (expected is not None)
        if not self._kind and self._entry == "find_zero":  # any root will do
            [coefficients] = arguments()
            return abs(sum(c * math.pow(given, power) for power, c in enumerate(coefficients))) <= self._tolerance
        self._tolerance = self._tolerance or (_FLOAT_TOLERANCE if _holds_floats(expected) else 0)
        if given == expected or (self._kind and self._is_other_reading(given, arguments)):
            return True
        if not self._tolerance or type(given) is not type(expected):
            return False
        import numpy

        same_length = not isinstance(expected, list | tuple) or len(given) == len(expected)
        return same_length and numpy.allclose(given, expected, rtol=_RELATIVE_TOLERANCE, atol=self._tolerance)

    def __call__(self, given: Any, expected: Any, arguments: Callable[[], Any]) -> bool:
        """Says whether a result is right. One that cannot even be compared is not."""
        try:
            return self._matches(given, expected, arguments)
        except (TypeError, ValueError, ArithmeticError):
            return False
