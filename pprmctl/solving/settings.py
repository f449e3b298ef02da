"""Settings for guided search, for tool use and for sampling until sure."""

from dataclasses import dataclass
from typing import Any, Literal

from pprmctl.records.signals import Aggregate
from pprmctl.settings import Settings, Unused, needing, option

SURENESS = 0.95


def sureness_option(use: str) -> Any:
    """Declares `sureness`, for a stage that samples until sure or replays that."""
    text = f"{use}: how sure to be that more samples would not change the answer. 0.95 takes a lead of three votes."
    return option(text, default=SURENESS, above=0.5, below=1, metavar="P")


@dataclass(frozen=True)
class StoppingSettings(Settings):
    """Whether to stop sampling a problem once its answer is settled."""

    title = "Sampling until sure"

    until_sure: bool = option(
        "Sample in rounds, and stop each problem once its answer is settled by votes, which --reward-model may weigh. "
        "-n is then the most.",
        default=False,
    )
    sureness: float = sureness_option("With --until-sure")
    aggregate: Aggregate = option("With --reward-model: how a solution's step scores become one.", default="min")

    def unused(self) -> Unused:
        if not self.until_sure:
            yield from needing("`until_sure=True`", "sureness", "aggregate")


@dataclass(frozen=True)
class ToolSettings(Settings):
    """The tools that a model may call as it solves."""

    title = "Sandbox"

    tools: Literal["none", "python"] = option("python runs each code block, and appends its output.", default="none")
    max_tool_calls: int = option(
        "The most code blocks in one solution. One that is cut off is wrong.", default=64, at_least=1
    )

    def unused(self) -> Unused:
        if self.tools == "none":
            yield from needing("`tools='python'`", "max_tool_calls")


@dataclass(frozen=True)
class BeamSettings(Settings):
    """The width and depth of guided search."""

    title = "Search"

    candidates: int = option("Next steps to sample for each beam.", default=8, at_least=1)
    beams: int = option("Partial solutions to keep; 1 is greedy search.", default=1, at_least=1)
    aggregate: Aggregate = option("How a beam's step scores become one.", default="min")
    max_depth: int = option("The most steps in a solution. One that is cut off is wrong.", default=1000, at_least=1)
    method: Literal["beam", "dvts"] = option(
        "beam lets all partial solutions compete. dvts (diverse verifier tree search) runs several searches that "
        "never compete until they end.",
        default="beam",
    )
    trees: int = option("For dvts: the number of independent searches.", default=4, at_least=1)

    def unused(self) -> Unused:
        if self.method != "dvts":
            yield from needing("`method='dvts'`", "trees")

    @property
    def searches(self) -> int:
        """How many independent searches a problem gets."""
        return self.trees if self.method == "dvts" else 1
