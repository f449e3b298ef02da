"""Settings for training a policy. The defaults are the papers'."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.settings import Settings, by_flag, json_object, option, options_of
from pprmctl.tasks.settings import system_option
from pprmctl.training.settings import RunSettings, TrainerSettings

Algorithm = Literal["grpo-p", "grpo", "rloo", "remax", "ccpo", "sppo", "dpo", "ipo"]
Credit = Literal["step", "min", "worst"]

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
    "keep_rounds": ("ccpo",),
    "eta": ("ccpo", "sppo"),
    "beta": ("dpo", "ipo"),
}
_LONGEST_WARMUP = 1000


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
    outcome_weight: float = option(
        "Online: add this times (correct - the group's share correct) to every advantage.", default=0.0, at_least=0
    )
    credit: Credit = option(
        "Online: a step's reward is its own, the lowest so far, or the solution's worst. With worst, splitting and "
        "padding steps earn nothing.",
        default="step",
    )
    kl: float = option("Online: the weight of the KL divergence from -m.", default=0.001, at_least=0)
    rounds: int = option("For ccpo: rounds of sampling and training.", default=3, at_least=1)
    calibration: Path | dict[str, Any] | None = option(
        "For ccpo: filter each winner with this file from `pprmctl calibrate`.", default=None, metavar="FILE"
    )
    graph_weights: Path | dict[str, Any] | None = option(
        "For --calibration: the --weights of its build-graph, if it had any.", default=None, metavar="FILE"
    )
    eta: float = option("For ccpo and sppo: log-ratios aim at eta x (chance of winning - 1/2).", default=1e3, above=0)
    beta: float = option("For dpo and ipo: the higher, the closer the policy stays to -m.", default=0.1, above=0)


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
        "Sequences sampled at once on each device. Default: 64 on transformers; vLLM chooses.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    vllm_memory: float = option(
        "Online: the share of each GPU that vLLM keeps.", default=0.3, above=0, below=1, affects_result=False
    )


@dataclass(frozen=True)
class UpdateSettings(TrainerSettings):
    """How a policy's weights are updated."""

    learning_rate: float | None = option(
        "The peak rate. Default: online, 1e-6, or 1e-5 with --lora; otherwise 5e-5.", default=None, above=0
    )
    micro_batch_size: int = option(
        "The most sequences in one forward pass; lower it to save memory.", default=4, at_least=1, affects_result=False
    )
    warmup_steps: int | None = option(
        "Updates before the peak rate. Default: online, none; otherwise a tenth of them, up to 1,000.",
        default=None,
        at_least=0,
    )
    fsdp: bool | None = option(
        "Shard the model over the GPUs. Default: with several, unless --lora is given.",
        "--fsdp/--no-fsdp",
        default=None,
        affects_result=False,
    )
    trainer_args: str | None = option(
        "More arguments for TRL's GRPOConfig or transformers' TrainingArguments, as a JSON object.",
        default=None,
        metavar="JSON",
    )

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
        for group in filter(None, (self.algorithm, self.reward, self.rollout, self.watch)):
            for declared in options_of(type(group)):
                users = _USED_BY.get(declared.name, (algo,))
                if algo not in users and getattr(group, declared.name) != declared.default:
                    raise UsageError(f"`{declared.name}=` is for `algo=` {', '.join(users)}; leave it out for {algo}")
        if self.n < 2 and algo != "remax":
            raise UsageError(f"`algo={algo!r}` compares a problem's solutions, so `n=` must be at least 2")
        if self.algorithm.credit != "step" and self.reward is None:
            raise UsageError("`credit=` is for step rewards; add `reward_model=`")
        if self.algorithm.graph_weights and not self.algorithm.calibration:
            raise UsageError("`graph_weights=` is for the filter; add `calibration=`")
        if self.run.eval_every and not self.watch.held_out:
            raise UsageError("`eval_every=` needs problems to evaluate on; add `held_out=`")
        self.update.extra_arguments()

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
        """Whether the final answer is part of the reward."""
        return self.online and (self.reward is None or self.algorithm.outcome_weight > 0)

    @property
    def peak_rate(self) -> float:
        """The learning rate after the warm-up."""
        return self.update.learning_rate or ((1e-5 if self.update.lora else 1e-6) if self.online else 5e-5)

    def warmup_steps(self, updates: int) -> int:
        """Returns how many of a run's updates come before the peak rate."""
        if self.update.warmup_steps is not None:
            return self.update.warmup_steps
        return 0 if self.online else min(updates // 10, _LONGEST_WARMUP)

    def by_flag(self) -> dict[str, Any]:
        """Returns the settings that decide the result, as a run records them."""
        rewarding = (self.reward, self.layout) if self.reward else ()
        given = by_flag(self.model, self.algorithm, *rewarding, self.rollout, self.update, self.watch)
        return given | {"-n": self.n, "--learning-rate": self.peak_rate}
