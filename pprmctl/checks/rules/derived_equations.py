"""Checks an equation against the one that it is said to come from: the line before, or the problem's own."""

import re

from pprmctl.checks.algebra.equations import Equation, agree, are_rearranged
from pprmctl.checks.algebra.expression_trees import Node, literal
from pprmctl.checks.algebra.numeric_values import approximate, describe, magnitude, value_of
from pprmctl.checks.algebra.polynomials import degree, resemblance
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
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict
from pprmctl.checks.rules.worked_values import check_worked_value

# Words of `SOMETHING_NEW` that also come up in rearranging a single equation.
_MILD = re.compile(
    r"\b(?:given|since|because|know|coefficients?|original|set\w*|using|for|where|let(?='s)|new|also)\b", re.I
)
_INTRODUCES = re.compile(r"solve the (?:\w+ )?equation\W*$")
_FACTORS = re.compile(r"\b(?:factor(?:ing|s|ed|izing)?|expand(?:ing)?)\b", re.IGNORECASE)
# An equation after these words is the one that is put into another.
_QUOTES = re.compile(r"\b(?:substitut(?:e|ing)|plug(?:ging)?(?: in)?|using)(?: the(?: \w+){1,2})?$", re.IGNORECASE)
_OR = re.compile(r"[^a-z]*, or\W*")
_ALTERNATIVE = re.compile(r"\W*(?:text\W*)?(?:and|or)\b\W*$")
_RESTATES = re.compile(r"\b(?:(?:given|original) equation|given the equation|start with the equation)\b", re.I)


def _is_rounded(source: Equation, result: Equation) -> bool:
    """Whether the result is a root that is not whole, to the places shown."""
    if not result.definition or (digits := literal(result.definition[1])) is None:
        return False
    value, last_place = approximate(result.definition[1], {}), 0.1 ** len(digits.partition(".")[2])
    found = source.solve(result.definition[0], {}) or ()
    return value is not None and any(
        magnitude(root - round(root.real)) > 1e-6 and magnitude(root - value) < last_place for root in found
    )


def _reason(source: Equation, result: Equation) -> str:
    name = min(source.symbols)
    found = source.solve(name, {}) if result.definition and len(source.symbols) == 1 else None
    claimed = value_of(result.definition[1]) if result.definition else None
    if found and claimed is not None and len(found) <= 2:
        values = " or ".join(dict.fromkeys(map(describe, found)))
        return f"{source} gives {name} = {values}, not {describe(claimed)}"
    return f"{result} does not follow from {source}"


def _is_mid_derivation(history: History, position: int) -> bool:
    """Whether this line follows from the one before. If not, bare lines may be a list of separate equations."""
    before = history.entries[position - 1] if position else None
    equation = history.entries[position].overall
    return bool(before and before.facts and before.overall and equation and agree(before.overall, equation))


def _is_near_miss(source: Equation, result: Equation) -> bool:
    """Whether most terms are the same, so that the result is surely an attempt to rearrange the source."""
    if not source.polynomial or not result.polynomial:
        return False
    shared, differing = resemblance(source.polynomial, result.polynomial)
    return shared >= 2 and differing < shared


def _terms(node: Node) -> int:
    return sum(map(_terms, node.parts)) if node.kind in ("+", "negative") else int(node.text != "0")


def _is_untidy(equation: Equation) -> bool:
    """Whether it has like terms to collect, or brackets to multiply out."""
    return bool(equation.polynomial) and _terms(equation.difference) != len(equation.polynomial or ())


def _is_said_to_follow(
    history: History, origin: int, entry: Entry, source: Equation, result: Equation, gap: str
) -> bool:
    before = history.entries[origin]
    is_near = _is_near_miss(source, result)
    is_shorter = result.difference.size < source.difference.size - 2
    is_tidied = is_near and _is_untidy(source) and (is_shorter or not _is_untidy(result))
    sides = (*before.statement.sides, *entry.statement.sides[:2])
    if any(side.doubtful or (side.units and (side.symbols or side is not sides[-1])) for side in sides):
        return False
    if _ALTERNATIVE.match(gap):  # ", or" may also bring in the same equation in another form
        return bool(_OR.fullmatch(gap)) and is_near and _is_untidy(source) != _is_untidy(result)
    if len(gap) > MAX_GAP_CHARACTERS or SOMETHING_NEW.search(gap) or history.entries[origin + 1] is not entry:
        is_plain = not SOMETHING_NEW.search(_MILD.sub("", gap))
        return is_plain and bool(FOLLOWS.search(gap) or REARRANGES.search(gap)) and is_near
    if _INTRODUCES.search(gap) and not result.definition:
        return False
    if len(source.symbols) > 1:
        if REARRANGES.search(gap) or (is_tidied and (FOLLOWS.search(gap) or not WORD.search(gap))):
            return True
        is_alike = is_near or source.left == result.left or (result.definition and not source.definition)
        return bool(is_alike) and not WORD.search(gap) and _is_mid_derivation(history, origin)
    if source.definition:
        return False
    if FOLLOWS.search(gap) or REARRANGES.search(gap):
        return True
    return not WORD.search(gap) and (bool(result.definition) or is_tidied or _is_mid_derivation(history, origin))


def _differs_by_a_constant(source: Equation, result: Equation) -> bool:
    """Two such equations contradict each other, whether or not they can be solved."""
    one, other = source.polynomial, result.polynomial
    if not one or not other or one.keys() - {()} != other.keys() - {()} or source.has_decimals or result.has_decimals:
        return False
    varying = ({monomial: value for monomial, value in terms.items() if monomial} for terms in (one, other))
    return resemblance(*varying)[1] == 0 and resemblance(one, other)[1] == 1


def _is_misfactored(source: Equation, result: Equation) -> bool:
    """Whether two polynomial equations of one degree differ, though they share a root."""
    one, other = source.polynomial, result.polynomial
    is_plain = (source.kinds | result.kinds) <= {"number", "symbol", "+", "*", "^", "negative"}
    if not one or not other or not is_plain or source.has_decimals or result.has_decimals:
        return False
    return degree(one) == degree(other) > 1 and len(source.symbols) == 1 and resemblance(one, other)[1] > 0


def check_next_equation(history: History, position: int, context: Context) -> Verdict | None:
    """Checks a line in solving an equation against the line before."""
    if not position or not history.entries[position].is_equality or history.entries[position - 1].statement.modulus:
        return None
    origin = history.source_of(position)
    before, entry = history.entries[origin], history.entries[position]
    source, result = before.overall, entry.links[0]
    if not source or not result or result.symbols != source.symbols or source == result:
        return None
    if source.definition and len(source.symbols) == 1:
        return None
    gap = context.text[before.end : entry.start]
    if len(gap) > 2 * MAX_GAP_CHARACTERS or source.is_identity is not False or result.is_identity is not False:
        return None
    loose = "≈" in before.statement.relations + entry.statement.relations[:1]
    if are_rearranged(source, result):
        return HOLDS
    if _QUOTES.search(context.lead(before.start)) and not _is_near_miss(source, result):
        return None
    if FORMULA.search(gap) or not _is_said_to_follow(history, origin, entry, source, result, gap):
        return None
    outcome = agree(source, result, loose=loose)
    if outcome and _FACTORS.search(gap) and _is_misfactored(source, result) and not context.is_denied(entry.end):
        return Verdict(False, f"{result} is not the same equation as {source}")
    if outcome or (outcome is None and (source.is_piecewise or not _differs_by_a_constant(source, result))):
        return HOLDS if outcome else None
    is_denied = context.is_called_false if REARRANGES.search(gap) else context.is_denied
    if _is_rounded(source, result) or is_denied(entry.end) or "±" in source.kinds | result.kinds:
        return None
    if context.has_own_algebra(source.difference, before.start - 10, entry.end):
        return None
    if source.polynomial is not None and source.polynomial.keys() <= {()}:  # it has no solution to keep
        return None
    if agree(source, result, 1, loose=loose) is not outcome or history.explains(position, result, source):
        return None
    # `check_worked_value` allows for more kinds of rounding, so its opinion stands.
    return None if check_worked_value(history, position, context) else Verdict(False, _reason(source, result))


def check_copied_equation(history: History, position: int, context: Context) -> Verdict | None:
    """Fails a statement that is said to be the problem's equation, and differs from it in a few terms."""
    entry = history.entries[position]
    if not entry.is_equality or "equation" not in context.text[max(0, entry.start - 160) : entry.start]:
        return None
    stated = entry.overall
    if not stated or len(entry.links) > 1 or not _RESTATES.search(context.lead(entry.start)):
        return None
    alike = [fact for fact in history.given if fact.symbols == stated.symbols]
    is_doubtful = any(side.doubtful or side.units for side in entry.statement.sides)
    if len(alike) != 1 or alike[0] == stated or alike[0].definition or is_doubtful:
        return None
    given = alike[0]
    if any(
        other.overall and other.overall.symbols & stated.symbols and other.overall != given
        for other in history.before(position)
    ):
        return None
    if not given.polynomial or not stated.polynomial or stated.is_identity is not False:
        return None
    shared, differing = resemblance(given.polynomial, stated.polynomial)
    if shared < 2 or not 0 < differing < shared or agree(given, stated) is not False:
        return None
    reason = f"{stated} does not follow from the problem's {given}"
    return None if context.is_called_false(entry.end) else Verdict(False, reason)
