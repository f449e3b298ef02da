"""Checks a quantity that is worked out over several lines: `Total = 3 + 4`, and next `Total = 8` or just `= 8`."""

import re

from pprmctl.checks.algebra.equations import agree
from pprmctl.checks.algebra.expression_trees import Node, kinds, literal
from pprmctl.checks.reading.context import (
    FOLLOWS,
    FORMULA,
    MAX_GAP_CHARACTERS,
    REARRANGES,
    SOMETHING_NEW,
    WORD,
    Context,
)
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import Verdict, check_equal

_SEVERAL = re.compile(r"\b(?:roots|solutions|cases|possibilities|(?:two|possible) values)\b")
_MAX_WORDS = 5
_LISTS = re.compile(r"\b(?:and|or)\b|,\W*$|quad")


def _compare(left: Side, right: Side, context: Context, *, loose: bool = False) -> Verdict | None:
    if not left.node or not right.node or left.symbols or right.symbols or literal(left.node):
        return None
    verdict = check_equal(left, right, loose=loose)
    return None if verdict and not verdict.holds and context.has_other_meaning(left.node, right.node) else verdict


def _is_further_on(work: Node, result: Node, gap: str) -> bool:
    """Whether the result can be the work carried on. A line that is no shorter is more likely a parallel case."""
    is_fraction = work.kind == "/" and all(map(literal, work.parts))
    if (is_fraction and result.parts) or _LISTS.search(gap) or (WORD.search(gap) and not FOLLOWS.search(gap)):
        return False
    if REARRANGES.search(gap):
        return True
    return result.size < work.size - (literal(result) is None) and len(WORD.findall(gap)) <= _MAX_WORDS


def _is_another_root(history: History, position: int, origin: int) -> bool:
    """Whether a variable's new value may be a second root: after a plus-minus, or after an equation that it meets."""
    assignment, previous = history.entries[position].links[0], history.entries[origin].overall
    if not assignment or not previous or "±" in previous.kinds:
        return False
    facts = [fact for fact in history.facts_before(origin)[:8] if fact.symbols == assignment.symbols]
    return any("±" in fact.kinds or (not fact.definition and agree(fact, assignment)) for fact in facts)


def _check(before: Entry, entry: Entry, gap: str, context: Context, *, is_next: bool) -> Verdict | None:
    subject, result = entry.statement.sides[:2]
    quantity, *between, work = before.statement.sides
    if not subject.node and not subject.name and context.text[entry.start : entry.start + 2].lstrip("&")[:1] == "=":
        return _compare(work, result, context) if is_next else None
    is_reversed = bool(work.symbols and not quantity.symbols)
    if (between or not is_next) and (is_reversed or (subject.node and subject.node.parts)):
        return None
    if is_reversed:
        quantity, work = work, quantity
    if not ((subject.name and subject.name == quantity.name) or (subject.symbols and subject.node == quantity.node)):
        return None
    verdict = _compare(work, result, context, loose="≈" in entry.statement.relations)
    if verdict is None or verdict.holds or is_reversed or not work.node or not result.node:
        return verdict
    is_listed = not between and "±" not in kinds(work.node) and _SEVERAL.search(context.lead(before.start))
    return verdict if not is_listed and _is_further_on(work.node, result.node, gap) else None


def check_worked_value(history: History, position: int, context: Context) -> Verdict | None:
    """Checks the statement at `position` against the last working of the same quantity; returns None to abstain."""
    entry = history.entries[position]
    if not position or not entry.is_equality or history.entries[position - 1].statement.modulus:
        return None
    for origin in dict.fromkeys((position - 1, history.source_of(position))):
        before = history.entries[origin]
        gap = context.text[before.end : min(entry.start, before.end + MAX_GAP_CHARACTERS + 1)]
        is_next = origin == position - 1
        if not before.is_equality or len(gap) > MAX_GAP_CHARACTERS or (is_next and FORMULA.search(gap)):
            continue
        if verdict := _check(before, entry, gap, context, is_next=is_next):
            is_excused = not verdict.holds and (
                SOMETHING_NEW.search(gap) or context.is_denied(entry.end) or _is_another_root(history, position, origin)
            )
            return None if is_excused else verdict
    return None
