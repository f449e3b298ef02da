"""Scores agents' runs. A reward model reads each observation as a piece of its own, whose reward is thrown away."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pprmctl.records.counts import Count, count
from pprmctl.records.observations import ROOMY, TIGHT, Reading, has_turns
from pprmctl.records.signals import Values
from pprmctl.signals.rater import Rating
from pprmctl.signals.reward_model.windows import Scorable, Score


def _either(first: Values | None, second: Values | None) -> Values:
    return [other if one is None else one for one, other in zip(first or second or (), second or (), strict=False)]


@dataclass(frozen=True)
class RunScorer:
    """Scores paths, of runs and of other solutions alike.

    `at_once` reads as far as the model's length, and `to_the_end` goes on in windows if it may. A model's reward
    `accumulates` if it is a sum over all the text so far.
    """

    at_once: Score
    to_the_end: Score
    probability: Callable[[float], float]
    accumulates: bool

    def _of_steps(self, rating: Rating, places: list[int]) -> Rating:
        rewards: Values = []
        by_piece, observed = rating.rewards_or_values, 0.0
        for earlier, place in zip([-1, *places], places, strict=False):
            if self.accumulates and (reward := by_piece[place]) is not None:
                observed += (by_piece[place - 1] or 0) - (by_piece[earlier] or 0) if place else 0
                rewards.append(reward - observed)
            else:
                rewards.append(by_piece[place])
        values = [None if reward is None else self.probability(reward) for reward in rewards]
        return Rating(values, rewards, rating.uncertainty and [rating.uncertainty[place] for place in places])

    def _read(self, score: Score, runs: dict[int, Scorable], limit: int) -> Iterator[tuple[int, Rating]]:
        indices, readings = list(runs), [Reading.of(path, limit) for _, path in runs.values()]
        texts = [(runs[index][0], reading.pieces) for index, reading in zip(indices, readings, strict=True)]
        for place, rating in score(texts) if runs else ():
            yield indices[place], self._of_steps(rating, readings[place].places)

    def score(self, solutions: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
        """Yields each solution's index and rating as it finishes.

        The steps of a run that lie past the model's length are read again after shorter observations. Those before
        keep their rewards, which therefore depend on nothing that came later.
        """
        runs = {index: solution for index, solution in enumerate(solutions) if has_turns(solution[1])}
        if others := [index for index in range(len(solutions)) if index not in runs]:
            yield from ((others[place], rating) for place, rating in self.to_the_end([solutions[i] for i in others]))
        begun: dict[int, Rating] = {}
        for index, rating in self._read(self.at_once, runs, ROOMY):
            if rating.values[-1] is None:
                begun[index] = rating
            else:
                yield index, rating
        for index, rest in self._read(self.to_the_end, {index: runs[index] for index in begun}, TIGHT):
            count(Count.TIGHTENED_RUNS)
            start = begun[index]
            uncertainty = _either(start.uncertainty, rest.uncertainty) or None
            yield index, Rating(_either(start.values, rest.values), _either(start.rewards, rest.rewards), uncertainty)
