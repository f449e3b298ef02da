"""Settings for sampling solutions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import DEFAULT_SYSTEM
from pprmctl.settings import Settings, option

_MOST_STOP_STRINGS = 4  # vLLM's limit, and the OpenAI standard's


@dataclass(frozen=True)
class SamplingSettings(Settings):
    title = "Sampling"

    temperature: float = option("0 is greedy.", default=1.0, at_least=0)
    top_p: float = option("Sample from the likeliest tokens that make up this share.", default=1.0, above=0, at_most=1)
    max_tokens: int = option("The most tokens to sample for one solution.", default=1024, at_least=1)
    stop: tuple[str, ...] = option("End a solution before this text. May repeat.", default=(), metavar="TEXT")
    system: str = option("The system prompt; '' for none.", default=DEFAULT_SYSTEM, metavar="TEXT")
    examples: Path | None = option("Solutions to show before each problem, as records.", default=None, metavar="FILE")
    seed: int = option("Each problem's seed comes from this and its id.", default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.stop) > _MOST_STOP_STRINGS or "" in self.stop:
            raise UsageError(f"--stop takes up to {_MOST_STOP_STRINGS} texts, none of them empty")

    def leave_room_for_a_stop(self) -> None:
        if len(self.stop) == _MOST_STOP_STRINGS:
            raise UsageError(f"--stop takes up to {_MOST_STOP_STRINGS - 1} texts here, since one more is added")


@dataclass(frozen=True)
class GreedySettings(SamplingSettings):
    """With the defaults of published accuracy tables."""

    temperature: float = option("0 is greedy.", default=0.0, at_least=0)
    max_tokens: int = option("The most tokens to sample for one solution.", default=2048, at_least=1)


@dataclass(frozen=True)
class ToolSettings(Settings):
    title = "Sandbox"

    tools: Literal["none", "python"] = option("python runs each code block, and appends its output.", default="none")
    max_tool_calls: int = option("The most code blocks in one solution.", default=4, at_least=1)


@dataclass(frozen=True)
class TranslationSettings(Settings):
    title = "Model"

    max_tokens: int = option("The most tokens in the code for one step.", default=1024, at_least=1)
    seed: int = option("Fixes the second translation, which must confirm a failure.", default=0)


@dataclass(frozen=True)
class BeamSettings(Settings):
    title = "Search"

    candidates: int = option("Next steps to sample for each beam.", default=8, at_least=1)
    beams: int = option("Partial solutions to keep; 1 is greedy search.", default=1, at_least=1)
    aggregate: Literal["min", "prod", "last", "mean"] = option("How a beam's step scores become one.", default="min")
    max_depth: int = option("The most steps in a solution.", default=40, at_least=1)
