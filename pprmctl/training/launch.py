"""Training with a process for each device, started by us or by torchrun, accelerate launch or Slurm.

    files = launch(device, files)  # with several devices, runs the command again for each, and exits as they do
    with joined(device) as world:
        rows = world.from_first(lambda: read(files))

Only the first process reads input and writes output, so pipes work, and on a cluster one machine needs the input.
"""

import contextlib
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.isolation.pool import usable_cores
from pprmctl.models.devices import claim_groups, visible_gpus

Value = TypeVar("Value")

_log = logging.getLogger(__name__)
# Names a pipe that closes when our launcher dies, however it dies.
_LIFELINE = "PPRMCTL_LIFELINE"
_SECONDS_TO_END = 15
# One process may sample or save for hours while the others wait. A dead one is noticed by the launcher, not by this.
_PATIENCE = timedelta(days=2)
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class World:
    """This process among those of a run. All of them must call the methods that exchange values, in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1
    # Python objects travel over gloo, so that they take no GPU memory.
    group: Any = None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def from_first(self, make: Callable[[], Value]) -> Value:
        """Runs `make` in the first process only, and gives all of them its result."""
        box: list[Any] = [make() if self.is_first else None]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.group)
        value: Value = box[0]
        return value

    def gather(self, own: Sequence[Value]) -> list[Value]:
        """Every process's values, in the order of their ranks."""
        parts: list[Any] = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(parts, own, group=self.group)
        return [value for part in parts for value in part]

    def share(self, values: Sequence[Value]) -> Sequence[Value]:
        """This process's stretch of `values`; `gather` joins the stretches again."""
        return values[len(values) * self.rank // self.size : len(values) * (self.rank + 1) // self.size]

    def wait_for_all(self) -> None:
        self.gather([])


def is_rank() -> bool:
    """Whether a launcher started this process."""
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def _spool(files: list[str]) -> dict[str, str]:
    """Copies pipes to nameless files that a child inherits. Gives the new names; standard input keeps its own."""
    renamed = {}
    for name in files or ["-"]:
        if name != "-" and not Path(name).is_fifo():
            continue
        if name == "-" and (os.isatty(0) or stat.S_ISREG(os.fstat(0).st_mode)):
            continue
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as pipe, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(pipe, copy)
            copy.seek(0)
            number = os.dup2(copy.fileno(), 0) if name == "-" else os.dup(copy.fileno())
        os.set_inheritable(number, True)
        renamed[name] = name if name == "-" else f"/dev/fd/{number}"
    return renamed


def rank_environments(devices: Sequence[torch.device], port: int) -> list[dict[str, str]]:
    """As torchrun sets them. LOCAL_RANK is the GPU's index, since that is how every library picks its GPU."""
    shared = {"WORLD_SIZE": len(devices), "LOCAL_WORLD_SIZE": len(devices), "MASTER_ADDR": "127.0.0.1"}
    threads = os.environ.get("OMP_NUM_THREADS", max(usable_cores() // len(devices), 1))
    loopback = os.environ.get("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    shared |= {"MASTER_PORT": port, "OMP_NUM_THREADS": threads, "GLOO_SOCKET_IFNAME": loopback}
    own = [{"RANK": rank, "LOCAL_RANK": d.index if d.type == "cuda" else rank} for rank, d in enumerate(devices)]
    return [{name: str(value) for name, value in (shared | values).items()} for values in own]


def _signal_all(ranks: list[subprocess.Popen[bytes]], number: int) -> None:
    for rank in ranks:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(rank.pid, number)


def _end(ranks: list[subprocess.Popen[bytes]]) -> None:
    """A process that waits for another inside torch handles no signal, so it is killed after a while."""
    try:
        _signal_all(ranks, signal.SIGTERM)
        deadline = time.monotonic() + _SECONDS_TO_END
        while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        _signal_all(ranks, signal.SIGKILL)
        for rank in ranks:
            rank.wait()


def _run_ranks(devices: list[torch.device], arguments: list[str]) -> int:
    """The status of the first process that fails, or 0."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    lifeline, _held_until_we_die = os.pipe()
    os.set_inheritable(lifeline, True)
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for environment in rank_environments(devices, port):
            rank = subprocess.Popen(
                [sys.executable, "-m", "pprmctl", *arguments],
                stdin=subprocess.DEVNULL if ranks else None,
                env={**os.environ, **environment, _LIFELINE: str(lifeline)},
                close_fds=False,
                start_new_session=True,  # Ctrl-C is for the launcher, and a rank's own children end with it
            )
            ranks.append(rank)
        while not any(statuses := [rank.poll() for rank in ranks]) and None in statuses:
            time.sleep(0.05)
    finally:
        _end(ranks)
    status = next(filter(None, statuses), 0)
    if status < 0:
        raise PprmctlError(
            f"process {statuses.index(status)} was killed by {signal.Signals(-status).name}; if memory ran out, "
            "use fewer in --device. The same command resumes the run"
        )
    return status


def launch(device: str | None, files: Sequence[str] | None) -> list[str]:
    """Returns the input's names if this process is to train. Otherwise it runs those that are, and exits.

    One GPU of several gets a process too: transformers' trainer would spread over all that it can see.
    """
    names = list(files or ())
    if is_rank():
        return names
    renamed: dict[str, str] = {}
    devices = [group[0] for group in claim_groups(device, lambda: renamed.update(_spool(names)))]
    kinds = {device.type for device in devices}
    if len(devices) > 1 and kinds != {"cpu"} and (kinds != {"cuda"} or len(set(devices)) < len(devices)):
        raise UsageError("to train, --device must list different GPUs, or cpu once for each process")
    if len(devices) == 1 and (kinds != {"cuda"} or len(visible_gpus()) == 1):
        return [renamed.get(name, name) for name in names]
    _log.info("starting a process on each of %s", ", ".join(map(str, devices)))
    sys.exit(_run_ranks(devices, [renamed.get(argument, argument) for argument in sys.argv[1:]]))


def _end_with_launcher(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _device_of_rank(names: str | None, *, ours: bool) -> torch.device:
    if (names or "").startswith("cpu") or (names is None and not visible_gpus()):
        return torch.device("cpu")
    if not ours and names not in (None, "cuda"):
        raise UsageError("the launcher gives each process its GPU; leave out --device, and set CUDA_VISIBLE_DEVICES")
    [[device]] = claim_groups(f"cuda:{os.environ['LOCAL_RANK']}")
    torch.cuda.set_device(device)
    return device


@contextlib.contextmanager
def joined(device: str | None) -> Iterator[World]:
    """Connects to the run's other processes, if there are any. Only the first reports progress."""
    if not is_rank():
        yield World(claim_groups(device)[0][0])
        return
    if lifeline := os.environ.pop(_LIFELINE, None):
        threading.Thread(target=_end_with_launcher, args=[int(lifeline)], daemon=True).start()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if rank:
        logging.getLogger("pprmctl").setLevel(logging.ERROR)
    try:
        own = _device_of_rank(device, ours=bool(lifeline))
        dist.init_process_group("nccl" if own.type == "cuda" else "gloo", timeout=_PATIENCE)
        yield World(own, rank, size, dist.new_group(backend="gloo", timeout=_PATIENCE))
        dist.destroy_process_group()
    except Exception:
        if rank:  # most errors are the first process's too, or follow from its: let it speak, and end the run
            time.sleep(_SECONDS_TO_END)
        raise


@contextlib.contextmanager
def without_launcher_environment() -> Iterator[None]:
    """For starting an engine of this process's own, which would otherwise try to join the run's processes."""
    names = [name for name in os.environ if name in _RANK_VARIABLES or name.startswith("TORCHELASTIC_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
