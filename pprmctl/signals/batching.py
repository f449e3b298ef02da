"""Lets many coroutines share one scorer: whatever they ask for while it is busy goes into its next call."""

import asyncio
from collections.abc import Sequence

from pprmctl.signals.reward_model.scorer import Scorable, StepScorer, StepScores


class SharedScorer:
    def __init__(self, scorer: StepScorer) -> None:
        self._scorer, self._turn = scorer, asyncio.Lock()
        self._waiting: list[tuple[Sequence[Scorable], list[StepScores]]] = []

    async def score(self, solutions: Sequence[Scorable]) -> list[StepScores]:
        results: list[StepScores] = []
        self._waiting.append((solutions, results))
        async with self._turn:
            if len(results) < len(solutions):  # nobody before us has taken ours along
                calls, self._waiting = self._waiting, []
                together = [solution for asked, _ in calls for solution in asked]
                scores = await asyncio.to_thread(lambda: dict(self._scorer.score(together)))
                owners = (answers for asked, answers in calls for _ in asked)
                for index, answers in enumerate(owners):
                    answers.append(scores[index])
        return results
