"""Checks a statement against the one that it is said to follow from: the next line in solving or in working out."""

import re

from pprmctl.signals.checks.claims.approximation import approximate
from pprmctl.signals.checks.claims.arithmetic import HOLDS, Verdict, check_equal
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.equations import Equation, agree, are_rearranged
from pprmctl.signals.checks.claims.exact_values import describe, size, value_of
from pprmctl.signals.checks.claims.expressions import literal
from pprmctl.signals.checks.claims.inequalities import check_inequality
from pprmctl.signals.checks.claims.ledger import Entry, Ledger
from pprmctl.signals.checks.claims.sides import Side

_FOLLOWS = re.compile(
    r"implies|Rightarrow|⇒|simplif|both sides|each side|solv|rearrang|expand|like terms|combin|factor|distribut"
    r"|cross.multipl|isolat|\b(?:so|thus|hence|therefore|gives|get|yields|becomes)\b",
    re.IGNORECASE,
)
_REARRANGES = re.compile(
    r"implies|Rightarrow|⇒|simplif|both sides|rearrang|expand|like terms|distribut|cross.multipl", re.IGNORECASE
)
# Words that bring in another equation, another case or another condition.
_SOMETHING_NEW = re.compile(
    r"\b(?:if|when|case|cases|let|suppose|assum\w*|try|check|similarly|also|other|another"
    r"|(?:second|first) (?:in)?equa\w+"
    r"|original|given|since|because|know|but|however|round\w*|integer|whole|nearest|derivative|differentiat\w*|integra\w*"
    r"|substitut\w*|plug\w*|using|replac\w*|equations|coefficients?|new|real|imaginary|conjugate|sum|product|set\w*"
    r"|mod\w*|convert\w*|percent\w*|inverse|swap\w*|discriminant|either|where|for (?!\W*\w\W*$))\b|\bfor \W*\w\W*=",
    re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\A-Za-z{])[A-Za-z]{2,}")
_INTRODUCES = re.compile(r"solve the (?:\w+ )?equation\W*$")
_ALTERNATIVE = re.compile(r"\W*(?:text\W*)?(?:and|or)\b\W*$")
# A displayed expression between two statements, which the second may be about.
_FORMULA = re.compile(r"\\\[[^\]]*\\\]")
_MAX_GAP_CHARACTERS = 260


def _previous(ledger: Ledger, position: int) -> Entry | None:
    return ledger.entries[position - 1] if position > 0 else None


def _check_result(left: Side, right: Side, context: Context, *, loose: bool = False) -> Verdict | None:
    if not left.node or not right.node or left.symbols or right.symbols or literal(left.node):
        return None
    verdict = check_equal(left, right, loose=loose)
    return None if verdict and not verdict.holds and context.has_other_meaning(left.node, right.node) else verdict


def _check_worked_out(before: Entry, entry: Entry, gap: str, context: Context) -> Verdict | None:
    """`Total = 3 + 4`, and next `Total = 8` or just `= 8`."""
    subject, result = entry.statement.sides[:2]
    if not subject.node and not subject.name and context.text[entry.start : entry.start + 2].lstrip("&")[:1] == "=":
        return _check_result(before.statement.sides[-1], result, context)
    if len(before.statement.sides) > 2:
        return None
    quantity, work = before.statement.sides
    if is_reversed := bool(work.symbols and not quantity.symbols):
        quantity, work = work, quantity
    if not ((subject.name and subject.name == quantity.name) or (subject.symbols and subject.node == quantity.node)):
        return None
    verdict = _check_result(work, result, context, loose="≈" in entry.statement.relations)
    if verdict is None or verdict.holds or is_reversed:
        return verdict
    is_fraction = work.node and work.node.kind == "/" and all(map(literal, work.node.parts))
    if (is_fraction and result.node and result.node.parts) or re.search(r"\b(?:and|or)\b|,\W*$", gap):  # another root
        return None
    return verdict if not _WORD.search(gap) or _FOLLOWS.search(gap) else None


def _is_rounded(source: Equation, result: Equation) -> bool:
    """Whether the result is a root that is not whole, to the places shown."""
    if not result.definition or (digits := literal(result.definition[1])) is None:
        return False
    value, last_place = approximate(result.definition[1], {}), 0.1 ** len(digits.partition(".")[2])
    found = source.solve(result.definition[0], {}) or ()
    return value is not None and any(
        size(root - round(root.real)) > 1e-6 and size(root - value) < last_place for root in found
    )


def _reason(source: Equation, result: Equation) -> str:
    name = min(source.symbols)
    found = source.solve(name, {}) if result.definition and len(source.symbols) == 1 else None
    claimed = value_of(result.definition[1]) if result.definition else None
    if found and claimed is not None and len(found) <= 2:
        values = " or ".join(dict.fromkeys(map(describe, found)))
        return f"{source} gives {name} = {values}, not {describe(claimed)}"
    return f"{result} does not follow from {source}"


def _is_mid_derivation(ledger: Ledger, position: int) -> bool:
    """Whether this line follows from the one before. If not, bare lines may be a list of separate equations."""
    before, equation = _previous(ledger, position), ledger.entries[position].overall
    return bool(before and before.overall and equation and agree(before.overall, equation))


def _is_said_to_follow(ledger: Ledger, position: int, source: Equation, result: Equation, gap: str) -> bool:
    sides = (*ledger.entries[position - 1].statement.sides, *ledger.entries[position].statement.sides[:2])
    if any(side.doubtful for side in sides) or any(side.units for side in sides[:-1]) or _ALTERNATIVE.match(gap):
        return False
    if _SOMETHING_NEW.search(gap) or (_INTRODUCES.search(gap) and not result.definition):
        return False
    if len(source.symbols) > 1:
        return bool(_REARRANGES.search(gap)) or (not _WORD.search(gap) and _is_mid_derivation(ledger, position - 1))
    if source.definition:
        return False
    if _FOLLOWS.search(gap):
        return True
    return not _WORD.search(gap) and (bool(result.definition) or _is_mid_derivation(ledger, position - 1))


def _check_solving(ledger: Ledger, position: int, before: Entry, gap: str, context: Context) -> Verdict | None:
    entry = ledger.entries[position]
    source, result = before.overall, entry.links[0]
    if not source or not result or result.symbols != source.symbols or source == result:
        return None
    if source.definition and len(source.symbols) == 1:
        return None
    if source.is_identity is not False or result.is_identity is not False:
        return None
    loose = "≈" in before.statement.relations + entry.statement.relations[:1]
    if are_rearranged(source, result):
        return HOLDS
    if not _is_said_to_follow(ledger, position, source, result, gap):
        return None
    if (outcome := agree(source, result, loose=loose)) is not False:
        return HOLDS if outcome else None
    if _is_rounded(source, result) or context.is_denied(entry.end):
        return None
    if context.has_own_algebra(source.difference, before.start - 10, entry.end):
        return None
    if source.polynomial is not None and source.polynomial.keys() <= {()}:  # it has no solution to keep
        return None
    if agree(source, result, 1, loose=loose) is not False or ledger.explains(position, result, source):
        return None
    return Verdict(False, _reason(source, result))


def check_derivation(ledger: Ledger, position: int, context: Context) -> Verdict | None:
    """Checks that the statement at `position` follows from the previous one; returns None to abstain."""
    entry, before = ledger.entries[position], _previous(ledger, position)
    if before is None or entry.start - before.end > _MAX_GAP_CHARACTERS or entry.is_equality != before.is_equality:
        return None
    gap = context.text[before.end : entry.start]
    if _FORMULA.search(gap):
        return None
    if not entry.is_equality:
        follows = bool(_REARRANGES.search(gap)) and not _SOMETHING_NEW.search(gap)
        return check_inequality(before, entry, follows, context)
    verdict = _check_worked_out(before, entry, gap, context)
    if verdict is None:
        return _check_solving(ledger, position, before, gap, context)
    return verdict if verdict.holds or not (_SOMETHING_NEW.search(gap) or context.is_denied(entry.end)) else None
