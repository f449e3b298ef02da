"""Settings for training a reward model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pprmctl.errors import UsageError
from pprmctl.models.settings import DEFAULT_SYSTEM
from pprmctl.settings import Settings, option

Loss = Literal["bt", "hard", "soft", "outcome"]


@dataclass(frozen=True)
class ObjectiveSettings(Settings):
    title = "Objective"

    loss: Loss = option(
        "bt: Bradley-Terry on pairs. hard, soft: cross-entropy against good or bad, or against the value. "
        "outcome: the last step against `correct`.",
        default="bt",
    )
    center: float = option("For bt, the weight of (chosen + rejected reward) squared.", default=0.01, at_least=0)
    validation: float = option(
        "The share of problems, up to 1,000, held out for validation and calibration.", default=0.1, at_least=0, below=1
    )
    system: str = option("The system prompt before each problem; '' for none.", default=DEFAULT_SYSTEM, metavar="TEXT")
    separator: str = option("What ends a step. Default: a blank line.", default="\n\n", metavar="TEXT")


@dataclass(frozen=True)
class OptimiserSettings(Settings):
    title = "Optimiser"

    learning_rate: float | None = option(
        "The peak rate. Default: 1e-5, or 1e-4 with --lora or --new-layers.", default=None, above=0
    )
    batch_size: int = option(
        "Examples in one update. Gradients accumulate over as many forward passes as --batch-tokens needs.",
        default=128,
        at_least=1,
    )
    epochs: int = option("Passes over the examples.", default=1, at_least=1)
    max_steps: int | None = option("Make exactly this many updates, whatever --epochs says.", default=None, at_least=1)
    warmup: float = option(
        "The share of updates before the peak; a cosine follows.", default=0.05, at_least=0, at_most=1
    )
    weight_decay: float = option("AdamW's decay, for matrices only.", default=0.0, at_least=0)
    max_grad_norm: float = option("Clip gradients to this norm.", default=1.0, above=0)
    lora: bool = option("Train low-rank adapters, and merge them at the end. 7B on one GPU needs this.", default=False)
    lora_rank: int = option("The adapters' rank; their alpha is twice that.", default=16, at_least=1)
    new_layers: int = option(
        "Freeze the model, and train only this many new layers on top. For a model too shallow to check its own steps.",
        default=0,
        at_least=0,
    )
    gradient_checkpointing: bool | None = option(
        "Recompute activations to save memory. Default: on a GPU.",
        "--gradient-checkpointing/--no-gradient-checkpointing",
        default=None,
        affects_result=False,
    )
    fsdp: bool | None = option(
        "Shard the weights and the optimiser over the processes. Default: when one GPU cannot hold them, or when "
        "accelerate launch says so.",
        "--fsdp/--no-fsdp",
        default=None,
        affects_result=False,
    )
    seed: int = option("Fixes the split, the order of examples and new weights.", default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lora and self.new_layers:
            raise UsageError("--lora adapts the model and --new-layers freezes it; choose one")

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or (1e-4 if self.lora or self.new_layers else 1e-5)


@dataclass(frozen=True)
class RunSettings(Settings):
    title = "Input and output"

    output: Path = option(
        "The model's folder, which appears once complete. If the run is killed, the same command resumes it.",
        "-o",
        "--output",
        metavar="FOLDER",
        affects_result=False,
    )
    overwrite: bool = option("Replace a reward model that is already there.", default=False, affects_result=False)
    restart: bool = option("Discard an unfinished run instead of resuming it.", default=False, affects_result=False)
    save_every: int | None = option(
        "Updates between checkpoints. Default: every 15 minutes.", default=None, at_least=1, affects_result=False
    )
    eval_every: int | None = option(
        "Updates between validations. Default: a fifth of the run, and at least 20.",
        default=None,
        at_least=1,
        affects_result=False,
    )
    report_to: Literal["none", "tensorboard", "wandb"] = option(
        "Where metrics go besides metrics.jsonl.", default="none", affects_result=False
    )
