"""The trainer's checkpoints. One counts only once it is marked complete, and only then does the one before it go."""

import os
import shutil
from pathlib import Path

from pprmctl.errors import PprmctlError
from pprmctl.training.run_folder import WORK

_MARK = "complete"


class Checkpoints:
    """A run's checkpoints. `stage` tells apart the rounds of self-play, whose updates each count from 0."""

    def __init__(self, folder: Path, stage: int) -> None:
        self.path, self._stage = folder / WORK, stage

    def of(self, step: int) -> Path:
        """Returns the folder of the checkpoint after this update."""
        return self.path / f"checkpoint-{step}"

    def _mark(self, sharded: bool) -> str:
        return f"stage {self._stage}, {'with' if sharded else 'without'} FSDP"

    def latest(self, *, sharded: bool) -> int:
        """Returns the updates that the latest complete checkpoint holds, or 0."""
        marks = {mark.parent.name: mark.read_text() for mark in self.path.glob(f"checkpoint-*/{_MARK}")}
        if self._mark(not sharded) in marks.values():  # the trainer would go on without the optimiser's state
            raise PprmctlError(
                f"the checkpoint in {self.path} was made {'without' if sharded else 'with'} FSDP; "
                "resume on such devices as before, or add `restart=True` to discard it"
            )
        return max((int(name.split("-")[1]) for name, mark in marks.items() if mark == self._mark(sharded)), default=0)

    def keep_only(self, step: int) -> None:
        """Removes every other checkpoint."""
        for other in set(filter(Path.is_dir, self.path.glob("*"))) - {self.of(step)}:
            (other / _MARK).unlink(missing_ok=True)
            shutil.rmtree(other)

    def confirm(self, step: int, *, sharded: bool) -> None:
        """Marks a checkpoint complete once it is on disk, and removes the one before."""
        for path in filter(Path.is_file, self.of(step).rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        (self.of(step) / _MARK).write_text(self._mark(sharded))
        self.keep_only(step)
