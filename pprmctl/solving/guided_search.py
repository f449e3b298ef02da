"""Step-by-step search guided by a rater: the PPRM paper's greedy search (Appendix B.4), beam search and DVTS.

Each round samples next steps for every unfinished beam, and keeps the best among those and the finished beams. Equal
candidates count once, and no beam is ever duplicated. DVTS (Beeching et al., 2024) runs several such searches
with different samples, and chooses among the last candidates of them all.
"""

import asyncio
from dataclasses import dataclass, replace

from pprmctl.models.generator import Completion, PromptTooLongError
from pprmctl.models.solver import ModelSolver
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Finish, Record, Steps, problem_fields
from pprmctl.records.signals import solution_score
from pprmctl.signals.judges.sharing import shared_by_units
from pprmctl.signals.rater import Rater, Rating
from pprmctl.solving.settings import BeamSettings
from pprmctl.tasks.partial_solutions import as_step, needs_more
from pprmctl.tasks.task import Task


@dataclass(frozen=True)
class _Beam:
    steps: Steps
    tokens: int
    finish: Finish | None
    rated: Rating


class GuidedSearch:
    """Solves problems step by step, keeping the steps that a rater scores highest."""

    def __init__(self, solver: ModelSolver, rater: Rater, settings: BeamSettings) -> None:
        self._solver, self._task, self._settings = solver, solver.task, settings
        self._shared = shared_by_units(rater)

    def _rank(self, beam: _Beam) -> tuple[float, float]:
        """The newest reward breaks ties, as between candidates whose minimum lies in their shared prefix."""
        score = self._shared.score(beam.rated, self._settings.aggregate)
        return score, solution_score(beam.rated.rewards_or_values, "last")

    def _grown(self, task: Task, beam: _Beam, completion: Completion) -> _Beam:
        step, tokens = as_step(task, completion.text), beam.tokens + completion.tokens
        steps = (*beam.steps, step) if step else beam.steps
        ended = completion.stop_text != task.separator
        if completion.stop_text is None:  # the server does not tell a blank line from the end of the text
            ended = not step or task.is_finished(step)
        if ended:
            return replace(beam, steps=steps, tokens=tokens, finish=completion.finish)
        spent = tokens >= self._solver.max_tokens or len(steps) >= self._settings.max_depth
        return replace(beam, steps=steps, tokens=tokens, finish="length" if spent else None)

    async def _whole_step(self, problem: Record, beam: _Beam, index: int, begun: Completion, room: int) -> Completion:
        """Samples on from a heading or a lead-in, which a rater cannot judge without what it introduces."""
        separator, task = self._task.separator, self._task.for_record(problem)
        while begun.stop_text == separator and begun.tokens < room and needs_more(task, begun.text):
            start = begun.text + separator
            try:
                [more] = await self._solver.complete(
                    problem, beam.steps, 1, room - begun.tokens, index, stop=separator, begun=start
                )
            except PromptTooLongError:
                break
            begun = replace(more, text=start + more.text, tokens=begun.tokens + max(more.tokens, 1))
        return begun

    async def _candidates(self, problem: Record, beam: _Beam, first: int) -> tuple[list[_Beam], int]:
        """The distinct continuations from sample number `first` on, and the tokens that they took."""
        n, room = self._settings.candidates, self._solver.max_tokens - beam.tokens
        try:
            sampled = await self._solver.complete(problem, beam.steps, n, room, first, stop=self._task.separator)
        except PromptTooLongError:
            if not beam.steps:
                raise
            return [replace(beam, finish="length")], 0
        numbered = enumerate(sampled, first)
        sampled = await asyncio.gather(*(self._whole_step(problem, beam, *each, room) for each in numbered))
        task = self._task.for_record(problem)
        grown = [self._grown(task, beam, completion) for completion in sampled]
        # Adding nothing can never lower a score, so stopping is a candidate only once there is an answer.
        answered = bool(beam.steps) and task.is_finished(beam.steps[-1])
        useful = [new for new in grown if new.steps != beam.steps or (answered and new.finish)]
        distinct = list({(new.steps, new.finish): new for new in useful}.values())
        return distinct or [replace(beam, finish="stop")], sum(completion.tokens for completion in sampled)

    async def _search(self, problem: Record, tree: int) -> tuple[list[_Beam], int]:
        """The candidates of one search's last round, best first, and the tokens that the search took."""
        pool, cost, shared = [_Beam((), 0, None, Rating([]))], 0, problem_fields(problem)
        width, first = self._settings.beams, tree * self._settings.candidates
        while growing := [beam for beam in pool[:width] if beam.finish is None]:
            results = await asyncio.gather(*(self._candidates(problem, beam, first) for beam in growing))
            candidates = [candidate for found, _ in results for candidate in found]
            cost += sum(tokens for _, tokens in results)
            rated = await self._shared.rate_independently(
                [{**shared, "steps": list(each.steps)} for each in candidates]
            )
            count(Count.CANDIDATES, len(candidates))
            pool = [beam for beam in pool[:width] if beam.finish]
            pool += [replace(candidate, rated=scores) for candidate, scores in zip(candidates, rated, strict=True)]
            pool.sort(key=self._rank, reverse=True)
        return pool, cost

    async def solve(self, problem: Record) -> Record:
        """Returns the best solution that the search finds, graded and with its steps' scores."""
        trees = await asyncio.gather(*(self._search(problem, tree) for tree in range(self._settings.searches)))
        kept = None if self._settings.method == "dvts" else self._settings.beams
        ended, cost = [beam for pool, _ in trees for beam in pool[:kept] if beam.finish], sum(n for _, n in trees)
        best = max(ended, key=lambda beam: (beam.finish == "stop", self._rank(beam)))
        solution = await self._solver.graded(problem, best.steps, 0, best.tokens, best.finish or "stop")
        return self._shared.rater.annotate({**solution.as_record(problem, 0), "search_tokens": cost}, best.rated)
