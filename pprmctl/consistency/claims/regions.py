"""Tells mathematics from prose, a dollar sign from a delimiter, and what is worth reading from what is not."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_MATH = re.compile(
    r"\\\$|\\\\|\\\[(?P<display>.{1,3000}?)\\\]|\$\$(?P<double>.{1,3000}?)\$\$|\\\((?P<inline>.{1,1500}?)\\\)"
    r"|(?P<environment>\\begin\{(?:align|eqnarray|equation|gather).{1,3000}?\\end\{(?:align|eqn|equa|gath)[a-z*]*\})"
    r"|(?<![0-9])\$(?P<dollar>(?:\\.|[^$\\\n]){1,1500}+)\$(?![0-9]|\.[0-9])",
    re.DOTALL,
)
_MONEY_THEN_PROSE = re.compile(r" ?[0-9.][^\\]*?(?:[a-z]{2} [a-z]{2}|[-+*/=( ]$)")
_SENTENCE_END = re.compile(r"[.:;?](?=\s)")
_RELATION = re.compile(r"[=<>≈≡≤≥≠]|equals|\\(?:approx|equiv|[lg]eq?(?:slant)?|[lg]t|neq?)(?![A-Za-z])")
_OPERATOR_FIRST = re.compile(r"[ \n&]*(?:[-+*/=<>×÷≈≡]|\\(?:times|cdot|div|approx|equiv)\b|equals)")
_OPERATORS = tuple("-+*/=<>×÷≈≡")


class Region(NamedTuple):
    start: int
    end: int
    mode: Literal["prose", "inline", "display"]


def _sentences(text: str, start: int, end: int) -> Iterator[Region]:
    for stop in _SENTENCE_END.finditer(text, start, end):
        yield Region(start, stop.end(), "prose")
        start = stop.end()
    if text[start:end].strip():
        yield Region(start, end, "prose")


def _regions(text: str) -> Iterator[Region]:
    done = position = 0
    while match := _MATH.search(text, position):
        position, group = match.end(), match.lastgroup
        if group == "dollar" and _MONEY_THEN_PROSE.match(match[group]):
            position = match.start() + 1
        elif group:
            yield from _sentences(text, done, match.start())
            yield Region(*match.span(group), "inline" if group in ("inline", "dollar") else "display")
            done = position
    yield from _sentences(text, done, len(text))


def _runs_into(text: str, region: Region, following: Region) -> bool:
    ends_open = text[region.start : region.end].rstrip().endswith(_OPERATORS)
    return ends_open or bool(_OPERATOR_FIRST.match(text, following.start, following.end))


def formula_regions(text: str) -> Iterator[list[Region]]:
    """Runs of regions that an operator joins, as in `$3$ + $4$ = 7`. Runs without a relation are left out."""
    runs: list[list[Region]] = []
    for region in _regions(text) if _RELATION.search(text) else ():
        if runs and _runs_into(text, runs[-1][-1], region):
            runs[-1].append(region)
        else:
            runs.append([region])
    return (run for run in runs if _RELATION.search(text, run[0].start, run[-1].end))
