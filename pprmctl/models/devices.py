"""Chooses devices and the number format, and keeps two stages of one pipe off each other's GPUs."""

import contextlib
import gc
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.isolation.pool import usable_cores
from pprmctl.isolation.replicas import Replicas
from pprmctl.models.settings import EngineSettings, ModelSettings

_log = logging.getLogger(__name__)
_POLL_SECONDS = 1.0
# Locks last as long as the process does, since so does its hold on GPU memory.
_held: dict[str, FileLock] = {}


def visible_gpus() -> list[str]:
    """Lists each GPU as CUDA_VISIBLE_DEVICES names it. Counting them does not start CUDA."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(index) for index in range(count)]


def gpu_memory() -> int:
    """Returns the bytes of the smallest visible GPU. Asking the driver starts no CUDA context, which holds memory."""
    import pynvml

    pynvml.nvmlInit()
    handles = (
        pynvml.nvmlDeviceGetHandleByIndex(int(gpu)) if gpu.isdigit() else pynvml.nvmlDeviceGetHandleByUUID(gpu)
        for gpu in visible_gpus()
    )
    return min(int(pynvml.nvmlDeviceGetMemoryInfo(handle).total) for handle in handles)


def _free_locks(gpus: list[str]) -> dict[str, FileLock]:
    folder = Path(tempfile.gettempdir()) / f"pprmctl-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    taken = {}
    with FileLock(folder / "choosing.lock"):  # or two stages could each take a part, and neither enough
        for gpu in gpus:
            with contextlib.suppress(Timeout):
                lock = FileLock(folder / f"gpu-{gpu.replace('/', '-')}.lock", thread_local=False)
                lock.acquire(blocking=False)
                taken[gpu] = lock
    return taken


def lock_gpus(gpus: list[str], size: int) -> None:
    """Waits until `size` of the GPUs are free of our other processes, and takes as many such groups as are free."""
    if size > len(gpus):
        raise UsageError(f"{size} GPUs were asked for, and {len(gpus)} are visible")
    waited = False
    while True:
        taken = _free_locks(gpus)
        for gpu in list(taken)[len(taken) // size * size :]:
            taken.pop(gpu).release()
        if taken:
            _held.update(taken)
            return
        if not waited:
            _log.info("waiting for a GPU that another pprmctl holds (`device=` shares it instead)")
        waited = True
        time.sleep(_POLL_SECONDS)


def _named_device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise UsageError(f"`device=` must be cpu, mps, cuda or cuda:N, or several with commas; not {name!r}")
    device = torch.device("cuda:0" if name == "cuda" else name)
    if (device.type == "cuda" and device.index >= torch.cuda.device_count()) or (
        device.type == "mps" and not torch.backends.mps.is_available()
    ):
        raise PprmctlError(f"this machine has no device {name} that torch can use; leave out `device=`")
    return device


def claim_groups(
    names: str | None, wait_for_input: Callable[[], None] = lambda: None, size: int | Callable[[int], int] = 1
) -> list[list[torch.device]]:
    """Claims the named devices, or else all the free GPUs, in groups that each hold one copy of the model.

    `size` is the GPUs in a group, or gives that from the number at hand. Before it takes GPUs it calls
    `wait_for_input`: the stage upstream may need them to finish, and locking first would leave the two waiting for each
    other.
    """
    visible = visible_gpus()
    if names is not None:
        devices = [_named_device(name.strip()) for name in names.split(",")]
    elif visible:
        wait_for_input()
        if not _held:  # a stage upstream in this process may have taken them meanwhile
            lock_gpus(visible, size if isinstance(size, int) else size(len(visible)))
        # By index: once any library has started CUDA, a change to CUDA_VISIBLE_DEVICES goes unnoticed.
        devices = [torch.device("cuda", visible.index(gpu)) for gpu in _held]
    else:
        devices = [torch.device("mps" if torch.backends.mps.is_available() else "cpu")]
    if devices[0].type != "cuda":
        return [[device] for device in devices]
    size = size if isinstance(size, int) else size(len(devices))
    if size > len(devices):
        raise UsageError(f"`tensor_parallel={size}` needs as many GPUs, and there are {len(devices)}; check `device=`")
    return [devices[start : start + size] for start in range(0, len(devices) - size + 1, size)]


def gpu_names(devices: list[torch.device]) -> str:
    """Returns CUDA_VISIBLE_DEVICES for a process that is to see only these."""
    visible = visible_gpus()
    return ",".join(visible[device.index] for device in devices)


def replica_environment(group: list[torch.device], replicas: int) -> tuple[str, dict[str, str]]:
    """Returns the device names and the environment of a process that has this group to itself."""
    environment = {"OMP_NUM_THREADS": str(max(usable_cores() // replicas, 1))}
    if group[0].type != "cuda":
        return group[0].type, environment
    own = ",".join(f"cuda:{index}" for index in range(len(group)))
    return own, {**environment, "CUDA_VISIBLE_DEVICES": gpu_names(group)}


def start_replicas(
    load: Callable[[ModelSettings, EngineSettings], object],
    model: ModelSettings,
    engine: EngineSettings,
    groups: list[list[torch.device]],
) -> Replicas:
    """Calls `load` in a process of its own for each group of devices, with settings that name that group."""
    _log.info("starting %d replicas of %s", len(groups), model.model)
    starts = []
    for group in groups:
        device, environment = replica_environment(group, len(groups))
        own = replace(model, device=device), replace(engine, tensor_parallel=len(group))
        starts.append((partial(load, *own), environment))
    return Replicas(starts)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Returns the named number format; for `auto`, the smallest that the device computes well in."""
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.float32


def training_dtype(name: str, device: torch.device) -> torch.dtype:
    """Returns the format that a model in training computes and is saved in: bfloat16, or else float32."""
    return torch.bfloat16 if choose_dtype(name, device) == torch.bfloat16 else torch.float32


def release_memory() -> None:
    """Gives cached GPU memory back, between one model and the next."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextlib.contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turns running out of device memory into an error that names a remedy."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise PprmctlError(f"the device ran out of memory; {remedy}") from error
