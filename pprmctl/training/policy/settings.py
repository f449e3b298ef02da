"""The settings that the families of `train-policy` algorithms share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.records.fields import Record
from pprmctl.settings import Settings, Unused, json_object, needing, option
from pprmctl.signals.rater_settings import unused_by_raters
from pprmctl.tasks.settings import system_option
from pprmctl.training.settings import TrainerSettings

if TYPE_CHECKING:
    from pprmctl.training.world import World

# Describes a finished policy. It is not pprmctl.json, which would make the folder a reward model.
FILE_NAME = "pprmctl-policy.json"
_LONGEST_WARMUP = 1000
# Without `max_tokens`: what the memory of training allows a solution, and a bound above what right answers need.
_TRAINING_TOKENS, _HELD_OUT_TOKENS = 1024, 32_768


def eta_option() -> Any:
    """Declares `eta`, for an algorithm that trains with SPPO's loss."""
    return option("For ccpo and sppo: log-ratios aim at eta x (chance of winning - 1/2).", default=1e3, above=0)


@dataclass(frozen=True)
class UpdateSettings(TrainerSettings):
    """How a policy's weights are updated."""

    learning_rate: float | None = option(
        "The peak rate. Default: 1e-6; for ccpo 3e-6, for sppo 5e-7; ten times that with --lora.", default=None, above=0
    )
    micro_batch_size: int | None = option(
        "The most sequences in one forward pass. Default: from the memory plan; 4 on a CPU.",
        default=None,
        at_least=1,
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if any("hub" in name for name in self.extra_arguments()):
            raise UsageError("`trainer_args=` is saved with the model, so it takes no hub token; upload the result")

    @property
    def pass_size(self) -> int:
        """The most sequences in one forward pass."""
        return self.micro_batch_size or 4

    def extra_arguments(self) -> dict[str, Any]:
        """Parses `trainer_args`."""
        return json_object(self.trainer_args, "trainer_args", '{"weight_decay": 0.01}')


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings(Settings, ABC):
    """What every algorithm has. `Online`, `SelfPlay` and `Offline` each add their own settings."""

    title = "Algorithm"
    # transformers' name for what the learning rate does after its warm-up.
    rate_schedule: ClassVar[str] = "cosine"

    update: UpdateSettings = field(default_factory=UpdateSettings)
    system: str | None = system_option()
    held_out: Any = option(
        "Problems to solve greedily at intervals: a file or a data set. They are never trained on.",
        default=None,
        metavar="FILE",
    )
    max_tokens: int | None = option(
        "The most tokens in a solution; one that is cut off there is unfinished. Default: 32,768 for --held-out; in "
        "training 1,024, and then a solution that is cut off is neither rewarded nor punished.",
        default=None,
        at_least=1,
    )
    keep_best: bool = option(
        "If the policy becomes worse, stop, and write its best earlier weights.",
        "--keep-best/--no-keep-best",
        default=True,
    )
    sample_batch_size: int | None = option(
        "Sequences sampled at once on each device. Default: on transformers, what fits, up to 64; vLLM chooses.",
        default=None,
        at_least=1,
        affects_result=False,
    )

    @abstractmethod
    def default_rate(self) -> float:
        """Returns the peak learning rate of a run that was given none."""

    def default_warmup(self, updates: int) -> int:
        """Returns how many of the updates come before the peak rate, in a run that was not told."""
        return min(updates // 10, _LONGEST_WARMUP)

    @property
    def peak_rate(self) -> float:
        """The learning rate after the warm-up."""
        return self.update.learning_rate or self.default_rate()

    def warmup(self, updates: int) -> int:
        """Returns how many of a run's updates come before the peak rate."""
        return self.default_warmup(updates) if self.update.warmup_steps is None else self.update.warmup_steps

    @property
    def training_tokens(self) -> int:
        """The most tokens in a solution that is sampled to train on."""
        return self.max_tokens or _TRAINING_TOKENS

    @property
    def held_out_tokens(self) -> int:
        """The most tokens in a solution of a held-out problem."""
        return self.max_tokens or _HELD_OUT_TOKENS

    def with_mask(self, solution: Record) -> Record:
        """Returns a sample with `masked`, unless the user chose the limit: whether the default one cut it off."""
        if self.max_tokens:
            return solution
        is_cut = solution["finish"] == "length" and solution["tokens"] >= self.training_tokens
        return solution | {"masked": is_cut} | ({"correct": None} if is_cut else {})

    def collapse_remedy(self) -> str:
        """Says what to change when the policy has become worse."""
        return "lower `learning_rate=`"

    def derived_defaults(self) -> dict[str, Any]:
        """Returns the values that a run stores for the settings whose defaults follow from others."""
        return {"--learning-rate": self.peak_rate}


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(AlgorithmSettings):
    """What `Online` and `SelfPlay` share: they train on the policy's own solutions, which a reward model may rate."""

    reward: RewardSettings | None = None
    layout: FormatSettings = field(default_factory=FormatSettings)
    packing: PackingSettings = field(default_factory=PackingSettings)
    temperature: float = option("Of the samples that are trained on.", default=1.0, above=0)
    backend: Literal["auto", "vllm", "transformers"] = option(
        "auto is vLLM if it is installed and has a device, else transformers.", default="auto", affects_result=False
    )

    def unused(self) -> Unused:
        if self.reward is None:
            yield from needing("`reward_model=`", FormatSettings, PackingSettings)
            return
        yield from unused_by_raters(
            ModelSettings(self.reward.reward_model, revision=self.reward.reward_revision), self.layout
        )
        if self.reward.reward_base_url:
            yield from needing("a reward model that is loaded here", PackingSettings)

    def rating_processes(self, processes: int) -> int:
        """Returns how many processes hold a rater. They are the first ones, and rate the others' solutions too."""
        named = self.reward.reward_device if self.reward else None
        return min(len(named.split(",")), processes) if named else processes

    def reward_model_in(self, world: "World", policy: ModelSettings) -> tuple[ModelSettings, EngineSettings]:
        """Returns the settings of this process's reward model. Several reward devices are dealt out in turn."""
        assert self.reward is not None
        devices = (self.reward.reward_device or str(world.device)).split(",")
        own = devices[world.rank :: world.size] or [devices[world.rank % len(devices)]]
        return self.reward.beside(policy, ",".join(own))
