"""The settings of CCPO's self-play."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import RewardSettings
from pprmctl.records.fields import Record
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.settings import PEERS
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.grading import lacks_gold
from pprmctl.training.policy.settings import OnPolicySettings, eta_option

LostAnswer = Literal["drop", "whole", "cut"]

# CCPO names a rate of 5e-5 after 1,000 updates of warm-up. A round on MATH has about 60, and so ends at 3e-6.
_RATE, _LORA_RATE, _WARMUP = 3e-6, 3e-5, 60


@dataclass(frozen=True, kw_only=True)
class SelfPlay(OnPolicySettings):
    """Rounds in which the policy samples solutions, and trains on the best and the worst of each problem's."""

    algo: Literal["ccpo"] = option("Self-play, on problems: ccpo.", default="ccpo", metavar="NAME")
    n: int = option("For ccpo: the solutions of each problem in a round.", "-n", default=5, at_least=2)
    rounds: int = option("For ccpo: rounds of sampling and training.", default=3, at_least=1)
    eta: float = eta_option()
    outcome_weight: float | None = option(
        "For ccpo: 0 ranks without the gold answers, as the paper does. Default: a right solution beats a wrong one.",
        default=None,
        at_least=0,
    )
    beta: float | None = option(
        "For ccpo: the weight of a step's ancestors in its score. Default: the calibration's, or 0.",
        default=None,
        at_least=0,
        at_most=1,
    )
    calibration: Path | dict[str, Any] | None = option(
        "For ccpo: filter each winner with this file from `pprmctl calibrate`.", default=None, metavar="FILE"
    )
    graph_weights: Path | dict[str, Any] | None = option(
        "For --calibration or ccpo's --beta: the --weights of build-graph, if it had any.", default=None, metavar="FILE"
    )
    lost_answer: LostAnswer = option(
        "For --calibration: if the filter takes a winner's answer, drop the pair, train on the whole winner, "
        "or train on what the cut leaves.",
        default="drop",
    )
    peers: int | None = option(
        "For ccpo without a reward model: how many of a problem's other solutions give support. Default: all.",
        default=None,
        at_least=0,
    )
    comparer: Any = option(
        "For ccpo: rank solutions with PairRM, such as llm-blender/PairRM-hf, or with your own pprmctl.Comparer as "
        "FILE.py:OBJECT.",
        default=None,
        metavar="MODEL",
    )
    keep_rounds: bool = option("For ccpo: keep each round's model.", default=False, affects_result=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.outcome_weight:
            raise UsageError("`algo='ccpo'` ranks and adds nothing up, so give `outcome_weight=0` or leave it out")

    def unused(self) -> Unused:
        yield from super().unused()
        if self.reward:
            yield from needing("ranking by the checks, which `reward_model=` replaces", "peers")
        if self.calibration is None:
            yield from needing("`calibration=`", "lost_answer")
            if not self.beta:
                yield from needing("`calibration=` or `beta=`", "graph_weights")
            if self.comparer is not None:
                yield from needing("`calibration=`, since `comparer=` ranks by itself", "beta", RewardSettings)

    @property
    def supporting_peers(self) -> int:
        """The most solutions that give a step support. Up to `verify`'s usual number, its usual provenance holds."""
        return max(self.n - 1, PEERS) if self.peers is None else self.peers

    def gold_is_in_charge(self, task: ChosenTask, problems: Iterable[Record]) -> bool:
        """Says whether no wrong solution of these problems can beat a right one."""
        return self.outcome_weight is None and not any(lacks_gold(task, problem) for problem in problems)

    def default_rate(self) -> float:
        return _LORA_RATE if self.update.lora else _RATE

    def default_warmup(self, updates: int) -> int:
        if self.update.learning_rate:
            return super().default_warmup(updates)
        # A warm-up starts from 0, so a round that lay wholly within it might learn nothing.
        return min(updates - 1, _WARMUP)
