"""Picks the winner and the loser among one problem's solutions (CCPO, after SPPO).

Each solution has a strength, and beats another with chance sigmoid(own - other's). Its chance of winning is the mean
of that over all K, itself included.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pprmctl.filtering.conformal.risk import blended_scores
from pprmctl.filtering.graph.edge_weights import GraphBuilder
from pprmctl.filtering.settings import AncestorMean
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, problem_fields
from pprmctl.records.signals import REWARDS, sigmoid, solution_score
from pprmctl.signals.comparer import BradleyTerry, Comparer
from pprmctl.training.policy.episodes import reward_field, standing
from pprmctl.training.policy.online.advantages import filled_rewards

# Chances that differ by less than this differ only by rounding.
_TIE = 1e-4
_NEARLY_CERTAIN = 0.999
# Beyond this, a reward's sigmoid is too near 0 or 1 to be turned back.
_LARGEST_REWARD = 30
# Tests and provers may rank their solutions. Any other grade comes from the gold answer, and is no strength.
_RUN_TO_BE_GRADED = ("code", "lean", "isabelle")


@dataclass(frozen=True)
class Blend:
    """Dependency-aware scoring (CCPO, Eq. 4): a step's score takes the share `beta` from its ancestors' mean."""

    builder: GraphBuilder
    beta: float
    mean: AncestorMean = "harmonic"

    def __call__(self, solution: Record, values: Sequence[float | None]) -> list[float]:
        return blended_scores(values, self.builder.add_parents(solution)["parents"], self.beta, self.mean)


def _log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))


def _consistency_strength(solution: Record, blend: Blend | None) -> float:
    """The log-odds of the mean of two scores: the weakest checked step's, and the last step's.

    Unchecked steps do not count and a true one cannot raise a minimum, so without a blend padding earns nothing.
    """
    checks, scores = solution["step_checks"], solution["step_consistency"]
    checked = [step for step, check in enumerate(checks) if check is not None]
    if not checked or any(scores[step] == 0 for step in checked):
        return -math.inf
    scores = blend(solution, scores) if blend else scores
    return _log_odds(min((min(scores[step] for step in checked) + scores[-1]) / 2, _NEARLY_CERTAIN))


def _reward_strength(solution: Record, field: str, blend: Blend | None) -> float:
    """The lowest reward. Raw rewards are log-odds, so they are blended as chances and then turned back."""
    lowest = solution_score(solution[field])
    if blend is None or lowest == -math.inf:
        return lowest
    rewards = filled_rewards(solution[field], lowest)
    if field != REWARDS:
        return min(blend(solution, rewards))
    chances = [sigmoid(min(max(reward, -_LARGEST_REWARD), _LARGEST_REWARD)) for reward in rewards]
    return _log_odds(min(blend(solution, chances)))


def strength(solution: Record, blend: Blend | None = None) -> float:
    """Returns a solution's strength, by its weakest step. Without an answer, or a claim that holds, it cannot win."""
    if solution["final_answer"] is None:
        return -math.inf
    if field := reward_field(solution):
        return _reward_strength(solution, field, blend)
    if "grade_reason" in solution and solution.get("task") in _RUN_TO_BE_GRADED:
        return _log_odds(_NEARLY_CERTAIN) if solution["correct"] else -math.inf
    return _consistency_strength(solution, blend)


BY_STRENGTH = BradleyTerry(strength)


class OutcomeFirst(Comparer):
    """Lets a solution always beat one of a lower standing. Another comparer decides between equals."""

    def __init__(self, among_equals: Comparer) -> None:
        self._among_equals = among_equals

    def compare(self, pairs: Sequence[tuple[Record, Record]]) -> list[float]:
        return [self.chances(pair)[0][1] for pair in pairs]

    def chances(self, solutions: Sequence[Record]) -> list[list[float]]:
        standings = list(map(standing, solutions))
        return [
            [chance if own == other else float(own > other) for other, chance in zip(standings, row, strict=True)]
            for own, row in zip(standings, self._among_equals.chances(solutions), strict=True)
        ]


def best_and_worst(
    solutions: Sequence[Record], keep: Callable[[Record], list[int]] | None = None, comparer: Comparer = BY_STRENGTH
) -> Record | None:
    """Pairs the solutions with the highest and lowest win rates. None if all tie, or `keep` empties the winner."""
    values = comparer.win_rates(solutions)
    answered = [index for index, solution in enumerate(solutions) if solution.get("final_answer", "") is not None]
    best, worst = max(answered or [0], key=values.__getitem__), values.index(min(values))
    winner, loser = solutions[best], solutions[worst]
    if values[best] - values[worst] < _TIE or winner.get("final_answer", "") is None:
        count(Count.PROBLEMS_WITHOUT_PAIR)
        return None
    kept = keep(winner) if keep else range(len(winner["steps"]))
    chosen = [winner["steps"][step] for step in kept]
    if not chosen:
        return None
    if chosen == loser["steps"]:
        count(Count.EQUAL_PAIRS)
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
