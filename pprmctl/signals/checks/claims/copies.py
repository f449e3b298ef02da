"""Checks an equation that a step copies from the problem."""

import re

from pprmctl.signals.checks.claims.arithmetic import Verdict
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.equations import agree
from pprmctl.signals.checks.claims.ledger import Ledger
from pprmctl.signals.checks.claims.polynomials import resemblance

_RESTATES = re.compile(r"\b(?:(?:given|original) equation|given the equation|start with the equation)\b", re.I)


def check_copies(ledger: Ledger, position: int, context: Context) -> Verdict | None:
    """Fails a statement that is said to be the problem's equation, and differs from it in a few terms."""
    entry = ledger.entries[position]
    if "equation" not in context.text[max(0, entry.start - 160) : entry.start]:
        return None
    stated = entry.overall
    if not stated or len(entry.links) > 1 or not _RESTATES.search(context.lead(entry.start)):
        return None
    alike = [fact for fact in ledger.given if fact.symbols == stated.symbols]
    is_doubtful = any(side.doubtful or side.units for side in entry.statement.sides)
    if len(alike) != 1 or alike[0] == stated or alike[0].definition or is_doubtful:
        return None
    given = alike[0]
    if any(
        other.overall and other.overall.symbols & stated.symbols and other.overall != given
        for other in ledger.before(position)
    ):
        return None
    if not given.polynomial or not stated.polynomial or stated.is_identity is not False:
        return None
    shared, differing = resemblance(given.polynomial, stated.polynomial)
    if shared < 2 or not 0 < differing < shared or agree(given, stated) is not False:
        return None
    reason = f"{stated} does not follow from the problem's {given}"
    return None if context.is_called_false(entry.end) else Verdict(False, reason)
