"""Mends a solution by sampling again from the steps before its first failure (the CCPO paper's Appendix B.3)."""

import asyncio
from collections.abc import Awaitable, Callable

from pprmctl.models.generators.engine import PromptTooLongError
from pprmctl.models.generators.solver import Solver
from pprmctl.records.fields import Record, Tally, problem_fields
from pprmctl.records.signals import Signal
from pprmctl.records.tree import Steps
from pprmctl.signals.batching import SharedScorer
from pprmctl.signals.checks.step_checks import check_steps
from pprmctl.tasks.maths.extraction import states_answer
from pprmctl.tasks.splitting import join_steps

# Gives the first failing step of a problem's solution, or -1.
Inspector = Callable[[str, Steps], Awaitable[int]]


async def first_failed_check(problem: str, steps: Steps) -> int:
    checks = await asyncio.to_thread(check_steps, problem, steps)
    return next((index for index, check in enumerate(checks) if check.value == 0), -1)


def first_low_score(scorer: SharedScorer, threshold: float) -> Inspector:
    async def inspect(problem: str, steps: Steps) -> int:
        [result] = await scorer.score([(problem, steps)])
        return Signal("step_scores", threshold).first_bad(result.scores)

    return inspect


class Repairer:
    """`inspect` judges each attempt; and the original too, unless it was filtered or there is a `signal` to go by."""

    def __init__(self, solver: Solver, inspect: Inspector, attempts: int, tally: Tally) -> None:
        self._solver, self._inspect, self._attempts, self._tally = solver, inspect, attempts, tally

    async def _sound_start(self, record: Record, signal: Signal | None) -> Steps | None:
        """None if the solution needs no repair."""
        steps = tuple(record["steps"])
        if signal is None and record.get("kept") is not None:  # not `filtered`, whose numbers may be masked
            return None if len(record["kept"]) == len(steps) else tuple(steps[index] for index in record["kept"])
        failure = signal.first_bad(signal.values(record)) if signal else await self._inspect(record["problem"], steps)
        return None if failure < 0 else steps[:failure]

    async def repair(self, record: Record, signal: Signal | None) -> Record:
        """The result stands in for the original, under its id, and holds it in `original`."""
        if (steps := await self._sound_start(record, signal)) is None:
            self._tally["sound as they were"] += 1
            return {**record, "repairs": 0}
        # Named for the solution, so that those of one problem with the same prefix still get their own samples.
        problem = {**problem_fields(record), "problem_id": record["id"]}
        tokens, attempts, finish = 0, 0, "unrepaired"
        while finish != "stop" and attempts < self._attempts:
            try:
                [attempt] = await self._solver.solve(problem, steps, 1, attempts)
            except PromptTooLongError:
                break
            tokens, attempts = tokens + attempt.tokens, attempts + 1
            failure = await self._inspect(record["problem"], attempt.steps)
            whole = attempt.finish == "stop" and (attempt.steps != steps or states_answer(join_steps(steps[-1:])))
            if failure < 0 and whole:
                steps, finish = attempt.steps, "stop"
            else:  # what was sound in it is kept; a last step that was cut off is not
                steps = max(steps, attempt.steps[: failure if failure >= 0 else -1], key=len)
        self._tally["repaired" if finish == "stop" else "cut to their sound steps"] += 1
        repaired = {
            "id": record["id"],
            **problem_fields(record),
            "steps": list(steps),
            "branch": record.get("branch", 0),
        }
        # An unfinished solution's last number is no answer, as when it is cut off at the token limit.
        repaired |= {"tokens": tokens + (record.get("tokens") or 0), "finish": "stop" if finish == "stop" else "length"}
        original = {
            name: value for name, value in record.items() if name == "steps" or repaired.get(name, ...) != value
        }
        return {
            **repaired,
            **(await self._solver.grade(repaired)).as_fields(),
            "repairs": attempts,
            "original": original,
        }
