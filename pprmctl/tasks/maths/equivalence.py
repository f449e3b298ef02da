"""Decides whether two answers mean the same, erring towards "no": a wrong answer accepted poisons every label after it.

math-verify alone is too lenient for that. It drops units and bases, rounds to six places, reads "east" as "seat" and
takes any equation for its right-hand side. So structure, words, units and plain numbers are settled here, and only
what is left goes to `algebra`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pprmctl.tasks.maths.bounds import surely_differ
from pprmctl.tasks.maths.latex import (
    as_mixed_number,
    bracket_depths,
    in_plain_notation,
    normalise,
    split_outside_brackets,
)
from pprmctl.tasks.maths.quantities import NUMBER_WORDS, Quantity, exact_value, is_float_noise, read_quantity
from pprmctl.tasks.numerals import INTEGER, plain_number

Algebra = Callable[[str, str], bool]

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_COMMA = re.compile(r"(?:[,;] ?)?(?:\\text\{(?:and|or)\}|(?<= )(?:and|or)(?= ))|[,;]")
OR = re.compile(r"\\text\{or\}|(?<= )or(?= )")
_EQUALS = re.compile(r"=")
_ROUNDING = re.compile(r"\\approx")
INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne|in)(?![A-Za-z])")
_SYMBOL = r"(?:[A-Za-z]|\\(?!pi\b)[a-z]+)(?:_(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\?\w+(?:\{[^{}]*\})?))?"
_VARIABLE = re.compile(
    rf"{_SYMBOL}(?:\^\{{-1\}}|'+)?(?:\((?:[\w, ]|\([\w, ]+\))+\))?|[PE] ?[(\[][^()\[\]]*[)\]]"
    rf"|\\(?:max|min|det|Delta) ?{_SYMBOL}(?:\([a-z]\))?|\\text\{{[^{{}}]*\}} ?\([A-Z]+\)"
    rf"|[|\[][A-Z]{{2,4}}[|\]]|\\overline\{{[A-Z]{{2}}\}}"
    rf"|(?:m ?)?\\angle ?[A-Z]+|[A-Z]{{2,4}}|\\text\{{[^{{}}]*\}}"
    rf"|\({_SYMBOL}(?:, ?{_SYMBOL})+\)|[A-Za-z]{{4,}}(?: [A-Za-z]+)*"
)
_CHOICE = re.compile(r"(?:(?:[Oo]ption|[Cc]hoice) )?(?:\(([A-Ja-j])\)|([A-J])(?:[).:]|$))(.*)")
_ANOTHER_CHOICE = re.compile(r"\([A-J]\)|\b[A-J]\)|(?<!\w)\([b-j]\)|^\W*(?:(?:or|and) )?[A-J]$|^[-+*/^(]")
_BASE = re.compile(r"\(?(-?[0-9][0-9A-Za-z.]*)\)?_\{(\d+)\}")
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)")
MATRIX = re.compile(r"\\begin\{pmatrix\}((?:(?!\\begin).)*)\\end\{pmatrix\}")
# With another comma beside it, `1,200` is part of a list.
_LONE_INTEGER = re.compile(rf"(?<![\d,]){INTEGER}(?![\d,])")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '’-]+[^\W\d_]+)*\.?")
_SHORT_WORDS = frozenset({"yes", "no", "odd", "all"})


@dataclass(frozen=True)
class Collection:
    """`brackets` is "" for a bare list, "{}" for a set, and otherwise those of a tuple or an interval."""

    brackets: str
    items: list[str]


def _without_spaces(text: str) -> str:
    """Without the spaces that mean nothing; "1 2" is not 12."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _without_text_command(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).strip()


def read_collection(text: str) -> Collection:
    """Reads a list, a set, a tuple or an interval as its items. Any other answer is one item."""
    text = re.sub(r"^\\langle(.*)\\rangle$", r"(\1)", text)
    brackets, inner = "", text
    if text.startswith(r"\{") and text.endswith(r"\}") and min(bracket_depths(text)[1:]) > 0:
        brackets, inner = "{}", text[2:-2]
    elif len(text) > 2 and text[0] in "([{" and min(bracket_depths(text)) > 0 and "," in text:
        brackets, inner = text[0] + text[-1], text[1:-1]
    if not brackets or ", " in inner:
        inner = _LONE_INTEGER.sub(lambda match: plain_number(match[0]), inner)
    items = split_outside_brackets(inner, _COMMA)
    if brackets in ("", "{}"):
        items = [signed for item in items for signed in _both_signs(item)]
    elif len(items) == 1:
        return Collection("", [text])
    return Collection(brackets, items)


def _both_signs(text: str) -> list[str]:
    if not re.search(r"\\pm(?![A-Za-z])", text):
        return [text]
    signed = (text.replace(r"\pm", up).replace(r"\mp", down) for up, down in ("+-", "-+"))
    return [re.sub(r"(^|[=({]) ?\+ ?", r"\1", option) for option in signed]


def read_sides(text: str) -> tuple[Literal["value", "assignment", "equation"], str, str]:
    """Reads `3`, `x = 6/2 = 3` or `x + y = 3` as its kind, its left side and its right side."""
    exact, *rounded = split_outside_brackets(text, _ROUNDING)
    if rounded:
        text = f"{exact}={rounded[-1]}" if not exact or _VARIABLE.fullmatch(exact) else exact
    sides = [side for side in split_outside_brackets(text, _EQUALS) if side] or [text]
    if len(sides) > 1 and _VARIABLE.fullmatch(sides[0]):
        return "assignment", sides[0], sides[-1]
    if len(sides) == 2 and re.fullmatch("[A-Za-z]", sides[1]) and exact_value(sides[0]) is not None:
        return "assignment", sides[1], sides[0]
    has_unknown = re.search(r"[A-Za-z]", re.sub(r"\\text\{[^{}]*\}|\\[A-Za-z]+|[A-Za-z]{3,}|\d x (?=\d)", "", sides[0]))
    return ("equation", sides[0], sides[-1]) if len(sides) == 2 and has_unknown else ("value", "", sides[-1])


def _in_variable_order(items: list[str]) -> list[str]:
    """`y=5, x=2` is the point (2, 5)."""
    named = [read_sides(item) for item in items]
    if all(kind == "assignment" for kind, _, _ in named):
        return [item for _, item in sorted(zip((name for _, name, _ in named), items, strict=True))]
    return items


def read_choice(text: str) -> tuple[str, str] | None:
    """Returns the option letter and what follows it, unless that names another option or goes on with a formula."""
    match = _CHOICE.fullmatch(re.sub(" +", " ", _without_text_command(text)))
    if match is None or _ANOTHER_CHOICE.search(match[3]):
        return None
    return (match[1] or match[2]).upper(), match[3].strip(" :.")


def read_words(text: str) -> str | None:
    """Returns the text as lower-case words, unless it could be a product of variables."""
    bare = re.sub(" +", " ", _without_text_command(text))
    if not _WORDS.fullmatch(bare):
        return None
    bare = bare.casefold().rstrip(".")
    is_word = r"\text" in text or bare in _SHORT_WORDS or bare in NUMBER_WORDS or re.search(r"\w{4}", bare)
    return bare if is_word else None


class _Comparison:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra

    def answers(self, gold: str, answer: str) -> bool:
        """Returns whether two normalised answers, or corresponding parts of them, are equivalent."""
        if len({_without_spaces(text.replace(r"^\circ", "")) for text in (gold, answer)}) == 1:  # degrees may go unsaid
            return True
        gold_choice = read_choice(gold)
        choice = read_choice(answer.upper() if gold_choice and len(answer) == 1 else answer)
        if gold_choice and choice and gold_choice[1] and choice[1] and gold[1].islower():  # the part (a) of an answer
            return choice[0] == gold_choice[0] and self.answers(gold_choice[1], choice[1])
        if gold_choice and (choice or not gold_choice[1]):
            return choice is not None and choice[0] == gold_choice[0]
        if choice and choice[1]:
            answer = choice[1]
        elif gold_choice:
            gold = gold_choice[1]
        gold, answer = as_mixed_number(gold, beside=answer), as_mixed_number(answer, beside=gold)
        if INEQUALITY.search(gold) or INEQUALITY.search(answer):
            return self._conditions(gold, answer)
        return self._collections(read_collection(gold), read_collection(answer))

    def _conditions(self, gold: str, answer: str) -> bool:
        gold_parts, parts = (split_outside_brackets(text, OR) for text in (gold, answer))
        if len(gold_parts) == len(parts) == 1:
            gold_items, items = read_collection(gold), read_collection(answer)
            if len(gold_items.items) == len(items.items) > 1 and not gold_items.brackets and not items.brackets:
                return self._matched(gold_items.items, items.items)
        return self._algebra(r" \lor ".join(gold_parts), r" \lor ".join(parts))

    def _collections(self, gold: Collection, answer: Collection) -> bool:
        kinds = {gold.brackets, answer.brackets}
        if len(gold.items) == len(answer.items) == 1:
            return self._statements(gold.items[0], answer.items[0])
        for single, other in ((gold, answer), (answer, gold)):
            if len(single.items) == 1 and not single.brackets:
                return self._single_against_many(single.items[0], other, single is gold)
        if len(gold.items) != len(answer.items):
            return False
        if kinds <= {"", "{}"} and not self._names_a_point(gold, answer):
            return self._matched(gold.items, answer.items)
        if len(kinds) == 1 or kinds == {"", "()"}:
            return all(map(self.answers, _in_variable_order(gold.items), _in_variable_order(answer.items)))
        return False

    @staticmethod
    def _names_a_point(gold: Collection, answer: Collection) -> bool:
        """Whether a bare `2, 5` stands against `x=2, y=5`, which makes its order count."""
        names = {read_sides(item)[1] for item in gold.items}
        unnamed = not answer.brackets and not any(read_sides(item)[1] for item in answer.items)
        return unnamed and len(names) == len(gold.items) and not any("_" in name for name in names)

    def _single_against_many(self, single: str, many: Collection, single_is_gold: bool) -> bool:
        """One item can still equal several: `(x, y) = (2, 5)`, or a column vector against a tuple."""
        kind, _, value = read_sides(single)
        if vector := MATRIX.fullmatch(value):
            inner = Collection("()", [entry.strip() for entry in vector[1].split("\\\\") if entry.strip()])
        else:
            inner = read_collection(value)
        if kind == "equation" or len(inner.items) == 1:
            return False
        return self._collections(inner, many) if single_is_gold else self._collections(many, inner)

    def _matched(self, gold_items: list[str], items: list[str]) -> bool:
        unused = list(items)
        for gold in gold_items:
            likeliest_first = sorted(unused, key=lambda item: item != gold)
            partner = next((item for item in likeliest_first if self.answers(gold, item)), None)
            if partner is None:
                return False
            unused.remove(partner)
        return True

    def _statements(self, gold: str, answer: str) -> bool:
        gold_kind, gold_left, gold_right = read_sides(gold)
        kind, left, right = read_sides(answer)
        if "equation" in (gold_kind, kind) or (
            gold_left and left and _without_spaces(gold_left) != _without_spaces(left)
        ):
            if "value" in (gold_kind, kind):
                return False
            if gold_kind == kind and {_without_spaces(gold_left)[:2], _without_spaces(left)[:2]} == {"y", "f("}:
                return self.answers(gold_right, right)
            return self._algebra(f"{gold_left}={gold_right}", f"{left}={right}")
        if (gold_right, right) != (gold, answer):
            return self.answers(gold_right, right)
        return self._values(gold, answer)

    def _values(self, gold: str, answer: str) -> bool:
        matrices = MATRIX.fullmatch(gold), MATRIX.fullmatch(answer)
        if matrices[0] and matrices[1]:
            gold_rows, rows = ([row.split("&") for row in m[1].split("\\\\") if row.strip()] for m in matrices if m)
            cells = ([cell.strip() for row in table for cell in row] for table in (gold_rows, rows))
            return list(map(len, gold_rows)) == list(map(len, rows)) and all(map(self.answers, *cells))
        gold, answer = (str(NUMBER_WORDS.get(read_words(text) or "", text)) for text in (gold, answer))
        if read_words(gold) or read_words(answer):
            return (
                len({_without_text_command(text).casefold().replace(" ", "").rstrip(".") for text in (gold, answer)})
                == 1
            )
        gold_quantity = read_quantity(gold)
        is_number = exact_value(gold_quantity.value) is not None
        return self._quantities(gold_quantity, read_quantity(answer, letters_are_units=is_number))

    def _quantities(self, gold: Quantity, answer: Quantity) -> bool:
        if not (gold.unit <= answer.unit or answer.unit <= gold.unit):
            return False
        ratio = Fraction(answer.scale, gold.scale)
        if gold.percent == answer.percent:
            return self._numbers(gold.value, answer.value, ratio)
        # "25%" answers both "what percent?" (25) and "what probability?" (0.25). A gold 0.25 is the latter.
        as_proportion = ratio / 100 if answer.percent else ratio * 100
        gold_is_proportion = answer.percent and -1 < (exact_value(gold.value) or 1) < 1
        readings = [as_proportion] if gold_is_proportion else [ratio, as_proportion]
        return any(self._numbers(gold.value, answer.value, reading) for reading in readings)

    def _numbers(self, gold: str, answer: str, ratio: Fraction) -> bool:
        """Whether gold = ratio x answer."""
        bases = _BASE.fullmatch(gold), _BASE.fullmatch(answer)
        if bases[0] or bases[1]:  # the problem names the base, so one side may leave it out
            digits = {(base[1] if base else text).upper() for base, text in zip(bases, (gold, answer), strict=True)}
            return len(digits) == 1 and len({base[2] for base in bases if base}) == 1
        if _CLOCK.fullmatch(gold) and _CLOCK.fullmatch(answer):  # 4:30 is not 2:15
            return gold.lstrip("0") == answer.lstrip("0")
        gold_value, value = exact_value(gold), exact_value(answer)
        if gold_value is not None and value is not None:
            value *= ratio
            return gold_value == value or (
                ratio == 1 and (is_float_noise(answer, value, gold_value) or is_float_noise(gold, gold_value, value))
            )
        if ratio != 1:
            answer = rf"({answer}) \cdot \frac{{{ratio.numerator}}}{{{ratio.denominator}}}"
        if _without_spaces(gold) == _without_spaces(answer):
            return True
        return not surely_differ(gold, answer) and self._algebra(gold, answer)


def same_answer(gold: str, answer: str, algebra: Algebra) -> bool:
    """Returns whether an answer is equivalent to the gold one.

    `algebra` compares two expressions, equations or conditions in LaTeX, and is called only as a last resort.
    """
    if _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(answer):  # most answers, and each has one spelling
        return gold == answer
    gold, answer = (in_plain_notation(normalise(text)) for text in (gold, answer))
    return bool(gold and answer) and _Comparison(algebra).answers(gold, answer)
