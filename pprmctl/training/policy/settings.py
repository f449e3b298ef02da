"""Settings for training a policy, and the defaults that follow from the algorithm."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.settings import Settings, by_flag, json_object, option, options_of
from pprmctl.signals.checks.settings import PEERS
from pprmctl.tasks.settings import system_option
from pprmctl.training.settings import RunSettings, TrainerSettings

Algorithm = Literal["grpo-p", "grpo", "rloo", "remax", "ccpo", "sppo", "dpo", "ipo"]
Credit = Literal["until-error", "step", "min", "worst"]
LostAnswer = Literal["drop", "whole", "cut"]

# Describes a finished policy. It is not pprmctl.json, which would make the folder a reward model.
FILE_NAME = "pprmctl-policy.json"
ONLINE = ("grpo-p", "grpo", "rloo", "remax")
OFFLINE = ("sppo", "dpo", "ipo")
# The algorithms that a setting means something to. Given to another, it is refused rather than ignored.
_USED_BY = {
    "n": (*ONLINE, "ccpo"),
    "temperature": (*ONLINE, "ccpo"),
    "reward_model": (*ONLINE, "ccpo"),
    "outcome_weight": ONLINE,
    "credit": ONLINE,
    "kl": ONLINE,
    "rounds": ("ccpo",),
    "calibration": ("ccpo",),
    "graph_weights": ("ccpo",),
    "lost_answer": ("ccpo",),
    "scoring": ("ccpo",),
    "peers": ("ccpo",),
    "comparer": ("ccpo",),
    "keep_rounds": ("ccpo",),
    "eta": ("ccpo", "sppo"),
    "beta": ("ccpo", "dpo", "ipo"),
    "schedule": ("ccpo", *OFFLINE),
}
_PAIR_BETA = 0.1
# CCPO names a rate of 5e-5 after 1,000 updates of warm-up. A round on MATH has about 60, and so ends at 3e-6.
_STEEP_RATE, _LONGEST_WARMUP = 5e-5, 1000
_SELF_PLAY_RATE, _SELF_PLAY_WARMUP = 3e-6, 60
# PPRM's rate for online training, SPPO's own, and TRL's for DPO.
_RATES = {**dict.fromkeys(ONLINE, 1e-6), "ccpo": _SELF_PLAY_RATE, "sppo": 5e-7, "dpo": 1e-6, "ipo": 1e-6}
_LORA_RATES = {**dict.fromkeys(ONLINE, 1e-5), "ccpo": 3e-5, "sppo": 5e-6, "dpo": 1e-5, "ipo": 1e-5}


@dataclass(frozen=True)
class AlgorithmSettings(Settings):
    """The algorithm, and its coefficients."""

    title = "Algorithm"

    algo: Algorithm = option(
        "Online, on problems: grpo-p, grpo, rloo or remax. Self-play, on problems: ccpo. Offline, on pairs: sppo, dpo "
        "or ipo.",
        default="grpo-p",
        metavar="NAME",
    )
    outcome_weight: float | None = option(
        "Online: add this times (correct - the group's share correct) to every advantage. Default: beside a reward "
        "model, 1 for grpo-p and 4 for the others, on the problems that have a gold answer.",
        default=None,
        at_least=0,
        released=0.0,
    )
    credit: Credit = option(
        "Online: worst gives all steps their solution's lowest reward; until-error spares the steps after an error. "
        "step (each step's own reward) and min (the lowest so far) compare steps by index, which padding can game.",
        default="until-error",
        released="step",
    )
    kl: float = option("Online: the weight of the KL divergence from -m.", default=0.001, at_least=0)
    rounds: int = option("For ccpo: rounds of sampling and training.", default=3, at_least=1)
    calibration: Path | dict[str, Any] | None = option(
        "For ccpo: filter each winner with this file from `pprmctl calibrate`.", default=None, metavar="FILE"
    )
    graph_weights: Path | dict[str, Any] | None = option(
        "For --calibration or ccpo's --beta: the --weights of build-graph, if it had any.", default=None, metavar="FILE"
    )
    lost_answer: LostAnswer = option(
        "For --calibration: if the filter takes a winner's answer, drop the pair (unless the round would have none), "
        "train on the whole winner, or train on what the cut leaves.",
        default="drop",
        released="cut",
    )
    scoring: Literal["dependent", "independent"] = option(
        "For ccpo: rank solutions by step scores that --beta blends with their ancestors', or by each step's own.",
        default="dependent",
        released="independent",
    )
    peers: int | None = option(
        "For ccpo without a reward model: how many of a problem's other solutions give support. Default: all.",
        default=None,
        at_least=0,
        released=PEERS,
    )
    eta: float = option("For ccpo and sppo: log-ratios aim at eta x (chance of winning - 1/2).", default=1e3, above=0)
    beta: float | None = option(
        "For dpo and ipo: the higher, the closer the policy stays to -m (default: 0.1). For ccpo: the weight of a "
        "step's ancestors in its score (default: the calibration's, or 0).",
        default=None,
        at_least=0,
        released=_PAIR_BETA,
    )
    comparer: Any = option(
        "For ccpo: rank solutions with PairRM, such as llm-blender/PairRM-hf, or with your own pprmctl.Comparer as "
        "FILE.py:OBJECT.",
        default=None,
        metavar="MODEL",
        accepts="Comparer",
    )


@dataclass(frozen=True)
class RolloutSettings(Settings):
    """How the policy's own solutions are sampled."""

    title = "Sampling"

    n: int | None = option("Solutions for each problem. Default: 8; for ccpo, 5.", "-n", default=None, at_least=1)
    temperature: float = option("Of the samples that are trained on.", default=1.0, above=0)
    max_tokens: int = option("The most tokens to sample for one solution.", default=1024, at_least=1)
    system: str | None = system_option()
    backend: Literal["auto", "vllm", "transformers"] = option(
        "auto is vLLM if it is installed and has a device, else transformers.", default="auto", affects_result=False
    )
    sample_batch_size: int | None = option(
        "Sequences sampled at once on each device. Default: on transformers, what fits, up to 64; vLLM chooses.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    vllm_memory: float | None = option(
        "Online: the share of each GPU that vLLM gets. Default: from the memory plan.",
        default=None,
        above=0,
        below=1,
        affects_result=False,
        released=0.3,
    )
    vllm_sleep: bool | None = option(
        "Online: vLLM gives its memory back while it is not sampling. Default: when the memory plan needs it.",
        "--vllm-sleep/--no-vllm-sleep",
        default=None,
        affects_result=False,
    )


@dataclass(frozen=True)
class UpdateSettings(TrainerSettings):
    """How a policy's weights are updated."""

    learning_rate: float | None = option(
        "The peak rate. Default: 1e-6; for ccpo 3e-6, for sppo 5e-7; ten times that with --lora.", default=None, above=0
    )
    schedule: Literal["gentle", "steep"] = option(
        "For ccpo and offline: steep makes the default --learning-rate 5e-5, with a tenth of the updates as warm-up.",
        default="gentle",
        released="steep",
    )
    micro_batch_size: int | None = option(
        "The most sequences in one forward pass. Default: from the memory plan; 4 on a CPU.",
        default=None,
        at_least=1,
        affects_result=False,
        released=4,
    )
    reward_offload: bool | None = option(
        "Online: keep the reward model in the host's memory while it is not scoring. Default: when the memory plan "
        "needs it.",
        "--reward-offload/--no-reward-offload",
        default=None,
        affects_result=False,
    )
    warmup_steps: int | None = option(
        "Updates before the peak rate. Default: online, none; for ccpo at its default rate, the round, up to 60; "
        "otherwise a tenth of them, up to 1,000.",
        default=None,
        at_least=0,
    )
    fsdp: bool | None = option(
        "Shard the model over the GPUs. Default: with several; with --lora, when the memory plan needs it.",
        "--fsdp/--no-fsdp",
        default=None,
        affects_result=False,
    )
    trainer_args: str | None = option(
        "More arguments for TRL's GRPOConfig or transformers' TrainingArguments, as a JSON object.",
        default=None,
        metavar="JSON",
    )

    @property
    def pass_size(self) -> int:
        """The most sequences in one forward pass."""
        return self.micro_batch_size or 4

    def extra_arguments(self) -> dict[str, Any]:
        """Parses `trainer_args`."""
        arguments = json_object(self.trainer_args, "trainer_args", '{"weight_decay": 0.01}')
        if any("hub" in name for name in arguments):
            raise UsageError("`trainer_args=` is saved with the model, so it takes no hub token; upload the result")
        return arguments


@dataclass(frozen=True)
class WatchSettings(Settings):
    """What a run evaluates and keeps along the way."""

    title = "Watching"

    held_out: Any = option(
        "Problems to solve greedily at intervals: a file or a data set. They are never trained on.",
        default=None,
        metavar="FILE",
        accepts="Input",
    )
    save_samples: int = option(
        "Online: the problems of each update whose solutions go to samples.jsonl.",
        default=1,
        at_least=0,
        affects_result=False,
    )
    keep_rounds: bool = option("For ccpo: keep each round's model.", default=False, affects_result=False)


def _chosen(*groups: Settings | None) -> list[str]:
    """Names the settings that are at neither their default nor their released one, which a resumed run is given."""
    return [
        declared.name
        for group in filter(None, groups)
        for declared in options_of(type(group))
        if getattr(group, declared.name) not in (declared.default, declared.released)
    ]


@dataclass(frozen=True)
class Recipe:
    """All the settings of one run, checked against each other."""

    model: ModelSettings
    algorithm: AlgorithmSettings
    reward: RewardSettings | None
    layout: FormatSettings
    packing: PackingSettings
    rollout: RolloutSettings
    update: UpdateSettings
    watch: WatchSettings
    run: RunSettings

    def __post_init__(self) -> None:
        algo = self.algorithm.algo
        chosen = _chosen(self.algorithm, self.reward, self.rollout, self.update, self.watch)
        for name in chosen:
            if algo not in (users := _USED_BY.get(name, (algo,))):
                raise UsageError(f"`{name}=` is for `algo=` {', '.join(users)}; leave it out for {algo}")
        if self.n < 2 and algo != "remax":
            raise UsageError(f"`algo={algo!r}` compares a problem's solutions, so `n=` must be at least 2")
        if "credit" in chosen and self.reward is None:
            raise UsageError("`credit=` is for step rewards; add `reward_model=`")
        if algo in ("dpo", "ipo") and self.algorithm.beta == 0:
            raise UsageError(f"`beta=` must be above 0 for {algo}")
        if algo == "ccpo":
            self._check_self_play(chosen)
        if self.run.eval_every and not self.watch.held_out:
            raise UsageError("`eval_every=` needs problems to evaluate on; add `held_out=`")
        self.update.extra_arguments()

    def _check_self_play(self, chosen: list[str]) -> None:
        settings = self.algorithm
        if "beta" in chosen and settings.scoring == "independent":
            raise UsageError("`scoring='independent'` ranks without `beta=`; leave out one of them")
        if (settings.beta or 0) > 1:
            raise UsageError(f"`beta=` must be at most 1 for ccpo, not {settings.beta}")
        if settings.graph_weights and not (settings.calibration or settings.beta):
            raise UsageError("`graph_weights=` needs a use for the graph; add `calibration=` or `beta=`")
        if "lost_answer" in chosen and not settings.calibration:
            raise UsageError("`lost_answer=` is for the filter; add `calibration=`")
        if settings.comparer is not None and not settings.calibration and ("beta" in chosen or self.reward):
            raise UsageError("`comparer=` ranks by itself; `beta=` and `reward_model=` would serve only `calibration=`")
        if "peers" in chosen and self.reward:
            raise UsageError("`peers=` is for ranking by the checks; leave it out beside `reward_model=`")

    @property
    def online(self) -> bool:
        """Whether each update samples its own solutions."""
        return self.algorithm.algo in ONLINE

    @property
    def n(self) -> int:
        """The solutions for each problem."""
        return self.rollout.n or (8 if self.online else 5)

    @property
    def needs_gold(self) -> bool:
        """Whether every problem must have a gold answer: it is the only reward, or the user has given it a weight."""
        return self.online and (self.reward is None or bool(self.algorithm.outcome_weight))

    @property
    def peers(self) -> int:
        """The most solutions that give a step support. Up to `verify`'s usual number, its usual provenance holds."""
        return max(self.n - 1, PEERS) if self.algorithm.peers is None else self.algorithm.peers

    @property
    def coefficients(self) -> AlgorithmSettings:
        """The algorithm's settings, with the defaults that follow from the algorithm filled in."""
        settings = self.algorithm
        if settings.outcome_weight is None and self.online and self.reward:
            # A sigmoid's slope is 1/4, so grpo-p's advantages are about a quarter of the others'.
            return replace(settings, outcome_weight=1.0 if settings.algo == "grpo-p" else 4.0)
        if settings.beta is None and settings.algo in ("dpo", "ipo"):
            return replace(settings, beta=_PAIR_BETA)
        return settings

    @property
    def peak_rate(self) -> float:
        """The learning rate after the warm-up."""
        if self.update.learning_rate:
            return self.update.learning_rate
        if self.update.schedule == "steep" and not self.online:
            return _STEEP_RATE
        return (_LORA_RATES if self.update.lora else _RATES)[self.algorithm.algo]

    def warmup_steps(self, updates: int) -> int:
        """Returns how many of a run's updates come before the peak rate."""
        if self.update.warmup_steps is not None:
            return self.update.warmup_steps
        if self.online:
            return 0
        if self.algorithm.algo == "ccpo" and self.update.schedule == "gentle" and not self.update.learning_rate:
            # A warm-up starts from 0, so a round that lay wholly within it might learn nothing.
            return min(updates - 1, _SELF_PLAY_WARMUP)
        return min(updates // 10, _LONGEST_WARMUP)

    def by_flag(self) -> dict[str, Any]:
        """Returns the settings that decide the result, as a run records them."""
        rewarding = (self.reward, self.layout) if self.reward else ()
        given = by_flag(self.model, self.coefficients, *rewarding, self.rollout, self.update, self.watch)
        return given | {"-n": self.n, "--learning-rate": self.peak_rate}
