"""Checks values that are said to solve earlier equations: a system, or a polynomial equation."""

import re
from itertools import pairwise

from pprmctl.checks.algebra.equations import Equation, Point
from pprmctl.checks.algebra.expression_trees import Node, kinds, render
from pprmctl.checks.algebra.numeric_values import approximate, close
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import History
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict

_SOLVES = re.compile(r"\b[Ss]olv(?:e|ing) (?:this|these|the) [^.=]{0,30}(?:system|equations)[^.=]{0,80}$")
_JOINS = re.compile(r"(?:\W|quad|text|and|or)*+")
_ROOTS = re.compile(
    r"\b(?:(?:roots|solutions)(?: (?:of|to) (?:this|the)[a-z ]{0,25})? are|(?:two|three) (?:roots|solutions)"
    r"|[Ss]olving[a-z ,-]{0,50}(?:gives|get|yields|find|obtain)|[Tt]his gives|So,?|Thus,?|Therefore,?)(?: us| that)?:?$"
)
_IS_ROOT = re.compile(r"\W{0,5}is (?:indeed )?a (?:root|solution)\b")
_REACH_CHARACTERS = 700
_LOOKBACK = 10
_MAX_UNKNOWNS = 4


def _check_system(history: History, position: int, context: Context) -> Verdict | None:
    """At the last of several values in a row, puts them all into the equations just before."""
    earlier = history.before(position + 1)
    values = {}
    for entry, previous in pairwise(earlier[: _MAX_UNKNOWNS + 1]):
        if not entry.assignment or entry.assignment[0] in values or "." in render(entry.assignment[1]):
            return None
        values[entry.assignment[0]] = entry.assignment[1]
        if not _JOINS.fullmatch(context.text, previous.end, entry.start):
            break
    else:
        return None
    if len(values) < 2 or not _SOLVES.search(context.lead(entry.start)):
        return None
    system = [entry.overall for entry in earlier[len(values) : 2 * len(values)]]
    point: Point = {name: value for name, node in values.items() if (value := approximate(node, {})) is not None}
    for equation in system:
        if not equation or equation.is_piecewise or equation.has_decimals or not equation.symbols <= point.keys():
            return None
    for equation in filter(None, system):
        if equation.holds_near(point, min(equation.symbols), 1e-6) is False:
            found = " and ".join(f"{name} = {render(values[name])}" for name in sorted(equation.symbols))
            return Verdict(False, f"{equation} does not hold at {found}")
    return HOLDS


def _condition(history: History, position: int, name: str) -> Equation | None:
    """The polynomial equation in this variable alone that was stated last, if nothing else about it came since."""
    entry = history.entries[position]
    for other in history.before(position)[:_LOOKBACK]:
        if other.step >= 0 and entry.start - other.end > _REACH_CHARACTERS:
            break
        sides = other.statement.sides
        if not all(side.node for side in sides) or not other.is_equality:
            break
        fact = other.overall
        if not fact or name not in fact.symbols or fact.is_identity or other.assignment or "±" in fact.kinds:
            continue
        is_plain = not (fact.definition or fact.has_decimals or any(side.doubtful or side.units for side in sides))
        return fact if is_plain and fact.symbols == {name} and fact.solve(name, {}) else None
    return None


def _is_said_to_be_root(history: History, position: int, value: Node, context: Context) -> bool:
    entry = history.entries[position]
    if (value.kind == "/" and "±" in kinds(value)) or _IS_ROOT.match(context.text, entry.end):
        return True
    # In "the roots are x = 1 and x = 2", the second value shares the words of the first.
    for previous in reversed(history.entries[max(0, position - _MAX_UNKNOWNS) : position]):
        is_same = previous.statement.sides[0].node == entry.statement.sides[0].node
        if not is_same or not previous.assignment or not _JOINS.fullmatch(context.text, previous.end, entry.start):
            break
        entry = previous
    return bool(_ROOTS.search(context.lead(entry.start)[-80:]))


def _check_root(history: History, position: int, stated: Equation, context: Context) -> Verdict | None:
    name = stated.left.text
    is_root = _is_said_to_be_root(history, position, stated.right, context)
    condition = _condition(history, position, name) if is_root else None
    if not condition or stated.has_decimals:
        return None
    claimed = [value for reading in stated.readings if (value := approximate(stated.right, {}, reading)) is not None]
    roots = condition.solve(name, {}) or []
    if not claimed or len(roots) < 2 or stated.is_piecewise:
        return None
    if any(close(value, root, 1e-4) for value in claimed for root in roots):
        return HOLDS
    end = history.entries[position].end
    if history.explains(position, stated, condition) or context.has_own_algebra(stated.right, 0, end):
        return None
    return Verdict(False, f"{stated} does not solve {condition}")


def check_stated_solution(history: History, position: int, context: Context) -> Verdict | None:
    """Checks the value that the statement at `position` gives a variable; returns None to abstain."""
    entry = history.entries[position]
    head, *sides = entry.statement.sides
    if not entry.assignment or not head.node or "≈" in entry.statement.relations:
        return None
    first = next(side for side in sides if side.node and not side.symbols)
    verdict = _check_system(history, position, context) if context.uses("system", "equations") else None
    if verdict is None and first.node and not first.doubtful:
        verdict = _check_root(history, position, Equation(head.node, first.node), context)
    return None if verdict and not verdict.holds and context.is_called_false(entry.end) else verdict
