"""What several equations give together: points that meet them all, and whether another equation follows."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from pprmctl.checks.algebra.equations import Equation, Point, agree, are_rearranged, random_point
from pprmctl.checks.algebra.expression_trees import AbstainError, replaced
from pprmctl.checks.algebra.numeric_values import approximate, magnitude
from pprmctl.checks.algebra.polynomials import Span, degree
from pprmctl.checks.algebra.work_limit import spend

_MAX_BRANCHES = 8
_MAX_ITERATIONS = 14
_RATIONAL = {"number", "symbol", "constant", "+", "*", "/", "negative"}


def _by_elimination(facts: Sequence[Equation], names: frozenset[str]) -> Iterator[Point]:
    """Yields points that meet as many of the facts as solving one at a time can, the first facts first."""
    stack: list[Point] = [{}]
    branches = 1
    while stack:
        point = stack.pop()
        if names <= point.keys():
            yield point
            continue
        for fact in facts:
            unknown = fact.symbols - point.keys()
            if len(unknown) == 1 and (found := fact.solve(name := min(unknown), point)):
                found = found[: max(1, _MAX_BRANCHES - branches)]
                stack += [{**point, name: root} for root in found]
                branches += len(found) - 1
                break
        else:
            defined = {fact.definition[0] for fact in facts if fact.definition}
            free = min(names - point.keys(), key=lambda name: (name in defined, name))
            stack.append(point | random_point(frozenset([free]), 0))


def _gradient(fact: Equation, point: Point) -> tuple[complex, list[complex]] | None:
    here = approximate(fact.difference, point)
    slopes: list[complex] = []
    for name, value in point.items():
        step = 1e-7 * (1 + magnitude(value))
        there = approximate(fact.difference, {**point, name: value + step}) if name in fact.symbols else here
        if here is None or there is None:
            return None
        slopes.append((there - here) / step)
    return None if here is None else (here, slopes)


def by_newton(facts: Sequence[Equation], names: frozenset[str], trial: int = 1) -> Point | None:
    """Returns a point that meets all the facts, by Newton steps of least length; None if it finds none."""
    point = dict(sorted(random_point(names, trial).items()))
    for _ in range(_MAX_ITERATIONS):
        move: list[complex] = [0] * len(point)
        basis: list[list[complex]] = []
        worst = 0.0
        for fact in facts:
            if (found := _gradient(fact, point)) is None:
                return None
            residual, slopes = found
            worst = max(worst, abs(residual))
            # Each equation moves the point only in a direction that leaves the earlier ones met (Gram-Schmidt).
            direction = [slope.conjugate() for slope in slopes]
            for unit in basis:
                overlap = sum(a.conjugate() * b for a, b in zip(unit, direction, strict=True))
                direction = [b - overlap * a for a, b in zip(unit, direction, strict=True)]
            length = math.hypot(*map(abs, direction))
            if length > 1e-5 * math.hypot(*map(abs, slopes)):
                basis.append([part / length for part in direction])
                distance = (residual + sum(a * b for a, b in zip(slopes, move, strict=True))) / length
                move = [part - distance * unit for part, unit in zip(move, basis[-1], strict=True)]
        if worst < 1e-9:
            return point
        point = {name: value + part for (name, value), part in zip(point.items(), move, strict=True)}
        if not all(magnitude(value) < 1e12 for value in point.values()):
            return None
    return None


def _is_combination(equation: Equation, facts: Sequence[Equation]) -> bool:
    if not equation.polynomial:
        return False
    polynomials = [fact.polynomial for fact in facts if fact.polynomial]
    # Facts from different cases contradict each other, which hides some of them from the span of all.
    alike = [fact.polynomial for fact in facts if fact.polynomial and fact.symbols >= equation.symbols][:9]
    try:
        return any(not Span(some).reduce(equation.polynomial) for some in (polynomials, *combinations(alike, 2)))
    except (AbstainError, ArithmeticError):
        return True


def _with_fact(equation: Equation, fact: Equation) -> Equation:
    spend(equation.difference.size)
    return Equation(replaced(equation.left, fact.left, fact.right), replaced(equation.right, fact.left, fact.right))


def _is_replacement(equation: Equation, fact: Equation, source: Equation | None) -> bool:
    """Whether one side of the fact has been written for the other, as 100 for `ab` under a root."""
    changed = _with_fact(equation, fact)
    if not fact.left.parts or not changed.symbols:  # solving covers these
        return False
    return are_rearranged(_with_fact(source, fact), changed) if source else bool(changed.is_identity)


def _points(
    equation: Equation, facts: list[Equation], related: list[Equation], given: list[Equation], first: list[Equation]
) -> Iterator[Point]:
    """Points that meet the source and some of the facts, the cheapest to find first."""
    for chosen in (first + facts[:12], *([fact, *first] for fact in related)):
        names = equation.symbols.union(*(fact.symbols for fact in chosen))
        if len(names) <= 10:
            yield from _by_elimination(chosen, names)
    # Elimination cannot solve equations together, nor any with a root, a logarithm or a sine.
    for some in dict.fromkeys(tuple(some) for some in (given[:4], related[:1], related[:2], related[:4]) if some):
        names = equation.symbols.union(*(fact.symbols for fact in (*first, *some)))
        is_linear = all(fact.polynomial and degree(fact.polynomial) < 2 for fact in (equation, *first, *some))
        is_solved = len(first) + len(some) == 1 and some[0].kinds <= _RATIONAL
        if is_solved or (is_linear and all(fact.kinds <= _RATIONAL for fact in (equation, *first, *some))):
            continue
        if len(names) <= 6 and (point := by_newton([*first, *some], names)):
            yield point


def follows(equation: Equation, facts: list[Equation], given: list[Equation], source: Equation | None) -> bool:
    """Returns whether the facts, latest first, give the equation; `given` are those that the problem states.

    Any way of getting it counts, so that doubt means no failure.
    """
    related, given = (
        [fact for fact in some if fact.symbols & equation.symbols and fact != source] for some in (facts, given)
    )
    if any(fact.symbols == equation.symbols and agree(fact, equation) for fact in related):
        return True
    if _is_combination(equation, facts) or any(_is_replacement(equation, fact, source) for fact in related[:8]):
        return True
    points = _points(equation, facts, related[:8], given, [source] if source else [])
    return any(equation.holds_near(point, min(equation.symbols), 1e-5) for point in points)
