"""Where steps give one quantity different values, finds the fewest steps that explain it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pprmctl.consistency.claims.context import Context
from pprmctl.consistency.claims.evaluation import Value, approximate, close, describe
from pprmctl.consistency.claims.ledger import Entry, Ledger

_MOST_MENTIONS = 40
# After these a name may rightly take another value.
_NEW_CASE = re.compile(
    r"\b(?:if|when|cases?|let|suppose|assum\w*|try\w*|test\w*|check\w*|or|either|similarly|other|another|next|new|after"
    r"|round\w*|integer|whole|convert\w*|roots?|solutions|values|second|for|each|both(?! sides)|again|now|then|plug\w*|substitut\w*|set\w*|cho[os]\w*|tak\w*|put\w*|consider\w*|at|with)\b|\\pm|±",
    re.IGNORECASE,
)


class _Mention(NamedTuple):
    entry: Entry
    value: Value
    units: tuple[str, ...]


def _mentions(ledger: Ledger) -> Iterator[tuple[str, list[_Mention]]]:
    """Each variable that is given a value in several steps, with those values."""
    assignments = defaultdict(list)
    for entry in ledger.entries:
        first, last = entry.statement.sides[0], entry.statement.sides[-1]
        is_plain = not (first.units or last.doubtful or last.symbols)
        if first.node and first.node.kind == "symbol" and last.node and is_plain and entry.is_equality:
            assignments[first.node.text].append((entry, last.node, last.units))
    for name, found in assignments.items():
        if found[0][0].step != found[-1][0].step:
            valued = ((entry, approximate(node, {}), units) for entry, node, units in found[:_MOST_MENTIONS])
            if mentions := [_Mention(entry, value, units) for entry, value, units in valued if value is not None]:
                yield name, mentions


def _runs(mentions: list[_Mention], context: Context) -> Iterator[list[_Mention]]:
    """The stretches over which the quantity should keep its value."""
    run = [mentions[0]]
    for mention in mentions[1:]:
        before = run[-1]
        same = close(before.value, mention.value, 0.01)
        if not same and (
            before.entry.step == mention.entry.step
            or before.units != mention.units
            or _NEW_CASE.search(context.text, max(0, before.entry.start - 120), mention.entry.end + 12)
            or context.is_denied(before.entry.end)
            or context.is_denied(mention.entry.end)
        ):
            yield run
            run = []
        run.append(mention)
    yield run


def find_conflicts(ledger: Ledger, context: Context) -> Iterator[tuple[int, str]]:
    """Steps and reasons. The value that the most steps give stands, or of equals the earliest."""
    for name, mentions in _mentions(ledger):
        for run in _runs(mentions, context):
            backing = [{other.entry.step for other in run if close(one.value, other.value, 0.01)} for one in run]
            standing = run[max(range(len(run)), key=lambda index: (len(backing[index]), -index))]
            for mention in run:
                if not close(mention.value, standing.value, 0.01):
                    here, there = describe(mention.value), describe(standing.value)
                    yield mention.entry.step, f"{name} is {here} here, but {there} in another step"
