"""A scorer in a process of its own for each GPU, or group of GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed

from pprmctl.hashing import derive_seed
from pprmctl.isolation.replicas import Replicas
from pprmctl.signals.rater import Rating
from pprmctl.signals.reward_model.windows import Scorable


class ReplicatedScorer:
    """Spreads solutions over replicas. With `sticky`, a problem keeps to the replica that holds its prefixes."""

    def __init__(self, replicas: Replicas, *, sticky: bool) -> None:
        self._replicas, self._sticky = replicas, sticky

    def _shares(self, solutions: Sequence[Scorable]) -> list[list[int]]:
        """A problem's solutions stay together; the largest problems are placed first, each where there is least."""
        by_problem: dict[str, list[int]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for index, (problem, steps) in enumerate(solutions):
            by_problem[problem].append(index)
            sizes[problem] += len(problem) + sum(map(len, steps))
        shares: list[list[int]] = [[] for _ in self._replicas.members]
        loads = [0] * len(shares)
        for problem in sorted(sizes, key=sizes.__getitem__, reverse=True):
            place = derive_seed(problem) % len(shares) if self._sticky else loads.index(min(loads))
            shares[place] += by_problem[problem]
            loads[place] += sizes[problem]
        return shares

    def score(self, solutions: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
        """Yields each solution's index and rating as its replica finishes."""
        calls = {
            replica.call("score", [solutions[index] for index in share]): share
            for replica, share in zip(self._replicas.members, self._shares(solutions), strict=True)
        }
        for call in as_completed(calls):
            for index, result in call.result():
                yield calls[call][index], result

    def close(self) -> None:
        """Ends the replicas."""
        self._replicas.close()
