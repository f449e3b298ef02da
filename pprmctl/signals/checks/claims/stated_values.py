"""The values that a step states, in a form that is equal however they are written."""

import re
from typing import NamedTuple

from pprmctl.signals.checks.claims.approximation import approximate
from pprmctl.signals.checks.claims.equations import random_point
from pprmctl.signals.checks.claims.expressions import Node
from pprmctl.signals.checks.claims.statements import LONGEST_STEP, read_expression, read_statements

_NUMBER = re.compile(
    r"(?<![\w.^{}/])(?<!Step )(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}|[0-9]{1,20})(?:\.[0-9]{1,20})?(?![\w}/])"
)
_BOX = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]{0,50}+\}){0,100}+\}){1,200}+)\}")


class Stated(NamedTuple):
    """The values that a step states, in canonical form; `result`, if any, is the one that it arrives at."""

    result: str | None
    values: frozenset[str]


def _key(node: Node | None) -> str | None:
    """An expression's value, at a fixed point if it has variables."""
    value = approximate(node, random_point(node.symbols, 0)) if node else None
    return None if value is None else f"{value + 0:.9g}"


def _numbers(text: str) -> list[str]:
    return [f"{float(digits.replace(',', '')):.9g}" for digits in _NUMBER.findall(text)]


def stated_values(step: str, problem: str) -> Stated:
    """Extracts the values that a step states, and its result.

    The result is a boxed value, else the end of the last equation, else the last number not in the problem.
    """
    if len(step) > LONGEST_STEP:
        return Stated(None, frozenset())
    ends = [
        statement.sides[-1].node
        for statement in read_statements(step)
        if statement.relations and statement.relations[-1] in "=≈≡"
    ]
    derived = [key for key in map(_key, [*ends, *map(read_expression, _BOX.findall(step))]) if key]
    given = set(_numbers(problem[:LONGEST_STEP]))
    mentioned = [number for number in _numbers(step) if number not in given]
    return Stated(next(reversed(derived or mentioned), None), frozenset(derived + mentioned))
