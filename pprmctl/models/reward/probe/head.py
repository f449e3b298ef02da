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

    @staticmethod
    def joined(parts: Sequence["StepFeatures"]) -> "StepFeatures":
        """Returns the parts' steps, one part after another."""
        offsets = accumulate((len(part.steps) for part in parts), initial=0)
        owners = [part.owners + offset for part, offset in zip(parts, offsets, strict=False)]
        return StepFeatures(*map(torch.cat, ([p.steps for p in parts], [p.symbols for p in parts], owners)))

    def picked(self, rows: Sequence[int]) -> "StepFeatures":
        """Returns the steps in these distinct rows, in this order."""
        new_rows = torch.full((len(self.steps),), -1)
        new_rows[list(rows)] = torch.arange(len(rows))
        owners = new_rows[self.owners]
        return StepFeatures(self.steps[list(rows)], self.symbols[owners >= 0], owners[owners >= 0])


class ProbeHead(nn.Module):
    """Gives each step the log-odds that it is right.

    Each symbol adds to the odds that its step is wrong, so they hardly depend on how a solution is worded or cut into
    steps. The features of the step as a whole then multiply those odds.
    """

    def __init__(self, symbol_width: int, step_width: int) -> None:
        super().__init__()
        self.symbol_weights = nn.Parameter(torch.zeros(symbol_width))
        self.symbol_bias = nn.Parameter(torch.tensor(_FIRST_RISK))
        self.step_weights = nn.Parameter(torch.zeros(step_width))
        self.step_bias = nn.Parameter(torch.tensor(_FIRST_RISK))

    def forward(self, features: StepFeatures) -> torch.Tensor:
        """Returns a reward for each step."""
        # Relative to the odds of a step without symbols, so that the sum is never 0.
        risks = (features.symbols @ self.symbol_weights + self.symbol_bias - self.step_bias).clamp(max=_HIGHEST_RISK)
        odds = risks.new_zeros(len(features.steps)).index_add(0, features.owners, risks.exp())
        rewards: torch.Tensor = -(odds.log1p() + self.step_bias + features.steps @ self.step_weights)
        return rewards
