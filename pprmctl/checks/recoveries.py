"""Tells which failed checks a solution itself recovers from.

A failure is corrected if a later passage doubts something and then gives the right value. Long thinking is a draft,
so a slip there is also left behind if its wrong value does not reach the conclusion.
"""

import re
from collections.abc import Sequence

from pprmctl.tasks.numerals import with_plain_numbers

_CORRECTION = re.compile(
    r"\b(?:wait|oops|actually|mistake|miscalculat\w+|correction|should (?:be|have been)"
    r"|(?:is|was|'s) (?:wrong|incorrect))\b",
    re.IGNORECASE,
)
# How a failed calculation is reported: "7 x 8 is 56, not 54", or "7 x 8 is 56, but 50 + 4 is 54".
_VALUES = re.compile(r".* is -?(?P<right>[\d./]+), (?:not|but .* is) -?(?P<wrong>[\d./]+)")
_BEFORE_A_RESULT = r"(?:=|≈|\\approx|\b(?:is|it's|be|been|get|gives|equals|makes))(?: actually)?[\s$*(\\-]*"
# A shorter number may turn up in the conclusion by chance.
_LEAST_TELLING_DIGITS = 3


def _mentions(text: str, value: str, after: str = r"(?<![\d.])") -> bool:
    """A long decimal is written with fewer places."""
    is_rounded = "." in value and len(value) > len("12.345")
    pattern = re.escape(value[: len("12.34")]) if is_rounded else rf"{re.escape(value)}(?![.,]?\d)"
    return bool(re.search(after + pattern, with_plain_numbers(text)))


def correcting_step(failure: str, failed: int, steps: Sequence[str]) -> int | None:
    """Returns the first step from the failed one on that doubts something and then gives the right value."""
    if values := _VALUES.fullmatch(failure):
        for index in range(failed, len(steps)):
            doubt = _CORRECTION.search(steps[index])
            if doubt and _mentions(steps[index][doubt.start() :], values["right"], _BEFORE_A_RESULT):
                return index
    return None


def reaches(failure: str, conclusion: str) -> bool:
    """Says whether a failed calculation's wrong value is in the conclusion, and its right value is not."""
    if not (values := _VALUES.fullmatch(failure)) or sum(map(str.isdigit, values["wrong"])) < _LEAST_TELLING_DIGITS:
        return False
    return _mentions(conclusion, values["wrong"]) and not _mentions(conclusion, values["right"])
