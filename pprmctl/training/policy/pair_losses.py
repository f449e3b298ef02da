"""Losses on pairs. Tensors are (pairs, 2), chosen then rejected; a log-ratio is log policy(y) - log reference(y)."""

import torch
from torch.nn.functional import logsigmoid


def sppo(log_ratios: torch.Tensor, chances: torch.Tensor, eta: float) -> torch.Tensor:
    """Wu et al. 2024: each side's log-ratio regresses on eta (P - 1/2). The mean of the two squared errors."""
    return (log_ratios - eta * (chances - 0.5)).square().mean(1)


def dpo(log_ratios: torch.Tensor, beta: float) -> torch.Tensor:
    """Rafailov et al. 2023."""
    return -logsigmoid(beta * (log_ratios[:, 0] - log_ratios[:, 1]))


def ipo(log_ratios: torch.Tensor, lengths: torch.Tensor, beta: float) -> torch.Tensor:
    """Azar et al. 2023, on log-ratios per token as in TRL, so that beta means the same there and here."""
    per_token = log_ratios / lengths
    return (per_token[:, 0] - per_token[:, 1] - 1 / (2 * beta)).square()


def chances_of_winning(chosen: float | None, rejected: float | None) -> tuple[float, float]:
    """A pair's values, if they lie on both sides of 1/2 as self-play's do; else they are centred on it."""
    if chosen is None or rejected is None or chosen <= rejected:
        return 1.0, 0.0
    if rejected <= 0.5 <= chosen:
        return chosen, rejected
    return (1 + chosen - rejected) / 2, (1 - chosen + rejected) / 2
