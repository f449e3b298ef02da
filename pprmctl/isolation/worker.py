"""The worker's side of `WorkerPool`: `python -m pprmctl.isolation.worker MODULE:FUNCTION SECONDS BYTES`.

It reads one JSON list of arguments a line and answers each with one JSON object.
"""

import contextlib
import json
import os
import pkgutil
import resource
import signal
import sys


def _cap_memory(limit: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def serve(target: str, cpu_seconds: float, memory_bytes: int) -> None:
    """Answers calls to `target` until standard input closes, as it does when the parent dies."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    function = pkgutil.resolve_name(target)
    _cap_memory(memory_bytes)
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in sys.stdin:
        # SIGPROF's default action ends the process even inside C code, and even if the parent is gone.
        # It counts CPU time, so a busy machine does not turn answers into time-outs.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            reply = {"value": function(*json.loads(line))}
        except Exception as error:
            reply = {"error": type(error).__name__}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
