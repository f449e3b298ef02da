"""Chooses the device and number format, and keeps two stages of one pipe off each other's GPU."""

import contextlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from pprmctl.errors import PprmctlError, UsageError

_log = logging.getLogger(__name__)
_POLL_SECONDS = 1.0
# Locks last as long as the process does, since so does its hold on GPU memory.
_held: dict[str, FileLock] = {}


def visible_gpus() -> list[str]:
    """Each GPU as CUDA_VISIBLE_DEVICES names it. Counting them does not start CUDA."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(index) for index in range(count)]


def lock_gpus(gpus: list[str], count: int) -> None:
    """Waits until `count` of the GPUs are free of our other processes, and takes them all or none."""
    if count > len(gpus):
        raise UsageError(f"{count} GPUs were asked for, and {len(gpus)} are visible")
    folder = Path(tempfile.gettempdir()) / f"pprmctl-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    waited = False
    while True:
        taken = {}
        for gpu in gpus:
            with contextlib.suppress(Timeout):
                lock = FileLock(folder / f"gpu-{gpu.replace('/', '-')}.lock")
                lock.acquire(blocking=False)
                taken[gpu] = lock
            if len(taken) == count:
                _held.update(taken)
                return
        for lock in taken.values():
            lock.release()
        if not waited:
            _log.info("waiting for a GPU that another pprmctl holds (--device shares it instead)")
        waited = True
        time.sleep(_POLL_SECONDS)


def _named_device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise UsageError(f"--device must be cpu, mps, cuda or cuda:N, not {name!r}")
    device = torch.device(name)
    if (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()) or (
        device.type == "mps" and not torch.backends.mps.is_available()
    ):
        raise PprmctlError(f"this machine has no device {name} that torch can use; leave out --device")
    return device


def claim_device(name: str | None, wait_for_input: Callable[[], None] = lambda: None, gpus: int = 1) -> torch.device:
    """The named device, or else the best there is.

    Before it takes a GPU it calls `wait_for_input`: the stage upstream may need that same GPU to finish, and locking
    first would leave the two waiting for each other.
    """
    if name is not None:
        return _named_device(name)
    if visible := visible_gpus():
        if not _held:
            wait_for_input()
            lock_gpus(visible, gpus)
        # By index: once any library has started CUDA, a change to CUDA_VISIBLE_DEVICES goes unnoticed.
        return torch.device("cuda", visible.index(next(iter(_held))))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def gpus_from(device: torch.device) -> list[str]:
    """The GPUs for an engine that starts its own processes: those we locked, or else `device` and those after it."""
    return list(_held) or visible_gpus()[device.index or 0 :]


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.float32


@contextlib.contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise PprmctlError(f"the device ran out of memory; {remedy}") from error
