"""The reward model's losses, one value an example.

The PPRM paper's Eq. 5 lacks the logarithm and the sign of the Bradley-Terry loss. That loss also fixes only
differences, so a problem's rewards could drift together, while finding an error needs one threshold for all problems.
Hence the centring term.
"""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid


def bradley_terry(chosen: torch.Tensor, rejected: torch.Tensor, center: float) -> torch.Tensor:
    return -logsigmoid(chosen - rejected) + center * (chosen + rejected) ** 2


def cross_entropy(rewards: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The paper's Eq. 2. `hard`, `soft` and `outcome` differ only in their targets."""
    return binary_cross_entropy_with_logits(rewards, targets, reduction="none")
