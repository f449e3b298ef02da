"""Turns a trainer's prompts and completions into one reward each."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record, require, validate
from pprmctl.records.signals import solution_score
from pprmctl.serving.settings import OutcomeSettings
from pprmctl.serving.trainer_texts import completion_in, problem_in, reply_fields
from pprmctl.signals.batching import SharedRater
from pprmctl.tasks.grading import TaskGrader

_log = logging.getLogger(__name__)


class SolutionRewards:
    """A reward is the aggregate of a solution's step scores, from 0 to 1, plus a weight if its answer is right.

    A solution with no step, or one that the rater could not read to its end, scores 0.
    """

    def __init__(self, shared: SharedRater, grader: TaskGrader, settings: OutcomeSettings) -> None:
        self._shared, self._grader, self._settings, self._has_warned = shared, grader, settings, False

    def solution(self, prompt: Any, completion: Any, fields: Record) -> Record:
        """Returns the record of one completion. A `problem` among the fields is preferred to the prompt."""
        task, reply = self._grader.task.for_record(fields), reply_fields(prompt, completion)
        record = {**fields, "problem": fields.get("problem") or problem_in(prompt), **reply}
        record["steps"] = task.split_steps(reply["steps"])
        known = {name: record.get(name) for name in ("problem", "steps", "answer")}
        validate(known)
        require(known, "problem")
        return task.with_chosen_steps(record | known)

    def solutions_of_queries(self, queries: Any, prompts: Any, labels: Any) -> list[Record]:
        """Returns the records of a call from OpenRLHF."""
        for name, given in ("query", queries), ("prompts", prompts):
            if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
                raise RecordError(f"field `{name}` must be a list of texts")
        labels = [None] * len(queries) if labels is None else labels
        for name, given in ("prompts", prompts), ("labels", labels):
            if not isinstance(given, list | tuple) or len(given) != len(queries):
                raise RecordError(f"field `{name}` must be a list with an entry for each of the {len(queries)} queries")
        rows = zip(queries, prompts, labels, strict=True)
        return [self.solution(prompt, completion_in(query, prompt), {"answer": label}) for query, prompt, label in rows]

    async def _scores(self, solutions: Sequence[Record]) -> list[float]:
        ratings = iter(await self._shared.rate_independently([each for each in solutions if each["steps"]]))
        values = (self._shared.without_corrected_errors(next(ratings)) if s["steps"] else [0.0] for s in solutions)
        scores = [solution_score(list(each), self._settings.aggregate) for each in values]
        if -math.inf in scores and not self._has_warned:
            self._has_warned = True
            _log.warning("the rater could not read a solution to its end, so that scores 0; see `windows=`")
        return scores

    async def of(self, solutions: Sequence[Record]) -> dict[str, list[float]]:
        """Returns each solution's `rewards`, the `scores` in them, and 1 in `unscored` where there was no score."""
        found = await self._scores(solutions)
        rewards = scores = [max(score, 0.0) for score in found]
        if weight := self._settings.outcome_weight:
            grades = [await self._grader.grade(solution) for solution in solutions]
            if any(grade.verdict == "no_gold" for grade in grades):
                raise RecordError("`outcome_weight=` needs each solution's gold answer, or a `grader=`")
            rewards = [score + weight * bool(grade.correct) for score, grade in zip(scores, grades, strict=True)]
        return {"rewards": rewards, "scores": scores, "unscored": [float(score == -math.inf) for score in found]}
