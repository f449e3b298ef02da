"""The interface that hides reward models from everything else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from pprmctl.records.fields import Record, Tally, require
from pprmctl.records.signals import Values, with_signal

# How many records a scorer is given at once: the more, the more prefixes it finds to share and lengths to match.
WINDOW = 2048


@dataclass(frozen=True)
class StepScores:
    """For each step, the model's raw number and the probability that it is right; null past the length limit."""

    rewards: Values
    scores: Values


class StepScorer(Protocol):
    model: str
    revision: str | None
    dtype: str

    def score(self, solutions: Sequence[tuple[str, Sequence[str]]]) -> Iterator[tuple[int, StepScores]]:
        """Takes (problem, steps) pairs, and gives each one's index and scores as it finishes."""


def check_scorable(record: Record) -> None:
    require(record, "problem", "steps")


def score_records(
    scorer: StepScorer, records: list[Record], tally: Tally, field: str = "step_scores"
) -> Iterator[tuple[int, Record]]:
    """Each record's index and its scored copy. A renamed signal keeps its rewards apart too, in FIELD_rewards."""
    source = f"score {scorer.model}@{(scorer.revision or 'unknown')[:12]} {scorer.dtype}"
    rewards_field = "step_rewards" if field == "step_scores" else f"{field}_rewards"
    for index, result in scorer.score([(record["problem"], record["steps"]) for record in records]):
        tally["cut short at the length limit"] += None in result.rewards
        scored = with_signal(records[index], field, result.scores, source)
        yield index, with_signal(scored, rewards_field, result.rewards, source)
