"""Finds the statements in a step: chains of expressions joined by relations, apart from the prose around them."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from pprmctl.checks.algebra.expression_trees import AbstainError, Node
from pprmctl.checks.reading.parser import parse
from pprmctl.checks.reading.sides import DEPTH_CHANGE, Side, read_sides
from pprmctl.checks.reading.tokens import Token, tokenise

LONGEST_STEP = 8000
_NOTE = re.compile(r"<<([^<>\n]{1,200})>>")


@dataclass(slots=True)
class Statement:
    """A chain of two or more sides, as in `a = b < c`; `relations[k]` stands between `sides[k]` and `sides[k + 1]`."""

    sides: list[Side]
    start: int
    end: int = 0
    relations: list[str] = field(default_factory=list)
    modulus: Node | None = None


def _without_modulus(clause: list[Token]) -> tuple[list[Token], Node | None]:
    """Takes `(mod 7)` or `\\pmod{7}` out of a clause. A bare `mod 7` goes too, after a congruence or at the end."""
    marks = [index for index, token in enumerate(clause) if token.text in ("mod", "pmod") and token.kind == "mark"]
    if not marks:
        return clause, None
    relations = [index for index, token in enumerate(clause) if token.kind == "relation"]
    if not relations or len(marks) > 20:
        return clause, None
    is_congruence = any(clause[index].text == "≡" for index in relations)
    kept, moduli = list(clause), set()
    for mark in reversed(marks):
        start = mark - 1 if mark and clause[mark - 1].text == "(" else mark
        if start == mark and clause[mark].text == "mod" and not is_congruence and mark < relations[-1]:
            continue
        end, depth = mark + 1, 0
        while end < len(kept) and kept[end].kind not in ("relation", "word") and kept[end].text != ",":
            depth += DEPTH_CHANGE.get(kept[end].text, 0)
            if depth < 0:
                break
            end += 1
        try:
            moduli.add(parse(kept[mark + 1 : end])[0])
        except AbstainError:
            return [], None
        del kept[start : end + 1 if start < mark else end]  # with its closing bracket, if it has one
    return ([], None) if len(moduli) > 1 else (kept, next(iter(moduli), None))


def _segments(clause: list[Token]) -> tuple[list[list[Token]], list[str]]:
    """The runs of tokens between relations, and the relations. One inside a subscript does not count."""
    cuts = [
        index
        for index, token in enumerate(clause)
        if token.kind == "relation" and (index < 3 or clause[index - 3].text + clause[index - 2].text != "_{")
    ]
    segments = [clause[start + 1 : end] for start, end in pairwise([-1, *cuts, len(clause)])]
    return segments, [clause[index].text for index in cuts]


def _statements(clause: list[Token], *, may_have_modulus: bool) -> list[Statement]:
    start = clause[0].start
    clause, modulus = _without_modulus(clause) if may_have_modulus else (clause, None)
    segments, relations = _segments(clause)
    if not relations:
        return []
    found: list[Statement] = []
    for index, segment in enumerate(segments):
        opening, closing = read_sides(segment)
        if index:
            found[-1].sides.append(opening)
            found[-1].relations.append(relations[index - 1])
            found[-1].end = max(opening.end, found[-1].start)
        if not index or (opening is not closing and index < len(relations)):
            found.append(Statement([closing], closing.start if segment else start, modulus=modulus))
    return found


def _read(text: str) -> list[Statement]:
    found: list[Statement] = []
    clause: list[Token] = []
    for token in [*tokenise(text), Token("break", "", len(text))]:
        if token.kind != "break":
            clause.append(token)
        elif clause:
            found += _statements(clause, may_have_modulus="mod" in text)
            clause = []
    return found


# The support signal parses the same steps as the checks, and solutions from one search tree share steps.
@lru_cache(maxsize=256)
def _read_cached(text: str) -> tuple[Statement, ...]:
    if "<<" not in text:
        return tuple(_read(text))
    # A calculator note repeats the sentence around it, so each is read without the other.
    found = _read(_NOTE.sub(lambda note: " " * len(note.group()), text))
    for note in _NOTE.finditer(text):
        for statement in _read(note[1]):
            statement.start, statement.end = note.span()
            found.append(statement)
    return tuple(sorted(found, key=lambda statement: statement.start))


def read_expression(latex: str) -> Node | None:
    """Parses LaTeX as an expression, taking the last side of an equation; returns None if it cannot be parsed."""
    found = read_statements(f"\\(= {latex}\\)")
    return found[-1].sides[-1].node if found else None


def read_statements(text: str) -> tuple[Statement, ...]:
    """Returns the statements in a text, in order; none if the text is longer than `LONGEST_STEP`."""
    return _read_cached(text) if len(text) <= LONGEST_STEP else ()
