"""Checks values carried from earlier: variables that were solved for, and functions that were defined."""

import re
from collections.abc import Iterator

from pprmctl.signals.checks.claims.approximation import approximate
from pprmctl.signals.checks.claims.arithmetic import HOLDS, Verdict, check_equal
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.exact_values import close, describe
from pprmctl.signals.checks.claims.expressions import Node, number, render, substituted
from pprmctl.signals.checks.claims.ledger import Entry, Ledger
from pprmctl.signals.checks.claims.sides import Side

_CALL = re.compile(r"([A-Za-z])\((-?)([0-9]{1,9}|[a-z])\)")
_LOOKBACK_STATEMENTS = 12


def _last_value(ledger: Ledger, position: int, name: str) -> tuple[Entry, Node] | None:
    for entry in reversed(ledger.entries[max(0, position - _LOOKBACK_STATEMENTS) : position]):
        if entry.assignment and entry.assignment[0] == name:
            return entry, entry.assignment[1]
    return None


def _is_substitution(general: Node, particular: Node) -> bool:
    """Whether the second is the first with numbers in place of its variables."""
    if general.kind == "symbol":
        return not particular.symbols
    if general.kind != particular.kind or general.text != particular.text:
        return False
    return len(general.parts) == len(particular.parts) and all(map(_is_substitution, general.parts, particular.parts))


def _check_variables(ledger: Ledger, position: int, left: Side, right: Side, context: Context) -> Verdict | None:
    if not left.node or not right.node or not left.node.parts or not left.symbols <= ledger.assigned:
        return None
    known = {name: found for name in sorted(left.symbols) if (found := _last_value(ledger, position, name))}
    if len(known) < len(left.symbols):
        return None
    filled = substituted(left.node, {name: value for name, (_, value) in known.items()})
    first, second = approximate(filled, {}), approximate(right.node, {})
    if first is None or second is None:
        return None
    if close(first, second):
        return HOLDS
    entry, since = ledger.entries[position], min(source.start for source, _ in known.values())
    if (
        not _is_substitution(left.node, right.node)
        or close(first, second, 0.01)
        or context.opens_case(since, entry.end)
    ):
        return None
    verdict = check_equal(Side(filled, left.doubtful, left.units), right)
    if verdict is None or verdict.holds:
        return verdict
    values = " and ".join(f"{name} = {render(value)}" for name, (_, value) in known.items())
    return Verdict(False, f"with {values}, {render(left.node)} is {describe(first)}, not {describe(second)}")


def _check_call(ledger: Ledger, left: Side, right: Side) -> Verdict | None:
    """`f(3) = 10`, where the problem gives exactly one formula for `f(x)`."""
    call = _CALL.fullmatch(left.node.text) if left.node else None
    if not call or not call[3].isdigit() or not right.node or right.symbols:
        return None
    formulas = {
        (general[3], fact.right)
        for fact in ledger.given
        if (general := _CALL.fullmatch(fact.left.text)) and general[1] == call[1] and not general[3].isdigit()
    }
    if len(formulas) != 1:
        return None
    variable, formula = formulas.pop()
    if formula.symbols != {variable} or not formula.parts:  # `f(n) = n` is a condition
        return None
    argument = Node("negative", (number(call[3]),)) if call[2] else number(call[3])
    verdict = check_equal(Side(Node("+", (substituted(formula, {variable: argument}),))), right)
    if verdict is None or verdict.holds:
        return verdict
    return Verdict(False, f"for {call[0]}, {verdict.reason}")


def check_carried(ledger: Ledger, position: int, context: Context) -> Iterator[Verdict]:
    """Checks the statement at `position` against earlier variable values and the problem's function definitions."""
    entry = ledger.entries[position]
    if not entry.is_equality:
        return
    sides = entry.statement.sides
    for index, link in enumerate(entry.links):
        if link is None or sides[index + 1].symbols:
            continue
        left, right = sides[index : index + 2]
        verdict = _check_variables(ledger, position, left, right, context)
        if verdict is None and left.node and left.node.text.endswith(")") and not context.has_cases:
            verdict = _check_call(ledger, left, right)
        if verdict and (verdict.holds or not (context.is_denied(entry.end) or context.is_supposed(entry.start))):
            yield verdict
