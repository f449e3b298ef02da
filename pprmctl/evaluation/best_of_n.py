"""Best-of-N: how much a reward model adds to sampling, beside majority voting and the oracle."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.pooling import OnePolicy, OneRater
from pprmctl.evaluation.resampling import Evaluation, ItemOutcome, mean_intervals, paired_test
from pprmctl.evaluation.selection import best_of, pass_at_k, sizes_up_to, subsets_of, tournament, vote
from pprmctl.evaluation.stopping_replay import StoppingReplay, costs_of, mean_costs
from pprmctl.hashing import SetDigest, derive_seed
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import (
    Record,
    is_from_the_start,
    is_independent,
    problem_fields,
    problem_id,
    problem_key,
)
from pprmctl.records.nulls import emptied_at_gaps
from pprmctl.records.signals import Aggregate, Signal
from pprmctl.settings import name_of
from pprmctl.signals.comparer import Comparer
from pprmctl.solving.ballots import Ballot, ballots_of
from pprmctl.solving.picking import Method, picked
from pprmctl.solving.settings import SURENESS
from pprmctl.tasks.grading import RunGrader

METHODS = ("pass_at_1", "pass_at_n", "majority", "best", "weighted", "likeliest")
# The methods of `pick`, by the keys of their figures.
_PICKS: dict[str, Method] = {"majority": "vote", "best": "best", "weighted": "weighted", "likeliest": "likeliest"}


def whole_rows(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the rows of a result for each n that every problem has enough solutions for."""
    return [row for row in result["results"] if row["pass_at_1"] is not None]


class BestOfN:
    """Measures the best of n solutions, and votes among them. Without a signal it gives the figures that need none.

    A solution with a step that the reward model did not read ranks last. So does one that was cut off without an
    answer, however good its steps are. With a `comparer` in place of a signal, the best of n is the one with the most
    expected wins against the other n - 1.
    """

    def __init__(
        self,
        signal: Signal | None,
        aggregate: Aggregate,
        truth: str,
        grader: RunGrader,
        *,
        predict: bool = False,
        comparer: Comparer | None = None,
        sureness: float = SURENESS,
    ) -> None:
        self._comparer, self._ranks = comparer, bool(signal or comparer)
        needs = {"best": self._ranks, "weighted": signal, "likeliest": signal}
        self._methods = [name for name in METHODS if needs.get(name, True)]
        self._signal, self._aggregate, self._truth, self._grader = signal, aggregate, truth, grader
        self._data, self._predict, self._concordance = SetDigest(), predict, np.zeros(2)
        self._truncated, self._read_whole, self._seen = 0, 0, SeenSolutions(signal, of_a_policy=True)
        self._problems: list[dict[int, list[float]]] = []
        self._picks: list[dict[str, bool]] = []
        self._costs: list[list[float]] = []
        self._keys: list[str] = []
        self._predictions: list[Record] = []
        self._rater, self._policy = OneRater(signal.field if signal else ""), OnePolicy()
        self._problem_set = SetDigest()
        self._by_votes = StoppingReplay(sureness)
        self._until_sure = StoppingReplay(sureness) if signal else self._by_votes

    def _graded(self, record: Record) -> Record | None:
        """The solution with its `final_answer` and with the truth as `correct`; None if it is left out."""
        if not is_from_the_start(record):
            count(Count.NOT_INDEPENDENT)
            return None
        self._policy.check(record)
        if self._seen.leaves_out(record):
            return None
        answer, correct = self._grader.answer_and_truth(record, self._truth)
        if correct is None:
            count(Count.UNGRADED)
            return None
        count(Count.EVALUATED)
        self._data.add(record.get("problem"), record.get("steps"), record.get("answer"))
        if self._signal:
            self._rater.check(record)
        return {**record, "final_answer": answer, "correct": correct}

    def _note_unread(self, ballots: list[Ballot], field: str) -> None:
        for record in emptied_at_gaps([ballot.record for ballot in ballots], field):
            given = (signal := Signal.of(record, field)).values(record)
            self._read_whole += not signal.nulls.unread(given)
        self._truncated += sum(each.score == -math.inf and bool(each.record.get(field)) for each in ballots)

    def _chances(self, ballots: list[Ballot]) -> NDArray[np.float64] | None:
        """One that was cut off without an answer loses to all that have one."""
        if self._comparer is None:
            return None
        chances = np.array(self._comparer.chances([ballot.record for ballot in ballots]))
        chances[[ballot.is_lost for ballot in ballots]] -= len(ballots)
        return chances

    def _curves(self, ballots: list[Ballot], seed: int, chances: NDArray[np.float64] | None) -> dict[int, list[float]]:
        """The methods' accuracies at each power of two, and with all the solutions."""
        correct, size = [ballot.record["correct"] for ballot in ballots], len(ballots)
        curves, groups, ranks = {}, [ballot.group for ballot in ballots], [ballot.rank for ballot in ballots]
        for n in sizes_up_to(size):
            subsets = subsets_of(n, size, seed)
            by_weights = partial(vote, subsets, correct, groups)
            curves[n] = [
                fmean(correct),
                pass_at_k(n, correct),
                by_weights([1.0] * size),
                best_of(n, correct, ranks) if chances is None else tournament(subsets, correct, chances),
                by_weights([ballot.weight for ballot in ballots]) if self._signal else 0.0,
                by_weights([ballot.votes for ballot in ballots]) if self._signal else 0.0,
            ]
        return curves

    def _result(self, n: int, problems: list[dict[int, list[float]]]) -> dict[str, Any]:
        """There are no figures for an n that some problem has too few solutions for."""
        fewer = sum(max(curves) < n for curves in problems)
        result: dict[str, Any] = {"n": n} | {key: None for name in METHODS for key in (name, f"{name}_interval")}
        if not fewer:
            table = np.array(sorted(curves[n] for curves in problems))
            for method, column, interval in zip(METHODS, table.T, mean_intervals(table), strict=True):
                if method in self._methods:
                    result[method], result[f"{method}_interval"] = fmean(column), interval
        costs = mean_costs([[math.nan if fewer else n * cost for cost in each] for each in self._costs])
        return {**result, **costs, "problems_with_fewer": fewer}

    def _note_length_bias(self, ballots: list[Ballot]) -> None:
        """Kendall's tau, among solutions that are equally right: there a score has no reason to follow length."""
        scored = sorted((b.record["correct"], b.characters, b.score) for b in ballots if b.score > -math.inf)
        for _, equally_right in groupby(scored, key=lambda each: each[0]):
            shorter: list[float] = []
            for _, equally_long in groupby(equally_right, key=lambda each: each[1]):
                scores = [score for _, _, score in equally_long]
                surplus = sum(bisect_left(shorter, s) + bisect_right(shorter, s) - len(shorter) for s in scores)
                self._concordance += [surplus, len(scores) * len(shorter)]
                for score in scores:
                    insort(shorter, score)

    def _note_picks(self, ballots: list[Ballot], seed: int) -> None:
        unrated = [ballot.unrated() for ballot in ballots]
        keys = _PICKS if self._signal else ("majority", "likeliest")
        chosen = {key: picked(unrated if key == "majority" else ballots, _PICKS[key]) for key in keys}
        self._picks.append({key: ballot.record["correct"] for key, ballot in chosen.items()})
        task = self._grader.task.for_record(ballots[0].record)
        self._by_votes.add(unrated, task, seed)
        if self._signal:
            self._until_sure.add(ballots, task, seed)

    def add(self, records: list[Record]) -> None:
        """Takes all the solutions of one problem."""
        if not (solutions := list(filter(None, map(self._graded, records)))):
            return
        name, field = problem_id(records[0]), self._signal.field if self._signal else None
        every, seed = ballots_of(solutions, self._grader, field, self._aggregate), derive_seed(str(name))
        if not (ballots := [ballot for ballot in every if is_independent(ballot.record)]):
            count(Count.NOT_INDEPENDENT, len(every))
            return
        self._note_picks(every, seed)  # `pick` also takes the later rounds of `sample --until-sure`
        if field:
            self._note_unread(every, field)
        if (chances := self._chances(ballots)) is not None:
            ballots = [replace(each, score=row.mean()) for each, row in zip(ballots, chances, strict=True)]
        curves = self._curves(ballots, seed, chances)
        self._problems.append(curves)
        self._problem_set.add(records[0].get("problem") or str(name))
        self._note_length_bias(ballots)
        self._costs.append([cost / len(ballots) for cost in costs_of(ballots)])
        with_all = dict(zip(METHODS, curves[len(ballots)], strict=True))
        self._keys.append(problem_key(records[0]))
        if self._predict:
            best = picked(ballots, "best").record
            named = {"best_id": str(best["id"]), "best_answer": best["final_answer"] or None} if self._ranks else {}
            shown = best if self._ranks else problem_fields(*records)
            rates = {method: with_all[method] for method in self._methods}
            outcome = {"prediction_of": field, "match": best["correct"] if self._ranks else rates["majority"] == 1}
            self._predictions.append({**shown, "problem_id": name, "n": len(ballots), **named, **rates, **outcome})

    def evaluation(self) -> Evaluation:
        """Returns the figures over all the problems that were added."""
        if not self._problems:
            raise self._seen.nothing_left("there is no graded, independent solution to evaluate")
        if self._signal and self._truncated and not self._read_whole:
            raise PprmctlError(
                f"`{self._signal.field}` reaches the last step of no solution, so it cannot rank them; score them "
                "again, or give an outcome model's score as that of the last step"
            )
        agreeing, compared = self._concordance
        result: dict[str, Any] = {
            "results": [self._result(n, self._problems) for n in sizes_up_to(max(map(max, self._problems)))],
            "picked": dict.fromkeys(_PICKS) | {key: fmean(each[key] for each in self._picks) for key in self._picks[0]},
            "until_sure": self._until_sure.figures(),
            "until_sure_by_votes": self._by_votes.figures(),
            "problems": len(self._problems),
            "signal": self._signal and self._signal.field,
            **({"comparer": name_of(self._comparer)} if self._comparer else {}),
            "aggregate": self._aggregate,
            "truth": self._truth,
            "truncated": self._truncated,
            "fitted_on": self._seen.solutions,
            "length_correlation": float(agreeing / compared) if compared and self._ranks else None,
            "sources": self._rater.conclude(),
            "data_hash": str(self._data),
            "problems_hash": str(self._problem_set),
        }
        n, baselines = whole_rows(result)[-1]["n"], ("pass_at_1", "majority") if self._ranks else ("pass_at_1",)
        outcomes = self._outcomes(n, "best" if self._ranks else "majority")
        evaluation = Evaluation(result, outcomes, predictions=self._predictions)
        result["gain_over"] = {
            each: paired_test(evaluation, Evaluation({}, self._outcomes(n, each))) for each in baselines
        }
        return evaluation

    def _outcomes(self, n: int, method: str) -> dict[str, tuple[Hashable, ItemOutcome]]:
        accuracies = (curves[n][METHODS.index(method)] for curves in self._problems)
        return {key: ("all", accuracy) for key, accuracy in zip(self._keys, accuracies, strict=True)}
