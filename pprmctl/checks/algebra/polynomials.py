"""Expressions multiplied out, with floating-point coefficients: for finding roots, and for combining equations."""

import cmath
import math
from collections.abc import Iterable, Mapping

from pprmctl.checks.algebra.expression_trees import AbstainError, Node, render
from pprmctl.checks.algebra.numeric_values import Value, approximate
from pprmctl.checks.algebra.work_limit import spend

# Sorted factors, each as often as its power. Anything that is no polynomial, such as a sine, is one `OPAQUE` factor.
Monomial = tuple[str, ...]
Polynomial = dict[Monomial, complex]

OPAQUE = "?"
_ONE: Polynomial = {(): 1}
_MAX_PRODUCTS = 600
_MAX_DEGREE = 12
_MAX_ITERATIONS = 60


def add(first: Polynomial, second: Polynomial, factor: complex = 1) -> Polynomial:
    """Returns `first + factor * second` without the terms that cancel; raises `AbstainError` on overflow."""
    spend(len(first) // 8 + 2 * len(second))
    total = dict(first)
    for monomial, coefficient in second.items():
        term = factor * coefficient
        combined = total.pop(monomial, 0) + term
        size = abs(combined)
        if not size < 1e150:
            raise AbstainError
        if size > 1e-10 * abs(term):
            total[monomial] = combined
    return total


def degree(polynomial: Polynomial) -> int:
    """Returns the total degree, which is 0 for a constant."""
    return max(map(len, polynomial), default=0)


def resemblance(first: Polynomial, second: Polynomial) -> tuple[int, int]:
    """Returns how many terms two equations share, and in how many they differ, at the scale that suits them best."""
    ratios = [second[monomial] / value for monomial, value in first.items() if monomial in second]
    spend(len(ratios) ** 2)
    shared = max((sum(abs(one - other) <= 1e-9 * abs(one) for other in ratios) for one in ratios), default=0)
    return shared, len(first.keys() | second.keys()) - shared


def _multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    if first is _ONE or second is _ONE:
        return second if first is _ONE else first
    if len(first) == 1 and () in first:
        return add({}, second, first[()])
    if len(first) * len(second) > _MAX_PRODUCTS or degree(first) + degree(second) > _MAX_DEGREE:
        raise AbstainError
    product: Polynomial = {}
    for monomial, coefficient in first.items():
        product = add(product, {tuple(sorted(monomial + other)): value for other, value in second.items()}, coefficient)
    return product


def _fraction(node: Node, values: Mapping[str, Value]) -> tuple[Polynomial, Polynomial]:
    """The numerator and the denominator."""
    if node.symbols <= values.keys():
        if (value := approximate(node, values)) is None:
            raise AbstainError
        return {(): value} if value else {}, _ONE
    if node.kind == "symbol":
        return {(node.text,): 1}, _ONE
    if node.kind == "^" and node.parts[1].symbols <= values.keys():
        power = approximate(node.parts[1], values)
        if power is not None and power in range(-_MAX_DEGREE, _MAX_DEGREE + 1):
            base, top, bottom = _fraction(node.parts[0], values), _ONE, _ONE
            for _ in range(int(abs(power))):
                top, bottom = _multiply(top, base[0]), _multiply(bottom, base[1])
            return (top, bottom) if power.real > 0 else (bottom, top)
    if node.kind not in ("+", "*", "/", "negative"):
        return {(OPAQUE + render(node),): 1}, _ONE
    (top, bottom), *others = (_fraction(part, values) for part in node.parts)
    for other_top, other_bottom in others:
        if node.kind == "/":
            top, bottom = _multiply(top, other_bottom), _multiply(bottom, other_top)
        elif node.kind == "*":
            top, bottom = _multiply(top, other_top), _multiply(bottom, other_bottom)
        elif bottom == other_bottom:
            top = add(top, other_top)
        else:
            top = add(_multiply(top, other_bottom), _multiply(other_top, bottom))
            bottom = _multiply(bottom, other_bottom)
    if bottom is not _ONE and bottom.keys() == {()}:
        top, bottom = add({}, top, 1 / bottom[()]), _ONE
    return add({}, top, -1) if node.kind == "negative" else top, bottom


def expanded(node: Node, values: Mapping[str, Value] | None = None) -> Polynomial | None:
    """Writes an expression as one fraction and returns its expanded numerator; None if undefined or too large."""
    try:
        return _fraction(node, values or {})[0]
    except (AbstainError, ArithmeticError):
        return None


def roots(polynomial: Polynomial) -> list[complex] | None:
    """Returns the complex roots of a polynomial in one variable; None for other input, or if they are not found."""
    names = {name for monomial in polynomial for name in monomial}
    if len(names) != 1 or names.pop().startswith(OPAQUE):
        return None
    by_power = {len(monomial): value for monomial, value in polynomial.items()}
    leading, *rest = (by_power.get(power, 0) for power in range(max(by_power), -1, -1))
    monic = [value / leading for value in rest]
    if not all(cmath.isfinite(value) and abs(value.real) + abs(value.imag) < 1e20 for value in monic):
        return None
    if len(monic) == 1:
        return [-monic[0]]
    if len(monic) == 2:
        spread = cmath.sqrt(monic[0] ** 2 - 4 * monic[1])
        return [(-monic[0] + spread) / 2, (-monic[0] - spread) / 2]
    # Not numpy.roots: it changes 3 of ProcessBench's 1,000 MATH solutions' verdicts, losing two real errors, and its
    # inexact repeated roots let `(x - 2)^3 = 0, so x = 3` pass as rounding.
    return _durand_kerner(monic)


def _durand_kerner(monic: list[complex]) -> list[complex] | None:
    """Finds all roots by the Durand-Kerner method; returns None if it does not converge."""
    radius = max(abs(value) ** (1 / power) for power, value in enumerate(monic, 1))
    found = [radius * (0.4 + 0.9j) ** power for power in range(1, len(monic) + 1)]
    for _ in range(_MAX_ITERATIONS if radius else 0):
        spend(len(monic) ** 2)
        largest_move = 0.0
        for index, root in enumerate(found):
            residual: complex = 1
            for value in monic:
                residual = residual * root + value
            spread = math.prod([root - other for other in found[:index] + found[index + 1 :]])
            if not spread:
                return None
            found[index] -= residual / spread
            largest_move = max(largest_move, abs(residual / spread))
        if largest_move <= 1e-11 * radius:
            return found if all(map(cmath.isfinite, found)) else None
    return None if radius else found


class Span:
    """The linear span of equations `polynomial = 0`, leaving out any that contradicts the earlier ones."""

    def __init__(self, polynomials: Iterable[Polynomial]) -> None:
        self._rows: list[tuple[Monomial, Polynomial]] = []
        for polynomial in polynomials:
            rest = self.reduce(polynomial)
            if degree(rest):
                self._rows.append((max(rest, key=lambda monomial: (len(monomial), monomial)), rest))

    def reduce(self, polynomial: Polynomial) -> Polynomial:
        """Returns the remainder after elimination: empty if the equation follows, a constant if it contradicts."""
        for pivot, row in self._rows:
            if pivot in polynomial:
                polynomial = add(polynomial, row, -polynomial[pivot] / row[pivot])
        return polynomial
