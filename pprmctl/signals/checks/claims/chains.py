"""Checks each link of one statement on its own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from pprmctl.signals.checks.claims.arithmetic import Verdict, check_equal, check_order
from pprmctl.signals.checks.claims.congruences import check_congruent
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.ledger import Entry
from pprmctl.signals.checks.claims.sides import Side


def _check_relation(entry: Entry, index: int, left: Side, right: Side, context: Context) -> Verdict | None:
    statement = entry.statement
    relation = statement.relations[index]
    if left.node is None or right.node is None or left.symbols or right.symbols:
        return None
    if relation in "<>≤≥≠":
        return None if context.is_supposed(entry.start) else check_order(left, relation, right)
    if statement.modulus:
        return check_congruent(left, right, statement.modulus)
    if left.node.kind == "mod":
        return check_congruent(Side(left.node.parts[0], left.doubtful), right, left.node.parts[1])
    if relation == "≡":
        return None
    verdict = check_equal(left, right, loose=relation == "≈", may_run_on=index + 1 < len(statement.relations))
    return None if verdict and not verdict.holds and context.has_other_meaning(left.node, right.node) else verdict


def _components(left: Side, right: Side) -> list[tuple[Side, Side]]:
    """Two points are equal coordinate by coordinate."""
    if not (left.node and right.node and left.node.kind == right.node.kind == "tuple"):
        return [(left, right)]
    pairs = zip(left.node.parts, right.node.parts, strict=False)
    return [(replace(left, node=one), replace(right, node=other)) for one, other in pairs]


def check_chain(entry: Entry, context: Context) -> Iterator[Verdict]:
    """Yields a verdict for each checkable numeric relation in a statement such as `2 + 3 = 5 < 6`."""
    for index, sides in enumerate(pairwise(entry.statement.sides)):
        for left, right in _components(*sides):
            verdict = _check_relation(entry, index, left, right, context)
            if verdict and (verdict.holds or not context.is_denied(entry.end)):
                yield verdict
