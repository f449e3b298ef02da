"""Checks that an expression keeps its value when it is rewritten: across an equals sign, or as a new formula."""

import re
from collections.abc import Iterator
from itertools import pairwise

from pprmctl.checks.algebra.equations import Equation, random_point
from pprmctl.checks.algebra.expression_trees import Node, render, walk
from pprmctl.checks.algebra.numeric_values import TRIGONOMETRIC, approximate, close
from pprmctl.checks.algebra.polynomials import degree, expanded
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.math_statements import read_statements
from pprmctl.checks.reading.regions import Region, has_relation
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict, check_equal, overall_verdict

_REWRITING = re.compile(
    r"expand|expansion|simplif|combin|factor|distribut|like terms|rewrit|multiply(?:ing)? out", re.I
)
_IDENTITY = re.compile(r"\b(?:identity|(?:angle|addition|sum-to-product|product-to-sum) formula)(?: that| is)?[:,]?$")
_CITES = re.compile(r"\b(?:since|because|given|relation|condition|constraint|fact)\b", re.IGNORECASE)
_EQUATING = re.compile(r"equat|\bset|both sides|solv|\bif\b|\bwhen\b|such that|must|want|need|given|condition", re.I)
_RESTATES = re.compile(
    r"simplif(?:y|ies|ying|ied)|expand|combin(?:e|ing)\b|factor(?:ing|s as|s into| out| the)|distribut(?:e|ing)"
    r"|rewrit|be written as|expression becomes|evaluates to|reduces to|which equals",
    re.IGNORECASE,
)
_INTRODUCES = re.compile(r"(?:\b(?:get|gives(?: us)?|yields|obtain|have|becomes|to|as|into|equals)|:)[\s\\\[($*]*$")
# With these the formula may be a part of the previous one, another expression, or the result of an operation on it.
_SOMETHING_ELSE = re.compile(
    r"numerator|denominator|(?<!like )(?<!the )terms?\b|inside|coefficient|\b(?:first|second|third|other|next) (?!,)"
    r"|similarly|substitut|\badd|subtract|multiply|divid|mod|approx|deriv|integra|\bsum\b|product|total|part|original"
    r"|\bif\b|\bfor\b|\bneed|answer|limit|\bof\b|\band\b|\bwith\b",
    re.IGNORECASE,
)
_THIS = re.compile(r"\bthis\b", re.IGNORECASE)
_OF = re.compile(r"\b(?:of|by|is)$")
_MAX_GAP_CHARACTERS = 160
_LOOKBACK_FORMULAS = 10
_MAX_PARTS = 150


def _has_numeric_work(node: Node) -> bool:
    """Whether numbers are still to be combined in it, as in `(37 - 0)^2` or `x + 69 - 25`."""
    return any(part.kind in ("+", "*", "^") and sum(not p.symbols for p in part.parts) > 1 for part in walk(node))


def _is_near_miss(equation: Equation, *, said_to_rewrite: bool) -> bool:
    """Whether the sides look alike once multiplied out: the same degree, and most terms the same."""
    if equation.left.kind == equation.right.kind == "sqrt":
        return _has_numeric_work(equation.left) and not _has_numeric_work(equation.right)
    left, right = expanded(equation.left), expanded(equation.right)
    if not left or not right or not degree(left) == degree(right) > 0:
        return False
    if said_to_rewrite and degree(left) > 1:
        return True
    if not equation.polynomial or "/" in equation.kinds:
        return False
    wrong = equation.polynomial
    return not degree(wrong) or (degree(left) > 1 and 2 * len(wrong) <= len(left.keys() | right.keys()) + 1)


def _has_same_variables(equation: Equation) -> bool:
    """Whether both sides have the same variables, leaving out any that cancel on the left."""
    left, right = equation.left.symbols, equation.right.symbols
    if not right < left or ("/" in equation.kinds and equation.has_variable_divisor):
        return left == right
    terms = expanded(equation.left)
    return bool(terms and right) and {name for monomial in terms or () for name in monomial} == right


def _continues_earlier_work(history: History, position: int, equation: Equation) -> bool:
    """Whether the left side is where the working of some other quantity had got to."""
    ends = (entry.statement.sides for entry in history.before(position)[:4] if entry.is_equality)
    return equation.left.size > 8 and any(
        sides[-1].node == equation.left and sides[0].symbols != equation.symbols for sides in ends
    )


def _is_meant_as_rewrite(history: History, position: int, index: int, equation: Equation, context: Context) -> bool:
    entry, names = history.entries[position], equation.left.symbols
    if "symbol" in (equation.left.kind, equation.right.kind) or equation.is_piecewise or "±" in equation.kinds:
        return False
    if not _has_same_variables(equation):
        return False
    if index > 0:
        # In `A = B = C`, C restates B, unless all three are alike, as when ratios are set equal.
        return entry.statement.sides[0].symbols != names or bool(entry.links[0] and entry.links[0].is_identity)
    lead = context.lead(entry.start)
    if _IDENTITY.search(lead):
        return not any("(" in name for name in names)
    if _EQUATING.search(lead):
        return False
    is_near = _is_near_miss(equation, said_to_rewrite=bool(_REWRITING.search(lead)))
    return is_near or _continues_earlier_work(history, position, equation)


def _grows_alike(equation: Equation) -> bool:
    """Whether the sides have the same degree in each variable, as they do after a slip in a sign or a coefficient."""
    point = random_point(equation.symbols, 0)
    for name in sorted(equation.symbols):
        near, far = ({**point, name: value} for value in (1e3, 1e5))
        values = [approximate(side, at) for side in (equation.left, equation.right) for at in (near, far)]
        sizes = [abs(value) for value in values if value]
        if len(sizes) == len(values) and not 0.3 < (sizes[1] / sizes[0]) / (sizes[3] / sizes[2]) < 3:
            return False
    return True


def _may_use_unread_relation(history: History, entry: Entry, equation: Equation, context: Context) -> bool:
    """Whether the rewrite may rest on a relation that is given in words, or in notation that is not read."""
    if not (context.has_worded_relation or history.has_unread_condition or _CITES.search(context.lead(entry.start))):
        return False
    is_about_angles = len(equation.symbols) > 2 and not equation.kinds.isdisjoint(TRIGONOMETRIC)
    return is_about_angles or not _grows_alike(equation)


def _check_link(history: History, position: int, index: int, context: Context) -> Verdict | None:
    entry = history.entries[position]
    statement, equation = entry.statement, entry.links[index]
    if equation is None or statement.modulus or equation.left == equation.right:
        return None
    if equation.is_identity:
        return HOLDS
    is_wrong = (
        equation.is_identity is False
        and statement.relations[index] == "="
        and not any(side.doubtful or side.units for side in statement.sides[index : index + 2])
        and _is_meant_as_rewrite(history, position, index, equation, context)
        and not (context.is_called_false if index else context.is_denied)(entry.end)
        and not context.has_own_algebra(equation.difference, entry.start - 10, entry.end)
        and equation.differs_again()
        and not _may_use_unread_relation(history, entry, equation, context)
        and not history.is_taken_up(position, equation)
        and not history.explains(position, equation)
    )
    return Verdict(False, f"{render(equation.left)} is not the same as {render(equation.right)}") if is_wrong else None


def check_rewrites(history: History, position: int, context: Context) -> Verdict | None:
    """Checks that a statement's rewrites are identities. It fails one only if it cannot be an equation to solve."""
    links = history.entries[position].links
    return overall_verdict(_check_link(history, position, index, context) for index in range(len(links)))


def _sides(region: Region, context: Context) -> list[Side]:
    """The expressions in a formula, in order."""
    latex = context.text[region.start : region.end].strip(" \n.,")
    statements = read_statements(f"\\[{latex}\\]" if has_relation(latex) else f"\\[= {latex}\\]")
    return [side for statement in statements for side in statement.sides if side.end > side.start]


def _is_stated_earlier(node: Node, earlier: list[Region], context: Context) -> bool:
    """Whether it has the value, up to its sign, of any part of a recent formula."""
    parts = [part for region in earlier for side in _sides(region, context) if side.node for part in walk(side.node)]
    point = random_point(node.symbols, 0)
    value = approximate(node, point)
    for part in [part for part in parts if part.symbols == node.symbols and part.parts][:_MAX_PARTS]:
        other = approximate(part, point)
        if value is None or other is None or close(value, other) or close(value, -other):
            return True
    return False


def _compare(before: Side, after: Side) -> Verdict | None:
    if not before.node or not after.node or not before.node.parts or before.symbols != after.symbols:
        return None
    if not before.symbols:
        return check_equal(before, after)
    equation = Equation(before.node, after.node)
    if equation.is_identity:
        return HOLDS
    if equation.is_identity is None or equation.is_piecewise or before.doubtful or after.doubtful:
        return None
    reason = f"{render(before.node)} is not the same as {render(after.node)}"
    return Verdict(False, reason) if equation.differs_again() else None


def check_restatements(history: History, context: Context) -> Iterator[tuple[int, Verdict]]:
    """Yields (step, verdict) for each formula with no left side that the words before it tie to the previous one."""
    formulas = context.formulas
    for index, (previous, region) in enumerate(pairwise(formulas), 1):
        if region.start < context.offsets[0] or not 4 < region.start - previous.end <= _MAX_GAP_CHARACTERS:
            continue
        gap, latex = context.text[previous.end : region.start], context.text[region.start : region.end].lstrip()
        if not _RESTATES.search(gap) or not _INTRODUCES.search(gap[-30:]) or _SOMETHING_ELSE.search(gap):
            continue
        is_aside = previous.mode == "inline" and previous.start >= context.offsets[0] and re.search(r"\.\s", gap)
        if (
            (is_aside and not _THIS.search(gap))
            or re.search(r"(?<!Step )[0-9]", gap)
            or _OF.search(context.lead(previous.start))
        ):
            continue
        if has_relation(latex) and not latex.startswith("="):
            continue
        before, after = _sides(previous, context), _sides(region, context)
        if not before or not after or not after[0].node or (len(after) > 1 and not latex.startswith("=")):
            continue
        source = before[0] if re.search(r"\bleft\b", gap) else before[-1]
        verdict = _compare(source, after[0])
        if verdict and not verdict.holds and source.node:
            node, position = after[0].node, history.position_at(region.start)
            if (
                not node.parts
                or _is_stated_earlier(node, formulas[max(0, index - _LOOKBACK_FORMULAS) : index], context)
                or context.is_called_false(region.end)
                or context.has_other_meaning(source.node, node)
                or context.has_own_algebra(node, previous.start, region.end)
                or (node.symbols and history.explains(position, Equation(source.node, node)))
            ):
                continue
        if verdict:
            yield context.step_at(region.start), verdict
