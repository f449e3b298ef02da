"""A model folder in the making. The run works in FOLDER.partial, which becomes FOLDER only when it is complete."""

import json
import os
import shutil
from typing import Any, Self

import torch

from pprmctl.errors import PprmctlError, first_line
from pprmctl.models import manifest
from pprmctl.records.resuming import lock_exclusively
from pprmctl.settings import describe_changes
from pprmctl.training.settings import RunSettings

FORMAT_VERSION = 1


class RunFolder:
    """Refuses a taken name at once, before any input is read."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings, self.target = settings, settings.output.resolve()
        self.path = self.target.with_name(self.target.name + ".partial")
        self._checkpoint, self._description = self.path / "checkpoint.pt", self.path / "run.json"
        self._check_target()
        self.path.mkdir(parents=True, exist_ok=True)
        if any(self.path.iterdir()) and not self._description.exists():
            raise PprmctlError(f"{self.path} is in the way, and is no run of ours; move it, or choose another -o")
        self._lock = self._description.open("ab")
        lock_exclusively(self._lock, settings.output)

    def _check_target(self) -> None:
        if (self.target / manifest.FILE_NAME).exists():
            if not self._settings.overwrite:
                raise PprmctlError(
                    f"{self._settings.output} already holds a model; add --overwrite, or choose another -o"
                )
        elif self.target.exists() and (not self.target.is_dir() or any(self.target.iterdir())):
            raise PprmctlError(f"{self._settings.output} exists and is no reward model of ours; choose another -o")

    def begin(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The checkpoint to resume from, if this very run left one."""
        description = json.loads(json.dumps({"version": FORMAT_VERSION, "settings": settings}, default=str))
        if self._checkpoint.exists() and not self._settings.restart:
            try:
                earlier = json.loads(self._description.read_bytes())
                changes = describe_changes(earlier["settings"], description["settings"])
                if earlier["version"] <= FORMAT_VERSION and not changes:
                    checkpoint: dict[str, Any] = torch.load(self._checkpoint, "cpu", weights_only=True, mmap=True)
                    return checkpoint
            except (ValueError, KeyError, RuntimeError) as error:
                changes = f"it is damaged ({first_line(error)})"
            raise PprmctlError(
                f"{self.path} cannot be resumed: {changes or 'a newer pprmctl wrote it'}. Nothing was overwritten. "
                "Repeat that run to resume it, or add --restart to discard it"
            )
        for leftover in set(self.path.iterdir()) - {self._description}:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._description.write_text(json.dumps(description, indent=2), encoding="utf-8")
        return None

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
        self._check_target()
        replaced = self.target.with_name(f"{self.target.name}.replaced-{os.getpid()}")
        if self.target.exists():
            self.target.rename(replaced)
        self.path.rename(self.target)
        for working_file in (self._checkpoint, self._checkpoint.with_suffix(".tmp"), self._description):
            (self.target / working_file.name).unlink(missing_ok=True)
        shutil.rmtree(replaced, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists() and list(self.path.iterdir()) == [self._description]:
            shutil.rmtree(self.path)
        self._lock.close()
