"""Compares two expressions that have values, allowing for rounding and for changes of unit. Most rules build on it."""

import math
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple

from pprmctl.checks.algebra.expression_trees import AbstainError, Node, kinds, literal, number, render, walk
from pprmctl.checks.algebra.numeric_values import (
    INVERSES,
    Reading,
    Value,
    close,
    describe,
    evaluate,
    magnitude,
    readings,
    value_of,
)
from pprmctl.checks.reading.sides import Side

_MEASURES = {
    "time": r"s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?|weeks?|months?|years?|decades?",
    "length": r"[mck]?m|(?:milli|centi|kilo)?met(?:er|re)s?|in|inch(?:es)?|ft|f(?:oo|ee)t|yds?|yards?|mi|miles?",
    "mass": r"[mk]?g|(?:milli|kilo)?grams?|oz|ounces?|lbs?|pounds?|tons?",
    "volume": r"m?l|(?:milli)?lit(?:er|re)s?|cups?|pints?|quarts?|gallons?|(?:tea|table)spoons?|ounces?",
    "money": r"\$|dollars?|cents?|penn(?:y|ies)|nickels?|dimes?|quarters?|bills?",
    "angle": r"degrees?|radians?",
}
_MEASURE_PATTERNS = [re.compile(pattern) for pattern in _MEASURES.values()]
_SCALE = re.compile(r"dozens?|hundreds?|thousands?|[mb]illions?|trillions?|percent|%|k|pairs?")
_USUAL_FACTORS = (2, 3, 4, 7, 8, 12, 16, 24, 30, 36, 52, 60, 100, 144, 365, 1000, 3600, 5280, 10**6, 10**9)


class Verdict(NamedTuple):
    """The outcome of checking one claim, with the reason if it fails. A check that abstains returns None instead."""

    holds: bool
    reason: str = ""


HOLDS = Verdict(True)


def overall_verdict(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """Returns the first failure; otherwise `HOLDS` if anything was checked, and None if nothing was."""
    found = list(filter(None, verdicts))
    return next((verdict for verdict in found if not verdict.holds), HOLDS if found else None)


def _singular(word: str) -> str:
    return "$" if word.startswith("dollar") else word.removesuffix("s")


def _measures(words: set[str]) -> list[int]:
    """For each kind of measure, how many different units of it are among the words."""
    return [len({_singular(word) for word in words if pattern.fullmatch(word)}) for pattern in _MEASURE_PATTERNS]


def _counts_things(left: Side, right: Side) -> bool:
    """Whether the words on the left stand for values, as in "3 pens + 2 books = $20" or "1 bag + 2 boxes = 5 + 40"."""
    if not left.node or not right.node or left.node.kind != "+" or len(set(left.units) - {"$"}) < 2:
        return False
    return bool(right.node.parts) or ("$" in right.units and "$" not in left.units)


def _could_be_conversion(left: Side, right: Side, first: Value, second: Value, has_percent: bool) -> bool:
    """Returns whether a change of unit or scale could explain why the sides' values `first` and `second` differ."""
    on_left, on_right = ({word for unit in side.units for word in unit.split()} for side in (left, right))
    words = on_left | on_right
    if any(map(_SCALE.fullmatch, words)) or _counts_things(left, right):
        return True
    has_rate = any(" " in unit for unit in left.units)
    if not has_rate and max(_measures({unit.split()[0] for unit in left.units + right.units} - {"in"})) > 1:
        return True
    if not first or not second:
        return False
    factors: tuple[int, ...] = (100,) if has_percent or "$" in words else ()
    if max(_measures(words)) > 1:
        factors += _USUAL_FACTORS
    elif any(_measures(words)) and on_right - on_left:
        factors += (60, 100, 1000)
    ratio = magnitude(first) / magnitude(second)
    return any(0.99 < near < 1.01 for factor in factors for near in (ratio / factor, ratio * factor))


_PLACES = re.compile(r"[0-9]*\.([0-9]+)(?![0-9]|\\(?:overline|bar))")
_MAX_ROUNDED = 8


def _last_place(digits: str) -> Fraction:
    """One unit in the last decimal place shown; 0 for a whole number."""
    match = _PLACES.match(digits)
    return Fraction(1, 10 ** min(len(match[1]), 30)) if match else Fraction(0)


def _perturbed(node: Node, target: Node, step: Fraction) -> Node:
    if node is target:
        return Node("+", (node, Node("/", (number(1), number(step.denominator)))))
    return Node(node.kind, tuple(_perturbed(part, target, step) for part in node.parts), node.text)


def _rounding_error(node: Node, reading: Reading, is_rounded: Callable[[str], bool]) -> float:
    """How far the value could move, if the decimals that `is_rounded` picks were rounded or cut off."""
    decimals = [part for part in walk(node) if "." in part.text and _last_place(part.text) and is_rounded(part.text)]
    centre = value_of(node, {}, reading) if decimals else None
    if centre is None:
        return 0.0
    moved = (value_of(_perturbed(node, part, _last_place(part.text)), {}, reading) for part in decimals[:_MAX_ROUNDED])
    return sum(magnitude(value - centre) for value in moved if value is not None)


def _looks_rounded(digits: str) -> bool:
    """0.33 and 3.1415 do; 0.2, 0.95 and 2.50 do not."""
    places = len(digits.partition(".")[2])
    return places > 2 or (places == 2 and digits[-1] not in "05")


def _is_result(node: Node) -> bool:
    """A number as results are written: alone, or with a power of ten or a constant."""
    return literal(node) is not None or (node.kind == "*" and len(node.parts) == 2 and node.parts[1].kind != "number")


def _within_rounding(left: Node, right: Node, first: Value, second: Value, reading: Reading) -> bool:
    gap = magnitude(first - second)
    if gap < 1e-14 * magnitude(first) and "." in render(right):  # printed from floating point
        return True
    return gap < 0.999 * sum(_rounding_error(node, reading, bool) for node in (left, right) if _is_result(node))


def _could_be_whole_part(left: Node, right: Node, first: Value, second: Value, reading: Reading) -> bool:
    """Whether one side is the other rounded to a whole number."""
    for node, exact in ((right, first), (left, second)):
        is_whole = isinstance(exact, Fraction) and exact.denominator == 1
        unit = {"%": 0.01, "°": 1 if reading.degrees else math.pi / 180}.get(node.kind, 1)
        if (literal(node) or "").isdigit() and not is_whole and magnitude(first - second) < unit:
            return True
    return False


def _could_be_rounding(left: Node, right: Node, first: Value, second: Value, reading: Reading, loose: bool) -> bool:
    """Rounded inputs, or a figure that is only said to be near."""
    gap = magnitude(first - second)
    is_irrational = not isinstance(first, Fraction) or not isinstance(second, Fraction)
    if (loose and gap <= (0.015 if _last_place(literal(right) or "") else 0.05) * magnitude(first)) or (
        is_irrational and "." in render(left) + render(right) and gap < 0.002 * magnitude(first)
    ):
        return True
    inputs = _rounding_error(left, reading, bool if loose else _looks_rounded)
    # Where the left side has no such decimals, any on the right may be its terms worked out.
    shown = _rounding_error(right, reading, bool if inputs or loose or literal(right) is None else _looks_rounded)
    return gap <= 1.001 * (inputs + shown)


def _ends_alike(left: Node, right: Node, reading: Reading) -> bool:
    """Whether the right keeps the left's last operation and works out what is before it: `3 * 2 - 1 = 7 - 1`."""
    if left.kind != right.kind or not left.parts or sum(part.kind == "number" for part in walk(left)) < 3:
        return False
    kept, last = value_of(left.parts[-1], {}, reading), value_of(right.parts[-1], {}, reading)
    return kept is not None and last is not None and close(kept, last)


def _runs_on(left: Node, first: Value, right: Node, reading: Reading) -> bool:
    """Whether the right side takes up the left's result and goes on, as in `3 + 4 = 7 * 2 = 14`."""
    if _ends_alike(left, right, reading):
        return False
    while right.kind in ("+", "*", "/"):
        right = right.parts[0]
        value = value_of(right, {}, reading)
        if value is not None and close(first, value, 1e-3 if "." in right.text else 1e-9):
            return True
    return False


def _has_free_signs(left: Node, right: Node) -> bool:
    """Whether a plus-minus appears from nowhere, or there are several that need not agree."""
    before, after = (sum(part.kind == "±" for part in walk(node)) for node in (left, right))
    return after > before or before > 1


def _is_first_part(left: Node, right: Node) -> bool:
    """Whether the right side only starts on the left, as in `2 * 3 * 4 = 2 * 3 = 6, and 6 * 4 = 24`."""
    return left.kind == right.kind and left.kind in "+*" and left.parts[: len(right.parts)] == right.parts


def _is_division_with_remainder(left: Node, right: Node) -> bool:
    if left.kind != "/" or right.kind != "+" or len(right.parts) != 2:
        return False
    dividend, divisor, quotient, rest = (value_of(part) for part in (*left.parts, *right.parts))
    return (
        dividend is not None and divisor is not None and quotient is not None and rest == dividend - divisor * quotient
    )


def _is_notation_unsafe(node: Node) -> bool:
    """A sum that mixes percentages with amounts, or a function whose branch is a matter of choice."""
    for part in walk(node):
        if part.kind == "+" and len({term.kind == "%" for term in map(_unsigned, part.parts)}) > 1:
            return True
        if part.kind in INVERSES or (part.kind == "number" and re.match("0[0-9]", part.text)):
            return True
    return False


def _unsigned(node: Node) -> Node:
    return node.parts[0] if node.kind == "negative" else node


def _confirmed(left: Node, right: Node, reading: Reading, first: Value, second: Value) -> bool:
    """Whether a second evaluation, at high precision, finds the same two values."""
    try:
        again = evaluate(left, {}, reading, precise=True), evaluate(right, {}, reading, precise=True)
    except AbstainError:
        return False
    return close(first, again[0]) and close(second, again[1]) and not close(*again)


def check_equal(
    left: Side, right: Side, *, loose: bool = False, may_run_on: bool = False, may_be_whole: bool = True
) -> Verdict | None:
    """Checks that two numeric expressions are equal; returns None if rounding, units or notation leave doubt.

    `loose` is for approximate equality. `may_run_on` allows a running calculation such as `3 + 4 = 7 * 2 = 14`, and
    `may_be_whole` a result that is rounded to a whole number.
    """
    one, other = left.node, right.node
    if one is None or other is None:
        return None
    if literal(one) is not None and literal(other) is not None:  # usually a change of unit, or a false trial
        has_lost_sign = left.is_bracketed and one == Node("negative", (other,)) and other.text != "0"
        return Verdict(False, f"{render(one)} is not {render(other)}") if has_lost_sign and not left.doubtful else None
    found = []
    for reading in readings(kinds(one, other)):
        first, second = value_of(one, {}, reading), value_of(other, {}, reading._replace(lower_sign=False))
        if first is None or second is None:
            return None
        if close(first, second) or _within_rounding(one, other, first, second, reading):
            return HOLDS
        found.append((reading, first, second))
    if left.doubtful or right.doubtful or _is_notation_unsafe(one) or _is_notation_unsafe(other):
        return None
    if one.text == "i" or _has_free_signs(one, other):
        return None
    is_share = one.kind == "/" and all(map(literal, one.parts)) and len(left.units) == 1 and left.units != ("$",)
    is_quantity = literal(one) is not None or (is_share and not set(left.units) & set(right.units))
    if (
        (is_quantity and (left.in_sentence or left.units))
        or _is_division_with_remainder(one, other)
        or (not right.is_bracketed and _is_first_part(one, other))
    ):
        return None
    for reading, first, second in found:
        if _could_be_rounding(one, other, first, second, reading, loose):
            return None
        if (loose or may_be_whole) and _could_be_whole_part(one, other, first, second, reading):
            return None
        if _could_be_conversion(left, right, first, second, "%" in kinds(one, other)):
            return None
        if may_run_on and not right.is_bracketed and _runs_on(one, first, other, reading):
            return None
    reading, first, second = found[0]
    if not _confirmed(one, other, reading, first, second):
        return None
    if literal(one) is not None:
        one, other, first, second = other, one, second, first
    claimed = render(other) if render(other) == describe(second) or literal(other) else None
    if claimed is None:
        return Verdict(False, f"{render(one)} is {describe(first)}, but {render(other)} is {describe(second)}")
    actual = f"{describe(first * 100.0)}%" if other.kind == "%" else describe(first)
    if actual == render(one):  # a fraction in its lowest terms
        actual = describe(first * 1.0)
    return Verdict(False, f"{render(one)} is {actual}, not {claimed}")


def check_order(left: Side, relation: str, right: Side) -> Verdict | None:
    """Checks a comparison (<, >, ≤, ≥ or ≠) of two numeric expressions; returns None to abstain.

    Only ≠ can fail. Writers set down a false inequality to test a candidate, and seldom by mistake.
    """
    if left.node is None or right.node is None:
        return None
    for reading in readings(kinds(left.node, right.node)):
        first, second = value_of(left.node, {}, reading), value_of(right.node, {}, reading)
        if first is None or second is None or isinstance(first, complex) or isinstance(second, complex):
            return None
        if close(first, second):
            is_exact = isinstance(first, Fraction) and isinstance(second, Fraction) and literal(left.node) is None
            if relation == "≠" and is_exact and not (left.doubtful or right.doubtful or left.units or right.units):
                return Verdict(False, f"{render(left.node)} does equal {render(right.node)}")
            return HOLDS if relation in "≤≥" else None
        if relation == "≠" or (first < second) == (relation in "<≤"):
            return HOLDS
    return None
