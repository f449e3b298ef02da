"""Support: the share of a problem's other solutions that derive a step's result."""

import heapq
import re
from collections.abc import Sequence

from pprmctl.consistency.verify_settings import PEERS
from pprmctl.hashing import digest
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import Values


def stated_values(step: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?", step)


def step_support(solutions: Sequence[Record], peers: int = PEERS) -> list[Values]:
    """For each solution of one problem, a share a step; null without peers, or where a step states no result."""
    stated = [[stated_values(step) for step in solution["steps"]] for solution in solutions]
    independent = (index for index, solution in enumerate(solutions) if is_independent(solution))
    # One panel serves all, with a spare for its own members, so that the work is linear in the solutions.
    panel = heapq.nsmallest(peers + 1, independent, lambda i: digest(solutions[i].get("id"), solutions[i]["steps"]))
    derived = {index: {value for values in stated[index] for value in values} for index in panel}
    shares: list[Values] = []
    for index, steps in enumerate(stated):
        others = [derived[peer] for peer in panel if peer != index][:peers]
        shares.append(
            [sum(step[-1] in other for other in others) / len(others) if step and others else None for step in steps]
        )
    return shares


def consistency(check: int | None, support: float | None) -> float:
    """0 for a failed check. Otherwise 1 for a passed one and 0.5 for none, averaged with the support if any."""
    if check == 0:
        return 0.0
    own = 0.5 if check is None else 1.0
    return own if support is None else (own + support) / 2
