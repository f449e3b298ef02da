"""Whether a change of unit or scale could explain two values that differ."""

import re

from pprmctl.signals.checks.claims.exact_values import Value, size
from pprmctl.signals.checks.claims.sides import Side

_MEASURES = {
    "time": r"s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?|weeks?|months?|years?|decades?",
    "length": r"[mck]?m|(?:milli|centi|kilo)?met(?:er|re)s?|in|inch(?:es)?|ft|f(?:oo|ee)t|yds?|yards?|mi|miles?",
    "mass": r"[mk]?g|(?:milli|kilo)?grams?|oz|ounces?|lbs?|pounds?|tons?",
    "volume": r"m?l|(?:milli)?lit(?:er|re)s?|cups?|pints?|quarts?|gallons?|(?:tea|table)spoons?|ounces?",
    "money": r"\$|dollars?|cents?|penn(?:y|ies)|nickels?|dimes?|quarters?|bills?",
    "angle": r"degrees?|radians?",
}
_PATTERNS = [re.compile(pattern) for pattern in _MEASURES.values()]
_SCALE = re.compile(r"dozens?|hundreds?|thousands?|[mb]illions?|trillions?|percent|%|k|pairs?")
_USUAL_FACTORS = (2, 3, 4, 7, 8, 12, 16, 24, 30, 36, 52, 60, 100, 144, 365, 1000, 3600, 5280, 10**6, 10**9)


def _singular(word: str) -> str:
    return "$" if word.startswith("dollar") else word.removesuffix("s")


def _measures(words: set[str]) -> list[int]:
    """For each kind of measure, how many different units of it are among the words."""
    return [len({_singular(word) for word in words if pattern.fullmatch(word)}) for pattern in _PATTERNS]


def _counts_things(left: Side, right: Side) -> bool:
    """Whether the words on the left stand for values, as in "3 pens + 2 books = $20" or "1 bag + 2 boxes = 5 + 40"."""
    if not left.node or not right.node or left.node.kind != "+" or len(set(left.units) - {"$"}) < 2:
        return False
    return bool(right.node.parts) or ("$" in right.units and "$" not in left.units)


def could_be_conversion(left: Side, right: Side, first: Value, second: Value, has_percent: bool) -> bool:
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
    ratio = size(first) / size(second)
    return any(0.99 < near < 1.01 for factor in factors for near in (ratio / factor, ratio * factor))
