"""Draws next tokens so that each sample depends on its own seed alone.

Batching changes logits in their last bits. Drawing by the inverse CDF would turn that into another token whenever the
draw lands among the many improbable ones. The Gumbel-max trick changes only at a near tie, and done in two rounds (a
block of the vocabulary, then a token in it) it needs noise for twice the square root of the vocabulary, not all of it.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _gumbel_noise(seeds: list[int], steps: list[int], width: int) -> torch.Tensor:
    streams = _mix(_mix(np.array(seeds, dtype=np.uint64)) + np.array(steps, dtype=np.uint64))
    bits = _mix(np.add.outer(streams, np.arange(width, dtype=np.uint64)))
    uniform = ((bits >> np.uint64(12)).astype(np.float64) + 0.5) / 2.0**52
    return torch.from_numpy(-np.log(-np.log(uniform))).float()


def _nucleus(logits: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """Keeps the likeliest tokens until they make up `top_p`."""
    ordered, order = logits.sort(descending=True)
    probabilities = ordered.softmax(-1)
    dropped = (probabilities.cumsum(-1) - probabilities >= top_p) & (top_p < 1)
    return logits.masked_fill(dropped.scatter(1, order, dropped), -math.inf)


def sample_tokens(
    logits: torch.Tensor, temperatures: list[float], top_ps: list[float], seeds: list[int], steps: list[int]
) -> list[int]:
    """Samples a token for each row of `logits` (rows x vocabulary) from its seed and step. Temperature 0 is greedy."""
    rows, vocabulary = logits.shape
    temperature = torch.tensor(temperatures, device=logits.device)[:, None]
    scaled = logits.float() / temperature.where(temperature > 0, 1.0)
    if min(top_ps) < 1:
        scaled = _nucleus(scaled, torch.tensor(top_ps, device=logits.device)[:, None])
    side = math.isqrt(vocabulary - 1) + 1
    blocks = torch.nn.functional.pad(scaled, (0, side * side - vocabulary), value=-math.inf).view(rows, side, side)
    noise = _gumbel_noise(seeds, steps, 2 * side).to(logits.device)
    block = (blocks.logsumexp(-1) + noise[:, :side]).argmax(-1)
    within = (blocks[torch.arange(rows), block] + noise[:, side:]).argmax(-1)
    tokens = block * side + within
    if 0 in temperatures:
        tokens = tokens.where(temperature[:, 0] > 0, logits.argmax(-1))
    return tokens.tolist()
