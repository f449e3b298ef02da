"""The accuracy of each way to pick an answer from n of one problem's solutions.

Each is the expectation over all subsets of n, with ties shared equally, so the order of the solutions cannot matter.
Votes average over a seeded sample of subsets where there are too many.
"""

import math
from collections.abc import Sequence
from itertools import combinations, groupby
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

_MOST_SUBSETS = 256


def sizes_up_to(most: int) -> list[int]:
    return sorted({*(2**power for power in range(most.bit_length())), most})


def pass_at(n: int, correct: Sequence[bool]) -> float:
    """The unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(len(correct) - sum(correct), n) / math.comb(len(correct), n)


def best_of(n: int, correct: Sequence[bool], scores: Sequence[float]) -> float:
    """The top score of a subset is in a tie group when the subset lies within it and those below, but not all below."""
    accuracy, below = 0.0, 0
    for _, tied in groupby(sorted(zip(scores, correct, strict=True)), key=lambda pair: pair[0]):
        verdicts = [verdict for _, verdict in tied]
        subsets = math.comb(below + len(verdicts), n) - math.comb(below, n)
        accuracy += subsets / math.comb(len(correct), n) * fmean(verdicts)
        below += len(verdicts)
    return accuracy


def subsets_of(n: int, size: int, seed: int) -> NDArray[np.float64]:
    """A row for each subset, with 1 for its members. Sampled ones cover every solution equally often."""
    if math.comb(size, n) <= _MOST_SUBSETS:
        members = np.array(list(combinations(range(size), n)))
    else:
        generator = np.random.default_rng(seed)
        windows = (np.arange(size)[:, None] + np.arange(n)) % size
        members = np.concatenate([generator.permutation(size)[windows] for _ in range(math.ceil(_MOST_SUBSETS / size))])
    subsets = np.zeros((len(members), size))
    np.put_along_axis(subsets, members, 1, axis=1)
    return subsets


def vote(
    subsets: NDArray[np.float64], correct: Sequence[bool], groups: Sequence[int | None], weights: Sequence[float]
) -> float:
    """`groups` numbers the distinct answers. A solution without one does not vote."""
    if all(group is None for group in groups):
        return 0.0
    members = np.array([[group == answer for answer in set(groups) - {None}] for group in groups], dtype=float)
    voters, totals = subsets @ members, (subsets * weights) @ members
    right = (subsets * correct) @ members / np.maximum(voters, 1)
    winners = (voters > 0) & (totals >= totals.max(axis=1, keepdims=True) * (1 - 1e-12))
    return float(((winners * right).sum(axis=1) / np.maximum(winners.sum(axis=1), 1)).mean())
