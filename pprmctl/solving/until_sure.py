"""Samples a problem in rounds, until its answer is settled. `eval bon` replays the same rule on stored samples.

The rule is Wald's sequential test, in which a vote counts as one unit of log-odds for its answer.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from pprmctl.errors import RecordError
from pprmctl.records.counts import Count, count, counting
from pprmctl.records.fields import Record
from pprmctl.signals.batching import SharedRater
from pprmctl.solving.ballots import MOST_VOTES, Ballot, ballots_of
from pprmctl.solving.settings import StoppingSettings
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.task import OpenEnded

# Samples `n` solutions of a problem as records, which are numbered from `first`.
Sampling = Callable[[Record, int, int], Awaitable[list[Record]]]

# A rater that scores everything low would never settle a problem. This many times the lead, in plain votes, does.
_LEADS_WITHOUT_THE_RATER = 3
# A round adds at least this share of the samples so far, so that a hard problem takes few rounds.
_LEAST_GROWTH = 1 / 3


@dataclass(frozen=True)
class StoppingRule:
    """Settles a problem once one answer leads all others by enough votes, or `most` solutions have been sampled."""

    most: int
    sureness: float
    # Whether a solution's votes follow its score, and so may be more than one.
    is_graded: bool = False
    # Where several answers may be right, as several programs may, the others do not count against the leader.
    one_right_answer: bool = True

    def _lead(self, leader: int, votes: Mapping[int, float]) -> float:
        rivals = (votes[group] for group in votes if group != leader and self.one_right_answer)
        return votes.get(leader, 0) - max(rivals, default=0)

    def next_round(self, ballots: Sequence[Ballot]) -> int:
        """Returns how many more solutions to sample: the fewest that could settle the problem, or 0 if it is."""
        left = self.most - len(ballots)
        votes, plain = defaultdict[int, float](float), defaultdict[int, int](int)
        for ballot in ballots:
            if ballot.group is not None:
                # A score of exactly 1 may be a verdict and no probability, so it does not settle a problem alone.
                votes[ballot.group] += min(ballot.votes, MOST_VOTES / 2) if ballot.score == 1 else ballot.votes
                plain[ballot.group] += 1
        # How far the samples that are left could move a lead grows with the root of their number.
        needed = math.log(self.sureness / (1 - self.sureness)) * math.sqrt(left / self.most)
        leader = max(votes, key=lambda group: (votes[group], plain[group]), default=-1)
        lacking = needed - self._lead(leader, votes)
        if lacking <= 0 or self._lead(leader, plain) >= _LEADS_WITHOUT_THE_RATER * needed:
            return 0
        fewest = math.ceil(lacking / (MOST_VOTES if self.is_graded else 1))
        return min(max(fewest, int(len(ballots) * _LEAST_GROWTH)), left)

    def replayed(self, ballots: Sequence[Ballot]) -> Sequence[Ballot]:
        """Returns the first ballots, as many as would have been sampled if they had come in this order."""
        taken = 0
        while more := self.next_round(ballots[:taken]):
            taken += more
        return ballots[:taken]


class UntilSure:
    """Samples problems in rounds, and has a rater score each round if there is one."""

    def __init__(
        self, sampling: Sampling, grader: RunGrader, shared: SharedRater | None, settings: StoppingSettings
    ) -> None:
        self._sampling, self._grader, self._shared, self._settings = sampling, grader, shared, settings

    async def _scored(self, solutions: list[Record]) -> list[Record]:
        if self._shared is None:
            return solutions
        return list(map(self._shared.rater.annotate, solutions, await self._shared.rate_independently(solutions)))

    def _ballots(self, solutions: list[Record]) -> list[Ballot]:
        field = self._shared.rater.signal if self._shared else None
        with counting():  # each round looks at all the solutions again
            return ballots_of(solutions, self._grader, field, self._settings.aggregate)

    async def sample(self, problem: Record, most: int) -> list[Record]:
        """Returns all the solutions that it took to settle a problem, each with its `sampling_round`."""
        task = self._grader.for_record(problem).task
        if self._shared is None and isinstance(task, OpenEnded):
            raise RecordError("an open problem has no answer to vote on, so `until_sure=True` needs `reward_model=`")
        is_graded = self._shared is not None and not self._shared.rater.provenance.gives_verdicts
        rule = StoppingRule(most, self._settings.sureness, is_graded, task.has_one_right_answer)
        solutions, ballots, rounds = list[Record](), list[Ballot](), 0
        while more := rule.next_round(ballots):
            sampled = await self._scored(await self._sampling(problem, more, len(solutions)))
            solutions += ({**solution, "sampling_round": rounds} for solution in sampled)
            # Comparing answers may wait for a worker, and the other problems must go on meanwhile.
            ballots, rounds = await asyncio.to_thread(self._ballots, solutions), rounds + 1
        count(Count.SETTLED_EARLY, len(solutions) < most)
        return solutions
