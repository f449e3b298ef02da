"""Picks one of a problem's solutions, and estimates the chance that its answer is right."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from pprmctl.solving.ballots import Ballot

Method = Literal["likeliest", "vote", "best", "weighted"]

# The doubt is the votes that are set aside for a right answer which no solution found. It is a factor, times powers of
# the number of solutions, of the number of different answers, and of the mean votes.
# Both rows are rounded fits to samples of MATH-500, which `make picking` repeats.
DOUBT_BY_VOTES = (0.33, -0.6, 1.45, 0.0)
DOUBT_BY_SCORES = (0.06, 0.5, 0.25, -0.33)


def _shares(ballots: Sequence[Ballot], method: Method) -> dict[int | None, float]:
    """What each answer has gathered. The sums are exact, so that their order cannot break a tie."""
    cast: dict[int | None, list[float]] = defaultdict(list)
    for ballot in ballots:
        if ballot.group is not None:
            cast[ballot.group].append({"vote": 1.0, "weighted": ballot.weight}.get(method, ballot.votes))
    return {group: math.fsum(votes) for group, votes in cast.items()}


def picked(ballots: Sequence[Ballot], method: Method = "likeliest") -> Ballot:
    """Returns the best-scored solution of the answer that wins. A tie goes to the higher score, then to the first."""
    shares = {} if method == "best" else _shares(ballots, method)
    return max(ballots, key=lambda ballot: (shares.get(ballot.group, -1), ballot.rank))


def doubt_terms(ballots: Sequence[Ballot]) -> tuple[int, int, float]:
    """Returns the number of solutions, the number of different answers, and the mean votes of those that have one."""
    sizes, votes = Counter(ballot.group for ballot in ballots), _shares(ballots, "likeliest").values()
    unanswered = sizes.pop(None, 0)
    return len(ballots), len(sizes) + unanswered, math.fsum(votes) / sizes.total()


def probability_of(chosen: Ballot, ballots: Sequence[Ballot], *, one_right_answer: bool = True) -> float:
    """Estimates the chance that a solution's answer is right, as its share of all the votes and the doubt.

    Where several answers may be right, as several programs may, the others do not count against it.
    """
    if chosen.group is None:
        return 0.0
    rivals = ballots if one_right_answer else [ballot for ballot in ballots if ballot.group == chosen.group]
    factor, *powers = DOUBT_BY_SCORES if chosen.is_graded else DOUBT_BY_VOTES
    doubt, shares = factor * math.prod(map(math.pow, doubt_terms(rivals), powers)), _shares(rivals, "likeliest")
    return shares[chosen.group] / (math.fsum(shares.values()) + doubt)
