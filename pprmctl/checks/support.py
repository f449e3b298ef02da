"""Support: the share of a problem's other solutions that derive a step's result."""

import heapq
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pprmctl.checks.algebra.equations import random_point
from pprmctl.checks.algebra.expression_trees import Node
from pprmctl.checks.algebra.numeric_values import approximate
from pprmctl.checks.algebra.work_limit import operation_budget
from pprmctl.checks.reading.math_statements import LONGEST_STEP, read_expression, read_statements
from pprmctl.checks.step_checks import MOST_OPERATIONS, readable_steps
from pprmctl.hashing import digest
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import Values
from pprmctl.tasks.numerals import NUMBER, plain_number

# A number that stands alone: it is no exponent, no part of a fraction or a name, and no step's heading.
_NUMBER = re.compile(rf"(?<![\w.^{{}}/])(?<!Step )(?a:{NUMBER})(?![\w}}/])")
_BOX = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]{0,50}+\}){0,100}+\}){1,200}+)\}")


class _Stated(NamedTuple):
    """The values that a step states, in canonical form; `result`, if any, is the one that it arrives at."""

    result: str | None
    values: frozenset[str]


def _key(node: Node | None) -> str | None:
    """An expression's value, at a fixed point if it has variables."""
    value = approximate(node, random_point(node.symbols, 0)) if node else None
    return None if value is None else f"{value + 0:.9g}"


def _numbers(text: str) -> list[str]:
    return [f"{float(plain_number(digits)):.9g}" for digits in _NUMBER.findall(text)]


def _stated_in_step(step: str, problem: str) -> _Stated:
    """The result is a boxed value, else the end of the last equation, else the last number not in the problem."""
    ends = [statement.sides[-1].node for statement in read_statements(step) if statement.relations[-1] in "=≈≡"]
    derived = [key for key in map(_key, [*ends, *map(read_expression, _BOX.findall(step))]) if key]
    given = set(_numbers(problem[:LONGEST_STEP]))
    mentioned = [number for number in _numbers(step) if number not in given]
    return _Stated(next(reversed(derived or mentioned), None), frozenset(derived + mentioned))


def _stated_in_solution(solution: Record) -> list[_Stated]:
    problem, steps = solution.get("problem") or "", solution["steps"]
    found = []
    with operation_budget(MOST_OPERATIONS):
        for step in readable_steps(steps):
            found.append(_stated_in_step(step, problem))
    return found + [_Stated(None, frozenset())] * (len(steps) - len(found))


def support(result: str, derived_by_peers: Sequence[Collection[str]]) -> float:
    """Returns the share of the K other solutions that derive a step's result (CCPO, Eq. 3)."""
    return sum(result in derived for derived in derived_by_peers) / len(derived_by_peers)


def step_support(solutions: Sequence[Record], peers: int) -> list[Values]:
    """Returns the support of each step of one problem's solutions: None without peers, or without a stated result."""
    independent = (index for index, solution in enumerate(solutions) if is_independent(solution))
    # One panel serves all, with a spare for its own members, so that the work is linear in the solutions.
    panel = heapq.nsmallest(peers + 1, independent, lambda i: digest(solutions[i].get("id"), solutions[i]["steps"]))
    if not panel or not peers or len(solutions) == 1:
        return [[None] * len(solution["steps"]) for solution in solutions]
    stated = [_stated_in_solution(solution) for solution in solutions]
    derived = {index: {value for step in stated[index] for value in step.values} for index in panel}
    shares: list[Values] = []
    for index, steps in enumerate(stated):
        others = [derived[peer] for peer in panel if peer != index][:peers]
        shares.append([support(step.result, others) if step.result and others else None for step in steps])
    return shares


def consistency(check: int | None, share: float | None) -> float:
    """Scores a step: 0 if its check fails; else 1 if it passes or 0.5 without one, averaged with any support."""
    if check == 0:
        return 0.0
    own = 0.5 if check is None else 1.0
    return own if share is None else (own + share) / 2
