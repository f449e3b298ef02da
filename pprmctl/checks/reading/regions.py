"""Tells mathematics from prose, a dollar sign from a delimiter, and what is worth reading from what is not."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Literal, NamedTuple

_MATH = re.compile(
    r"(?=[\\$])(?:\\\$|\\\\|\\\[(?P<display>.{1,3000}?)\\\]|\$\$(?P<double>.{1,3000}?)\$\$|\\\((?P<inline>.{1,1500}?)\\\)"
    r"|(?P<environment>\\begin\{(?:align|eqnarray|equation|gather).{1,3000}?\\end\{(?:align|eqn|equa|gath)[a-z*]*\})"
    r"|(?<![0-9])\$(?P<dollar>(?:\\.|[^$\\\n]){1,1500}+)\$(?![0-9]|\.[0-9]))",
    re.DOTALL,
)
_MONEY_THEN_PROSE = re.compile(r" ?[0-9.][^\\]*?(?:[a-z]{2} [a-z]{2}|[-+*/=( ]$)")
_SENTENCE_END = re.compile(r"[.:;?](?=\s)")
_RELATION = re.compile(r"=|<|>|≈|≡|≤|≥|≠|equals|\\(?:approx|equiv|[lg]eq?(?:slant)?|[lg]t|neq?)(?![A-Za-z])")
_OPERATOR_FIRST = re.compile(r"[ \n&]*(?:[-+*/=<>×÷≈≡]|\\(?:times|cdot|div|approx|equiv)\b|equals)")
_OPERATORS = tuple("-+*/=<>×÷≈≡")


class Region(NamedTuple):
    """A span of text that is a sentence of prose, inline maths or display maths."""

    start: int
    end: int
    mode: Literal["prose", "inline", "display"]


def _sentences(text: str, start: int, end: int) -> Iterator[Region]:
    for stop in _SENTENCE_END.finditer(text, start, end):
        yield Region(start, stop.end(), "prose")
        start = stop.end()
    if text[start:end].strip():
        yield Region(start, end, "prose")


def _delimited(text: str) -> Iterator[tuple[re.Match[str], Region]]:
    position = 0
    while match := _MATH.search(text, position):
        position, group = match.end(), match.lastgroup
        if group == "dollar" and _MONEY_THEN_PROSE.match(match[group]):
            position = match.start() + 1
        elif group:
            yield match, Region(*match.span(group), "inline" if group in ("inline", "dollar") else "display")


def math_regions(text: str) -> list[Region]:
    """Returns the regions between maths delimiters."""
    return [region for _, region in _delimited(text)]


def _regions(text: str) -> Iterator[Region]:
    done = 0
    for match, region in _delimited(text):
        yield from _sentences(text, done, match.start())
        yield region
        done = match.end()
    yield from _sentences(text, done, len(text))


def has_relation(text: str) -> bool:
    """Returns whether the text has a relation, such as = or <."""
    return bool(_RELATION.search(text))


def _runs_into(text: str, region: Region, following: Region) -> bool:
    ends_open = text[region.start : region.end].rstrip().endswith(_OPERATORS)
    return ends_open or bool(_OPERATOR_FIRST.match(text, following.start, following.end))


def formula_regions(text: str) -> Iterator[list[Region]]:
    """Yields each region that has a relation, with the neighbours an operator joins to it, as in `$3$ + $4$ = 7`."""
    relations = [match.start() for match in _RELATION.finditer(text)]
    regions = list(_regions(text)) if relations else []
    done = 0
    for position in relations:
        first = last = bisect_right(regions, position, key=itemgetter(0)) - 1
        if first < done:
            continue
        while first > done and _runs_into(text, regions[first - 1], regions[first]):
            first -= 1
        while last + 1 < len(regions) and _runs_into(text, regions[last], regions[last + 1]):
            last += 1
        done = last + 1
        yield regions[first:done]
