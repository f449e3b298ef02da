"""Checks congruences between whole numbers, including powers too large to write out."""

from fractions import Fraction

from pprmctl.signals.checks.claims.arithmetic import HOLDS, Verdict
from pprmctl.signals.checks.claims.budget import spend
from pprmctl.signals.checks.claims.exact_values import evaluate, whole
from pprmctl.signals.checks.claims.expressions import AbstainError, Node, render
from pprmctl.signals.checks.claims.sides import Side

_LARGEST_MODULUS = 10**18


def residue(node: Node, modulus: int) -> int:
    """Returns the expression's value modulo `modulus`; raises `AbstainError` if it has none."""
    try:
        match node.kind:
            case "+":
                return sum(residue(part, modulus) for part in node.parts) % modulus
            case "negative":
                return -residue(node.parts[0], modulus) % modulus
            case "*":
                product = 1
                for part in node.parts:
                    product = product * residue(part, modulus) % modulus
                return product
            case "^":
                spend(200)
                return pow(residue(node.parts[0], modulus), whole(evaluate(node.parts[1])), modulus)
        value = evaluate(node)
        if not isinstance(value, Fraction) or "." in node.text:
            raise AbstainError
        return value.numerator * pow(value.denominator, -1, modulus) % modulus
    except ValueError as error:  # no inverse
        raise AbstainError from error


def check_congruent(left: Side, right: Side, modulus_node: Node) -> Verdict | None:
    """Checks that two sides are congruent modulo the value of `modulus_node`; returns None to abstain."""
    if left.node is None or right.node is None:
        return None
    try:
        modulus = whole(evaluate(modulus_node))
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
