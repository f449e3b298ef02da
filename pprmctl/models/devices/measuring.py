"""Measures the peak memory of tensors, to compare a plan with."""

import weakref
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class TensorMemory(TorchDispatchMode):
    """Counts the bytes of the live tensors that were made inside its `with` block. They may be fake ones."""

    def __init__(self) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._sizes: dict[int, int] = {}

    def note(self, storage: torch.UntypedStorage) -> None:
        """Counts a storage that is new, or whose size has changed."""
        if id(storage) not in self._sizes:
            weakref.finalize(storage, self._forget, id(storage))
        self.now += storage.nbytes() - self._sizes.get(id(storage), 0)
        self._sizes[id(storage)], self.peak = storage.nbytes(), max(self.peak, self.now)

    def _forget(self, key: int) -> None:
        self.now -= self._sizes.pop(key)

    def restart(self) -> None:
        """Forgets the peak so far."""
        self.peak = self.now

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in tree_leaves(result):
            if isinstance(value, torch.Tensor) and value.device.type != "meta":
                self.note(getattr(value, "_local_tensor", value).untyped_storage())
        return result


class CudaMemory:
    """Reads the same from CUDA's allocator."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __enter__(self) -> Self:
        self._before = torch.cuda.memory_allocated(self._device)
        torch.cuda.reset_peak_memory_stats(self._device)
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def peak(self) -> int:
        """The most bytes that have been allocated at once since the block began."""
        return torch.cuda.max_memory_allocated(self._device) - self._before
