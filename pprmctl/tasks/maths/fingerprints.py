"""Fingerprints of an answer: texts of which equivalent answers share at least one. Different answers seldom do.

A fingerprint is the set of an answer's values, such as the ends of an interval, with each variable at a fixed point.
"""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice, product

from pprmctl.tasks.maths.equivalence import (
    INEQUALITY,
    MATRIX,
    OR,
    read_choice,
    read_collection,
    read_sides,
    read_words,
)
from pprmctl.tasks.maths.latex import as_mixed_number, in_plain_notation, normalise, split_outside_brackets
from pprmctl.tasks.maths.quantities import NUMBER_WORDS, exact_value, read_quantity

# From an expression, an equation or a condition in LaTeX to the texts of its values.
Evaluate = Callable[[str], list[str]]
_Values = frozenset[str]

_MOST_READINGS = 16
_BASE_OR_TIME = re.compile(r"\(?(-?[0-9][0-9A-Za-z.]*?)\)?_\{\d+\}|(\d+:\d\d)")
_UNION = re.compile(r"\\cup(?![A-Za-z])")


def number_text(value: complex | Fraction) -> str:
    """Writes a number with fewer digits than a program's rounding leaves, but with all those of a usual integer."""
    try:
        number = complex(value)
    except OverflowError:
        return "huge"
    return f"{number.real + 0:.9g}" + (f"{number.imag:+.9g}i" if abs(number.imag) > abs(number) / 1e12 else "")


def _letters(text: str) -> _Values:
    return frozenset([re.sub(r"\\text|\^\\circ|[{} .]", "", text).casefold()])


def _of_a_value(text: str, evaluate: Evaluate) -> Iterator[_Values]:
    text = str(NUMBER_WORDS.get(read_words(text) or "", text))
    if read_words(text):
        yield _letters(text)
        return
    for quantity in dict.fromkeys(read_quantity(text, letters_are_units=units) for units in (True, False)):
        spelt = _BASE_OR_TIME.fullmatch(quantity.value)
        digits = (spelt[1] or spelt[2]) if spelt else quantity.value
        if (number := exact_value(digits)) is not None:
            number *= quantity.scale
            yield from (frozenset([number_text(each)]) for each in (number, number / 100)[: 1 + quantity.percent])
            continue
        yield _letters(digits.lstrip("0"))
        if not spelt:
            scales = (quantity.scale, rf"\frac{{{quantity.scale}}}{{100}}")[: 1 + quantity.percent]
            yield from (frozenset(evaluate(digits if by == 1 else rf"({digits}) \cdot {by}")) for by in scales)


def _readings(text: str, evaluate: Evaluate) -> Iterator[_Values]:
    if choice := read_choice(text):
        yield _letters(choice[0])
        text = choice[1]
    if (mixed := as_mixed_number(text, beside="0")) != text:
        yield from _readings(mixed, evaluate)
    items = split_outside_brackets(text, OR if INEQUALITY.search(text) else _UNION)
    items = items if len(items) > 1 else read_collection(text).items
    kind, left, right = read_sides(items[0])
    if len(items) > 1:
        choices = product(*(list(dict.fromkeys(_readings(item, evaluate))) for item in items))
        yield from (frozenset().union(*chosen) for chosen in islice(choices, _MOST_READINGS))
    elif INEQUALITY.search(text):
        yield from _readings(text.partition(r"\in ")[2], evaluate) if r"\in " in text else [frozenset(evaluate(text))]
    elif matrix := MATRIX.fullmatch(right):
        yield from _readings(", ".join(filter(str.strip, re.split(r"&|\\\\", matrix[1]))), evaluate)
    elif text:
        if left:
            yield frozenset(evaluate(f"{left}={right}"))
        if kind != "equation":
            yield from _of_a_value(text, evaluate) if right == text else _readings(right.strip(), evaluate)


def fingerprints(answer: str, evaluate: Evaluate) -> list[str]:
    """Returns an answer's fingerprints. `evaluate` is called only for what is no plain number or word."""
    text = in_plain_notation(normalise(answer))
    found = (" ".join(sorted(values - {"inf", "-inf"})) for values in (_letters(text), *_readings(text, evaluate)))
    return list(dict.fromkeys(filter(None, found)))
