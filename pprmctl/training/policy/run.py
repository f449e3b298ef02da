"""What every part of one run needs: its settings and logs, and which examples make each update."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from pprmctl.errors import PprmctlError
from pprmctl.hashing import derive_seed
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.runner import Progress
from pprmctl.records.fields import Record
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.policy.collapse import Fall
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import InitialPolicy
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.settings import AlgorithmSettings, UpdateSettings
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World

Family = TypeVar("Family", bound=AlgorithmSettings, covariant=True)


@dataclass(frozen=True)
class PolicyRun(Generic[Family]):
    """The settings, the processes and the logs of one run of `train-policy`."""

    model: ModelSettings
    settings: Family
    output: RunSettings
    grading: GraderSettings
    base: InitialPolicy
    world: World
    held_out: list[Record]
    roll_out: RolloutMaker
    log: RunLog
    progress: Progress

    @property
    def folder(self) -> Path:
        """The output, while it is unfinished."""
        return self.output.unfinished_folder


@dataclass(frozen=True)
class Ending:
    """How training ended."""

    updates: int
    # Why the model has earlier weights than the last, if it has.
    fall: Fall | None = None
    # The share of solutions that the default limit cut off, if that stopped the run.
    masked: float | None = None


def too_many_masked(share: float, settings: AlgorithmSettings, outcome: str) -> PprmctlError:
    """Returns the error for a run whose solutions outgrow the default limit."""
    return PprmctlError(
        f"{share:.0%} of the solutions need more than the default of {settings.training_tokens:,} tokens, so "
        f"{outcome}; set `max_tokens=` to what they need"
    )


@lru_cache(2)
def _order(examples: int, seed: int, epoch: int) -> list[int]:
    return random.Random(derive_seed("order", seed, epoch)).sample(range(examples), examples)


@dataclass(frozen=True)
class Schedule:
    """Shuffled epochs, one after another, cut into full batches.

    A batch follows from its update's number alone, so a run may resume on another number of devices.
    """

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
