"""The interface that hides a reward model's engine."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from pprmctl.signals.rater import Rating

# A problem and the steps of one solution.
Scorable = tuple[str, Sequence[str]]


class StepScorer(Protocol):
    """Runs a reward model on transformers, vLLM, a server or several replicas."""

    def score(self, solutions: Sequence[Scorable]) -> Iterator[tuple[int, Rating]]:
        """Yields each solution's index and rating as it finishes. Steps past the length limit get None."""

    def close(self) -> None:
        """Gives back the model's memory and connections."""
