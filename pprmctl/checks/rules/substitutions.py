"""Checks an equation that is said to come from substituting into an earlier one, or from adding two."""

import re
from collections.abc import Iterator
from itertools import combinations

from pprmctl.checks.algebra.equations import Equation, agree, are_rearranged
from pprmctl.checks.algebra.expression_trees import Node, render, substituted
from pprmctl.checks.algebra.polynomials import degree, resemblance
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict

_SUBSTITUTES = re.compile(r"[Ss]ubstitut|[Pp]lug")
_ELIMINATES = re.compile(r"\b(?:add|subtract)(?:ing)?\b[^.=]{0,50}\bequations?\b", re.IGNORECASE)
_RESULT_FOLLOWS = re.compile(r"(?:\b(?:get|gives(?: us)?|yields|obtain|have|find|becomes)\b:?|:)[\s\\\[($&]*$")
_SOMETHING_ELSE = re.compile(r"formula|identity|derivative|theorem|mod|coefficient|inequalit|similarly|approx", re.I)
_REACH_CHARACTERS = 260
_MAX_CANDIDATES = 20


def _lead(history: History, position: int, context: Context) -> tuple[int, str]:
    """Where the words that introduce a statement begin, and those words, which go back to the last display."""
    entry = history.entries[position]
    start = max(context.offsets[max(0, entry.step - 1)], entry.start - _REACH_CHARACTERS)
    text = context.text[start : entry.start]
    cut = max(text.rfind("\\]"), text.rstrip("$ \n").rfind("$$"), 0)
    return start + cut, text[cut:]


def _by_substitution(history: History, position: int, cue: int) -> Iterator[tuple[Equation, str]]:
    """What the values named after offset `cue`, or else the latest ones, make of each earlier equation."""
    earlier = history.before(position)
    named = [entry for entry in earlier if entry.start > cue]
    known = {fact for entry in earlier[len(named) :] for fact in entry.facts}
    if any(not entry.overall or not (entry.overall.definition or entry.overall in known) for entry in named):
        return  # the result has been stated already
    values = dict(
        entry.overall.definition
        for entry in reversed(named or earlier[:1])
        if entry.overall and entry.overall.definition
    )
    for fact in history.facts_before(position) if values else ():
        if used := {name: value for name, value in values.items() if name in fact.symbols}:
            how = " and ".join(f"{name} = {render(value)}" for name, value in used.items())
            yield Equation(substituted(fact.left, used), substituted(fact.right, used)), f"putting {how} into {fact}"


def _by_elimination(history: History, position: int) -> Iterator[tuple[Equation, str]]:
    """The sums and differences of the latest equations."""
    for one, other in combinations(history.facts_before(position)[:5], 2):
        if one.symbols & other.symbols:
            pairs = (one.left, other.left), (one.right, other.right)
            yield Equation(*(Node("+", pair) for pair in pairs)), f"adding {other} and {one}"
            differences = (Node("+", (a, Node("negative", (b,)))) for a, b in pairs)
            yield Equation(*differences), f"subtracting {other} from {one}"


def _likeness(expected: Equation, stated: Equation) -> int:
    """How many terms they share; 0 unless the stated equation looks like an attempt at the expected one."""
    one, other = expected.polynomial, stated.polynomial
    if not one or not other or degree(one) != degree(other):
        return 0
    shared, differing = resemblance(one, other)
    has_same_terms = one.keys() - {()} == other.keys() - {()}
    return shared if has_same_terms or (shared > differing and expected.symbols == stated.symbols) else 0


def _is_readable(entries: list[Entry]) -> bool:
    return all(
        side.node and not side.doubtful for entry in entries if entry.is_equality for side in entry.statement.sides
    )


def check_substitution(history: History, position: int, context: Context) -> Verdict | None:
    """Checks the statement at `position` if the text says how earlier equations give it; returns None to abstain."""
    entry = history.entries[position]
    stated = entry.links[0] if entry.is_equality else None
    if not stated or not context.uses("substitut", "plug", "equation"):
        return None
    start, lead = _lead(history, position, context)
    cue = _SUBSTITUTES.search(lead) or ("equation" in lead and _ELIMINATES.search(lead))
    if (
        not cue
        or not _RESULT_FOLLOWS.search(lead[-40:])
        or _SOMETHING_ELSE.search(lead)
        or stated.is_identity is not False
    ):
        return None
    if cue.re is _SUBSTITUTES:
        candidates = list(_by_substitution(history, position, start + cue.start()))
    elif position and history.entries[position - 1].start < start + cue.start():
        candidates = list(_by_elimination(history, position))
    else:
        return None
    candidates = [found for found in candidates if stated.symbols <= found[0].symbols][:_MAX_CANDIDATES]
    if any(expected.symbols == stated.symbols and are_rearranged(expected, stated) for expected, _ in candidates):
        return HOLDS
    expected, how = max(candidates, key=lambda found: _likeness(found[0], stated), default=(None, ""))
    if not expected or not _likeness(expected, stated) or stated.is_piecewise or stated.has_decimals:
        return None
    if not _is_readable([entry, *history.before(position)[:6]]) or context.is_called_false(entry.end):
        return None
    if context.has_own_algebra(stated.difference, start, entry.end) or history.explains(position, stated):
        return None
    if any(
        other.symbols == stated.symbols and not other.is_identity and agree(other, stated) for other, _ in candidates
    ):
        return None
    return Verdict(False, f"{stated} does not follow from {how}")
