"""Checks values carried from earlier: the variables that were solved for, or set for a trial."""

import re
from itertools import pairwise

from pprmctl.checks.algebra.equations import Equation, agree
from pprmctl.checks.algebra.expression_trees import Node, literal, render, substituted
from pprmctl.checks.algebra.numeric_values import approximate, close, describe
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict, check_equal, overall_verdict

_SETS = re.compile(r"\b(?:for|if|when|at|substitut\w+|plug\w*(?: in)?|try|test(?:ing)?)$", re.IGNORECASE)
_OTHERWISE = re.compile(
    r"\b(?:or|but|not|need|must|want|require\w*|equation|condition|mod\w*|for|if|when)\b|, ?-?[0-9]|\.\s"
)
_TRIAL_CHARACTERS = 140
_LOOKBACK_STATEMENTS = 12


def _last_value(history: History, position: int, name: str) -> tuple[Entry, Node] | None:
    for entry in reversed(history.entries[max(0, position - _LOOKBACK_STATEMENTS) : position]):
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


def _is_trial(history: History, position: int, left: Node, right: Node, since: int, context: Context) -> bool:
    """Whether an expression is being worked out at values that were just set, as in `for n = 3, n^2 + 1 = 10`."""
    entry = history.entries[position]
    if entry.start - since > _TRIAL_CHARACTERS or not _SETS.search(context.lead(since)):
        return False
    between = history.entries[history.position_at(since) : position]
    if not all(other.assignment and len(other.statement.sides) == 2 for other in between):
        return False
    if len({other.assignment[0] for other in between if other.assignment}) < len(between):
        return False
    if _OTHERWISE.search(context.text, between[0].end if between else since, entry.start):
        return False
    # An equation from before the trial is a condition that the values are tested against.
    condition = Equation(left, right)
    return literal(right) != "0" and not any(
        fact.symbols == condition.symbols and agree(fact, condition) for fact in history.facts_before(position)
    )


def _check_variables(history: History, position: int, left: Side, right: Side, context: Context) -> Verdict | None:
    if not left.node or not right.node or not left.node.parts or not left.symbols <= history.assigned:
        return None
    known = {name: found for name in sorted(left.symbols) if (found := _last_value(history, position, name))}
    if len(known) < len(left.symbols):
        return None
    filled = substituted(left.node, {name: value for name, (_, value) in known.items()})
    first, second = approximate(filled, {}), approximate(right.node, {})
    if first is None or second is None:
        return None
    if close(first, second):
        return HOLDS
    entry, since = history.entries[position], min(source.start for source, _ in known.values())
    if close(first, second, 0.01):
        return None
    is_copied = _is_substitution(left.node, right.node) and not context.opens_case(since, entry.end)
    if not is_copied and not _is_trial(history, position, left.node, right.node, since, context):
        return None
    verdict = check_equal(Side(filled, left.doubtful, left.units), right)
    if verdict is None or verdict.holds:
        return verdict
    if context.is_doubted(right.node, entry.start, entry.end):
        return None
    values = " and ".join(f"{name} = {render(value)}" for name, (_, value) in known.items())
    return Verdict(False, f"with {values}, {render(left.node)} is {describe(first)}, not {describe(second)}")


def check_carried_values(history: History, position: int, context: Context) -> Verdict | None:
    """Checks a statement against the values that its variables were given earlier."""
    entry = history.entries[position]
    if not entry.is_equality:
        return None
    return overall_verdict(
        _check_variables(history, position, left, right, context)
        for left, right in pairwise(entry.statement.sides)
        if left.symbols and not right.symbols
    )
