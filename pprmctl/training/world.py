"""The processes of one training run, and how they exchange values."""

import atexit
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pprmctl.isolation.environment import environment

Value = TypeVar("Value")

# One process may sample or save for hours while the others wait. A dead one is noticed by the launcher, not by this.
_TIMEOUT = timedelta(days=2)
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class World:
    """This process among those of a run. All of them must call the methods that exchange values, in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1
    # Python objects travel over gloo, so that they take no GPU memory.
    group: Any = None

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, which reads the input and writes the output."""
        return self.rank == 0

    def from_first(self, make: Callable[[], Value]) -> Value:
        """Runs `make` in the first process only, and gives all of them its result."""
        box: list[Any] = [make() if self.is_first else None]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.group)
        value: Value = box[0]
        return value

    def gather(self, own: Sequence[Value]) -> list[Value]:
        """Returns every process's values, in the order of their ranks."""
        parts: list[Any] = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(parts, own, group=self.group)
        return [value for part in parts for value in part]

    def share(self, values: Sequence[Value], among: int | None = None) -> Sequence[Value]:
        """Returns this process's stretch of `values`; `gather` joins them again. Only `among` ranks get any."""
        parts = among or self.size
        return values[len(values) * self.rank // parts : len(values) * (self.rank + 1) // parts]

    def wait_for_all(self) -> None:
        """Blocks until every process has come this far."""
        self.gather([])


def is_rank() -> bool:
    """Says whether a launcher started this process."""
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def is_first_rank() -> bool:
    """Says whether this process reads the input: it is a launcher's first, or no launcher started it."""
    return not is_rank() or os.environ.get("RANK", "0") == "0"


@cache  # accelerate sets these itself once a trainer has sharded, which the next round must not take for the user's
def launcher_shards_with(library: str) -> bool:
    """Says whether accelerate launch has set up sharding with this library."""
    return os.environ.get(f"ACCELERATE_USE_{library}", "").lower() == "true"


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[World]:
    """Connects this rank to the run's other processes."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if opens := not dist.is_initialized():  # a script under torchrun may train more than once
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    yield World(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=_TIMEOUT))
    if opens:
        atexit.register(dist.destroy_process_group)


def without_launcher_environment() -> contextlib.AbstractContextManager[None]:
    """Hides the launcher's variables from an engine that this process starts, which would try to join the run."""
    return environment(
        {name: None for name in os.environ if name in _RANK_VARIABLES or name.startswith("TORCHELASTIC_")}
    )
