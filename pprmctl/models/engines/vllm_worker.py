"""Ends vLLM's processes when ours is killed. Left alone, they would hold their GPUs, and resuming would fail.

vLLM imports this module in each of its workers, as their extension. A worker's parent is either our process, or an
engine process of vLLM's that imports nothing of ours.
"""

import contextlib
import os
import signal
import threading
import time

import psutil

# Holds the id of the process that started vLLM.
OWNER_VARIABLE = "PPRMCTL_VLLM_OWNER"
_POLL_SECONDS = 0.5


class EndsWithOwner:
    """A worker extension that adds nothing. Importing it starts the watch."""


def _end_with(owner_id: int, parent_id: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        owner = psutil.Process(owner_id)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    with contextlib.suppress(psutil.NoSuchProcess):
        if os.getppid() == parent_id and psutil.Process(parent_id).name().startswith("VLLM"):
            os.kill(parent_id, signal.SIGKILL)
    os._exit(1)


if (_owner := int(os.environ.get(OWNER_VARIABLE, os.getpid()))) != os.getpid():
    threading.Thread(target=_end_with, args=(_owner, os.getppid()), daemon=True).start()
