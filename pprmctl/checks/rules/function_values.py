"""Checks the values of a function against the formula that defines it."""

import re

from pprmctl.checks.algebra.equations import Equation
from pprmctl.checks.algebra.expression_trees import Call, Node, render, substituted
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict, check_equal

_DEFINES = re.compile(r"\b(?:let|define|consider)(?: the| a)?(?: function| polynomial)?$", re.IGNORECASE)


def _formula(entry: Entry, function: str) -> tuple[list[str], Node] | None:
    """The parameters and the body, if the statement reads `f(x, y) = ...`."""
    head, body = (side.node for side in entry.statement.sides[:2])
    if not isinstance(head, Call) or head.function != function or not body or not entry.is_equality:
        return None
    names = [argument.text for argument in head.arguments if argument.kind == "symbol"]
    return (names, body) if len(set(names)) == len(head.arguments) else None


def _definition(history: History, position: int, function: str, context: Context) -> tuple[list[str], Node] | None:
    """The function's formula, if it is defined once: in the problem, or with "let"."""
    found = [
        (entry, formula)
        for entry in history.before(position)
        if (formula := _formula(entry, function)) and (entry.step < 0 or _DEFINES.search(context.lead(entry.start)))
    ]
    if not found or context.has_cases or any(formula != found[0][1] for _, formula in found):
        return None
    entry, (names, body) = found[0]
    # `f(n) = n` is a condition, and a body that calls a function is a recurrence.
    is_explicit = body.parts and set(names) <= body.symbols and not any("(" in name for name in body.symbols)
    return (names, body) if is_explicit and not entry.statement.sides[1].doubtful else None


def _check_value(call: Call, right: Side, names: list[str], body: Node) -> Verdict | None:
    if not right.node or len(names) != len(call.arguments) or any(argument.symbols for argument in call.arguments):
        return None
    expected = substituted(body, dict(zip(names, call.arguments, strict=True)))
    if expected.symbols != right.symbols:
        return None
    if not expected.symbols:
        verdict = check_equal(Side(Node("+", (expected,))), right)
        return Verdict(False, f"for {call.text}, {verdict.reason}") if verdict and not verdict.holds else verdict
    equation = Equation(expected, right.node)
    if equation.is_identity is False and equation.differs_again():
        return Verdict(False, f"{call.text} is {render(expected)}, not {render(right.node)}")
    return HOLDS if equation.is_identity else None


def check_function_value(history: History, position: int, context: Context) -> Verdict | None:
    """Checks a statement that begins `f(3) = ...`; returns None to abstain."""
    entry = history.entries[position]
    left, right = entry.statement.sides[:2]
    call = left.node
    is_equated = entry.statement.relations[0] in "=≈" and not entry.statement.modulus
    if not is_equated or not isinstance(call, Call) or not right.node or right.doubtful:
        return None
    definition = _definition(history, position, call.function, context)
    if definition is None:
        return None
    names, body = definition
    verdict = _check_value(call, right, names, body)
    if verdict is None or verdict.holds:
        return verdict
    if context.is_doubted(right.node, entry.start, entry.end) or context.has_other_meaning(body, right.node):
        return None
    stated = Equation(substituted(body, dict(zip(names, call.arguments, strict=False))), right.node)
    return None if body.symbols - set(names) and stated.symbols and history.explains(position, stated) else verdict
