"""Checks algebraic rewrites. Sides that differ are a failure only where the text cannot mean an equation to solve."""

import re
from collections.abc import Iterator

from pprmctl.signals.checks.claims.arithmetic import HOLDS, Verdict
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.equations import Equation
from pprmctl.signals.checks.claims.expressions import Node, render, walk
from pprmctl.signals.checks.claims.ledger import Entry, Ledger
from pprmctl.signals.checks.claims.polynomials import degree, expanded

_REWRITING = re.compile(
    r"expand|expansion|simplif|combin|factor|distribut|like terms|rewrit|multiply(?:ing)? out", re.I
)
_EQUATING = re.compile(r"equat|\bset|both sides|solv|\bif\b|\bwhen\b|such that|must|want|need|given|condition", re.I)


def _has_numeric_work(node: Node) -> bool:
    """Whether numbers are still to be combined in it, as in `(37 - 0)^2` or `x + 69 - 25`."""
    return any(part.kind in ("+", "*", "^") and sum(not p.symbols for p in part.parts) > 1 for part in walk(node))


def _is_near_miss(equation: Equation, *, said_to_rewrite: bool) -> bool:
    """Whether the sides look alike once multiplied out: the same degree, and most terms the same."""
    if equation.left.kind == equation.right.kind == "sqrt":
        return _has_numeric_work(equation.left) and not _has_numeric_work(equation.right)
    left, right = expanded(equation.left), expanded(equation.right)
    if not left or not right or not degree(left) == degree(right) > 0:
        return False
    if said_to_rewrite and degree(left) > 1:
        return True
    if not equation.polynomial or "/" in equation.kinds:
        return False
    wrong = equation.polynomial
    return not degree(wrong) or (degree(left) > 1 and 2 * len(wrong) <= len(left.keys() | right.keys()) + 1)


def _is_meant_as_rewrite(entry: Entry, index: int, equation: Equation, context: Context) -> bool:
    names = equation.left.symbols
    if (
        names != equation.right.symbols
        or equation.is_piecewise
        or "symbol" in (equation.left.kind, equation.right.kind)
    ):
        return False
    if index > 0:
        # In `A = B = C`, C restates B, unless all three are alike, as when ratios are set equal.
        return entry.statement.sides[0].symbols != names or bool(entry.links[0] and entry.links[0].is_identity)
    lead = context.lead(entry.start)
    return not _EQUATING.search(lead) and _is_near_miss(equation, said_to_rewrite=bool(_REWRITING.search(lead)))


def check_rewrites(ledger: Ledger, position: int, context: Context) -> Iterator[Verdict]:
    """Yields verdicts on whether the algebraic rewrites in the statement at `position` are identities."""
    entry = ledger.entries[position]
    statement = entry.statement
    for index, equation in enumerate(entry.links):
        if equation is None or statement.modulus or equation.left == equation.right:
            continue
        if equation.is_identity:
            yield HOLDS
        elif (
            equation.is_identity is False
            and statement.relations[index] == "="
            and not any(side.doubtful or side.units for side in statement.sides[index : index + 2])
            and _is_meant_as_rewrite(entry, index, equation, context)
            and not context.is_denied(entry.end)
            and not context.has_own_algebra(equation.difference, entry.start - 10, entry.end)
            and equation.differs_again()
            and not ledger.is_taken_up(position, equation)
            and not ledger.explains(position, equation)
        ):
            yield Verdict(False, f"{render(equation.left)} is not the same as {render(equation.right)}")
