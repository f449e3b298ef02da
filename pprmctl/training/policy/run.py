"""What every part of one run needs."""

from dataclasses import dataclass
from pathlib import Path

from pprmctl.records.fields import Record, Tally
from pprmctl.tasks.settings import GraderSettings
from pprmctl.training.launch import World
from pprmctl.training.policy.episodes import RolloutMaker
from pprmctl.training.policy.inputs import BaseModel
from pprmctl.training.policy.run_log import RunLog
from pprmctl.training.policy.settings import Recipe


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    base: BaseModel
    world: World
    # The output, while it is unfinished.
    folder: Path
    held_out: list[Record]
    grading: GraderSettings
    roll_out: RolloutMaker
    journal: RunLog
    tally: Tally
