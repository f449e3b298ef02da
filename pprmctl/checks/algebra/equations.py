"""Equations with variables, compared at seeded random points."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

from pprmctl.checks.algebra.expression_trees import AbstainError, Node, kinds, render, walk
from pprmctl.checks.algebra.numeric_values import (
    TRIGONOMETRIC,
    Reading,
    Value,
    approximate,
    close,
    evaluate,
    magnitude,
    readings,
)
from pprmctl.checks.algebra.polynomials import Polynomial, expanded, roots

Point = dict[str, Value]

_MAX_PIVOTS = 3
# With these, an equation's solutions depend on a domain or a branch that the text may have fixed elsewhere.
_PIECEWISE = frozenset(
    {"abs", "floor", "ceil", "mod", "gcd", "lcm", "arcsin", "arccos", "arctan", "%", "°", "tuple", "max", "min"}
)
_INTEGER_ONLY = frozenset({"!", "binom", "sum", "prod"})
_BRANCHED = frozenset({"sqrt", "root", "log", "ln", *TRIGONOMETRIC})


@lru_cache(maxsize=4096)
def _draw(name: str, trial: int, whole: bool) -> Value:
    source = random.Random(f"{name} {trial}")
    if whole:
        return Fraction(source.randint(21, 26) if name.startswith("n") else source.randint(2, 7))
    return source.uniform(0.2, 1.4) if trial % 2 else source.uniform(3, 9)


def random_point(names: frozenset[str], trial: int, *, whole: bool = False) -> Point:
    """Returns a pseudo-random value for each variable, fixed by its name and `trial`; integers if `whole`."""
    return {name: _draw(name, trial, whole) for name in names}


@dataclass(unsafe_hash=True)
class Equation:
    """An equation between two expression trees, with its derived properties cached."""

    left: Node
    right: Node

    def __str__(self) -> str:
        return f"{render(self.left)} = {render(self.right)}"

    @cached_property
    def difference(self) -> Node:
        """The expression `left - right`."""
        return Node("+", (self.left, Node("negative", (self.right,))))

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The free variables of both sides."""
        return self.left.symbols | self.right.symbols

    @cached_property
    def kinds(self) -> set[str]:
        """The kinds of node on either side."""
        return kinds(self.left, self.right)

    @cached_property
    def readings(self) -> list[Reading]:
        """The possible interpretations of its notation, the likeliest first."""
        return readings(self.kinds)

    @cached_property
    def polynomial(self) -> Polynomial | None:
        """The expanded numerator of `left - right`; None if it is undefined or too large."""
        return expanded(self.difference)

    @cached_property
    def has_decimals(self) -> bool:
        """Whether it contains a decimal number, which may have been rounded."""
        return any(part.kind == "number" and "." in part.text for part in walk(self.difference))

    @property
    def has_variable_divisor(self) -> bool:
        """Whether it may divide by a variable. Powers count too, since they may be negative."""
        parts = walk(self.difference)
        return any(part.parts[1].symbols if part.kind == "/" else part.kind == "^" and part.symbols for part in parts)

    @property
    def is_piecewise(self) -> bool:
        """Whether it uses an operation, such as abs or floor, whose solutions depend on a domain or branch."""
        return bool(self.kinds & _PIECEWISE)

    @cached_property
    def definition(self) -> tuple[str, Node] | None:
        """The pair (variable, expression) if a variable is isolated on one side, else None."""
        for one, other in ((self.left, self.right), (self.right, self.left)):
            if one.kind == "symbol" and one.text not in other.symbols:
                return one.text, other
        return None

    def _point(self, trial: int) -> Point:
        return random_point(self.symbols, trial, whole=not self.kinds.isdisjoint(_INTEGER_ONLY))

    @cached_property
    def samples(self) -> list[tuple[Value | None, Value | None]]:
        """The values of both sides at two random points, which are the same for every equation."""
        return self._sample(self.readings[0])

    def _sample(self, reading: Reading) -> list[tuple[Value | None, Value | None]]:
        points = self._point(0), self._point(1)
        return [(approximate(self.left, point, reading), approximate(self.right, point, reading)) for point in points]

    @cached_property
    def is_identity(self) -> bool | None:
        """Whether it holds at every sampled point; None if that depends on the domain or a side is undefined."""
        if self.left.symbols != self.right.symbols and self.definition:
            return False
        if "e" in self.symbols and "constant" in self.kinds:  # the letter may be read both ways
            return None
        outcomes = [
            {None if first is None or second is None else close(first, second, 1e-8) for first, second in samples}
            for samples in (self.samples, *map(self._sample, self.readings[1:]))
        ]
        return True if {True} in outcomes else False if all(found == {False} for found in outcomes) else None

    def differs_again(self) -> bool:
        """Returns whether a second evaluation, at high precision and other points, confirms that the sides differ."""
        tolerance = 0.02 if self.has_decimals else 1e-7
        try:
            for trial in range(2, 8):
                point = self._point(trial)
                sides = (evaluate(side, point, self.readings[0], precise=True) for side in (self.left, self.right))
                if close(next(sides), next(sides), tolerance):
                    return False
        except AbstainError:
            return False
        return True

    def solve(self, name: str, values: Mapping[str, Value]) -> list[Value] | None:
        """Returns the roots for variable `name`, given `values` for all others; None if they cannot be found."""
        polynomial = expanded(self.difference, values) if values else self.polynomial
        found = roots(polynomial) if polynomial and self.symbols - values.keys() == {name} else None
        if found is None:
            return None
        return [root.real if abs(root.imag) <= 1e-7 * abs(root) else root for root in found]

    def holds_near(self, point: Point, name: str, tolerance: float) -> bool | None:
        """Returns whether it holds at `point`, within a relative `tolerance` on `name`; None if undefined there."""
        nearby = {**point, name: point[name] * (1 + tolerance) + 1e-9}
        for reading in self.readings:
            first, second = approximate(self.left, point, reading), approximate(self.right, point, reading)
            moved = approximate(self.difference, nearby, reading)
            if first is None or second is None or moved is None:
                return None
            if close(first, second, 1e-8) or magnitude(first - second) <= magnitude(moved - (first - second)):
                return True
        return False


def _trials(source: Equation, target: Equation, trial: int, tolerance: float) -> Iterator[bool | None]:
    """Whether the target holds, at each of some solutions of the source."""
    for name in sorted(source.symbols & target.symbols)[:_MAX_PIVOTS]:
        others = random_point((source.symbols | target.symbols) - {name}, trial)
        solved = source.solve(name, others)
        for root in solved or ():
            yield target.holds_near({**others, name: root}, name, tolerance * (100 if len(solved or ()) > 2 else 1))


def _by_sides(first: Equation, second: Equation) -> bool | None:
    """Two equations that cannot be solved still agree if their sides do, and differ if just one side changed."""
    same = [Equation(first.left, second.left).is_identity, Equation(first.right, second.right).is_identity]
    if first.symbols != second.symbols or None in same:
        return None
    return all(same) if any(same) else None


def are_rearranged(first: Equation, second: Equation) -> bool:
    """Returns whether one equation is the other with terms moved and both sides scaled: the quick, common case."""
    gaps = [left - right for left, right in first.samples + second.samples if left is not None and right is not None]
    if len(gaps) < 4 or not all(gaps):
        return False
    scale = gaps[0] / gaps[2]
    return magnitude(scale - gaps[1] / gaps[3]) <= 1e-11 * magnitude(scale)


def agree(first: Equation, second: Equation, trial: int = 0, *, loose: bool = False) -> bool | None:
    """Returns whether two equations share their solutions, or one branch of them; None if that cannot be decided."""
    if are_rearranged(first, second):
        return True
    tolerance = 0.01 if loose or first.has_decimals or second.has_decimals else 1e-6
    outcomes = set()
    for source, target in ((first, second), (second, first)):
        for outcome in _trials(source, target, trial, tolerance):
            if outcome:
                return True
            outcomes.add(outcome)
    if first.is_piecewise or second.is_piecewise:
        return None
    has_branches = len(first.symbols | second.symbols) > 1 and (first.kinds | second.kinds) & _BRANCHED
    return False if outcomes == {False} and not has_branches else _by_sides(first, second)
