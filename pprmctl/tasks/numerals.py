"""What a number is, in prose and in LaTeX: `1200`, `1,200`, `1{,}200.5` or `.5`. A sign is no part of it.

The patterns have no groups and are atoms, so they can be put into larger ones.
"""

import re

# A comma, or one of LaTeX's three ways to write a thousands mark without a gap after it.
_THOUSANDS_MARK = r"(?:,\\! ?|\{,\}|\\,|,)"
_GROUPED = rf"[1-9]\d{{0,2}}(?:{_THOUSANDS_MARK}\d{{3}})+(?!\d)"

INTEGER = rf"(?:{_GROUPED}|\d+)"
# After a word, a bracket or another dot, a dot ends a sentence and begins no number.
NUMBER = rf"(?:{INTEGER}(?:\.\d+)?|(?<![A-Za-z.)])\.\d+)"

_MARKS, _NUMBERS = re.compile(_THOUSANDS_MARK), re.compile(NUMBER)


def plain_number(number: str) -> str:
    """Returns a match of `NUMBER` as `float` and `Fraction` read it."""
    return _MARKS.sub("", number)


def numbers_in(text: str) -> list[str]:
    """Returns the numbers in a text, in order and without thousands marks."""
    return list(map(plain_number, _NUMBERS.findall(text)))


def with_plain_numbers(text: str) -> str:
    """Returns the text without the thousands marks of its numbers."""
    return _NUMBERS.sub(lambda number: plain_number(number[0]), text)
