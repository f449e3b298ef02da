"""Finds the equations in a step, and checks their dimensions and their arithmetic with units.

A claim fails only if it is wrong however its ambiguities are read.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from pprmctl.signals.checks.claims.arithmetic import Verdict
from pprmctl.tasks.physics.expressions import (
    Measure,
    Reading,
    Token,
    UnlikeTermsError,
    UnreadableError,
    is_function,
    measure,
    tokens_of,
)
from pprmctl.tasks.physics.units import described, unit_named

# Rounded constants and intermediate results add up to about this much.
TOLERANCE = 0.03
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
# Physicists write 1 kg = 9.8 N and 1 u = 931 MeV for "corresponds to".
_CORRESPONDING = (("kg", "N"), ("kg", "J"), ("K", "J"), ("kg", "mol"), ("L", "mol"), ("L", "kg"), ("Pa", "m"))


@dataclass(frozen=True)
class Side:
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
    def words(self) -> list[str]:
        """Its variables."""
        return [token.text for token in self.tokens if token.kind == "word" and not is_function(token)]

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


def equations_in(text: str) -> Iterator[list[Side | None]]:
    """Yields each chain of equal sides in plain text. A side is None where the words around it may belong to it."""
    run: list[Token] = []
    before: Token | None = None
    for token in [*tokens_of(text), Token("sign", "\n", len(text), len(text))]:
        if token.kind in ("number", "unit") or _is_symbol(token) or token.text in f"{_OPERATORS}=≈":
            run.append(token)
            continue
        cuts = [index for index, each in enumerate(run) if each.text in "=≈"]
        sides: list[Side | None] = []
        for start, end in zip([-1, *cuts], [*cuts, len(run)], strict=True) if cuts else ():
            tokens = _balanced(run[start + 1 : end])
            spelt = text[tokens[0].start : tokens[-1].end] if tokens else ""
            is_usable = 0 < len(tokens) <= _MOST_TOKENS
            sides.append(Side(tuple(tokens), spelt, start >= 0 and run[start].text == "≈") if is_usable else None)
        if sides:
            is_name = sides[0] is not None and len(sides[0].tokens) == len(sides[0].words) == 1
            leads_in = before is None or _LEADS_IN.fullmatch(before.text)
            sides[0] = sides[0] if leads_in or (is_name and before and before.kind == "word") else None
            has_unit = sides[-1] is not None and sides[-1].tokens[-1].unit is not None
            ends = token.text in _PUNCTUATION or (
                token.kind == "word" and has_unit and not _GOES_ON.fullmatch(token.text)
            )
            sides[-1] = sides[-1] if ends else None
            yield sides
        run, before = [], token


def _measures(side: Side, variables: Mapping[str, Any]) -> dict[Reading, Measure]:
    return {reading: measure(side.tokens, reading, variables) for reading in _READINGS}


def _corresponds(first: Any, second: Any) -> bool:
    pairs = ({unit.dimensions for unit in map(unit_named, pair) if unit} for pair in _CORRESPONDING)
    return {first, second} in pairs


def _may_be_variable(side: Side, letters: set[str]) -> bool:
    return any(token.unit and "".join(token.unit.symbols) in letters | {"g", "mg", "h"} for token in side.tokens)


def _may_have_lost_a_unit(left: Side, right: Side) -> bool:
    """Whether the numbers agree, and one of them is bare."""
    is_bare = any(not token.unit and token.value != 0.5 for side in (left, right) for token in side.numbers)
    return is_bare and not (left.words or right.words) and _is_close(left, right, (1.0,), only_as_written=True)


def _dimension_verdict(left: Side, right: Side, variables: Mapping[str, Any], letters: set[str]) -> Verdict | None:
    if len(left.tokens) == len(left.words) == 1 and not right.words:  # this gives the variable its dimensions
        return None
    found = [{each.dimensions for each in _measures(side, variables).values()} for side in (left, right)]
    if found[0] & found[1]:
        return Verdict(True)
    first, second = (measure(side.tokens, Reading(), variables) for side in (left, right))
    if not first.size or not second.size:
        return None
    if left.is_quantity and right.is_quantity:
        if _corresponds(first.dimensions, second.dimensions) or any(
            _may_be_variable(s, letters) for s in (left, right)
        ):
            return None
    elif not all(side.has_every_unit and (side.has_units or side.words) for side in (left, right)):
        return None
    elif any(side.words and side.numbers and len(set("".join(side.words))) < 2 for side in (left, right)):
        return None  # in x = 3t^2, the 3 has a unit
    elif _may_have_lost_a_unit(left, right):
        return None
    dimensions = f"{described(first.dimensions)} on the left, and {described(second.dimensions)} on the right"
    return Verdict(False, f"{left.text} = {right.text} has the dimensions {dimensions}")


def _is_close(left: Side, right: Side, scales: tuple[float, ...], *, only_as_written: bool = False) -> bool:
    tolerance = _ROUGH_TOLERANCE if right.is_rough else TOLERANCE
    is_complete = all(side.has_units and side.has_every_unit for side in (left, right)) and not only_as_written
    has_bare_factor = any(not token.unit for side in (left, right) for token in side.numbers)
    lefts, rights = _measures(left, {}), _measures(right, {})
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


def _size_verdict(left: Side, right: Side) -> Verdict | None:
    units = [token.unit for side in (left, right) for token in side.tokens if token.unit]
    if not units or (left.is_quantity and right.is_quantity and len(units) < 2):
        return None
    first, second = (measure(side.tokens, Reading(absolute=left.is_quantity)) for side in (left, right))
    is_complete = all(side.has_units and side.has_every_unit for side in (left, right))
    if is_complete and first.dimensions != second.dimensions:
        return Verdict(True) if _is_close(left, right, (1.0,), only_as_written=True) else None
    scales: tuple[float, ...] = (1.0,)
    if any(unit.has_angle for unit in units) and any(re.search("Hz|rpm|rev", "".join(unit.symbols)) for unit in units):
        scales += (math.tau, 1 / math.tau)
    if _is_close(left, right, scales):
        return Verdict(True)
    # A bare number may be in kilojoules or in per cent.
    if not is_complete and _is_close(left, right, (1e-6, 1e-3, 1e-2, 1e2, 1e3, 1e6)):
        return None
    unit = right.tokens[-1].unit if right.is_quantity else None
    if unit and first.dimensions == unit.dimensions and not (left.is_quantity and left.tokens[-1].unit == unit):
        offset = unit.offset if left.is_quantity else 0
        spelt = re.sub(r"^[-+]?[\d.]+(?:[eE][-+]?\d+| ?[*·] ?10\^\S+)? ?", "", right.text)
        return Verdict(False, f"{left.text} is {(first.size - offset) / unit.factor:.4g} {spelt}, not {right.text}")
    return Verdict(False, f"{left.text} is not {right.text}")


def check_equation(sides: list[Side | None], variables: Mapping[str, Any], letters: set[str]) -> Iterator[Verdict]:
    """Checks a chain of equal sides. `variables` have known dimensions, and `letters` are in use as variables."""
    previous: Side | None = None
    for side in sides:
        try:
            if side is None:
                raise UnreadableError
            is_formula = bool(side.words) and not side.has_units and len(side.numbers) < 2
            is_strict = (is_formula and not side.numbers) or all(token.unit for token in side.numbers)
            measure(side.tokens, Reading(), variables, strict=is_strict and not _may_be_variable(side, letters))
            if side.words and side.has_units:  # "2 m" beside a variable may be twice the mass
                raise UnreadableError
            if previous:
                verdicts = [_dimension_verdict(previous, side, variables, letters)]
                verdicts += [] if previous.words or side.words else [_size_verdict(previous, side)]
                failures = [verdict for verdict in verdicts if verdict and not verdict.holds]
                # Like dimensions alone do not show that an equation is right.
                yield from failures[:1] or filter(None, verdicts[1:])
            previous = side
        except UnlikeTermsError as error:
            assert side is not None
            yield Verdict(False, f"{side.text} adds terms with the dimensions {error}")
        except UnreadableError:
            continue
