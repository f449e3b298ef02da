"""A probe's head: from the features of steps to their rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import nn

FILE_NAME = "probe.safetensors"
# No symbol is more likely wrong than this, in log-odds; it keeps the exponential finite.
_HIGHEST_RISK = 30.0
_FIRST_RISK = -4.0


@dataclass(frozen=True)
class StepFeatures:
    """What a head reads: a row of `steps` for each step, and a row of `symbols` for each number or operator."""

    steps: torch.Tensor
    symbols: torch.Tensor
    # For each symbol, the row of its step.
    owners: torch.Tensor
    # For each step, the mean of its tokens' hidden states. The files of an older unfinished run lack it.
    pooled: torch.Tensor | None = None

    @staticmethod
    def joined(parts: Sequence["StepFeatures"]) -> "StepFeatures":
        """Returns the parts' steps, one part after another. They have pooled states only if all the parts do."""
        offsets = accumulate((len(part.steps) for part in parts), initial=0)
        owners = [part.owners + offset for part, offset in zip(parts, offsets, strict=False)]
        steps, symbols = torch.cat([part.steps for part in parts]), torch.cat([part.symbols for part in parts])
        pooled = [part.pooled for part in parts if part.pooled is not None]
        return StepFeatures(steps, symbols, torch.cat(owners), torch.cat(pooled) if len(pooled) == len(parts) else None)

    def picked(self, rows: Sequence[int]) -> "StepFeatures":
        """Returns the steps in these distinct rows, in this order."""
        new_rows = torch.full((len(self.steps),), -1)
        new_rows[list(rows)] = torch.arange(len(rows))
        owners, pooled = new_rows[self.owners], None if self.pooled is None else self.pooled[list(rows)]
        return StepFeatures(self.steps[list(rows)], self.symbols[owners >= 0], owners[owners >= 0], pooled)


class ProbeHead(nn.Module):
    """Gives each step the log-odds that it is right.

    Each symbol adds to the odds that its step is wrong, so they hardly depend on how a solution is worded or cut into
    steps. The features of the step as a whole then multiply those odds. Without a `pooled_width`, the head reads no
    pooled states.
    """

    def __init__(self, symbol_width: int, step_width: int, pooled_width: int = 0) -> None:
        super().__init__()
        self.symbol_weights = nn.Parameter(torch.zeros(symbol_width))
        self.symbol_bias = nn.Parameter(torch.tensor(_FIRST_RISK))
        self.step_weights = nn.Parameter(torch.zeros(step_width))
        self.step_bias = nn.Parameter(torch.tensor(_FIRST_RISK))
        self.pooled_weights = nn.Parameter(torch.zeros(pooled_width)) if pooled_width else None

    def forward(self, features: StepFeatures) -> torch.Tensor:
        """Returns a reward for each step."""
        # Relative to the odds of a step without symbols, so that the sum is never 0.
        risks = (features.symbols @ self.symbol_weights + self.symbol_bias - self.step_bias).clamp(max=_HIGHEST_RISK)
        odds = risks.new_zeros(len(features.steps)).index_add(0, features.owners, risks.exp())
        rewards: torch.Tensor = -(odds.log1p() + self.step_bias + features.steps @ self.step_weights)
        if self.pooled_weights is None:
            return rewards
        assert features.pooled is not None
        return rewards - features.pooled @ self.pooled_weights
