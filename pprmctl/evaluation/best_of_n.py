"""Best-of-N: how much a reward model adds to sampling, beside majority voting and the oracle."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from pprmctl.answers.grading import Grade, Grader
from pprmctl.errors import PprmctlError, RecordError
from pprmctl.evaluation.intervals import mean_intervals
from pprmctl.evaluation.selection import AGGREGATES, Aggregate, best_of, pass_at, subsets_of, vote
from pprmctl.generation.grades import final_answer
from pprmctl.hashing import SetDigest, derive_seed, digest
from pprmctl.records.fields import Record, Tally, is_independent, problem_id, require
from pprmctl.records.signals import Signal, sigmoid, source_of

METHODS = ("pass_at_1", "pass_at_n", "majority", "best", "weighted")
_NEED_A_SIGNAL = ("best", "weighted")


def check_candidate(record: Record, truth: str) -> None:
    if record.get("problem_id") is None:
        require(record, "problem")
    if truth == "correct" and truth not in record:
        require(record, "steps", "answer")
    elif truth not in record or record[truth] not in (True, False, None):
        raise RecordError(f"field `{truth}` must be true, false or null in every record; check --truth")


@dataclass(frozen=True, order=True)
class _Candidate:
    """Sorts in an order that has nothing to do with the input's."""

    key: str
    correct: bool
    answer: str
    score: float
    weight: float


class BestOfN:
    """Without a signal it still gives the figures that need none."""

    def __init__(self, signal: Signal | None, aggregate: Aggregate, truth: str, grader: Grader, tally: Tally) -> None:
        self._signal, self._aggregate, self._truth, self._grader, self._tally = signal, aggregate, truth, grader, tally
        self._data = SetDigest()
        self._sources: set[str | None] = set()

    def _score_and_weight(self, record: Record) -> tuple[float, float]:
        if self._signal is None:
            return 0.0, 1.0
        self._sources.add(source_of(record, self._signal.field))
        values = [value for value in self._signal.values(record) if value is not None]
        if not values:
            self._tally["without a score"] += 1
            return -math.inf, 0.0
        combine = AGGREGATES[self._aggregate]
        if not self._signal.unbounded:
            return combine(values), combine(values)
        weight = combine([sigmoid(value) for value in values])  # raw rewards can neither multiply nor weigh a vote
        return weight if self._aggregate == "prod" else combine(values), weight

    def _candidate(self, record: Record) -> _Candidate | None:
        if not is_independent(record):
            self._tally["left out as not independent"] += 1
            return None
        extracted = "final_answer" in record or record.get("steps") is None
        answer = record.get("final_answer") if extracted else final_answer(record)
        if self._truth in record:
            correct = record[self._truth]
        else:
            correct = Grade(answer, self._grader.compare(record["answer"], answer).result()).correct
        if correct is None:
            self._tally["left out as ungraded"] += 1
            return None
        self._tally["evaluated"] += 1
        self._data.add(record.get("problem"), record.get("steps"), record.get("answer"))
        return _Candidate(digest(record.get("steps")), bool(correct), answer or "", *self._score_and_weight(record))

    def _answer_groups(self, answers: list[str]) -> list[int | None]:
        """The same number for equivalent answers. The gold answer plays no part."""
        leaders: list[str] = []
        leader_of = {}
        for answer in sorted(set(answers) - {""}, key=lambda answer: (len(answer), answer)):
            verdicts = ((leader, self._grader.compare(leader, answer).result()) for leader in leaders)
            # An answer that times out once would do so against every other one too, so it stands alone.
            leader, verdict = next((pair for pair in verdicts if pair[1] in ("match", "timeout")), (answer, None))
            leader_of[answer] = leader if verdict == "match" else answer
            if verdict is None:
                leaders.append(answer)
        numbers = {leader: number for number, leader in enumerate(leader_of)}
        return [numbers[leader_of[answer]] if answer else None for answer in answers]

    def _curves(self, candidates: list[_Candidate], seed: int) -> dict[int, list[float]]:
        """The methods' accuracies at each power of two, and with all the solutions."""
        correct, size = [candidate.correct for candidate in candidates], len(candidates)
        groups = self._answer_groups([candidate.answer for candidate in candidates])
        curves = {}
        for n in _sizes(size):
            subsets = subsets_of(n, size, seed)
            curves[n] = [
                fmean(correct),
                pass_at(n, correct),
                vote(subsets, correct, groups, [1.0] * size),
                best_of(n, correct, [candidate.score for candidate in candidates]),
                vote(subsets, correct, groups, [candidate.weight for candidate in candidates]),
            ]
        return curves

    def _result(self, n: int, problems: list[dict[int, list[float]]]) -> dict[str, Any]:
        """A problem with fewer than n solutions takes part with all that it has."""
        table = np.array(sorted(curves[min(n, max(curves))] for curves in problems))
        result: dict[str, Any] = {"n": n}
        for method, column, interval in zip(METHODS, table.T, mean_intervals(table), strict=True):
            known = self._signal is not None or method not in _NEED_A_SIGNAL
            result[method], result[f"{method}_interval"] = (fmean(column), interval) if known else (None, None)
        return {**result, "problems_with_fewer": sum(max(curves) < n for curves in problems)}

    def evaluate(self, problems: Iterable[list[Record]]) -> dict[str, Any]:
        curves = []
        for records in problems:
            if candidates := sorted(filter(None, map(self._candidate, records))):
                curves.append(self._curves(candidates, derive_seed(str(problem_id(records[0])))))
        if not curves:
            raise PprmctlError("there is no graded, independent solution to evaluate")
        return {
            "results": [self._result(n, curves) for n in _sizes(max(map(max, curves)))],
            "problems": len(curves),
            "signal": self._signal and self._signal.field,
            "aggregate": self._aggregate,
            "truth": self._truth,
            "sources": sorted(filter(None, self._sources)),
            "data_hash": str(self._data),
        }


def _sizes(most: int) -> list[int]:
    return sorted({*(2**power for power in range(most.bit_length())), most})
