"""Rounds trained weights to 16 bits without losing what training changed.

An update is often smaller than the gap between two bfloat16 numbers, so rounding to the nearest puts most weights back
where they began. Rounding up or down at random, by how near each neighbour is, keeps the update on average.
"""

from collections.abc import Iterator
from typing import Any

import torch

from pprmctl.hashing import derive_seed

_VALUES_AT_ONCE = 1 << 24


@torch.no_grad()
def round_stochastically(value: torch.Tensor, dtype: torch.dtype, name: str) -> torch.Tensor:
    """Returns `value` in `dtype`, unbiased. The draws depend on `name` alone, and a value that fits stays as it is."""
    if not value.is_floating_point() or dtype.itemsize >= value.dtype.itemsize:
        return value.to(dtype) if value.is_floating_point() else value
    draws = torch.Generator(value.device).manual_seed(derive_seed(name))
    rounded = value.to(dtype).contiguous()
    for exact, near in zip(
        value.flatten().split(_VALUES_AT_ONCE), rounded.view(-1).split(_VALUES_AT_ONCE), strict=True
    ):
        error = exact - near
        far = near.nextafter(torch.full_like(near, torch.inf).copysign(error.to(dtype)))
        chance = error / (far.to(exact.dtype) - near)
        near.copy_(torch.where(torch.rand(near.shape, generator=draws, device=near.device) < chance, far, near))
    return rounded


def _adapted_layers(adapted: Any) -> Iterator[tuple[str, Any]]:
    from peft.tuners.tuners_utils import BaseTunerLayer

    return ((name, layer) for name, layer in adapted.named_modules() if isinstance(layer, BaseTunerLayer))


@torch.no_grad()
def merge_adapters(adapted: Any, dtype: torch.dtype) -> Any:
    """Merges a PEFT model's adapters, and returns the plain model. Only one layer at a time is held in float32."""
    for name, layer in _adapted_layers(adapted):
        layer.float().merge()
        for weight in layer.get_base_layer().parameters():
            weight.data = round_stochastically(weight.data, dtype, name)
    return adapted.unload()
