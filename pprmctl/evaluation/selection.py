"""The accuracy of each way to pick an answer from n of one problem's solutions.

Each is the expectation over all subsets of n, with ties shared equally, so the order of the solutions cannot matter.
Votes average over a seeded sample of subsets where there are too many.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

_MAX_SUBSETS = 256
# Votes are counted for about this many members of subsets at a time, which keeps memory flat.
_MEMBERS_AT_ONCE = 1 << 16


def sizes_up_to(most: int) -> list[int]:
    """Returns the sample sizes to report: the powers of two up to `most`, and `most` itself."""
    return sorted({*(2**power for power in range(most.bit_length())), most})


def pass_at_k(n: int, correct: Sequence[bool]) -> float:
    """Returns pass@n, by the unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(len(correct) - sum(correct), n) / math.comb(len(correct), n)


def best_of(n: int, correct: Sequence[bool], scores: Sequence[float]) -> float:
    """Returns the expected accuracy of the top-scoring solution among n, over all subsets, with ties shared."""
    _, tie_groups, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    accuracies = np.bincount(tie_groups, correct) / sizes
    # The chance that a subset lies within the m lowest is C(m, n) / C(size, n), here from m = 0 up to the size.
    m = np.arange(len(correct), 0, -1)
    within = np.cumprod([1, *(np.maximum(m - n, 0) / m)])[::-1]
    return min(float(np.diff(within[[0, *sizes.cumsum()]]) @ accuracies), 1.0)


def subsets_of(n: int, size: int, seed: int) -> Sequence[NDArray[np.intp]]:
    """Returns the members of each n-subset of `size` solutions; if too many, of a sample that covers them evenly."""
    if n in (1, size) or (size <= _MAX_SUBSETS and math.comb(size, n) <= _MAX_SUBSETS):
        return list(np.array(list(combinations(range(size), n))))
    generator = np.random.default_rng(seed)
    circles = [np.tile(generator.permutation(size), 2) for _ in range(math.ceil(_MAX_SUBSETS / size))]
    stride = max(min(n, size // _MAX_SUBSETS), 1)
    return [circle[start : start + n] for circle in circles for start in range(0, size, stride)]


def _vote_accuracies(
    groups: NDArray[np.intp], correct: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each row is a subset, and -1 in `groups` abstains. A ballot is the votes of one subset for one answer."""
    rows, columns = np.nonzero(groups >= 0)
    width = groups.max() + 2
    ballots, voters = np.unique(rows * width + groups[rows, columns], return_inverse=True)
    subset, totals = ballots // width, np.bincount(voters, weights[rows, columns])
    right = np.bincount(voters, correct[rows, columns]) / np.bincount(voters)
    highest = np.zeros(len(groups))
    np.maximum.at(highest, subset, totals)
    wins = totals >= highest[subset] * (1 - 1e-12)
    shared, winners = (np.bincount(subset, each, len(groups)) for each in (wins * right, wins))
    return np.asarray(shared / np.maximum(winners, 1))


def vote(
    subsets: Sequence[NDArray[np.intp]], correct: Sequence[bool], groups: Sequence[int | None], weights: Sequence[float]
) -> float:
    """Returns the mean accuracy of weighted voting over `subsets`; `groups` numbers the answers, and None abstains."""
    numbers = np.array([-1 if group is None else group for group in groups])
    rights, weighed, at_once = np.array(correct, float), np.array(weights), max(_MEMBERS_AT_ONCE // len(subsets[0]), 1)
    chunks = (np.array(subsets[start : start + at_once]) for start in range(0, len(subsets), at_once))
    return float(np.concatenate([_vote_accuracies(numbers[c], rights[c], weighed[c]) for c in chunks]).mean())


def tournament(subsets: Sequence[NDArray[np.intp]], correct: Sequence[bool], chances: NDArray[np.float64]) -> float:
    """Returns the mean accuracy of each subset's solution with the most expected wins inside it, with ties shared."""
    rights, accuracies = np.array(correct, float), []
    for members in subsets:
        wins = chances[np.ix_(members, members)].sum(axis=1)
        accuracies.append(rights[members][wins >= wins.max() - 1e-9].mean())
    return float(np.mean(accuracies))
