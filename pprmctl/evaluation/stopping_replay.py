"""Replays `sample --until-sure | pick` on stored solutions, to show its accuracy and its cost before it is run."""

import math
from collections.abc import Iterable, Sequence
from itertools import permutations
from statistics import fmean
from typing import Any

import numpy as np

from pprmctl.evaluation.resampling import mean_intervals
from pprmctl.records.fields import sampled_tokens
from pprmctl.solving.ballots import Ballot
from pprmctl.solving.picking import picked
from pprmctl.solving.until_sure import StoppingRule
from pprmctl.tasks.task import Task

# Each problem's solutions are replayed in this many orders, or in all if there are fewer.
_ORDERS = 32


def costs_of(ballots: Sequence[Ballot]) -> list[float]:
    """Returns the tokens of some solutions, which are NaN unless all of them say, and their characters."""
    tokens = sampled_tokens([ballot.record for ballot in ballots])
    return [math.nan if tokens is None else tokens, sum(ballot.characters for ballot in ballots)]


def mean_costs(problems: Sequence[Sequence[float]]) -> dict[str, float | None]:
    """Averages the problems' `costs_of`, and returns them under their keys in a result."""
    tokens, characters = (None if math.isnan(mean := fmean(each)) else mean for each in zip(*problems, strict=True))
    return {"tokens_per_problem": tokens, "characters_per_problem": characters}


def _orders(ballots: list[Ballot], seed: int) -> Iterable[Sequence[Ballot]]:
    if math.factorial(len(ballots)) <= _ORDERS:
        return permutations(ballots)
    generator = np.random.default_rng(seed)
    return ([ballots[index] for index in generator.permutation(len(ballots))] for _ in range(_ORDERS))


class StoppingReplay:
    """Measures the stopping rule on seeded orders of each problem's solutions, of which it may take all."""

    def __init__(self, sureness: float) -> None:
        self._sureness, self._was_stopped = sureness, False
        # For each problem: the accuracy, the solutions taken, and their costs.
        self._problems: list[list[float]] = []
        self._whole_costs: list[list[float]] = []

    def add(self, ballots: list[Ballot], task: Task, seed: int) -> None:
        """Takes the ballots of one problem, whose records say whether they are `correct`."""
        self._was_stopped |= any("sampling_round" in ballot.record for ballot in ballots)
        rule = StoppingRule(len(ballots), self._sureness, ballots[0].is_graded, task.has_one_right_answer)
        runs = map(rule.replayed, _orders(ballots, seed))
        rows = [[picked(taken).record["correct"], len(taken), *costs_of(taken)] for taken in runs]
        self._problems.append(list(map(fmean, zip(*rows, strict=True))))
        self._whole_costs.append(costs_of(ballots))

    def figures(self) -> dict[str, Any] | None:
        """Returns the mean accuracy and cost; None for solutions that were themselves sampled until sure."""
        if self._was_stopped:
            return None
        accuracies = sorted(problem[0] for problem in self._problems)
        costs, whole = mean_costs([problem[2:] for problem in self._problems]), mean_costs(self._whole_costs)
        shares = ((costs[key] or 0) / total for key, total in whole.items() if total)
        return {
            "accuracy": fmean(accuracies),
            "accuracy_interval": mean_intervals(np.array(accuracies)[:, None])[0],
            "samples_per_problem": fmean(problem[1] for problem in self._problems),
            **costs,
            "share_of_cost": next(shares, None),
            "sureness": self._sureness,
        }
