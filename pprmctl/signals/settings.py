"""Settings of the tree search, of pair selection, of the judge and of the checks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from pprmctl.pipeline.budget import REPLY_TOKENS
from pprmctl.settings import Settings, Unused, fill_in, needing, option

JudgeStyle = Literal["review", "index", "every", "yes-no"]
PEERS = 5


@dataclass(frozen=True)
class QSettings(Settings):
    """The Q value of a rollout, by which searches and pairs are chosen (Eq. 1 of the PPRM paper)."""

    title = "Q values"

    q_alpha: float = option("Base of the factor for a state's value.", default=0.5, above=0, at_most=1)
    q_beta: float = option("Base of the factor for a rollout's length.", default=0.9, above=0, at_most=1)
    q_length: int = option("The length, in tokens, that costs one factor of --q-beta.", default=500, at_least=1)


@dataclass(frozen=True)
class SearchSettings(Settings):
    """How a search spends its rollouts."""

    title = "Search"

    locate: Literal["adaptive", "bisect", "every"] = option(
        "How to find a solution's first error. adaptive: probe the step most in doubt, until more rollouts would "
        "hardly change the label. bisect and every: -k rollouts at each halving, or at every step, as in the papers.",
        default="adaptive",
    )
    k: int | None = option(
        "Solutions to sample for each problem. It also bounds an adaptive search, and is the rollouts of each state "
        "in the others. Default: 8 for adaptive, else 16.",
        "-k",
        "--rollouts",
        default=None,
        at_least=1,
    )
    searches: int | None = option(
        "The most sampled solutions to search in one problem. Default: 4 for adaptive, else 50.",
        default=None,
        at_least=0,
    )
    confidence: float = option(
        "The adaptive search stops when the label's probability is this share of what endless rollouts would give.",
        default=0.85,
        at_least=0.5,
        below=1,
    )
    probe_size: int = option(
        "The rollouts that the adaptive search takes at a time. More take fewer rounds and more tokens.",
        default=2,
        at_least=1,
    )
    spread: bool = option(
        "Search first at the depths with the fewest errors so far. Without it, by Q alone, as the paper does.",
        "--spread/--no-spread",
        default=True,
    )
    threshold: float = option(
        "The share of correct rollouts that is put down to luck. For bisect and every, a state is good above it.",
        default=0.0,
        at_least=0,
        below=1,
    )
    exploration: float = option("Weight of the bonus for states that were seldom picked.", default=0.125, at_least=0)
    max_tokens_per_problem: int | None = option(
        "Never sample more than this for one problem. It must leave room for any --max-tokens that you give.",
        default=None,
        at_least=1,
    )
    siblings: bool | None = option(
        "Give each error a sound partner from a correct rollout. Default: yes for problems, no for given solutions.",
        "--siblings/--no-siblings",
        default=None,
    )
    keep_rollouts: bool = option("Also write the rollouts that only served an estimate.", default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        fill_in(self, "k", 8 if self.is_adaptive else 16)
        fill_in(self, "searches", 4 if self.is_adaptive else 50)

    def unused(self) -> Unused:
        if self.is_adaptive:
            yield from needing("`locate='bisect'` or `locate='every'`", "spread", "exploration")
        else:
            yield from needing("`locate='adaptive'`", "confidence", "probe_size")
        if not self.searches:
            yield from needing("`searches=` above 0", "spread", "exploration")

    @property
    def is_adaptive(self) -> bool:
        """Whether the search is ours, and not the tree search of the papers."""
        return self.locate == "adaptive"

    @property
    def rollouts(self) -> int:
        """`k`, with its default filled in."""
        return cast(int, self.k)

    @property
    def most_searches(self) -> int:
        """`searches`, with its default filled in."""
        return cast(int, self.searches)

    @property
    def usual_request(self) -> int:
        """About how many rollouts one problem has in flight."""
        return self.probe_size if self.is_adaptive else self.rollouts


@dataclass(frozen=True)
class PairSettings(Settings):
    """Which preference pairs are made."""

    title = "Pairs"

    level: Literal["step", "trajectory"] = option("Pair states at one depth, or whole solutions.", default="step")
    min_gap: float = option("The least difference between the two values.", default=0.0, at_least=0, at_most=1)
    max_pairs: int = option("The most pairs from one problem.", default=64, at_least=1)
    spread: bool = option(
        "Spread the pairs over step positions, and leave out the surplus of a crowded one. "
        "Without it, take the best wherever they are, as the paper does.",
        "--spread/--no-spread",
        default=True,
    )
    sample: bool = option("Draw pairs in proportion to their Q, instead of taking the highest.", default=False)
    agree: str | None = option(
        "Keep only pairs that this second signal also rates as good and bad.", default=None, metavar="FIELD"
    )
    agree_threshold: float | None = option("--threshold for the second signal.", default=None)
    seed: int = option("Each problem's draws come from this and its id.", default=0)

    def unused(self) -> Unused:
        if self.level != "step":
            yield from needing("`level='step'`", "spread")
        if not self.agree:
            yield from needing("`agree=`", "agree_threshold")


@dataclass(frozen=True)
class JudgeSettings(Settings):
    """How a judge is asked."""

    title = "Judge"

    style: JudgeStyle = option(
        "review: an analysis of each paragraph, as in the PPRM paper. index: ProcessBench's boxed number. every: a "
        "verdict on every step, which may recover from an error. yes-no: the chance of yes, with no text written.",
        default="review",
    )
    template: Path | None = option(
        "Another wording, with {problem} and {steps}, for replies in that --style.", default=None, metavar="FILE"
    )
    votes: int = option("Reviews of each solution.", default=1, at_least=1)
    temperature: float | None = option("Default: 0 for one vote, else 1.", default=None, at_least=0)
    top_p: float = option("Sample from the likeliest tokens that make up this share.", default=0.9, above=0, at_most=1)
    max_tokens: int = option("The most tokens in a reply.", default=REPLY_TOKENS, at_least=1)
    keep_replies: bool = option("Also write the replies, in judge_replies.", default=False)
    seed: int = option("Each solution's seed comes from this and its text.", default=0)

    def unused(self) -> Unused:
        if self.style == "yes-no":
            about_replies = "template", "votes", "temperature", "top_p", "max_tokens", "keep_replies"
            yield from needing("a `style=` that writes a reply", *about_replies)
        elif not self.temperature_and_top_p[0]:
            yield from needing("a `temperature=` above 0", "top_p")

    @property
    def temperature_and_top_p(self) -> tuple[float, float]:
        """The sampling settings, which are greedy for a single vote unless a temperature is given."""
        temperature = float(self.votes > 1) if self.temperature is None else self.temperature
        return temperature, self.top_p if temperature else 1.0


@dataclass(frozen=True)
class VerifySettings(Settings):
    """How steps are checked without a model."""

    title = "Verifying"

    peers: int = option("How many of a problem's other solutions give support.", default=PEERS, at_least=0)
    workers: int | None = option(
        "Processes for large inputs. Default: one a core, up to 16.", default=None, at_least=1, affects_result=False
    )


@dataclass(frozen=True)
class TranslationSettings(Settings):
    """How a model turns steps into assertions."""

    title = "Model"

    max_tokens: int = option("The most tokens in a reply with one step's code.", default=REPLY_TOKENS, at_least=1)
    seed: int = option("Fixes the second translation, which must confirm a failure.", default=0)
