"""Settings for sampling solutions."""

from dataclasses import dataclass
from pathlib import Path

from pprmctl.errors import UsageError
from pprmctl.settings import Settings, option
from pprmctl.tasks.settings import system_option

_MOST_STOP_STRINGS = 4  # vLLM's limit, and the OpenAI standard's


@dataclass(frozen=True)
class SamplingSettings(Settings):
    """How solutions are sampled."""

    title = "Sampling"

    temperature: float = option("0 is greedy.", default=1.0, at_least=0)
    top_p: float = option("Sample from the likeliest tokens that make up this share.", default=1.0, above=0, at_most=1)
    max_tokens: int = option("The most tokens to sample for one solution.", default=1024, at_least=1)
    stop: tuple[str, ...] = option("End a solution before this text. May repeat.", default=(), metavar="TEXT")
    system: str | None = system_option()
    examples: Path | None = option("Solutions to show before each problem, as records.", default=None, metavar="FILE")
    seed: int = option("Each problem's seed comes from this and its id.", default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.stop) > _MOST_STOP_STRINGS or "" in self.stop:
            raise UsageError(f"`stop=` takes up to {_MOST_STOP_STRINGS} texts, none of them empty")

    def leave_room_for_a_stop(self) -> None:
        """Refuses as many stop texts as engines take, for a stage that adds one of its own."""
        if len(self.stop) == _MOST_STOP_STRINGS:
            raise UsageError(f"`stop=` takes up to {_MOST_STOP_STRINGS - 1} texts here, since one more is added")


@dataclass(frozen=True)
class GreedySettings(SamplingSettings):
    """Sampling with the defaults of published accuracy tables."""

    temperature: float = option("0 is greedy.", default=0.0, at_least=0)
    max_tokens: int = option("The most tokens to sample for one solution.", default=2048, at_least=1)
