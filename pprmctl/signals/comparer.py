"""The interface for comparing whole solutions, and a comparer for any measure of a solution's strength."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from typing import Self

from pprmctl.errors import PprmctlError
from pprmctl.records.fields import Record
from pprmctl.records.signals import sigmoid


class Comparer(ABC):
    """Gives the chance that one solution of a problem is better than another. A subclass needs only `compare`."""

    # What tables and stored runs call it, if not by its class.
    name: str = ""

    @abstractmethod
    def compare(self, pairs: Sequence[tuple[Record, Record]]) -> Iterable[float]:
        """Returns, for each pair, the chance that its first solution beats its second."""

    def chances(self, solutions: Sequence[Record]) -> list[list[float]]:
        """Returns a table with the chance that each solution beats each other one, and 1/2 against itself."""
        indices = list(permutations(range(len(solutions)), 2))
        table = [[0.5] * len(solutions) for _ in solutions]
        chances = list(self.compare([(solutions[first], solutions[second]) for first, second in indices]))
        if len(chances) != len(indices) or not all(0 <= chance <= 1 for chance in chances):
            raise PprmctlError(f"{self.name or type(self).__name__} must give each pair a chance from 0 to 1")
        for (first, second), chance in zip(indices, chances, strict=True):
            table[first][second] = float(chance)
        return table

    def win_rates(self, solutions: Sequence[Record]) -> list[float]:
        """Returns each solution's mean chance of beating one of the solutions, itself included, as in SPPO."""
        return [sum(row) / len(solutions) for row in self.chances(solutions)]

    def close(self) -> None:  # noqa: B027
        """Gives back the comparer's memory."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BradleyTerry(Comparer):
    """Compares solutions by a strength each: one beats another with chance sigmoid(its own - the other's)."""

    def __init__(self, strength: Callable[[Record], float]) -> None:
        self._strength = strength

    def compare(self, pairs: Sequence[tuple[Record, Record]]) -> Iterable[float]:
        solutions = {id(solution): solution for pair in pairs for solution in pair}
        known = {key: self._strength(solution) for key, solution in solutions.items()}  # each may need a graph
        strengths = ((known[id(first)], known[id(second)]) for first, second in pairs)
        return [0.5 if own == other else sigmoid(own - other) for own, other in strengths]
