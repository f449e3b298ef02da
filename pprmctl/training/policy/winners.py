"""Picks the winner and the loser among one problem's solutions (CCPO, after SPPO).

Each solution has a strength, and beats another with chance sigmoid(own - other's). Its chance of winning is the mean
of that over all K, itself included.
"""

import math
from collections.abc import Callable, Sequence

from pprmctl.records.fields import Record, problem_fields
from pprmctl.records.signals import solution_score
from pprmctl.signals.comparer import BradleyTerry, Comparer
from pprmctl.training.policy.rewards import reward_field

# Chances that differ by less than this differ only by rounding.
_TIE = 1e-4
_NEARLY_CERTAIN = 0.999


def _consistency_strength(solution: Record) -> float:
    """The log-odds of the mean of two consistencies: the weakest checked step's, and the last step's.

    Unchecked steps do not count and a true one cannot raise a minimum, so padding earns nothing.
    """
    checks, consistency = solution["step_checks"], solution["step_consistency"]
    checked = [value for value, check in zip(consistency, checks, strict=True) if check is not None]
    if not checked or min(checked) == 0:
        return -math.inf
    score = min((min(checked) + consistency[-1]) / 2, _NEARLY_CERTAIN)
    return math.log(score / (1 - score))


def strength(solution: Record) -> float:
    """Returns a solution's strength: its lowest reward. Without an answer, or a claim that holds, it cannot win."""
    if solution["final_answer"] is None:
        return -math.inf
    return solution_score(solution[field]) if (field := reward_field(solution)) else _consistency_strength(solution)


BY_STRENGTH = BradleyTerry(strength)


def best_and_worst(
    solutions: Sequence[Record], keep: Callable[[Record], list[int]] | None = None, comparer: Comparer = BY_STRENGTH
) -> Record | None:
    """Pairs the solutions with the highest and lowest win rates. None if all tie, or `keep` empties the winner."""
    values = comparer.win_rates(solutions)
    best, worst = values.index(max(values)), values.index(min(values))
    winner, loser = solutions[best], solutions[worst]
    if values[best] - values[worst] < _TIE:
        return None
    kept = keep(winner) if keep else range(len(winner["steps"]))
    chosen = [winner["steps"][step] for step in kept]
    if not chosen or chosen == loser["steps"]:
        return None
    return {
        "id": f"{winner['problem_id']}/pair",
        **problem_fields(winner, *solutions),
        "chosen": chosen,
        "rejected": loser["steps"] or [""],
        "chosen_value": values[best],
        "rejected_value": values[worst],
        "chosen_finish": winner["finish"] if kept[-1] == len(winner["steps"]) - 1 else "filtered",
        "rejected_finish": loser["finish"],
    }
