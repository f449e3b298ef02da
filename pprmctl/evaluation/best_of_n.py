"""Best-of-N: how much a reward model adds to sampling, beside majority voting and the oracle."""

import math
import sys
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.pooling import OnePolicy, OneRater
from pprmctl.evaluation.resampling import Evaluation, ItemOutcome, mean_intervals
from pprmctl.evaluation.selection import answer_groups, best_of, pass_at_k, sizes_up_to, subsets_of, tournament, vote
from pprmctl.hashing import SetDigest, derive_seed, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import (
    SEPARATOR,
    Record,
    is_independent,
    problem_fields,
    problem_id,
    problem_key,
    sampled_tokens,
)
from pprmctl.records.hindsight import has_hindsight, hindsight_error
from pprmctl.records.nulls import emptied_at_gaps
from pprmctl.records.signals import AGGREGATES, Aggregate, Signal, sigmoid
from pprmctl.settings import name_of
from pprmctl.signals.comparer import Comparer
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.task import TaskGrader
from pprmctl.tasks.thinking import thinking_in

METHODS = ("pass_at_1", "pass_at_n", "majority", "best", "weighted")


@dataclass(frozen=True, order=True)
class _Candidate:
    """Sorts in an order that has nothing to do with the input's."""

    key: str
    correct: bool
    answer: str
    score: float
    weight: float
    length: int
    name: str
    # Whether it was cut off before it gave an answer.
    lost: bool
    record: Record = field(compare=False)

    @property
    def rank(self) -> float:
        return -math.inf if self.lost else max(self.score, -sys.float_info.max)


def _was_cut_off(record: Record) -> bool:
    """A file may not say so, but thinking that never ends does."""
    if record.get("finish") in ("length", "interrupted"):
        return True
    text = SEPARATOR.join(whole_solution(record).get("steps") or ())
    return thinking_in(text) >= len(text) and record.get("steps") is not None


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
    ) -> None:
        self._comparer, self._ranks = comparer, bool(signal or comparer)
        self._methods = [name for name in METHODS if {"best": self._ranks, "weighted": signal}.get(name, True)]
        self._signal, self._aggregate, self._truth, self._grader = signal, aggregate, truth, grader
        self._data, self._predict, self._concordance = SetDigest(), predict, np.zeros(2)
        self._truncated, self._read_whole, self._seen = 0, 0, SeenSolutions(signal, of_a_policy=True)
        self._problems: list[dict[int, list[float]]] = []
        self._tokens: list[float | None] = []
        self._keys: list[str] = []
        self._predictions: list[Record] = []
        self._rater, self._policy = OneRater(signal.field if signal else ""), OnePolicy()
        self._problem_set = SetDigest()

    def _score_and_weight(self, record: Record) -> tuple[float, float]:
        if self._signal is None:
            return 0.0, 1.0
        if has_hindsight(record, field := self._signal.field):
            raise hindsight_error(field)
        self._rater.check(record)
        signal = Signal.of(record, field)  # records may differ in their thresholds
        given = signal.values(record)
        self._read_whole += not signal.nulls.unread(given)
        if not (values := signal.ranked_values(given, signal.recoveries(record))):
            self._truncated += bool(given)
            count(Count.UNSCORED, not any(value is not None for value in given))
            return -math.inf, 0.0
        combine = AGGREGATES[self._aggregate]
        if not self._signal.unbounded:
            return combine(values), combine(values)
        weight = combine([sigmoid(value) for value in values])  # raw rewards can neither multiply nor weigh a vote
        return weight if self._aggregate == "prod" else combine(values), weight

    def _candidate(self, record: Record) -> _Candidate | None:
        if not is_independent(record):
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
        steps, rating = record.get("steps") or [], self._score_and_weight(record)
        lost = not answer and _was_cut_off(record)
        length, answered = sum(map(len, steps)), {**record, "final_answer": answer}
        return _Candidate(digest(steps), correct, answer or "", *rating, length, str(record["id"]), lost, answered)

    def _chances(self, candidates: list[_Candidate]) -> NDArray[np.float64] | None:
        """One that was cut off without an answer loses to all that have one."""
        if self._comparer is None:
            return None
        chances = np.array(self._comparer.chances([candidate.record for candidate in candidates]))
        chances[[candidate.lost for candidate in candidates]] -= len(candidates)
        return chances

    def _curves(
        self, candidates: list[_Candidate], seed: int, grader: TaskGrader, chances: NDArray[np.float64] | None
    ) -> dict[int, list[float]]:
        """The methods' accuracies at each power of two, and with all the solutions."""
        correct, size = [candidate.correct for candidate in candidates], len(candidates)
        groups = answer_groups([candidate.answer for candidate in candidates], grader)
        curves, ranks = {}, [candidate.rank for candidate in candidates]
        for n in sizes_up_to(size):
            subsets = subsets_of(n, size, seed)
            curves[n] = [
                fmean(correct),
                pass_at_k(n, correct),
                vote(subsets, correct, groups, [1.0] * size),
                best_of(n, correct, ranks) if chances is None else tournament(subsets, correct, chances),
                vote(subsets, correct, groups, [candidate.weight for candidate in candidates]),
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
        costs = [tokens * n for tokens in self._tokens if tokens is not None]
        result["tokens_per_problem"] = fmean(costs) if len(costs) == len(problems) and not fewer else None
        return {**result, "problems_with_fewer": fewer}

    def _note_length_bias(self, candidates: list[_Candidate]) -> None:
        """Kendall's tau, among solutions that are equally right: there a score has no reason to follow length."""
        scored = sorted((c.correct, c.length, c.score) for c in candidates if c.score > -math.inf)
        for _, equally_right in groupby(scored, key=lambda each: each[0]):
            shorter: list[float] = []
            for _, equally_long in groupby(equally_right, key=lambda each: each[1]):
                scores = [score for _, _, score in equally_long]
                surplus = sum(bisect_left(shorter, s) + bisect_right(shorter, s) - len(shorter) for s in scores)
                self._concordance += [surplus, len(scores) * len(shorter)]
                for score in scores:
                    insort(shorter, score)

    def add(self, records: list[Record]) -> None:
        """Takes all the solutions of one problem."""
        if self._signal:
            records = emptied_at_gaps(records, self._signal.field)
        if not (candidates := sorted(filter(None, map(self._candidate, records)))):
            return
        name = problem_id(records[0])
        if (chances := self._chances(candidates)) is not None:
            candidates = [replace(each, score=row.mean()) for each, row in zip(candidates, chances, strict=True)]
        curves = self._curves(candidates, derive_seed(str(name)), self._grader.for_record(records[0]), chances)
        self._problems.append(curves)
        self._problem_set.add(records[0].get("problem") or str(name))
        self._note_length_bias(candidates)
        independent = list(filter(is_independent, records))
        tokens = sampled_tokens(independent)
        self._tokens.append(None if tokens is None else tokens / len(independent))
        with_all = dict(zip(METHODS, curves[len(candidates)], strict=True))
        self._keys.append(problem_key(records[0]))
        if self._predict:
            best = max(candidates, key=lambda candidate: candidate.rank)
            picked = {"best_id": best.name, "best_answer": best.answer or None} if self._ranks else {}
            shown = {**best.record, "correct": best.correct} if self._ranks else problem_fields(*records)
            rates = {method: with_all[method] for method in self._methods}
            self._predictions.append({**shown, "problem_id": name, "n": len(candidates), **picked, **rates})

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
        n, method = whole_rows(result)[-1]["n"], METHODS.index("best" if self._ranks else "majority")
        outcomes: dict[str, tuple[Hashable, ItemOutcome]] = {
            key: ("all", curves[n][method]) for key, curves in zip(self._keys, self._problems, strict=True)
        }
        return Evaluation(result, outcomes, predictions=self._predictions)
