"""Whether a change of unit or scale could explain two values that differ."""

import re

from pprmctl.consistency.claims.evaluation import Value
from pprmctl.consistency.claims.sides import Side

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


def _is_near(ratio: float, factors: tuple[int, ...]) -> bool:
    return any(abs(ratio / factor - 1) < 0.01 or abs(ratio * factor - 1) < 0.01 for factor in factors)


def could_be_conversion(left: Side, right: Side, first: Value, second: Value, has_percent: bool) -> bool:
    words = [{word for unit in side.units for word in unit.split()} for side in (left, right)]
    every_word = words[0] | words[1]
    if any(map(_SCALE.fullmatch, every_word)):
        return True
    named = [{_singular(word) for word in every_word if pattern.fullmatch(word)} for pattern in _PATTERNS]
    leading = {unit.split()[0] for side in (left, right) for unit in side.units} - {"in"}
    if any(len({_singular(word) for word in leading if pattern.fullmatch(word)}) > 1 for pattern in _PATTERNS):
        is_rate = any(" " in unit for unit in left.units)
        if not is_rate:
            return True
    if left.node and left.node.kind == "+" and len(set(left.units) - {"$"}) > 1 and right.node and right.node.parts:
        return True  # "1 pack + 2 boxes = 20 + 40"
    if not first or not second:
        return False
    ratio = float(abs(first / second))
    if (has_percent or "$" in every_word) and _is_near(ratio, (100,)):
        return True
    if left.node and left.node.kind == "+" and len(words[0] - {"$"}) > 1 and "$" in words[1] - words[0]:
        return True  # "3 pens + 2 books = $20"
    return (
        any(len(units) > 1 for units in named)
        and _is_near(ratio, _USUAL_FACTORS)
        or (bool(words[1] - words[0]) and any(named) and _is_near(ratio, (60, 100, 1000)))
    )
