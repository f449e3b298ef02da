"""A model folder in the making. The run works in FOLDER.partial, which becomes FOLDER only when it is complete."""

import json
import os
import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

import torch

from pprmctl.errors import PprmctlError, first_line
from pprmctl.files.atomic import lock_exclusively
from pprmctl.models.reward import manifest
from pprmctl.pipeline.headers import changes_since, has_saved_training, refusal, run_header
from pprmctl.training.metrics import Log, check_tracker, open_metrics
from pprmctl.training.settings import RunSettings
from pprmctl.training.world import World

# A folder for what a run needs only until it is complete.
WORK = "work"
_CHECKPOINT = "checkpoint.pt"


def check_output(settings: RunSettings, marker: str = manifest.FILE_NAME) -> None:
    """Refuses an output folder that is taken, or a tracker of metrics that is not installed.

    `marker` is the file by which a finished model of this kind is known.
    """
    check_tracker(settings.report_to)
    target = settings.folder.resolve()
    if (target / marker).exists():
        if not settings.overwrite:
            raise PprmctlError(
                f"{settings.folder} already holds a model; add `overwrite=True`, or choose another `output=`"
            )
    elif target.exists() and (not target.is_dir() or any(target.iterdir())):
        kind = "reward model" if marker == manifest.FILE_NAME else "policy"
        raise PprmctlError(f"{settings.folder} exists and is no {kind} of ours; choose another `output=`")


class RunFolder:
    """An unfinished run's folder. Every process of the run opens it; the first holds its lock, and alone writes to it.

    Opening it refuses a name that is taken, before any input is read.
    """

    def __init__(self, settings: RunSettings, world: World, marker: str = manifest.FILE_NAME) -> None:
        self._settings, self._world, self._marker = settings, world, marker
        self.target, self.path = settings.folder.resolve(), settings.unfinished_folder
        self._checkpoint, self._description = self.path / _CHECKPOINT, self.path / "run.json"

    def __enter__(self) -> Self:
        if self._world.is_first:
            check_output(self._settings, self._marker)
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()) and not self._description.exists():
                raise PprmctlError(
                    f"{self.path} is in the way, and is no run of ours; move it, or choose another `output=`"
                )
            self._lock = self._description.open("ab")
            lock_exclusively(self._lock, self._settings.folder)
        return self

    def __exit__(self, *_: object) -> None:
        if self._world.is_first:
            if self.path.exists() and list(self.path.iterdir()) == [self._description]:
                shutil.rmtree(self.path)
            self._lock.close()

    def begin(self, settings: dict[str, Any]) -> None:
        """Keeps the work that this very run has left, and refuses another run's. Otherwise it empties the folder."""
        self._world.from_first(lambda: self._keep_or_empty(run_header(settings)))

    def _keep_or_empty(self, description: dict[str, Any]) -> None:
        if has_saved_training(self.path) and not self._settings.restart:
            try:
                changes = changes_since(self._description, json.loads(self._description.read_bytes()), description)
            except ValueError as error:
                changes = f"it is damaged ({first_line(error)})"
            if changes:
                raise refusal(self.path, changes)
            return
        for leftover in set(self.path.iterdir()) - {self._description}:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._description.write_text(json.dumps(description, indent=2), encoding="utf-8")

    def open_metrics(self, start: int, settings: dict[str, Any]) -> AbstractContextManager[Log]:
        """Gives a function that logs the metrics of the updates after `start`. In other processes it does nothing."""
        if not self._world.is_first:
            return nullcontext(lambda step, metrics: None)
        return open_metrics(self.path, self._settings.report_to, start, settings)

    def load_checkpoint(self, name: str = _CHECKPOINT) -> dict[str, Any] | None:
        """Returns what `save_checkpoint` has left under this name, if anything. Every process calls it."""
        if not self._world.from_first((self.path / name).exists):
            return None
        try:
            checkpoint: dict[str, Any] = torch.load(self.path / name, "cpu", weights_only=True, mmap=True)
        except (ValueError, KeyError, RuntimeError) as error:
            raise refusal(self.path, f"it is damaged ({first_line(error)})") from error
        return checkpoint

    def save_checkpoint(self, state: dict[str, Any], name: str = _CHECKPOINT) -> None:
        """Replaces the checkpoint of this name, once the new one is whole on disk."""
        unfinished = (self.path / name).with_suffix(".tmp")
        try:
            unfinished.parent.mkdir(exist_ok=True)
            with unfinished.open("wb") as file:
                torch.save(state, file)
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:
            unfinished.unlink(missing_ok=True)
            raise PprmctlError(
                f"cannot write a checkpoint in {self.path} ({first_line(error)}); is the disk full?"
            ) from error
        unfinished.replace(self.path / name)

    def complete(self) -> None:
        """Gives the folder its final name, and removes what only resuming needed."""
        check_output(self._settings, self._marker)
        follow_umask(self.path)
        replaced = self.target.with_name(f"{self.target.name}.replaced-{os.getpid()}")
        if self.target.exists():
            self.target.rename(replaced)
        self.path.rename(self.target)
        for working_file in (self._checkpoint, self._checkpoint.with_suffix(".tmp"), self._description):
            (self.target / working_file.name).unlink(missing_ok=True)
        for folder in (self.target / WORK, replaced):
            shutil.rmtree(folder, ignore_errors=True)


def follow_umask(folder: Path) -> None:
    """Lets whoever may read a folder read the weights in it, which safetensors writes for their owner alone."""
    for path in folder.rglob("*.safetensors"):
        with suppress(PermissionError):  # some file systems have no modes
            path.chmod(folder.stat().st_mode & 0o666)


def keep_adapter(adapted: Any, folder: Path) -> None:
    """Saves a PEFT model's adapter in a subfolder. At the top it would make transformers ignore the merged weights."""
    config = adapted.active_peft_config
    config.target_modules = sorted(config.target_modules)  # a set's order would differ from run to run
    config.exclude_modules = config.exclude_modules and sorted(config.exclude_modules)
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter" / "README.md").unlink(missing_ok=True)  # an empty form
