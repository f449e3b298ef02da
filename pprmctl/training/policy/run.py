"""What every part of one run needs."""

from dataclasses import dataclass
from pathlib import Path

from pprmctl.records.fields import Record
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import InitialPolicy
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.settings import Recipe
from pprmctl.training.world import World


@dataclass(frozen=True)
class Run:
    """The settings, the processes and the logs of one run of `train-policy`."""

    recipe: Recipe
    base: InitialPolicy
    world: World
    # The output, while it is unfinished.
    folder: Path
    held_out: list[Record]
    roll_out: RolloutMaker
    log: RunLog
