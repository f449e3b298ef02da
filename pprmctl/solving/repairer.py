"""Mends a solution by sampling again from the steps before its first failure (the CCPO paper's Appendix B.3)."""

from dataclasses import replace

from pprmctl.models.generator import PromptTooLongError
from pprmctl.models.solver import ModelSolver
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Steps, problem_fields
from pprmctl.records.signals import Signal
from pprmctl.signals.judges.sharing import shared_by_units
from pprmctl.signals.rater import Rater, signal_of


def known_sound_start(record: Record, signal: Signal | None) -> Steps | None:
    """Returns the steps before a signal's first failure, or without one those that `filter` kept; None if all are."""
    steps = tuple(record["steps"])
    if signal is None:  # not `filtered`, whose numbers may be masked
        return None if len(record["kept"]) == len(steps) else tuple(steps[index] for index in record["kept"])
    failure = signal.first_failure(signal.values(record), signal.recoveries(record))
    return None if failure < 0 else steps[:failure]


class Repairer:
    """Repairs solutions. The rater judges each attempt, and the original too unless it has a signal or was filtered."""

    def __init__(self, solver: ModelSolver, rater: Rater, threshold: float, attempts: int) -> None:
        self._solver, self._shared, self._attempts = solver, shared_by_units(rater), attempts
        self._rated = replace(signal_of(rater), threshold=threshold)

    async def _first_failure(self, record: Record, steps: Steps) -> int:
        """A step that the rater did not reach has not passed."""
        [rating] = await self._shared.rate_independently([{**problem_fields(record), "steps": list(steps)}])
        return self._rated.first_failure(rating.values, rating.recoveries)

    async def _sound_start(self, record: Record, signal: Signal | None) -> Steps | None:
        """None if the solution needs no repair."""
        if signal or record.get("kept") is not None:
            return known_sound_start(record, signal)
        failure = await self._first_failure(record, steps := tuple(record["steps"]))
        return None if failure < 0 else steps[:failure]

    async def _is_wrong(self, record: Record) -> bool:
        """Only the summary depends on this. Repairing by the gold answer would leak it into the accuracy."""
        return (await self._solver.grade(record)).added_to(record)["correct"] is False

    async def repair(self, record: Record, signal: Signal | None) -> Record:
        """Returns the repaired solution under the original's id, with what it replaced in `original`."""
        if (steps := await self._sound_start(record, signal)) is None:
            count(Count.WRONG_BUT_UNFLAGGED if await self._is_wrong(record) else Count.ALREADY_SOUND)
            return {**record, "repairs": 0}
        # Named for the solution, so that those of one problem with the same prefix still get their own samples.
        problem = {**problem_fields(record), "problem_id": record["id"]}
        tokens, attempts, finish, thinking = 0, 0, "unrepaired", ""
        while finish != "stop" and attempts < self._attempts:
            try:
                [attempt] = await self._solver.solve(problem, steps, 1, attempts)
            except PromptTooLongError:
                break
            tokens, attempts = tokens + attempt.tokens, attempts + 1
            failure = await self._first_failure(record, attempt.steps)
            is_finished = self._solver.task.for_record(record).is_finished
            whole = attempt.finish == "stop" and (attempt.steps != steps or is_finished("".join(steps[-1:])))
            if failure < 0 and whole:
                steps, finish, thinking = attempt.steps, "stop", attempt.thinking
            else:  # what was sound in it is kept; a last step that was cut off is not
                steps = max(steps, attempt.steps[: failure if failure >= 0 else -1], key=len)
        repaired = {
            "id": record["id"],
            **problem_fields(record),
            "steps": list(steps),
            "branch": record.get("branch", 0),
            **self._solver.reply_fields,
            **({"thinking": thinking} if thinking else {}),
        }
        # An unfinished solution's last number is no answer, as when it is cut off at the token limit.
        repaired |= {"tokens": tokens + (record.get("tokens") or 0), "finish": "stop" if finish == "stop" else "length"}
        original = {
            name: value for name, value in record.items() if name == "steps" or repaired.get(name, ...) != value
        }
        grade = await self._solver.grade(repaired)
        count(Count.REPAIRED if finish == "stop" else Count.UNREPAIRED)
        count(Count.WRONG_AFTER_REPAIR, finish == "stop" and grade.correct is False)
        return {**repaired, **grade.as_fields(), "repairs": attempts, "original": original}
