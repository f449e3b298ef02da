"""The reward model's losses, one value an example.

The PPRM paper's Eq. 5 lacks the logarithm and the sign of the Bradley-Terry loss. That loss also fixes only
differences, so a problem's rewards could drift together, while finding an error needs one threshold for all problems.
Hence the centring term.
"""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from pprmctl.training.reward.examples import TrainingExample
from pprmctl.training.reward.settings import ObjectiveSettings


def bradley_terry(chosen: torch.Tensor, rejected: torch.Tensor, center: float) -> torch.Tensor:
    """Computes the Bradley-Terry loss of each pair, with a term that keeps its two rewards centred on 0."""
    return -logsigmoid(chosen - rejected) + center * (chosen + rejected) ** 2


def cross_entropy(rewards: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Computes the binary cross-entropy of each step (the paper's Eq. 2), for `hard`, `soft` or `outcome` targets."""
    return binary_cross_entropy_with_logits(rewards, targets, reduction="none")


def target_losses(rewards: torch.Tensor, targets: torch.Tensor, objective: ObjectiveSettings) -> torch.Tensor:
    """Computes each example's loss. `rewards` has a row for each example, and a column for each of its nodes."""
    if objective.pairwise:
        return bradley_terry(rewards[:, 0], rewards[:, 1], objective.center)
    return cross_entropy(rewards[:, 0], targets)


def example_losses(
    rewards: torch.Tensor, examples: list[TrainingExample], objective: ObjectiveSettings
) -> torch.Tensor:
    """Computes `target_losses` with the examples' own targets."""
    return target_losses(rewards, rewards.new_tensor([example.target for example in examples]), objective)
