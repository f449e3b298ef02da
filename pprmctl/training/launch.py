"""Runs a training job with a process for each device: our own, or those of torchrun, accelerate launch or Slurm.

Only the first process gets the input and writes the output, so on a cluster only one machine needs the input.

Our ranks are replicas, and not started by torch's elastic launcher: that takes over the caller's SIGINT and SIGTERM
handlers for good, and its ranks live on, holding their GPUs, when the launcher is killed.
"""

import logging
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import torch

from pprmctl.errors import UsageError
from pprmctl.files.reading import Reader, unpickled
from pprmctl.isolation.pool import usable_cores
from pprmctl.isolation.replicas import ReplicaDiedError, Replicas
from pprmctl.models.devices.claims import claim_devices, release_memory, takes_gpus
from pprmctl.models.devices.gpus import visible_gpus
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import counting, current_counts
from pprmctl.records.fields import Row
from pprmctl.training.world import World, is_rank, joined

# Trains on the rows. Only the first process may read them, and only its progress is shown. It must pickle.
Train = Callable[[Iterable[Row], World, Progress], None]

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 1024
# Under another launcher: how long a rank that has failed waits for the first to report the cause, and end the run.
_SECONDS_TO_DEFER = 15


class _Rank(logging.Handler, Progress):
    """One of our ranks, in its own process. It passes its messages and its progress to the launcher."""

    notify: Any = None

    def __init__(self, device: torch.device, level: int) -> None:
        super().__init__()
        self._device, self._rows = device, tempfile.TemporaryFile()  # noqa: SIM115
        log = logging.getLogger("pprmctl")
        log.addHandler(self)
        log.setLevel(level)
        log.propagate = False
        logging.getLogger("trl").setLevel(logging.NOTSET if level <= logging.DEBUG else logging.ERROR)

    def emit(self, record: logging.LogRecord) -> None:
        self.notify(("log", record.levelno, "%s", record.getMessage()))

    def start(self, total: int | None, unit: str, done: int = 0) -> None:
        self.notify(("start", total, unit, done))

    def advance(self, count: int = 1, note: str = "") -> None:
        self.notify(("advance", count, note))

    def take(self, rows: list[Row]) -> None:
        self._rows.writelines(map(pickle.dumps, rows))

    def run(self, train: Train) -> dict[str, int]:
        with joined(self._device) as world, counting() as counts:
            train(unpickled(self._rows), world, self if world.is_first else Progress())
            world.wait_for_all()
        return dict(counts)

    def close(self) -> None:
        """A rank that waits for another inside torch cannot be stopped gently. Its own children end with it."""
        os.killpg(0, signal.SIGKILL)


def rank_environments(devices: Sequence[torch.device], port: int) -> list[dict[str, str]]:
    """Returns each rank's variables, as torchrun sets them. LOCAL_RANK is the index by which libraries pick a GPU."""
    shared = {"WORLD_SIZE": len(devices), "LOCAL_WORLD_SIZE": len(devices), "MASTER_ADDR": "127.0.0.1"}
    threads = os.environ.get("OMP_NUM_THREADS", max(usable_cores() // len(devices), 1))
    loopback = os.environ.get("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    shared |= {"MASTER_PORT": port, "OMP_NUM_THREADS": threads, "GLOO_SOCKET_IFNAME": loopback}
    own = [{"RANK": rank, "LOCAL_RANK": d.index if d.type == "cuda" else rank} for rank, d in enumerate(devices)]
    return [{name: str(value) for name, value in (shared | values).items()} for values in own]


def _run_ranks(train: Train, rows: Iterable[Row], devices: list[torch.device], progress: Progress) -> None:
    _log.info("starting a process on each of %s", ", ".join(map(str, devices)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        environments = rank_environments(devices, probe.getsockname()[1])
    levels = [_log.getEffectiveLevel(), *[logging.ERROR] * (len(devices) - 1)]
    starts = [(partial(_Rank, device, levels[rank]), environments[rank]) for rank, device in enumerate(devices)]
    actions: dict[str, Any] = {"log": _log.log, "start": progress.start, "advance": progress.advance}
    with closing(Replicas(starts, lambda notice: actions[notice[0]](*notice[1:]))) as ranks:
        rows = iter(rows)
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            ranks.members[0].call("take", chunk).result()
        calls = [rank.call("run", train) for rank in ranks.members]
        wait(calls, return_when=FIRST_EXCEPTION)
        wait(calls, timeout=1)  # the others fail within moments when one is killed, and that is the cause to report
        if failures := [error for call in calls if call.done() and (error := call.exception())]:
            raise max(failures, key=lambda error: isinstance(error, ReplicaDiedError))
    current_counts().update(calls[0].result())


def _run_as_rank(train: Train, open_input: Callable[[], Reader], names: str | None, progress: Progress) -> None:
    on_cpu = (names or "").startswith("cpu") or (names is None and not visible_gpus())
    if not on_cpu and names not in (None, "cuda"):
        raise UsageError("the launcher gives each process its GPU; leave out `device=`, and set CUDA_VISIBLE_DEVICES")
    [[device]] = claim_devices("cpu" if on_cpu else f"cuda:{os.environ['LOCAL_RANK']}").groups
    with joined(device) as world:
        try:
            train(open_input() if world.is_first else (), world, progress if world.is_first else Progress())
        except Exception:
            time.sleep(0 if world.is_first else _SECONDS_TO_DEFER)
            raise


def launch(train: Train, open_input: Callable[[], Reader], device: str | None, progress: Progress) -> None:
    """Runs the job on the named devices, or on all free GPUs, and returns when it has ended.

    One GPU of several gets a process too, since transformers' trainer would spread over all that it can see.
    """
    if is_rank():
        _run_as_rank(train, open_input, device, progress)
        return
    reader = open_input()
    if takes_gpus(device):
        reader.spool()
    with closing(claim_devices(device)) as claim:
        devices = [group[0] for group in claim.groups]
        kinds = {each.type for each in devices}
        if len(devices) > 1 and kinds != {"cpu"} and (kinds != {"cuda"} or len(set(devices)) < len(devices)):
            raise UsageError("to train, `device=` must list different GPUs, or cpu once for each process")
        if len(devices) == 1 and (kinds != {"cuda"} or len(visible_gpus()) == 1):
            train(reader, World(devices[0]), progress)
            release_memory()
        else:
            _run_ranks(train, reader, devices, progress)
