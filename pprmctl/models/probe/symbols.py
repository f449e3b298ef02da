"""Finds the numbers and operators in a step's text, and the part that each plays."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass

# In the order of a probe's stored weights. A symbol may have several.
ROLES = ("number", "new number", "operand", "result", "new result", "operator")

# These patterns define the features of stored probes, so they must not follow the shared ones in tasks/numerals.py.
_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_OPERATOR = re.compile(r"(?<!\*)\*(?!\*)|[+/×÷]|(?<![A-Za-z])[-x](?![A-Za-z])|(?<=\\)(?:times|cdot|div|frac)\b")
_LIST_NUMBER = re.compile(r"(?m)^[^\w\n]{0,8}(?:Step )?(\d+)[.:)]\**\s")
_AFTER_EQUALS = re.compile(r"=[\s\\$]*-?\Z")
_AFTER_OPERATOR = re.compile(r"(?:[-+*/x×÷]|\\times|\\cdot|\\div|frac\{|\}\{)[\s\\$(]*\Z")
# Units may stand between a number and its operator.
_BEFORE_OPERATOR = re.compile(r"[^\d=.:;\n]{0,30}?(?:\s[-x]\s|[+*/×÷]|\\times|\\div|\\cdot)|\}\{")
_LOOK_BACK = 12


@dataclass(frozen=True)
class Symbol:
    """A number or an operator, by its characters in the step's text."""

    start: int
    end: int
    roles: frozenset[str]


def _value(number: re.Match[str]) -> str:
    digits = number[0].replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def numbers_in(text: str) -> set[str]:
    """Returns the numbers in a text, spelt alike where they are equal."""
    return set(map(_value, _NUMBER.finditer(text)))


def symbols_in(step: str, earlier: Set[str]) -> Iterator[Symbol]:
    """Yields a step's numbers and operators. A number is new unless it is in `earlier`, or earlier in the step."""
    own: set[str] = set()
    list_numbers = {match.start(1) for match in _LIST_NUMBER.finditer(step)}
    for number in (match for match in _NUMBER.finditer(step) if match.start() not in list_numbers):
        before = step[max(number.start() - _LOOK_BACK, 0) : number.start()]
        is_new = _value(number) not in earlier and _value(number) not in own
        is_operand = bool(_AFTER_OPERATOR.search(before) or _BEFORE_OPERATOR.match(step, number.end()))
        is_result = bool(_AFTER_EQUALS.search(before)) and not is_operand
        holds = (True, is_new, is_operand, is_result, is_new and is_result, False)
        yield Symbol(*number.span(), frozenset(role for role, held in zip(ROLES, holds, strict=True) if held))
        own.add(_value(number))
    for operator in _OPERATOR.finditer(step):
        yield Symbol(*operator.span(), frozenset({"operator"}))
