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

_MAX_SUBSETS = 256


def sizes_up_to(most: int) -> list[int]:
    """Returns the sample sizes to report: the powers of two up to `most`, and `most` itself."""
    return sorted({*(2**power for power in range(most.bit_length())), most})


def pass_at_k(n: int, correct: Sequence[bool]) -> float:
    """Returns pass@n, by the unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(len(correct) - sum(correct), n) / math.comb(len(correct), n)


def best_of(n: int, correct: Sequence[bool], scores: Sequence[float]) -> float:
    """Returns the expected accuracy of the top-scoring solution among n, over all subsets, with ties shared."""
    accuracy, below = 0.0, 0
    for _, tied in groupby(sorted(zip(scores, correct, strict=True)), key=lambda pair: pair[0]):
        verdicts = [verdict for _, verdict in tied]
        # A subset's top score is in this tie group if it lies within the group and those below, but not all below.
        subsets = math.comb(below + len(verdicts), n) - math.comb(below, n)
        accuracy += subsets / math.comb(len(correct), n) * fmean(verdicts)
        below += len(verdicts)
    return accuracy


def subsets_of(n: int, size: int, seed: int) -> NDArray[np.float64]:
    """Returns a 0/1 row for each n-subset of `size` solutions; if too many, a sample covering each equally often."""
    if math.comb(size, n) <= _MAX_SUBSETS:
        members = np.array(list(combinations(range(size), n)))
    else:
        generator = np.random.default_rng(seed)
        windows = (np.arange(size)[:, None] + np.arange(n)) % size
        members = np.concatenate([generator.permutation(size)[windows] for _ in range(math.ceil(_MAX_SUBSETS / size))])
    subsets = np.zeros((len(members), size))
    np.put_along_axis(subsets, members, 1, axis=1)
    return subsets


def vote(
    subsets: NDArray[np.float64], correct: Sequence[bool], groups: Sequence[int | None], weights: Sequence[float]
) -> float:
    """Returns the mean accuracy of weighted voting over `subsets`; `groups` numbers the answers, and None abstains."""
    if all(group is None for group in groups):
        return 0.0
    members = np.array([[group == answer for answer in set(groups) - {None}] for group in groups], dtype=float)
    voters, totals = subsets @ members, (subsets * weights) @ members
    right = (subsets * correct) @ members / np.maximum(voters, 1)
    winners = (voters > 0) & (totals >= totals.max(axis=1, keepdims=True) * (1 - 1e-12))
    return float(((winners * right).sum(axis=1) / np.maximum(winners.sum(axis=1), 1)).mean())
