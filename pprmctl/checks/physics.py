"""Checks a physics solution's conversions of units, and its arithmetic with units.

A claim fails only if it is wrong however its ambiguities are read.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from pprmctl.checks.rules.arithmetic import HOLDS, Verdict
from pprmctl.tasks.physics.expressions import (
    Measure,
    Reading,
    Token,
    UnreadableError,
    is_function,
    measure,
    tokens_of,
)
from pprmctl.tasks.physics.notation import plain_physics

# Rounded constants and intermediate results add up to about this much.
_TOLERANCE = 0.03
_ROUGH_TOLERANCE = 0.1
_MOST_TOKENS = 80
_OPERATORS = "+-*·/^()√π"
_PUNCTUATION = ("\n", ".", ",", ";", ":", "!", "?")
# An expression begins after these words. After any other, such as "half of", the word may be part of it.
_LEADS_IN = re.compile(
    r"(?i:is|are|was|be|gets?|gives?|have|has|find|obtain|yields|becomes|so|then|thus|therefore|hence|and|where|with"
    r"|since|because|that|as|using|use|us)|[\n.,;:!?]"
)
_GOES_ON = re.compile(r"times|per|of|squared|cubed|divided|multiplied|plus|minus|over|less|more|[mb]illion")
_SHORT_WORD = re.compile(r"(?i:the|we|to|for|in|on|by|or|if|it|an|but|not|now|its|can|due|up|let)")
_PURE_NUMBERS = frozenset({0.5, 1.0, 2.0, 3.0, 4.0})
_DIVISORS: tuple[Any, ...] = ("adjacent", "factor", "number", "rest")
_READINGS = [Reading(*choices) for choices in product(_DIVISORS, (True, False), (False, True))]
# A step that tries out an option, or takes a claim back, may well hold a false equation.
_NOT_ASSERTED = re.compile(
    r"\b(?:incorrect|wrong|false|contradict\w*|impossible|does not|mistake"
    r"|not (?:true|correct|possible|equal|valid))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Formula:
    """One side of an equation. `is_rough` says that ≈ stands before it."""

    tokens: tuple[Token, ...]
    text: str
    is_rough: bool

    @property
    def numbers(self) -> list[Token]:
        """Its numbers, without exponents."""
        return [
            token
            for index, token in enumerate(self.tokens)
            if token.kind == "number" and not re.search(r"\^[(+-]*$", "".join(t.text for t in self.tokens[:index][-3:]))
        ]

    @property
    def is_variable(self) -> bool:
        """Whether it is one variable."""
        return [token.kind for token in self.tokens] == ["word"] and not is_function(self.tokens[0])

    @property
    def has_units(self) -> bool:
        """Whether any number has a unit."""
        return any(token.unit for token in self.tokens)

    @property
    def is_quantity(self) -> bool:
        """Whether it is one number, with its sign and unit."""
        return [token.kind for token in self.tokens if token.text not in "+-"] == ["number"]

    @property
    def has_every_unit(self) -> bool:
        """Whether each bare number is evidently pure. Writers often leave out a constant's unit."""
        return all(token.unit or token.value in _PURE_NUMBERS or not token.value for token in self.numbers)


def _is_symbol(token: Token) -> bool:
    is_short = len(token.text.partition("_")[0].rstrip("0123456789'")) <= 3
    return token.kind == "word" and (is_function(token) or (is_short and not _is_english(token.text)))


def _is_english(word: str) -> bool:
    return any(pattern.fullmatch(word) for pattern in (_LEADS_IN, _GOES_ON, _SHORT_WORD))


def _balanced(tokens: list[Token]) -> list[Token]:
    """Without a bracket that belongs to the sentence around the equation."""
    depth = sum((token.text == "(") - (token.text == ")") for token in tokens)
    if depth > 0 and tokens[-1].text == "(":
        return tokens[:-1]
    return tokens[1:] if depth > 0 and tokens[0].text == "(" else tokens[:-1] if depth < 0 else tokens


def _equations_in(text: str) -> Iterator[list[_Formula | None]]:
    """Yields each chain of equal sides in plain text. A side is None where the words around it may belong to it."""
    run: list[Token] = []
    before: Token | None = None
    for token in [*tokens_of(text), Token("sign", "\n", len(text), len(text))]:
        if token.kind in ("number", "unit") or _is_symbol(token) or token.text in f"{_OPERATORS}=≈":
            run.append(token)
            continue
        cuts = [index for index, each in enumerate(run) if each.text in "=≈"]
        sides: list[_Formula | None] = []
        for start, end in zip([-1, *cuts], [*cuts, len(run)], strict=True) if cuts else ():
            tokens = _balanced(run[start + 1 : end])
            spelt = text[tokens[0].start : tokens[-1].end] if tokens else ""
            is_usable = 0 < len(tokens) <= _MOST_TOKENS
            sides.append(_Formula(tuple(tokens), spelt, start >= 0 and run[start].text == "≈") if is_usable else None)
        if sides:
            is_name = sides[0] is not None and sides[0].is_variable
            leads_in = before is None or _LEADS_IN.fullmatch(before.text)
            sides[0] = sides[0] if leads_in or (is_name and before and before.kind == "word") else None
            has_unit = sides[-1] is not None and sides[-1].tokens[-1].unit is not None
            ends = token.text in _PUNCTUATION or (
                token.kind == "word" and has_unit and not _GOES_ON.fullmatch(token.text)
            )
            sides[-1] = sides[-1] if ends else None
            yield sides
        run, before = [], token


def _measures(side: _Formula) -> dict[Reading, Measure]:
    return {reading: measure(side.tokens, reading) for reading in _READINGS}


def _have_like_dimensions(left: _Formula, right: _Formula) -> bool:
    on_left, on_right = ({found.dimensions for found in _measures(side).values()} for side in (left, right))
    return not on_left.isdisjoint(on_right)


def _is_close(left: _Formula, right: _Formula, scales: tuple[float, ...], *, only_as_written: bool = False) -> bool:
    tolerance = _ROUGH_TOLERANCE if right.is_rough else _TOLERANCE
    is_complete = all(side.has_units and side.has_every_unit for side in (left, right)) and not only_as_written
    has_bare_factor = any(not token.unit for side in (left, right) for token in side.numbers)
    lefts, rights = _measures(left), _measures(right)
    for (one, first), (other, second) in product(lefts.items(), rights.items()):
        if is_complete and not (one.converts and other.converts) and not has_bare_factor:
            continue
        if is_complete and one.converts != other.converts:
            continue
        slack = 0.0
        for side, reading in ((left, one), (right, other)):
            if side.is_quantity and (number := side.numbers[0]):
                slack += number.rounding * (number.unit.factor if number.unit and reading.converts else 1)
        # Only the rounding of a result counts: 2 km is no way to write 2400 m.
        if left.is_quantity and right.is_quantity:
            slack = min(slack, _ROUGH_TOLERANCE * abs(first.size))
        for scale in scales:
            if abs(abs(first.size) * scale - abs(second.size)) <= max(tolerance * abs(first.size) * scale, slack):
                return True
    return False


def _check_sizes(left: _Formula, right: _Formula) -> Verdict | None:
    units = [token.unit for side in (left, right) for token in side.tokens if token.unit]
    if not units or (left.is_quantity and right.is_quantity and len(units) < 2):
        return None
    first, second = (measure(side.tokens, Reading(absolute=left.is_quantity)) for side in (left, right))
    is_complete = all(side.has_units and side.has_every_unit for side in (left, right))
    if is_complete and first.dimensions != second.dimensions:
        holds = _have_like_dimensions(left, right) and _is_close(left, right, (1.0,), only_as_written=True)
        return HOLDS if holds else None
    scales: tuple[float, ...] = (1.0,)
    if any(unit.has_angle for unit in units) and any(re.search("Hz|rpm|rev", "".join(unit.symbols)) for unit in units):
        scales += (math.tau, 1 / math.tau)
    if _is_close(left, right, scales):
        return HOLDS
    # A bare number may be in kilojoules or in per cent.
    if not is_complete and _is_close(left, right, (1e-6, 1e-3, 1e-2, 1e2, 1e3, 1e6)):
        return None
    unit = right.tokens[-1].unit if right.is_quantity else None
    if unit and first.dimensions == unit.dimensions and not (left.is_quantity and left.tokens[-1].unit == unit):
        offset = unit.offset if left.is_quantity else 0
        spelt = re.sub(r"^[-+]?[\d.]+(?:[eE][-+]?\d+| ?[*·] ?10\^\S+)? ?", "", right.text)
        return Verdict(False, f"{left.text} is {(first.size - offset) / unit.factor:.4g} {spelt}, not {right.text}")
    return Verdict(False, f"{left.text} is not {right.text}")


def _check_equation(sides: list[_Formula | None]) -> Iterator[Verdict]:
    """Compares each side that can be worked out with the last one that could."""
    previous: _Formula | None = None
    for side in filter(None, sides):
        with contextlib.suppress(UnreadableError):
            measure(side.tokens, Reading())
            if previous and (verdict := _check_sizes(previous, side)):
                yield verdict
            previous = side


def check_physics(steps: Sequence[str]) -> Iterator[tuple[int, Verdict]]:
    """Yields (step, verdict) for each conversion, and each calculation with units."""
    for index, text in enumerate(map(plain_physics, steps)):
        if not _NOT_ASSERTED.search(text):
            yield from ((index, verdict) for sides in _equations_in(text) for verdict in _check_equation(sides))
