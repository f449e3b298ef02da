"""Which examples make each update, and how they are cut into passes. Neither depends on what came before, so a run may
resume on another number of devices."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache

from pprmctl.hashing import derive_seed
from pprmctl.training.policy.settings import UpdateSettings


@lru_cache(2)
def _order(examples: int, seed: int, epoch: int) -> list[int]:
    return random.Random(derive_seed("order", seed, epoch)).sample(range(examples), examples)


@dataclass(frozen=True)
class Schedule:
    """Shuffled epochs, one after another, cut into full batches."""

    examples: int
    batch_size: int
    updates: int
    seed: int

    @classmethod
    def of(cls, examples: int, settings: UpdateSettings) -> "Schedule":
        """Plans the updates over this many examples."""
        size = min(settings.batch_size, examples)
        return cls(examples, size, settings.max_steps or math.ceil(settings.epochs * examples / size), settings.seed)

    def batch(self, update: int) -> list[int]:
        """Returns the indices of an update's examples."""
        places = (divmod(update * self.batch_size + offset, self.examples) for offset in range(self.batch_size))
        return [_order(self.examples, self.seed, epoch)[place] for epoch, place in places]


@dataclass(frozen=True)
class Passes:
    """Every process makes `count` forward passes of `size` rows in an update. Rows left over are blank."""

    count: int
    size: int

    @classmethod
    def of(cls, rows: int, processes: int, largest: int) -> "Passes":
        """Cuts an update's rows into equal passes of at most `largest`."""
        each = math.ceil(rows / processes)
        count = math.ceil(each / largest)
        return cls(count, math.ceil(each / count))

    @property
    def rows(self) -> int:
        """The rows of one process in one update."""
        return self.count * self.size
