"""A policy's accuracy: the mean over problems of the share of their solutions that are right, and pass@k."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from pprmctl.errors import PprmctlError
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
    """A problem with fewer than k solutions takes part with all that it has."""
    sizes = sizes_up_to(max(len(problem.correct) for problem in problems))
    table = np.array(sorted([pass_at_k(min(k, len(p.correct)), p.correct) for k in sizes] for p in problems))
    means, intervals = table.mean(axis=0).tolist(), mean_intervals(table)
    tokens = [problem.tokens for problem in problems if problem.tokens is not None]
    return {
        "n": len(problems),
        "accuracy": means[0],
        "accuracy_interval": intervals[0],
        "pass_at_k": [
            {"k": k, "accuracy": mean, "accuracy_interval": interval}
            for k, mean, interval in zip(sizes, means, intervals, strict=True)
        ],
        "tokens_per_problem": fmean(tokens) if len(tokens) == len(problems) else None,
    }


def evaluate_accuracy(
    problems: Iterable[list[Record]], truth: str, grader: RunGrader, *, predict: bool = False
) -> Evaluation:
    """Measures accuracy and pass@k over problems, each given as the list of its solutions."""
    subsets: dict[str, list[_Problem]] = defaultdict(list)
    evaluation, data, counts = Evaluation({}, {}), SetDigest(), {"truncated": 0, "unreadable": 0, "ungraded": 0}
    for records in grader.looking_ahead(problems, truth):
        solutions = [record for record in records if is_independent(record)]
        count(Count.NOT_INDEPENDENT, len(records) - len(solutions))
        graded = [grader.answer_and_truth(solution, truth) for solution in solutions]
        correct = [right for _, right in graded if right is not None]
        counts["ungraded"] += len(graded) - len(correct)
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
            evaluation.predictions.append({**shown, **known, "final_answers": answers, "verdicts": verdicts})
    if not subsets:
        raise PprmctlError("there is no graded, independent solution to evaluate")
    by_subset = {name: _figures(subsets[name]) for name in sorted(subsets)}
    pooled = [problem for group in subsets.values() for problem in group]
    overall = _figures(pooled) if len(subsets) > 1 else next(iter(by_subset.values()))
    evaluation.result = {**overall, "subsets": by_subset, **counts, "truth": truth, "data_hash": str(data)}
    evaluation.result |= {"model": None, "revision": None}  # for a caller that sampled the solutions to fill in
    return evaluation
