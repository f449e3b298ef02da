"""Checks the calculations within one statement, link by link, and those with vectors coordinate by coordinate."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

from pprmctl.checks.algebra.expression_trees import Node, kinds, literal
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict, check_equal, check_order, overall_verdict
from pprmctl.checks.rules.congruences import check_congruent

_AFFIRMS = re.compile(
    r"(?:\W|quad|text){0,20}(?:(?:which|this) (?:is )?|is )?(?:true|holds|satisfied|valid|checkmark)\b(?! *\?| only)",
    re.I,
)
_TESTS = re.compile(r"\b(?:if|whether|check\w*|test\w*|plug\w*|substitut\w*)\b", re.IGNORECASE)
_QUESTION = re.compile(r"[ $\\)\]}]*\?")


def _has_vector(node: Node) -> bool:
    """Returns whether the expression is built from points or vectors."""
    return node.kind == "tuple" or (node.kind in ("+", "*", "/", "negative") and any(map(_has_vector, node.parts)))


def _vector_product(one: list[Node], other: list[Node], *, is_vector: bool) -> list[Node] | None:
    if len(one) != len(other):
        return None
    if not is_vector:
        return [Node("+", tuple(Node("*", pair) for pair in zip(one, other, strict=True)))]
    if len(one) != 3:
        return None
    pairs = ((Node("*", (one[a], other[b])), Node("*", (one[b], other[a]))) for a, b in ((1, 2), (2, 0), (0, 1)))
    return [Node("+", (first, Node("negative", (second,)))) for first, second in pairs]


def _vector_coordinates(node: Node, *, is_vector: bool) -> list[Node] | None:
    if node.kind == "tuple":
        return list(node.parts)
    vectors = {at: _vector_coordinates(part, is_vector=True) for at, part in enumerate(node.parts) if _has_vector(part)}
    found = [vector for vector in vectors.values() if vector]
    if not found or len(found) < len(vectors) or (node.kind == "/" and 1 in vectors):
        return None
    if node.kind == "+":
        is_sum = len(found) == len(node.parts) and len({len(vector) for vector in found}) == 1
        return [Node("+", terms) for terms in zip(*found, strict=True)] if is_sum else None
    if len(found) > 1:
        return _vector_product(*found, is_vector=is_vector) if len(found) == len(node.parts) == 2 else None
    at = min(vectors)
    return [Node(node.kind, (*node.parts[:at], part, *node.parts[at + 1 :])) for part in found[0]]


def _coordinates(node: Node, *, is_vector: bool) -> list[Node] | None:
    """Returns an expression for each coordinate, or just one for a number; None if it cannot be worked out.

    The parser reads a dot and a cross alike, so `is_vector` says which a product of two vectors is.
    """
    return _vector_coordinates(node, is_vector=is_vector) if _has_vector(node) else [node]


def _is_only_tested(entry: Entry, index: int, context: Context) -> bool:
    """Whether an equality may be a condition that is being tested, and not a calculation."""
    sides = entry.statement.sides
    left, right = sides[index].node, sides[index + 1].node
    if not left or not right or _AFFIRMS.match(context.text, entry.end):
        return False
    digits = literal(right)
    if len(sides) == 2 and _QUESTION.match(context.text, entry.end):
        return True
    if len(sides) == 2 and digits is None and left.kind != right.kind and _TESTS.search(context.lead(entry.start)):
        return True
    if not context.is_denied(entry.end):
        return False
    if left.size <= right.size or context.is_called_false(entry.end):
        return True
    # A trial is rejected here. Its calculation stands, unless the right side is the value that was hoped for.
    if digits is None:
        return entry.statement.relations[index + 1 : index + 2] != ["="] or left.kind != right.kind
    return context.mentions(digits, entry.start) or digits in ("0", "1")


def _holds_with_minus(entry: Entry, left: Side, right: Side, context: Context) -> bool:
    """Whether the hyphen that was read as a bullet is a minus sign."""
    if left is not entry.statement.sides[0] or not left.node or not context.text.endswith("- ", 0, entry.start):
        return False
    first, *rest = left.node.parts if left.node.kind == "+" else (left.node,)
    return check_equal(replace(left, node=Node("+", (Node("negative", (first,)), *rest))), right) == HOLDS


def _check_calculation(entry: Entry, index: int, left: Side, right: Side, context: Context) -> Verdict | None:
    relations = entry.statement.relations
    check = partial(check_equal, left, right, loose=relations[index] == "≈", may_run_on=index + 1 < len(relations))
    verdict = check(may_be_whole=False)
    if verdict is None or verdict.holds or not left.node or not right.node:
        return verdict
    if context.has_other_meaning(left.node, right.node) or _holds_with_minus(entry, left, right, context):
        return None
    roots = (side for side in entry.statement.sides[:index] if side.node and "±" in kinds(side.node))
    if any(check_equal(side, right) == HOLDS for side in roots):  # the other root of a plus-minus
        return None
    is_exact = not right.units and context.is_in_latex(entry.start) and not context.may_round(entry.start, entry.end)
    return verdict if is_exact else check(may_be_whole=True)


def _check_relation(entry: Entry, index: int, left: Side, right: Side, context: Context) -> Verdict | None:
    statement = entry.statement
    relation = statement.relations[index]
    if left.node is None or right.node is None or left.symbols or right.symbols:
        return None
    if relation in "<>≤≥≠":
        verdict = check_order(left, relation, right)
        if verdict and not verdict.holds:
            return None if context.is_called_false(entry.end) else verdict
        return None if context.is_supposed(entry.start) else verdict
    if statement.modulus:
        verdict = check_congruent(left, right, statement.modulus)
    elif left.node.kind == "mod":
        verdict = check_congruent(Side(left.node.parts[0], left.doubtful), right, left.node.parts[1])
    else:
        verdict = None if relation == "≡" else _check_calculation(entry, index, left, right, context)
    return None if verdict and not verdict.holds and _is_only_tested(entry, index, context) else verdict


def _components(left: Side, right: Side) -> list[tuple[Side, Side]]:
    """Two points or vectors are equal coordinate by coordinate."""
    if not left.node or not right.node or left.symbols or right.symbols or not _has_vector(left.node):
        return [(left, right)]
    firsts = _coordinates(left.node, is_vector=right.node.kind == "tuple")
    seconds = _coordinates(right.node, is_vector=True) if firsts else None
    if not firsts or not seconds or len(firsts) != len(seconds):
        return [(left, right)]
    pairs = zip(firsts, seconds, strict=True)
    return [(replace(left, node=one), replace(right, node=other)) for one, other in pairs]


def check_calculations(history: History, position: int, context: Context) -> Verdict | None:
    """Checks each numeric relation in a statement such as `2 + 3 = 5 < 6`."""
    entry = history.entries[position]
    return overall_verdict(
        _check_relation(entry, index, left, right, context)
        for index, sides in enumerate(pairwise(entry.statement.sides))
        for left, right in _components(*sides)
    )
