"""A model folder in the making. The run works in FOLDER.partial, which becomes FOLDER only when it is complete."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, Self

import torch

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models.families import manifest
from pprmctl.pipeline.resuming import lock_exclusively
from pprmctl.settings import describe_changes
from pprmctl.training.settings import RunSettings

FORMAT_VERSION = 1
# A folder for what a run needs only until it is complete.
WORK = "work"
# What either trainer leaves that is worth resuming, so that neither discards the other's.
_SAVED_WORK = ("checkpoint.pt", f"{WORK}/checkpoint-*/complete", "round-*/*")


def check_target(settings: RunSettings, marker: str = manifest.FILE_NAME) -> None:
    """`marker` is the file by which a finished model of this kind is known."""
    target = settings.output.resolve()
    if (target / marker).exists():
        if not settings.overwrite:
            raise PprmctlError(f"{settings.output} already holds a model; add --overwrite, or choose another -o")
    elif target.exists() and (not target.is_dir() or any(target.iterdir())):
        kind = "reward model" if marker == manifest.FILE_NAME else "policy"
        raise PprmctlError(f"{settings.output} exists and is no {kind} of ours; choose another -o")


def partial_path(settings: RunSettings) -> Path:
    target = settings.output.resolve()
    return target.with_name(target.name + ".partial")


class RunFolder:
    """Refuses a taken name at once, before any input is read."""

    def __init__(self, settings: RunSettings, marker: str = manifest.FILE_NAME) -> None:
        self._settings, self._marker = settings, marker
        self.target, self.path = settings.output.resolve(), partial_path(settings)
        self._checkpoint, self._description = self.path / "checkpoint.pt", self.path / "run.json"
        check_target(settings, marker)
        self.path.mkdir(parents=True, exist_ok=True)
        if any(self.path.iterdir()) and not self._description.exists():
            raise PprmctlError(f"{self.path} is in the way, and is no run of ours; move it, or choose another -o")
        self._lock = self._description.open("ab")
        lock_exclusively(self._lock, settings.output)

    def _refusal(self, reason: str) -> PprmctlError:
        return PprmctlError(
            f"{self.path} cannot be resumed: {reason}. Nothing was overwritten. "
            "Repeat that run to resume it, or add --restart to discard it"
        )

    def resumes(self, settings: dict[str, Any]) -> bool:
        """Whether this very run left work to go on from. If no run did, the folder is emptied."""
        description = json.loads(json.dumps({"version": FORMAT_VERSION, "settings": settings}, default=str))
        if any(any(self.path.glob(pattern)) for pattern in _SAVED_WORK) and not self._settings.restart:
            try:
                earlier = json.loads(self._description.read_bytes())
                changes = describe_changes(earlier["settings"], description["settings"])
                if earlier["version"] <= FORMAT_VERSION and not changes:
                    return True
            except (ValueError, KeyError) as error:
                changes = f"it is damaged ({first_line(error)})"
            raise self._refusal(changes or "a newer pprmctl wrote it")
        for leftover in set(self.path.iterdir()) - {self._description}:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._description.write_text(json.dumps(description, indent=2), encoding="utf-8")
        return False

    def begin(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The checkpoint to resume from, if this very run left one with `save_checkpoint`."""
        if not self.resumes(settings):
            return None
        try:
            checkpoint: dict[str, Any] = torch.load(self._checkpoint, "cpu", weights_only=True, mmap=True)
        except (ValueError, KeyError, RuntimeError) as error:
            raise self._refusal(f"it is damaged ({first_line(error)})") from error
        return checkpoint

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        unfinished = self._checkpoint.with_suffix(".tmp")
        try:
            with unfinished.open("wb") as file:
                torch.save(state, file)
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:
            unfinished.unlink(missing_ok=True)
            raise PprmctlError(
                f"cannot write a checkpoint in {self.path} ({first_line(error)}); is the disk full?"
            ) from error
        unfinished.replace(self._checkpoint)

    def complete(self) -> None:
        check_target(self._settings, self._marker)
        replaced = self.target.with_name(f"{self.target.name}.replaced-{os.getpid()}")
        if self.target.exists():
            self.target.rename(replaced)
        self.path.rename(self.target)
        for working_file in (self._checkpoint, self._checkpoint.with_suffix(".tmp"), self._description):
            (self.target / working_file.name).unlink(missing_ok=True)
        for folder in (self.target / WORK, replaced):
            shutil.rmtree(folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists() and list(self.path.iterdir()) == [self._description]:
            shutil.rmtree(self.path)
        self._lock.close()
