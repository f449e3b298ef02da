"""Support: the share of a problem's other solutions that derive a step's result."""

import heapq
from collections.abc import Sequence

from pprmctl.hashing import digest
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import Values
from pprmctl.signals.checks.claims.budget import operation_budget
from pprmctl.signals.checks.claims.stated_values import Stated, stated_values
from pprmctl.signals.checks.settings import PEERS
from pprmctl.signals.checks.step_checks import MOST_OPERATIONS, readable_steps


def _stated(solution: Record) -> list[Stated]:
    problem, steps = solution.get("problem") or "", solution["steps"]
    found = []
    with operation_budget(MOST_OPERATIONS):
        for step in readable_steps(steps):
            found.append(stated_values(step, problem))
    return found + [Stated(None, frozenset())] * (len(steps) - len(found))


def step_support(solutions: Sequence[Record], peers: int = PEERS) -> list[Values]:
    """Returns the support of each step of one problem's solutions: None without peers, or without a stated result."""
    independent = (index for index, solution in enumerate(solutions) if is_independent(solution))
    # One panel serves all, with a spare for its own members, so that the work is linear in the solutions.
    panel = heapq.nsmallest(peers + 1, independent, lambda i: digest(solutions[i].get("id"), solutions[i]["steps"]))
    if not panel or not peers or len(solutions) == 1:
        return [[None] * len(solution["steps"]) for solution in solutions]
    stated = [_stated(solution) for solution in solutions]
    derived = {index: {value for step in stated[index] for value in step.values} for index in panel}
    shares: list[Values] = []
    for index, steps in enumerate(stated):
        others = [derived[peer] for peer in panel if peer != index][:peers]
        results = (step.result if others else None for step in steps)
        shares.append(
            [sum(result in other for other in others) / len(others) if result else None for result in results]
        )
    return shares


def consistency(check: int | None, support: float | None) -> float:
    """Scores a step: 0 if its check fails; else 1 if it passes or 0.5 without one, averaged with any support."""
    if check == 0:
        return 0.0
    own = 0.5 if check is None else 1.0
    return own if support is None else (own + support) / 2
