"""What runs inside the sandbox. It is passed as text to a bare interpreter, so it imports nothing of ours.

It reads a job as JSON, sets the limits, and runs the code as a notebook would. The exit status says how that ended.
"""

import ast
import contextlib
import io
import json
import os
import random
import resource
import sys
from typing import Any

FAILED_ASSERTION, RAISED, OUT_OF_MEMORY = 3, 4, 5
_STATUSES = ((AssertionError, FAILED_ASSERTION), (MemoryError, OUT_OF_MEMORY))
_NEW_PROCESS = frozenset({"os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system", "subprocess.Popen"})


def _refuse_processes(event: str, _: object) -> None:
    """The kernel's limit on processes does not bind root, and the limit on memory is for each process."""
    if event in _NEW_PROCESS:
        raise PermissionError("no other process may be started")


def limit(name: str, value: int) -> None:
    """Sets one of the kernel's limits, such as `CPU`, for good."""
    with contextlib.suppress(ValueError):  # a limit that is lower already
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value + 1 if name == "CPU" else value))


def set_limits(seconds: int, memory_bytes: int, threads: int = 0, file_bytes: int = 2**26) -> None:
    """Caps this process's CPU time, memory and files, and stops it from starting others."""
    limits = {"CPU": seconds, "AS": memory_bytes, "FSIZE": file_bytes, "NPROC": threads, "CORE": 0, "NOFILE": 256}
    for name, value in limits.items():
        limit(name, value)
    sys.addaudithook(_refuse_processes)


def _run(code: str, names: dict[str, Any]) -> None:
    module = ast.parse(code)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<code>", "exec"), names)
    if (
        isinstance(last, ast.Expr)
        and (value := eval(compile(ast.Expression(last.value), "<code>", "eval"), names)) is not None
    ):
        print(value)


def main() -> None:
    """Runs the JSON job on stdin under resource limits, and exits with a status that says how its code ended."""
    job, status = json.load(sys.stdin), 0
    sys.path += job["libraries"]
    set_limits(job["seconds"], job["bytes"])
    names: dict[str, Any] = {"__name__": "__main__"}
    try:
        random.seed(job["seed"])
        if any("numpy" in code for code in (*job["earlier"], job["code"])):
            __import__("numpy").random.seed(job["seed"])
        with contextlib.redirect_stdout(io.StringIO()):
            for code in job["earlier"]:
                _run(code, names)
        _run(job["code"], names)
    except BaseException as error:
        names.clear()
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), RAISED)
        print(f"{type(error).__name__}: {error}".removesuffix(": "), file=sys.__stdout__)
    os._exit(status)


if __name__ == "__main__":
    main()
