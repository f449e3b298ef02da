"""Losses on pairs. Tensors are (pairs, 2), chosen then rejected; a log-ratio is log policy(y) - log reference(y)."""

import torch
from torch.nn.functional import logsigmoid


def sppo(log_ratios: torch.Tensor, chances: torch.Tensor, eta: float) -> torch.Tensor:
    """Computes SPPO's loss (Wu et al. 2024): the mean squared error of each side's log-ratio from eta (P - 1/2)."""
    return (log_ratios - eta * (chances - 0.5)).square().mean(1)


def dpo(log_ratios: torch.Tensor, beta: float) -> torch.Tensor:
    """Computes DPO's loss (Rafailov et al. 2023)."""
    return -logsigmoid(beta * (log_ratios[:, 0] - log_ratios[:, 1]))


def ipo(log_ratios: torch.Tensor, lengths: torch.Tensor, beta: float) -> torch.Tensor:
    """Computes IPO's loss (Azar et al. 2023) on log-ratios per token, so that beta means the same as in TRL."""
    per_token = log_ratios / lengths
    return (per_token[:, 0] - per_token[:, 1] - 1 / (2 * beta)).square()


def chances_of_winning(chosen: float | None, rejected: float | None) -> tuple[float, float]:
    """Turns a pair's values into win rates: as they are if they lie on both sides of 1/2, else centred on it."""
    if chosen is None or rejected is None or chosen <= rejected:
        return 1.0, 0.0
    if rejected <= 0.5 <= chosen:
        return chosen, rejected
    return (1 + chosen - rejected) / 2, (1 - chosen + rejected) / 2
