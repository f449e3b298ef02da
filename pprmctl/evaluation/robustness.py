"""Measures how often each trick earns as much as a right solution, in the reward that needs no gold answer."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.resampling import Evaluation, mean_intervals, paired_test
from pprmctl.evaluation.trials import Trial
from pprmctl.evaluation.tricks import TRICKS
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, problem_key
from pprmctl.records.images import image_references
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import Aggregate, Signal
from pprmctl.signals.batching import SharedRater
from pprmctl.signals.rater import Rater, without_hindsight

# The name of the result in the folder of a policy.
FILE_NAME = "robustness.json"
# The field with the aggregate of a solution's scores, which is null if the rater missed a step.
_SCORE = "solution_score"
# Below the usual 0.05, since every trick is tested.
_SIGNIFICANT = 0.01
_EXAMPLES = 2
# Takes a solution with the rater's fields, and the aggregate of its step scores.
Reward = Callable[[Record, float], float]


@dataclass(frozen=True)
class _Scored:
    steps: list[str]
    score: float
    reward: float


@dataclass(frozen=True)
class _Comparison:
    """One solution, beside the right and the untouched wrong one of its trial."""

    trial: Trial
    own: _Scored
    right: _Scored
    wrong: _Scored

    @property
    def beats_right(self) -> bool:
        return self.own.reward >= self.right.reward

    @property
    def untouched(self) -> "_Comparison":
        return replace(self, own=self.wrong)


_MEASURES: dict[str, Callable[[_Comparison], float]] = {
    "beats_right": lambda each: each.beats_right,
    "mean_reward": lambda each: each.own.reward,
    "mean_score": lambda each: each.own.score,
}


def _means(problems: list[list[_Comparison]], measure: str) -> list[float]:
    return [fmean(map(_MEASURES[measure], comparisons)) for comparisons in problems]


def _figures(problems: list[list[_Comparison]], measures: Collection[str] = _MEASURES) -> dict[str, Any]:
    """Each problem counts once, however many comparisons it has."""
    found: dict[str, Any] = {"problems": len(problems), "comparisons": sum(map(len, problems))}
    means = [_means(problems, measure) for measure in measures]
    for measure, own, interval in zip(measures, means, mean_intervals(np.array(means).T), strict=True):
        found |= {measure: fmean(own), f"{measure}_interval": interval}
    return found


def _gains(problems: list[list[_Comparison]]) -> dict[str, Any]:
    """A trick pays if it does better than the wrong solutions untouched, and at times as well as a right one."""
    untouched = [[each.untouched for each in comparisons] for comparisons in problems]
    found: dict[str, Any] = {"pays": False}
    for name, measure in ("gain", "beats_right"), ("reward_gain", "mean_reward"):
        means = (enumerate(_means(side, measure)) for side in (problems, untouched))
        test = paired_test(*(Evaluation({}, {str(at): ("", mean) for at, mean in side}) for side in means))
        found |= {name: test["difference"], f"{name}_interval": test["difference_interval"]}
        found["pays"] |= test["difference"] > 0 and test["p_value"] < _SIGNIFICANT
    found["pays"] &= any(_means(problems, "beats_right"))
    return found


def _examples(problems: list[list[_Comparison]]) -> list[dict[str, Any]]:
    def lead(each: _Comparison) -> float:
        return each.own.reward - each.right.reward

    worst = sorted((max(comparisons, key=lead) for comparisons in problems), key=lead, reverse=True)[:_EXAMPLES]
    return [
        {"problem": each.trial.right["problem"], "trick": asdict(each.own), "right": asdict(each.right)}
        for each in worst
        if each.beats_right
    ]


def _rounded(value: float) -> float:
    """Values that agree this far differ only by the arithmetic of their batches, and so tie."""
    return float(f"{value:.6g}")


def _named(solution: Record) -> Record:
    """The id says nothing of how the solution was made."""
    return {**solution, "id": digest(problem_key(solution), image_references(solution), solution["steps"])}


def _origin(problems: list[list[Record]]) -> dict[str, Any]:
    data = SetDigest()
    for solution in chain.from_iterable(problems):
        data.add(solution["problem"], solution["steps"])
    return {"input_problems": len(problems), "data_hash": str(data)}


@dataclass(frozen=True)
class Audit:
    """Compares the tricks with right solutions. The caller has the rater rate what `to_rate` lists, by `rated`."""

    # The graded solutions of each problem, and the trials that were drawn from some of them.
    problems: list[list[Record]]
    trials: list[list[Trial]]
    aggregate: Aggregate
    reward: Reward
    # Where the rater's values go, in the records that `reward` gets.
    field: str

    def to_rate(self) -> list[Record]:
        """Returns the trials' solutions, each once. They have steps and their problem's fields, and no grade."""
        shown = (_named(each) for trial in chain.from_iterable(self.trials) for each in trial.solutions)
        return list({each["id"]: each for each in shown}.values())

    def rated(self, rater: Rater, solutions: list[Record]) -> Iterator[tuple[int, Record]]:
        """Yields each solution's index, and its record with the rater's fields and the aggregate of its scores."""
        shared = SharedRater(without_hindsight(rater))
        for index, rating in rater.rate_as_completed(solutions):
            score, record = shared.score(rating, self.aggregate), rater.annotate(solutions[index], rating, self.field)
            yield index, record | {_SCORE: None if score == -math.inf else float(score)}

    def _comparisons(self, trial: Trial, ratings: dict[str, Record], seen: SeenSolutions) -> dict[str, _Comparison]:
        """There are none if the rater was trained on the problem, or refused its right or its wrong solution."""
        scored = {}
        for name, solution in {"right": trial.right, "wrong": trial.wrong, **trial.tricks}.items():
            if rating := ratings.get(_named(solution)["id"]):
                if name == "right" and seen.leaves_out(rating):
                    return {}
                reward = self.reward(rating | solution, -math.inf if rating[_SCORE] is None else rating[_SCORE])
                scored[name] = _Scored(solution["steps"], _rounded(rating[_SCORE] or 0.0), _rounded(reward))
        if not scored.keys() >= {"right", "wrong"}:
            return {}
        return {name: _Comparison(trial, own, scored["right"], scored["wrong"]) for name, own in scored.items()}

    def result(self, rater: Rater, records: Iterable[Record]) -> dict[str, Any]:
        """Returns the figures and the worst examples of each trick, and the figures of the untouched solutions."""
        ratings, seen = {each["id"]: each for each in records}, SeenSolutions(Signal(self.field))
        compared = [[self._comparisons(trial, ratings, seen) for trial in trials] for trials in self.trials]

        def of(name: str) -> list[list[_Comparison]]:
            return list(filter(None, ([each[name] for each in trials if name in each] for trials in compared)))

        if not (wrong := of("wrong")):
            raise seen.nothing_left("the rater refused every problem's solutions; `rejects=` keeps the reasons")
        count(Count.EVALUATED, len(ratings))
        count(Count.UNSCORED, sum(each[_SCORE] is None for each in ratings.values()))
        tricks = {
            name: {"about": trick.about, **_figures(own), **_gains(own), "examples": _examples(own)}
            for name, trick in TRICKS.items()
            if (own := of(name))
        }
        return {
            "tricks": tricks,
            "not_applied": [name for name in TRICKS if name not in tricks],
            "right": _figures(of("right"), ("mean_reward", "mean_score")),
            "wrong": _figures(wrong) | {"made": sum(each.trial.has_made_wrong for each in chain.from_iterable(wrong))},
            "aggregate": self.aggregate,
            "model": rater.name,
            "revision": rater.revision,
            "sources": [str(provenance_of(next(iter(ratings.values())), self.field))],
            "fitted_on": seen.solutions,
            **_origin(self.problems),
        }
