"""A stand-in for NVIDIA's driver, for the code that chooses and plans for GPUs before it touches one."""

import sys
import tempfile
from types import SimpleNamespace

import torch

GIB = 2**30


def simulate_gpus(monkeypatch, lock_folder, free_gib, total_gib=80, uuids=None):
    """Makes a GPU visible for each entry of `free_gib`."""
    uuids = uuids or [f"GPU-{index}" for index in range(len(free_gib))]
    driver = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetUUID=uuids.__getitem__,
        nvmlDeviceGetMemoryInfo=lambda index: SimpleNamespace(total=total_gib * GIB, free=free_gib[index] * GIB),
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free_gib))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(tempfile, "tempdir", str(lock_folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
