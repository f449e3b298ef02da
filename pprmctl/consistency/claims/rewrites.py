"""Checks algebraic rewrites. Sides that differ are a failure only where the text cannot mean an equation to solve."""

import re
from collections.abc import Iterator

from pprmctl.consistency.claims.arithmetic import HOLDS, Verdict
from pprmctl.consistency.claims.context import Context
from pprmctl.consistency.claims.equations import Equation
from pprmctl.consistency.claims.expressions import Node, kinds, render, walk
from pprmctl.consistency.claims.ledger import Ledger
from pprmctl.consistency.claims.polynomials import add, degree, expanded

_REWRITING = re.compile(
    r"expand|expansion|simplif|combin|factor|distribut|like terms|rewrit|multiply(?:ing)? out", re.I
)
_EQUATING = re.compile(r"equat|\bset|both sides|solv|\bif\b|\bwhen\b|such that|must|want|need|given|condition", re.I)


def _has_numeric_work(node: Node) -> bool:
    """Whether numbers are still to be combined in it, as in `(37 - 0)^2` or `x + 69 - 25`."""
    return any(part.kind in ("+", "*", "^") and sum(not p.symbols for p in part.parts) > 1 for part in walk(node))


def _is_near_miss(equation: Equation) -> bool:
    """Whether most terms agree once both sides are multiplied out, the highest among them."""
    left, right = expanded(equation.left), expanded(equation.right)
    if not left or not right or equation.polynomial is None or "/" in equation.kinds:
        return False
    wrong = add(left, right, -1)
    if not degree(wrong):
        return degree(left) > 0
    return degree(left) == degree(right) > 1 and 2 * len(wrong) <= len(left.keys() | right.keys()) + 1


def _is_meant_as_rewrite(ledger: Ledger, position: int, index: int, equation: Equation, context: Context) -> bool:
    entry = ledger.entries[position]
    sides = entry.statement.sides
    left, right = sides[index : index + 2]
    if left.symbols != right.symbols or equation.is_piecewise or "symbol" in (equation.left.kind, equation.right.kind):
        return False
    if index > 0:
        # In `A = B = C`, C restates B, unless all three are alike, as when ratios are set equal.
        first = sides[0]
        return (
            first.node is None or first.symbols != left.symbols or bool(entry.links[0] and entry.links[0].is_identity)
        )
    if len(sides) > 2 and entry.links[1] and entry.links[1].is_identity:
        return not _EQUATING.search(context.lead(entry.start)) and _is_near_miss(equation)
    lead = context.lead(entry.start)
    if _EQUATING.search(lead):
        return False
    return (
        _is_near_miss(equation)
        or (
            "sqrt" in kinds(equation.left) & kinds(equation.right)
            and _has_numeric_work(equation.left)
            and not _has_numeric_work(equation.right)
        )
        or bool(_REWRITING.search(lead) and _is_same_degree(equation))
    )


def _is_same_degree(equation: Equation) -> bool:
    left, right = expanded(equation.left), expanded(equation.right)
    return bool(left and right and degree(left) == degree(right) > 1)


def check_rewrites(ledger: Ledger, position: int, context: Context) -> Iterator[Verdict]:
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
            and _is_meant_as_rewrite(ledger, position, index, equation, context)
            and not context.is_denied(entry.end)
            and not context.has_own_algebra(equation.difference, entry.start - 10, entry.end)
            and equation.differs_again()
            and not ledger.is_taken_up(position, equation)
            and not ledger.explains(position, equation)
        ):
            yield Verdict(False, f"{render(equation.left)} is not the same as {render(equation.right)}")
