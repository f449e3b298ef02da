"""Checks each link of one statement on its own."""

from collections.abc import Iterator

from pprmctl.consistency.claims.arithmetic import Verdict, check_equal, check_order
from pprmctl.consistency.claims.congruences import check_congruent
from pprmctl.consistency.claims.context import Context
from pprmctl.consistency.claims.sides import Side
from pprmctl.consistency.claims.statements import Statement


def _link(statement: Statement, index: int, context: Context, offset: int) -> Verdict | None:
    left, right = statement.sides[index : index + 2]
    relation = statement.relations[index]
    if left.node is None or right.node is None or left.symbols or right.symbols:
        return None
    if relation in "<>≤≥≠":
        return None if context.is_supposed(offset + statement.start) else check_order(left, relation, right)
    if statement.modulus:
        return check_congruent(left, right, statement.modulus)
    if left.node.kind == "mod":
        return check_congruent(Side(left.node.parts[0], left.doubtful), right, left.node.parts[1])
    if relation == "≡":
        return None
    verdict = check_equal(left, right, loose=relation == "≈", may_run_on=index + 1 < len(statement.relations))
    return None if verdict and not verdict.holds and context.has_other_meaning(left.node, right.node) else verdict


def check_chain(statement: Statement, context: Context, offset: int) -> Iterator[Verdict]:
    """`offset` is where the statement's step begins in the context."""
    for index in range(len(statement.relations)):
        if verdict := _link(statement, index, context, offset):
            if verdict.holds or not context.is_denied(offset + statement.end):
                yield verdict
