"""Cheap measures of how much a step ventures. Each uses only the problem and the steps so far.

They judge nothing: a long step that brings in new numbers is merely likelier to hold an error than one that announces
a plan. Stored weights refer to them by name, so a definition must never change; give a better one a new name.
"""

import math
import re
from collections.abc import Iterator, Sequence

TEXT_FEATURES = ("position", "length", "digits", "new_numbers", "new_words", "plan")

# A step's own number, and GSM8K's calculator notes.
_MARKUP = re.compile(r"\A\W{0,8}(?:step ?)?\d{1,4} ?[:.)]\s|<<[^<>]{0,200}>>")
# It defines a feature of stored weights, so it must not follow the shared pattern in tasks/numerals.py.
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_WORD = re.compile(r"[^\W\d_]{3,}")
_PLAN = re.compile(r"\b(?:let's|we'll|we (?:need|will|can)|to (?:find|solve|determine))\b")


def _numbers(text: str) -> set[str]:
    plain = (number.replace(",", "") for number in _NUMBER.findall(text))
    return {number.rstrip("0").rstrip(".") if "." in number else number for number in plain}


def text_features(problem: str, steps: Sequence[str]) -> Iterator[dict[str, float]]:
    """Yields each step's features by name. A count n is given as log(1 + n)."""
    known_numbers, known_words = _numbers(problem), set(_WORD.findall(problem.lower()))
    for position, step in enumerate(steps):
        text = _MARKUP.sub("", step.lower()).strip()
        numbers, words = _numbers(text), set(_WORD.findall(text))
        yield {
            "position": math.log1p(position),
            "length": math.log1p(len(text)),
            "digits": math.log1p(sum(map(str.isdigit, text))),
            "new_numbers": math.log1p(len(numbers - known_numbers)),
            "new_words": math.log1p(len(words - known_words)),
            "plan": float(bool(_PLAN.search(text))),
        }
        known_numbers |= numbers
        known_words |= words
