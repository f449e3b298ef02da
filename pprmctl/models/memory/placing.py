"""SHIM: delete this file. See pprmctl.models.memory.inference."""

from typing import Any

from pprmctl.models.memory.inference import (
    BATCH_TOKENS,
    TRANSFORMERS_SEQUENCES,
    ModelDevices,
    number_width,
    sampling_parts,
    scoring_parts,
)

__all__ = ["BATCH_TOKENS", "TRANSFORMERS_SEQUENCES", "Placer", "number_width", "sampling_parts", "scoring_parts"]


class Placer(ModelDevices):
    """SHIM."""

    def claim(self, _: Any = None) -> Any:
        super().claim()
        return self._claim
