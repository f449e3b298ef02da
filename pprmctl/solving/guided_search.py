"""Step-by-step search guided by a reward model: the PPRM paper's greedy search (Appendix B.4), and beam search.

Each round samples next steps for every unfinished beam, and keeps the best among those and the finished beams. Equal
candidates count once, and no beam is ever duplicated.
"""

import asyncio
import math
from dataclasses import dataclass, replace
from typing import Literal

from pprmctl.models.generators.engine import Completion, PromptTooLongError
from pprmctl.models.generators.model_solver import ModelSolver
from pprmctl.records.fields import Record, Tally
from pprmctl.records.signals import AGGREGATES
from pprmctl.records.tree import Steps
from pprmctl.signals.batching import SharedScorer
from pprmctl.signals.reward_model.scorer import StepScores, with_scores
from pprmctl.solving.settings import BeamSettings
from pprmctl.tasks.maths.extraction import states_answer
from pprmctl.tasks.splitting import SEPARATOR


@dataclass(frozen=True)
class _Beam:
    steps: Steps
    tokens: int
    finish: Literal["stop", "length"] | None
    rated: StepScores


class GuidedSearch:
    def __init__(
        self, solver: ModelSolver, scorer: SharedScorer, source: str, settings: BeamSettings, tally: Tally
    ) -> None:
        self._solver, self._scorer, self._source, self._settings, self._tally = solver, scorer, source, settings, tally

    def _rank(self, beam: _Beam) -> tuple[float, float]:
        """The newest reward breaks ties, as between candidates whose minimum lies in their shared prefix."""
        scores, newest = [score for score in beam.rated.scores if score is not None], beam.rated.rewards[-1:]
        if not newest or newest[0] is None:  # past the reward model's length
            return -math.inf, -math.inf
        return AGGREGATES[self._settings.aggregate](scores), newest[0]

    def _grown(self, beam: _Beam, completion: Completion) -> _Beam:
        step, tokens = completion.text.strip(), beam.tokens + completion.tokens
        steps = (*beam.steps, step) if step else beam.steps
        ended = completion.stop_text != SEPARATOR
        if completion.stop_text is None:  # the server does not tell a blank line from the end of the text
            ended = not step or states_answer(step)
        if ended:
            return replace(beam, steps=steps, tokens=tokens, finish=completion.finish)
        spent = tokens >= self._solver.max_tokens or len(steps) >= self._settings.max_depth
        return replace(beam, steps=steps, tokens=tokens, finish="length" if spent else None)

    async def _candidates(self, problem: Record, beam: _Beam) -> tuple[list[_Beam], int]:
        """The distinct continuations, and the tokens that they took."""
        room = self._solver.max_tokens - beam.tokens
        try:
            sampled = await self._solver.complete(problem, beam.steps, self._settings.candidates, room, stop=SEPARATOR)
        except PromptTooLongError:
            if not beam.steps:
                raise
            return [replace(beam, finish="length")], 0
        grown = [self._grown(beam, completion) for completion in sampled]
        # Adding nothing can never lower a score, so stopping is a candidate only once there is an answer.
        answered = bool(beam.steps) and states_answer(beam.steps[-1])
        useful = [new for new in grown if new.steps != beam.steps or (answered and new.finish)]
        distinct = {(new.steps, new.finish): new for new in useful} or {
            (beam.steps, None): replace(beam, finish="stop")
        }
        return list(distinct.values()), sum(completion.tokens for completion in sampled)

    async def solve(self, problem: Record) -> Record:
        beams, cost = [_Beam((), 0, None, StepScores([], []))], 0
        while growing := [beam for beam in beams if beam.finish is None]:
            results = await asyncio.gather(*(self._candidates(problem, beam) for beam in growing))
            candidates = [candidate for found, _ in results for candidate in found]
            cost += sum(tokens for _, tokens in results)
            rated = await self._scorer.score([(problem["problem"], candidate.steps) for candidate in candidates])
            self._tally["candidates scored"] += len(candidates)
            pool = [beam for beam in beams if beam.finish]
            pool += [replace(candidate, rated=scores) for candidate, scores in zip(candidates, rated, strict=True)]
            beams = sorted(pool, key=self._rank, reverse=True)[: self._settings.beams]
        best = max(beams, key=lambda beam: (beam.finish == "stop", self._rank(beam)))
        self._tally["past the reward model's length"] += best.rated.cut_short
        solution = await self._solver.graded(problem, best.steps, 0, best.tokens, best.finish or "stop")
        return with_scores({**solution.as_record(problem, 0), "search_tokens": cost}, best.rated, self._source)
