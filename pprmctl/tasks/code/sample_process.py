"""The process in which a sample runs, inside the sandbox. It answers its tests' calls, and never sees the tests."""

import ast
import builtins
import contextlib
import operator
import os
import random
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from pprmctl.isolation.guest import allow_cpu_time, set_limits
from pprmctl.tasks.code.wire import Codec, deepen_stack, framed, next_frame

_FILE = "<solution>"
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "eq": lambda first, second: bool(first == second),
    **{function.__name__: function for function in (bool, len, iter, next, str)},
}


def _thread_allowance() -> int:
    """Contest solutions often run in a thread. Kernels before 5.14 count all the user's threads against the limit."""
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    for allowed in (64, 1024, 16384):
        with contextlib.suppress(RuntimeError, ValueError):
            resource.setrlimit(resource.RLIMIT_NPROC, (allowed // 2, hard))
            (trial := threading.Thread()).start()
            trial.join()
            break
    return allowed


def _without_examples(module: ast.Module, entry: str | None) -> None:
    """A reply often ends with examples of its own, and a wrong example does not make the solution wrong."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    defined = {node.name for node in module.body if isinstance(node, kinds)}
    last = max((index for index, node in enumerate(module.body) if isinstance(node, kinds)), default=len(module.body))
    for index in range(last + 1, len(module.body)):
        nodes = list(ast.walk(module.body[index]))
        calls = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        if calls & ({entry, "input"} if entry else defined | {"input"}):
            del module.body[index:]
            return


def _described(error: BaseException) -> tuple[str, str, int | None]:
    """The error's class, its text, and the last line of the solution that it passed through."""
    line = error.lineno if isinstance(error, SyntaxError) and error.filename == _FILE else None
    trace = error.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == _FILE else line
        trace = trace.tb_next
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return type(error).__name__, str(text)[:300], line


class _LoadedSample:
    def __init__(self, channels: tuple[int, int]) -> None:
        self._channels, self._held = channels, list[Any]()
        self._names: dict[str, Any] = {"__name__": "solution"}
        self.codec = Codec(self._hold, self._held.__getitem__)

    def replies_to(self, request: bytes) -> Iterator[bytes]:
        """Carries out a message's calls, and yields each one's result. An error is the last reply."""
        try:
            for seconds, operation, arguments in self.codec.decode(request):
                if seconds:
                    allow_cpu_time(seconds)
                yield self.codec.encode((True, (_OPERATIONS.get(operation) or getattr(self, operation))(*arguments)))
        except _ChildDone:
            raise
        except BaseException as error:
            yield self.codec.encode((False, _described(error)))

    def _hold(self, value: Any) -> int:
        self._held.append(value)
        return len(self._held) - 1

    def load(self, program: dict[str, Any], classes: list[str]) -> None:
        """Runs the solution's definitions. One that reads standard input is only compiled."""
        self._memory_bytes, self._total_seconds = program["memory_bytes"], program["total_seconds"]
        exec(program["preamble"], self._names)
        self.codec.classes = {name: self._names[name] for name in classes if name in self._names}
        module = ast.parse(program["source"], _FILE)
        if program["drops_examples"]:
            _without_examples(module, program["entry"])
        self._code: CodeType = compile(module, _FILE, "exec")
        if not program["reads_input"]:
            self._confine()
            exec(self._code, self._names)

    def _confine(self) -> None:
        set_limits(self._memory_bytes, _thread_allowance())
        with contextlib.suppress(ValueError):  # a limit that is lower already
            resource.setrlimit(resource.RLIMIT_CPU, (self._total_seconds, self._total_seconds + 1))
        random.seed(0)

    def evaluate(self, expression: str) -> Any:
        """Returns what a name of the solution's, or an expression such as `Solution().twoSum`, stands for."""
        return eval(expression, self._names)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Returns the arguments too, since the function may have changed them."""
        return function(*arguments, **keywords), arguments, keywords

    def apply(self, function: Any, encoded_arguments: bytes) -> Any:
        """Returns only the result."""
        return function(*self.codec.decode(encoded_arguments))

    def _as_main(self, files: list[Any], seconds: float) -> None:
        """In a child: runs the program, and leaves as the interpreter would, after its threads and exit handlers."""
        for number, file in enumerate(files[:2]):
            os.dup2(file.fileno(), number)
        for channel in self._channels:
            os.close(channel)
        self._confine()
        allow_cpu_time(seconds)
        try:
            exec(self._code, self._names | {"__name__": "__main__"})
        except SystemExit:
            pass
        except BaseException as error:
            os.write(files[2].fileno(), self.codec.encode(_described(error)))
        raise _ChildDone

    def run(self, text: str, seconds: float) -> tuple[int, bytes, bytes]:
        """Runs the program on one input, in a process of its own. Returns its exit status, output and error."""
        import tempfile

        files = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115
        files[0].write(text.encode())
        files[0].seek(0)
        if not (child := os.fork()):
            self._as_main(files, seconds)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for file in files:
            file.seek(0)
        return status, files[1].read(), files[2].read()


class _ChildDone(BaseException):
    """Takes a child that has run a program out of the loop that answers calls."""


def main(incoming: int, outgoing: int) -> None:
    """Answers calls on two pipes until they close."""
    builtins.exit = builtins.quit = sys.exit  # type: ignore[assignment]
    deepen_stack()
    sample = _LoadedSample((incoming, outgoing))
    requests, replies = open(incoming, "rb", closefd=False), open(outgoing, "wb", closefd=False)  # noqa: SIM115
    replies.write(framed(sample.codec.encode((True, None))))
    replies.flush()
    with contextlib.suppress(_ChildDone):
        while request := next_frame(requests.read):
            for reply in sample.replies_to(request):
                replies.write(framed(reply))
                replies.flush()
        os._exit(0)
