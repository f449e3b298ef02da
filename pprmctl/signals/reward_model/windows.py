"""Scores a solution that is longer than the reward model's context, in overlapping windows of steps."""

from collections.abc import Callable, Iterator, Sequence

from pprmctl.records.counts import Count, count
from pprmctl.records.signals import first_unread
from pprmctl.signals.rater import Rating
from pprmctl.signals.reward_model.tree_scorer import Scorable


def _read(rating: Rating) -> int:
    return len(rating.values) if (unread := first_unread(rating.values)) < 0 else unread


def score_in_windows(
    score: Callable[[Sequence[Scorable]], Iterator[tuple[int, Rating]]], solutions: Sequence[Scorable]
) -> Iterator[tuple[int, Rating]]:
    """Yields each solution's index and rating as it finishes, by calling `score` on windows of its steps.

    Each window has the problem, the later half of the window before it, and as many new steps as fit. If not even one
    new step fits after those, the window starts at that step. A step that is too long by itself ends the reading, so
    the solution stays cut short.
    """
    starts = dict.fromkeys(range(len(solutions)), 0)
    found = {index: Rating([], []) for index in starts}
    while starts:
        waiting, starts = list(starts.items()), {}
        windows = [(solutions[index][0], solutions[index][1][start:]) for index, start in waiting]
        for place, window in score(windows):
            index, start = waiting[place]
            known, end = _read(found[index]), start + _read(window)
            if end > known or not start:
                values = found[index].values[:known] + window.values[known - start :]
                rewards = found[index].rewards_or_values[:known] + window.rewards_or_values[known - start :]
                found[index] = Rating(values, rewards)
            if end == len(solutions[index][1]) or end == start == known:
                count(Count.READ_IN_WINDOWS, start > 0)
                yield index, found[index]
            else:
                starts[index] = (start + end + 1) // 2 if end > known else known
