"""The interface that hides reward models from everything else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from pprmctl.records.fields import Record, Tally, require
from pprmctl.records.signals import Values, companion, with_signal

# How many records a scorer is given at once: the more, the more prefixes it finds to share and lengths to match.
WINDOW = 2048

# A problem and the steps of one solution.
Scorable = tuple[str, Sequence[str]]


@dataclass(frozen=True)
class StepScores:
    """For each step, the model's raw number and the probability that it is right; null past the length limit."""

    rewards: Values
    scores: Values

    @property
    def cut_short(self) -> bool:
        return self.rewards[-1:] == [None]


class StepScorer(Protocol):
    def score(self, solutions: Sequence[Scorable]) -> Iterator[tuple[int, StepScores]]:
        """Gives each solution's index and scores as it finishes."""

    def close(self) -> None: ...


def check_scorable(record: Record) -> None:
    require(record, "problem", "steps")


def with_scores(record: Record, result: StepScores, source: str, field: str = "step_scores") -> Record:
    scored = with_signal(record, field, result.scores, source)
    return with_signal(scored, companion(field, "rewards"), result.rewards, source)


def score_records(
    scorer: StepScorer, records: list[Record], source: str, tally: Tally, field: str = "step_scores"
) -> Iterator[tuple[int, Record]]:
    """Each record's index and its scored copy."""
    for index, result in scorer.score([(record["problem"], record["steps"]) for record in records]):
        tally["cut short at the length limit"] += result.cut_short
        yield index, with_scores(records[index], result, source, field)
