"""Checks congruences: between whole numbers, and from line to line in solving for one unknown."""

import re

from pprmctl.checks.algebra.equations import Equation
from pprmctl.checks.algebra.expression_trees import AbstainError, Node, literal, render
from pprmctl.checks.algebra.numeric_values import as_integer, evaluate, residue
from pprmctl.checks.algebra.work_limit import spend
from pprmctl.checks.reading.context import FOLLOWS, SOMETHING_NEW, Context
from pprmctl.checks.reading.history import History
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict

_LARGEST_MODULUS = 10**18
_LARGEST_SOLVED_MODULUS = 2000
_MODULUS = re.compile(r"\\[pb]?mod|\bmod\w*")


def check_congruent(left: Side, right: Side, modulus_node: Node) -> Verdict | None:
    """Checks that two sides are congruent modulo the value of `modulus_node`; returns None to abstain."""
    if left.node is None or right.node is None:
        return None
    try:
        modulus = as_integer(evaluate(modulus_node))
        if not 1 < modulus < _LARGEST_MODULUS:
            return None
        first, second = residue(left.node, modulus), residue(right.node, modulus)
    except AbstainError:
        return None
    if first == second:
        return HOLDS
    if left.doubtful or right.doubtful:
        return None
    return Verdict(False, f"{render(left.node)} is {first} modulo {modulus}, not {render(right.node)}")


def _solutions(equation: Equation, modulus: int) -> set[int] | None:
    """The residues that meet a congruence between polynomials with whole coefficients."""
    terms = equation.polynomial
    if not terms or not equation.kinds <= {"number", "symbol", "+", "*", "^", "negative"}:
        return None
    if any(
        set(monomial) - equation.symbols or value.real % 1 or abs(value) > 1e15 for monomial, value in terms.items()
    ):
        return None
    spend(4 * modulus * len(terms))
    powers = [(len(monomial), int(value.real)) for monomial, value in terms.items()]
    return {x for x in range(modulus) if sum(value * x**power for power, value in powers) % modulus == 0}


def check_next_congruence(history: History, position: int, context: Context) -> Verdict | None:
    """Checks that a congruence keeps a solution of the previous one, or that `r = 17 mod 5` is worked out rightly."""
    before, entry = history.entries[position - 1], history.entries[position]
    first, second = before.statement, entry.statement
    if not position or not first.modulus or not {*first.relations, *second.relations} <= {"=", "≡"}:
        return None
    if (gap := context.transition(before.end, entry.start)) is None:
        return None
    sides = first.sides[0], first.sides[-1], *second.sides[:2]
    nodes = [side.node for side in sides if side.node and not side.doubtful]
    if len(nodes) < len(sides) or not first.modulus.text.isdigit() or len(first.modulus.text) > 9:
        return None
    source, result, modulus = Equation(*nodes[:2]), Equation(*nodes[2:]), int(first.modulus.text)
    if source.symbols != result.symbols or len(source.symbols) != 1 or context.is_called_false(entry.end):
        return None
    if not second.modulus:
        is_worked_out = first.relations == ["="] and source.left == result.left and source.left.kind == "symbol"
        return check_congruent(sides[1], sides[3], first.modulus) if is_worked_out and literal(result.right) else None
    if second.modulus != first.modulus or not 1 < modulus <= _LARGEST_SOLVED_MODULUS:
        return None
    old, new = _solutions(source, modulus), _solutions(result, modulus)
    if not old or new is None:
        return None
    if old & new:
        return HOLDS
    is_said_to_follow = FOLLOWS.search(gap) and not SOMETHING_NEW.search(_MODULUS.sub("", gap))
    if not is_said_to_follow or (source.definition and literal(source.definition[1])):
        return None
    texts = (f"{render(equation.left)} ≡ {render(equation.right)}" for equation in (result, source))
    return Verdict(False, f"{' does not follow from '.join(texts)} modulo {modulus}")
