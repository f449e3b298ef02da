"""Checks inequalities with variables: each line in solving one, and a bound that is credited to AM-GM or the like."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pprmctl.checks.algebra.equations import Equation, Point, are_rearranged, random_point
from pprmctl.checks.algebra.expression_trees import literal, render
from pprmctl.checks.algebra.numeric_values import approximate
from pprmctl.checks.algebra.polynomials import OPAQUE, degree
from pprmctl.checks.algebra.systems import by_newton
from pprmctl.checks.reading.context import REARRANGES, SOMETHING_NEW, Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict

_THEOREM = re.compile(r"AM-GM|AM-HM|QM-AM|Cauchy|H[oö]lder|Titu|Nesbitt|Schur|[Pp]ower [Mm]ean|Arithmetic Mean")
_GOAL = re.compile(r"\b(?:if|need|want|suffices|show|prove|must|suppose|assum\w+|when)\b", re.IGNORECASE)
_ALGEBRAIC = {"number", "symbol", "+", "*", "/", "^", "negative", "sqrt", "root"}
_TRIALS = 16
_MAX_VARIABLES = 6


class _Limit(NamedTuple):
    name: str
    limit: float
    is_upper: bool
    text: str


def _boundary(entry: Entry) -> Equation | None:
    """The equation between the two sides of an inequality."""
    statement = entry.statement
    if len(statement.relations) != 1 or statement.relations[0] not in "<>≤≥":
        return None
    left, right = statement.sides
    if not left.node or not right.node or left.doubtful or right.doubtful:
        return None
    return Equation(left.node, right.node)


def _limit(entry: Entry) -> _Limit | None:
    """What an inequality that is linear in one variable says of it."""
    equation, relation = _boundary(entry), entry.statement.relations[0]
    if not equation or any(side.units for side in entry.statement.sides):
        return None
    if len(equation.symbols) != 1 or equation.has_variable_divisor or equation.is_piecewise:
        return None
    name, polynomial = min(equation.symbols), equation.polynomial
    if not polynomial or degree(polynomial) != 1 or any(term and term[0].startswith(OPAQUE) for term in polynomial):
        return None
    slope = polynomial[name,].real
    if not slope or not math.isfinite(limit := -polynomial.get((), 0).real / slope):
        return None
    text = f"{render(equation.left)} {relation} {render(equation.right)}"
    return _Limit(name, limit, (relation in "<≤") == (slope > 0), text)


def _check_one_side(history: History, position: int, context: Context) -> Verdict | None:
    """Checks that the side of an inequality which is rewritten, while the other is kept, keeps its value."""
    before, entry = history.entries[position - 1 : position + 1]
    source, result = _boundary(before), _boundary(entry)
    if not source or not result or before.statement.relations != entry.statement.relations or _limit(before):
        return None
    if (source.left == result.left) == (source.right == result.right):
        return None
    old, new = (source.right, result.right) if source.left == result.left else (source.left, result.left)
    change = Equation(old, new)
    if (
        not old.symbols
        or not new.parts
        or old.symbols != new.symbols
        or change.is_piecewise
        or change.is_identity is None
    ):
        return None
    if change.is_identity:
        return HOLDS
    if literal(source.left) == "0" or literal(source.right) == "0":  # a factor may have been divided out
        if not (change.polynomial and source.polynomial and result.polynomial) or "/" in change.kinds:
            return None
        if are_rearranged(source, result) or degree(source.polynomial) != degree(result.polynomial):
            return None
    if context.is_denied(entry.end) or not change.differs_again() or history.explains(position, change):
        return None
    return Verdict(False, f"{render(old)} is not the same as {render(new)}")


def _check_linear(before: Entry, entry: Entry, is_said_to_follow: bool, context: Context) -> Verdict | None:
    """Checks that a linear inequality in one variable follows from the previous one; returns None to abstain.

    It abstains on different bounds at most 1 apart, which may differ only because the variable is an integer.
    """
    source = _limit(before)
    result = _limit(entry) if source else None
    if not source or not result or source.name != result.name:
        return None
    if source.is_upper == result.is_upper and abs(source.limit - result.limit) <= 1:
        return HOLDS if math.isclose(source.limit, result.limit, abs_tol=1e-9) else None
    is_solved = any(side.node and side.node.kind == "symbol" for side in before.statement.sides)
    if not is_said_to_follow or is_solved or context.is_denied(entry.end):
        return None
    return Verdict(False, f"{result.text} does not follow from {source.text}")


def check_next_inequality(history: History, position: int, context: Context) -> Verdict | None:
    """Checks a line in solving an inequality against the line before."""
    before, entry = history.entries[position - 1], history.entries[position]
    if not position or entry.is_equality or before.is_equality or before.statement.modulus:
        return None
    if (gap := context.transition(before.end, entry.start)) is None:
        return None
    is_said_to_follow = bool(REARRANGES.search(gap)) and not SOMETHING_NEW.search(gap)
    verdict = _check_linear(before, entry, is_said_to_follow, context)
    return verdict or (_check_one_side(history, position, context) if is_said_to_follow else None)


def _positive_points(facts: list[Equation], names: frozenset[str]) -> Iterator[Point]:
    for trial in range(_TRIALS // 2 if facts else _TRIALS):
        point = by_newton(facts, names, 2 * trial + 1) if facts else random_point(names, trial)
        if point and all(not isinstance(value, complex) and value > 1e-3 for value in point.values()):
            yield point


def _is_violated(bound: Equation, relation: str, point: Point) -> bool:
    left, right = approximate(bound.left, point), approximate(bound.right, point)
    if not isinstance(left, float) or not isinstance(right, float):
        return False
    return (right - left if relation in ">≥" else left - right) > 1e-4 * (abs(left) + abs(right))


def _is_in_domain(history: History, position: int, point: Point) -> bool:
    """Whether the point meets the earlier inequalities, such as `a ≥ b ≥ 1`."""
    return not any(
        _is_violated(Equation(left.node, right.node), relation, point)
        for entry in history.before(position)
        for (left, right), relation in zip(pairwise(entry.statement.sides), entry.statement.relations, strict=True)
        if relation in "<>≤≥" and left.node and right.node and left.symbols | right.symbols
    )


def check_credited_bound(history: History, position: int, context: Context) -> Verdict | None:
    """Fails an inequality that does not hold at positive values which meet the earlier equations; never passes one."""
    entry = history.entries[position]
    statement = entry.statement
    if entry.is_equality:
        return None
    index = next((at for at, relation in enumerate(statement.relations) if relation in "<>≤≥"), None)
    if index is None or not _THEOREM.search(lead := context.lead(entry.start)) or _GOAL.search(lead):
        return None
    left, right = statement.sides[index : index + 2]
    if not left.node or not right.node or left.doubtful or right.doubtful or not left.node.parts:
        return None
    bound, relation = Equation(left.node, right.node), statement.relations[index]
    if not bound.kinds <= _ALGEBRAIC or not bound.symbols or bound.has_decimals:
        return None
    if history.has_unread_condition or context.has_worded_relation:
        return None
    facts = [fact for fact in history.facts_before(position) if fact.symbols & bound.symbols][-4:]
    names = bound.symbols.union(*(fact.symbols for fact in facts))
    # A variable that is on one side only has been replaced through a constraint, which must then be known.
    unmatched = left.symbols ^ right.symbols
    if len(names) > _MAX_VARIABLES or not all(any(name in fact.symbols for fact in facts) for name in unmatched):
        return None
    if context.has_own_algebra(bound.difference, entry.start - 10, entry.end) or context.is_denied(entry.end):
        return None
    for point in _positive_points(facts, names):
        if _is_violated(bound, relation, point) and _is_in_domain(history, position, point):
            where = ", ".join(f"{name} = {point[name]:.3g}" for name in sorted(bound.symbols))
            return Verdict(False, f"{render(left.node)} {relation} {render(right.node)} is false at {where}")
    return None
