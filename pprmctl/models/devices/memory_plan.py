"""Chooses the fastest settings that fit the GPUs, and says what would help when none do."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import torch

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.models.devices.gpus import GIB, fullest_gpu

_log = logging.getLogger(__name__)
# A plan counts tensors. CUDA's own context needs this much besides, and the allocator's gaps up to a tenth.
_CONTEXT_BYTES, _SHARE_TO_SPARE = 0.75 * GIB, 0.1
_MOST_GPUS_TO_SUGGEST = 64

# Keywords and their values, as a caller would give them.
Choices = dict[str, Any]
# For each phase of a job, the bytes of each thing that one GPU holds at that phase's peak.
Phases = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Box:
    """The GPUs of a job: how many, and the bytes of the one with the least free memory."""

    count: int
    total: float
    free: float

    @classmethod
    def described(cls, text: str) -> Self:
        """Reads a description such as 8x80: eight empty GPUs of 80 GiB."""
        match = re.fullmatch(r"(?:([1-9]\d{0,3})\s*[x×]\s*)?(\d{1,4}(?:\.\d+)?)\s*(?:gi?b?)?", text.strip().lower())
        if not match or not float(match[2]):
            raise UsageError(f"`gpus=` must be a number of GPUs and the GiB of each, such as 8x80; not {text!r:.40}")
        return cls(int(match[1] or 1), float(match[2]) * GIB, float(match[2]) * GIB)

    @classmethod
    def of(cls, devices: list[torch.device]) -> Self:
        """Describes these GPUs as they are now."""
        gpu = fullest_gpu(devices)
        return cls(len(devices), gpu.total, gpu.free)

    def emptied(self) -> Self:
        """Returns these GPUs as they will be once whatever runs on them has ended."""
        return replace(self, free=self.total)

    @property
    def limit(self) -> float:
        """The bytes of tensors beyond which a job is refused."""
        return self.free - _CONTEXT_BYTES

    @property
    def budget(self) -> float:
        """The bytes of tensors that a plan aims to stay within."""
        return min((1 - _SHARE_TO_SPARE) * self.free, self.limit - _CONTEXT_BYTES)


def _gib(size: float) -> float:
    return round(size / GIB, 2)


def _spelt(choices: Choices) -> str:
    return " ".join(f"`{name}={value!r}`" for name, value in choices.items())


@dataclass(frozen=True)
class MemoryPlan:
    """Settings for a job, and what the fullest GPU holds under them."""

    box: Box
    settings: Choices
    phases: Phases
    # Why these settings cannot work, however much memory is free.
    obstacle: str = ""

    @property
    def parts(self) -> dict[str, float]:
        """What is held at the peak."""
        fullest = max(self.phases.values(), key=lambda parts: sum(parts.values()))
        return {name: size for name, size in fullest.items() if size}

    @property
    def peak(self) -> float:
        """The most bytes held at any moment."""
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        """Whether the job can run at all, however tightly."""
        return self.peak <= self.box.limit and not self.obstacle


class Job(ABC):
    """Work that needs GPU memory. A subclass is a frozen dataclass, whose `given` holds what the user has chosen."""

    given: Choices

    @abstractmethod
    def candidates(self, box: Box) -> Iterable[Choices]:
        """Yields the settings worth trying, from the fastest to the smallest."""

    @abstractmethod
    def phases(self, box: Box, settings: Choices) -> Phases:
        """Estimates the memory of the fullest GPU under these settings."""

    def obstacle(self, box: Box) -> str:
        """Says why the user's own settings cannot work on these GPUs, if there is a reason besides their sum."""
        return ""

    def savings(self) -> dict[str, dict[str, Any]]:
        """Returns changes that only the user may make, as the advice and the fields of this job that it changes."""
        return {}

    @property
    def _chosen(self) -> Choices:
        return {name: value for name, value in self.given.items() if value is not None}

    def plan(self, box: Box) -> MemoryPlan:
        """Returns the first settings that leave room to spare, or else the smallest. What the user gave holds."""
        chosen, obstacle = self._chosen, self.obstacle(box)
        tried = [candidate | chosen for candidate in self.candidates(box)]
        plans = [MemoryPlan(box, settings, self.phases(box, settings), obstacle) for settings in tried]
        return next((plan for plan in plans if plan.peak <= box.budget), min(plans, key=lambda plan: plan.peak))

    def _changes_that_fit(self, box: Box) -> list[tuple[str, ...]]:
        """The sets of advice that are enough, smallest first. None holds another."""
        savings = self.savings()
        if chosen := self._chosen:
            savings = {f"leave out {_spelt(chosen)}": {"given": {}}, **savings}
        job: Any = self
        enough: list[tuple[str, ...]] = []
        for size in range(1, len(savings) + 1):
            for advice in combinations(savings, size):
                if any(set(earlier) <= set(advice) for earlier in enough):
                    continue
                changed = {name: value for each in advice for name, value in savings[each].items()}
                if replace(job, **changed).plan(box).fits:
                    enough.append(advice)
        return enough

    def remedies(self, box: Box) -> list[str]:
        """Lists changes under which the job would fit. Each one has been planned."""
        found = [" and ".join(advice) for advice in self._changes_that_fit(box)]
        if box.free < box.total and self.plan(box.emptied()).fits:
            found.append(f"free the {_gib(box.total - box.free):.1f} GiB that are in use on the GPU")
        counts = (2**power for power in range(1, _MOST_GPUS_TO_SUGGEST.bit_length()) if 2**power > box.count)
        if enough := next((count for count in counts if self.plan(replace(box, count=count)).fits), None):
            found.append(f"use {enough} such GPUs")
        return found or [f"use a smaller model, or GPUs of {_gib(self.plan(box).peak / (1 - _SHARE_TO_SPARE)):.0f} GiB"]

    def report(self, box: Box) -> dict[str, Any]:
        """Returns the plan as `--dry-run` prints it."""
        plan = self.plan(box)
        return {
            "fits": plan.fits,
            "peak_gib": _gib(plan.peak),
            "gpus": box.count,
            "gpu_gib": _gib(box.total),
            "free_gib": _gib(box.free),
            "parts": {name.replace(" ", "_"): _gib(size) for name, size in plan.parts.items()},
            "phases": {name: _gib(sum(parts.values())) for name, parts in plan.phases.items()},
            "settings": plan.settings,
            "remedies": [] if plan.fits else self.remedies(box),
        }

    def refuse_unless_it_fits(self, box: Box) -> MemoryPlan:
        """Returns the plan, or raises an error that says what the job needs and what would make it fit."""
        if not (plan := self.plan(box)).fits:
            largest = sorted(plan.parts.items(), key=lambda part: -part[1])[:4]
            parts = ", ".join(f"{name} {_gib(size):.1f}" for name, size in largest)
            need = f"this needs {_gib(plan.peak):.1f} GiB of a GPU ({parts}), and {_gib(box.free):.1f} are free"
            raise PprmctlError(
                f"{plan.obstacle or need}. To make it fit, {'; or '.join(self.remedies(box))}. "
                "`memory_check=False` tries it anyway"
            )
        return plan

    def settle(self, box: Box, *, check: bool) -> Choices:
        """Returns the planned settings, and logs them. With `check`, it refuses a job that cannot fit."""
        plan = self.refuse_unless_it_fits(box) if check else self.plan(box)
        _log.info("planning for %.1f of %.1f GiB free: %s", _gib(plan.peak), _gib(box.free), _spelt(plan.settings))
        return plan.settings
