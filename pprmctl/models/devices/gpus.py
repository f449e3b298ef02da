"""What the driver says about the visible GPUs, and the locks that keep pprmctl processes off each other's.

Asking the driver starts no CUDA context, which would itself hold memory.
"""

import contextlib
import logging
import os
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from pprmctl.errors import UsageError

GIB = 2**30
_log = logging.getLogger(__name__)
_POLL_SECONDS = 1.0
# A GPU is idle while this share of its memory is free.
_IDLE_SHARE = 0.8
# A process that has just ended loses its lock a moment before the driver frees its memory.
_POLLS_FOR_MEMORY = 5


@dataclass(frozen=True)
class Gpu:
    """One GPU, with its memory in bytes. Its UUID is the same in every job, while Slurm gives each job an index 0."""

    uuid: str
    total: int
    free: int


def visible_gpus() -> list[str]:
    """Lists each GPU as CUDA_VISIBLE_DEVICES names it. Counting them does not start CUDA."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(index) for index in range(count)]


def read_gpu(index: int) -> Gpu:
    """Returns the present state of the GPU that torch knows by this index."""
    import pynvml

    name = visible_gpus()[index]
    try:
        pynvml.nvmlInit()
        handle = (
            pynvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdigit() else pynvml.nvmlDeviceGetHandleByUUID(name)
        )
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        return Gpu(str(pynvml.nvmlDeviceGetUUID(handle)), int(memory.total), int(memory.free))
    except pynvml.NVMLError:  # it knows neither AMD's cards nor unified memory
        free, total = torch.cuda.mem_get_info(index)
        return Gpu(f"GPU-{torch.cuda.get_device_properties(index).uuid}", total, free)


def fullest_gpu(devices: list[torch.device]) -> Gpu:
    """Returns the one of these GPUs that has the least free memory."""
    return min((read_gpu(device.index) for device in devices), key=lambda gpu: gpu.free)


def avoid_cudnn_attention() -> None:
    """Leaves attention to torch's other kernels, in the whole process: torch has no such switch for one model.

    On Hopper it prefers cuDNN's, which plans anew for each shape. Nearly every pass of ours has a new one, as does
    every sampled token, and a plan takes longer than the pass.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def _try_locking(size: int, *, settle_for_busy: bool) -> dict[int, FileLock]:
    """Locks every group of `size` idle GPUs, by index. It takes busy ones only if none is worth waiting for."""
    folder = Path(tempfile.gettempdir()) / f"pprmctl-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    taken = {}
    with FileLock(folder / "choosing.lock"):  # or two stages could each take a part, and neither enough
        gpus = [read_gpu(index) for index in range(len(visible_gpus()))]
        for index, gpu in enumerate(gpus):
            with contextlib.suppress(Timeout):
                lock = FileLock(folder / f"{gpu.uuid.replace('/', '-')}.lock", thread_local=False)
                lock.acquire(blocking=False)
                taken[index] = lock
        idle = [index for index in taken if gpus[index].free >= _IDLE_SHARE * gpus[index].total]
        chosen = idle[: len(idle) // size * size]
        if not chosen and settle_for_busy and len(taken) == len(gpus):
            chosen = sorted(sorted(taken, key=lambda index: -gpus[index].free)[:size])
        if chosen and (busy := [f"cuda:{index}" for index in taken if index not in (*idle, *chosen)]):
            _log.info("leaving out %s, where another program holds memory", ", ".join(busy))
        for index in taken.keys() - set(chosen):
            taken.pop(index).release()
    return taken


def _wait_for_locks(size: int) -> dict[int, FileLock]:
    if size > (visible := len(visible_gpus())):
        raise UsageError(f"{size} GPUs were asked for, and {visible} are visible")
    polls = 0
    while not (taken := _try_locking(size, settle_for_busy=polls >= _POLLS_FOR_MEMORY)):
        if polls == _POLLS_FOR_MEMORY:
            _log.info("waiting for a GPU that another pprmctl holds (`device=` shares it instead)")
        polls += 1
        time.sleep(_POLL_SECONDS)
    return taken


class ProcessLocks:
    """The GPUs that this process holds. Its models share them, and they are given back when the last one is closed."""

    def __init__(self) -> None:
        self._locks: dict[int, FileLock] = {}
        self._users, self._turn = 0, threading.RLock()

    def acquire(self, size: int) -> list[int]:
        """Returns the indices of the GPUs held. If there are none yet, it waits until `size` are free."""
        with self._turn:
            self._locks = self._locks or _wait_for_locks(size)
            self._users += 1
            return list(self._locks)

    def release(self) -> None:
        """Undoes one `acquire`."""
        with self._turn:
            self._users -= 1
            while not self._users and self._locks:
                self._locks.popitem()[1].release()


process_locks = ProcessLocks()
