"""A policy's accuracy: the mean over problems of the share of their solutions that are right, and pass@k."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any

import numpy as np

from pprmctl.evaluation.leaks import SeenSolutions
from pprmctl.evaluation.pooling import OnePolicy
from pprmctl.evaluation.resampling import Evaluation, mean_intervals
from pprmctl.evaluation.selection import pass_at_k, sizes_up_to
from pprmctl.hashing import SetDigest, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, is_independent, is_solution, problem_id, sampled_tokens
from pprmctl.tasks.grading import RunGrader


@dataclass(frozen=True, slots=True)
class _Problem:
    correct: list[bool]
    tokens: int | None


def _figures(problems: list[_Problem]) -> dict[str, Any]:
    """There is no pass@k for a k that some problem has too few solutions for."""
    counts = [len(problem.correct) for problem in problems]
    sizes = sizes_up_to(max(counts))
    table = np.array(sorted([pass_at_k(k, each.correct) for k in sizes if k <= min(counts)] for each in problems))
    means, intervals = table.mean(axis=0).tolist(), mean_intervals(table)
    tokens = [problem.tokens for problem in problems if problem.tokens is not None]
    return {
        "n": len(problems),
        "accuracy": means[0],
        "accuracy_interval": intervals[0],
        "pass_at_k": [
            {"k": k, "accuracy": mean, "accuracy_interval": interval}
            for k, mean, interval in zip_longest(sizes, means, intervals)
        ],
        "tokens_per_problem": fmean(tokens) if len(tokens) == len(problems) else None,
    }


def _by_subset(problems: Iterable[list[Record]]) -> Iterator[list[Record]]:
    """A problem's solutions may lie in several subsets, and then count in each as a problem of their own."""
    for records in problems:
        parts: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            parts[str(record.get("subset") or "all")].append(record)
        yield from parts.values()


def evaluate_accuracy(
    problems: Iterable[list[Record]],
    truth: str,
    grader: RunGrader,
    *,
    predict: bool = False,
    is_broken_down: bool = False,
) -> Evaluation:
    """Measures accuracy and pass@k over problems, each given as the list of its solutions.

    If it `is_broken_down` by a field of the user's choice, each subset may have a policy of its own.
    """
    subsets: dict[str, list[_Problem]] = defaultdict(list)
    evaluation, data, counts = Evaluation({}, {}), SetDigest(), {"truncated": 0, "unreadable": 0, "ungraded": 0}
    seen, policies = SeenSolutions(None, of_a_policy=True), defaultdict[str, OnePolicy](OnePolicy)
    for records in grader.looking_ahead(_by_subset(problems), truth):
        independent = [record for record in records if is_independent(record)]
        count(Count.NOT_INDEPENDENT, len(records) - len(independent))
        for solution in independent:
            policies[str(solution.get("subset")) if is_broken_down else ""].check(solution)
        solutions = [solution for solution in independent if not seen.leaves_out(solution)]
        graded = [grader.answer_and_truth(solution, truth) for solution in solutions]
        correct = [right for _, right in graded if right is not None]
        counts["ungraded"] += len(graded) - len(correct)
        count(Count.UNGRADED, len(graded) - len(correct))
        counts["truncated"] += sum(solution.get("finish") == "length" for solution in solutions)
        counts["unreadable"] += sum(a is None and is_solution(s) for s, (a, _) in zip(solutions, graded, strict=True))
        if not correct:
            continue
        first, subset = records[0], str(records[0].get("subset") or "all")
        subsets[subset].append(_Problem(correct, sampled_tokens(solutions)))
        key = digest(subset, first.get("problem") or str(problem_id(first)))
        evaluation.outcomes[key] = ("all", fmean(correct))
        data.add(key, first.get("answer"))
        count(Count.EVALUATED, len(correct))
        if predict:
            answers, verdicts = map(list, zip(*graded, strict=True))
            known = {"problem_id": problem_id(first), "subset": subset, "answer": first.get("answer")}
            shown = {**solutions[0], "final_answer": answers[0], "correct": verdicts[0]}
            shown |= {"prediction_of": None, "match": verdicts[0]}
            evaluation.predictions.append({**shown, **known, "final_answers": answers, "verdicts": verdicts})
    if not subsets:
        raise seen.nothing_left("there is no graded, independent solution to evaluate")
    by_subset = {name: _figures(subsets[name]) for name in sorted(subsets)}
    pooled = [problem for group in subsets.values() for problem in group]
    overall = _figures(pooled) if len(subsets) > 1 else next(iter(by_subset.values()))
    evaluation.result = {**overall, "subsets": by_subset, **counts, "truth": truth, "data_hash": str(data)}
    evaluation.result |= {"fitted_on": seen.solutions, "sources": sorted({p.name for p in policies.values() if p.name})}
    evaluation.result |= {"model": None, "revision": None}  # for a caller that sampled the solutions to fill in
    return evaluation
