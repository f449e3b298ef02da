"""The tests' view of a sample that runs in another process. It runs in the sandbox."""

import builtins
import json
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from pprmctl.tasks.code.wire import Codec, framed, next_frame

_SECONDS_BETWEEN_SIGNS = 0.05
_CHUNK = 2**20


def report(**fields: Any) -> None:
    """Tells the grader part of the outcome."""
    os.write(1, json.dumps(fields).encode() + b"\n")


def conclude(verdict: str, reason: str | None = None, line: int | None = None) -> NoReturn:
    """Reports the verdict and ends the process at once, so that no test can catch it as an exception."""
    report(verdict=verdict, reason=reason and reason[:1000], line=line)
    os._exit(0)


def raised_by_sample(error: BaseException) -> tuple[str, int | None] | None:
    """Returns the description and the line of an error that the sample raised; None for one of the tests' own."""
    return getattr(error, "in_sample", None)


def sample_error(name: str, text: str, line: int | None) -> Exception:
    """Returns the error that the tests see. It has the same class if that is built in, as a test may expect."""
    kind = getattr(builtins, name, None)
    kind = kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError
    error: Exception = kind.__new__(kind, text)  # some classes' __init__ wants more
    vars(error)["in_sample"] = f"{name}: {text}".removesuffix(": "), line if type(line) is int else None
    return error


class Sample:
    """Sends calls to the sample's process, and waits for each. The grader ends both if they wait too long."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._buffer, self._seconds, self._last_sign = bytearray(), 0.0, 0.0
        self.codec = Codec(self._handle_of, lambda number: Handle(self, number))
        self._reply()
        report(started=True)

    def _handle_of(self, value: Any) -> int:
        if not isinstance(value, Handle):
            conclude("error", f"a test passes a {type(value).__name__} to the solution, and only data can be passed")
        return int(value._place[1])

    def _begin_test(self) -> None:
        """An empty line tells the grader's watch to start again. Waking it for each of many quick tests is slow."""
        if time.monotonic() - self._last_sign > _SECONDS_BETWEEN_SIGNS:
            self._last_sign = time.monotonic()
            os.write(1, b"\n")

    def _read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (chunk := os.read(self._incoming, _CHUNK)):
                conclude("ended")
            self._buffer += chunk
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self._outgoing, left) :]
            except BrokenPipeError:
                conclude("ended")

    def _reply(self) -> Any:
        try:
            succeeded, value = self.codec.decode(next_frame(self._read))
            error = None if succeeded else sample_error(*value)
        except Exception as fault:
            conclude("crash", f"the solution's reply cannot be read ({type(fault).__name__})")
        if error is not None:
            raise error
        return value

    def allow(self, seconds: float) -> None:
        """Gives the sample this much CPU time for all the calls from now on."""
        self._seconds = seconds
        self._begin_test()

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Has the sample's process carry out an operation, and returns its result or raises its error."""
        seconds, self._seconds = self._seconds, 0.0
        self._write(framed(self.codec.encode([(seconds, operation, arguments)])))
        return self._reply()

    def apply_each(self, function: Any, calls: Sequence[bytes], seconds: float) -> Iterator[Any]:
        """Yields a function's result for each call's encoded arguments. Each call has this much CPU time.

        They are sent as one message, since waking two processes for every call would take longer than most calls do.
        """
        self._write(framed(self.codec.encode([(seconds, "apply", (function, given)) for given in calls])))
        for _ in calls:
            self._begin_test()
            yield self._reply()


def _copy_back(given: Any, changed: Any) -> None:
    """A test may look at an argument after the call."""
    if type(given) is not type(changed) or isinstance(given, Handle):
        return
    if isinstance(given, list):
        given[:] = changed
    elif isinstance(given, dict | set):
        given.clear()
        given.update(changed)
    elif hasattr(given, "__dict__") and not isinstance(given, type):
        vars(given).update(vars(changed))


class Handle:
    """An object of the sample's, such as a function or a generator. It equals no data, whatever its class says."""

    __slots__ = ("_place",)

    def __init__(self, sample: Sample, number: int) -> None:
        object.__setattr__(self, "_place", (sample, number))

    def _ask(self, operation: str, *arguments: Any) -> Any:
        return self._place[0].ask(operation, self, *arguments)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result, after, keywords_after = self._ask("call", arguments, keywords)
        for given, changed in zip((*arguments, *keywords.values()), (*after, *keywords_after.values()), strict=True):
            _copy_back(given, changed)
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # NumPy and pickle probe for such names
            raise AttributeError(name)
        return self._ask("getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("setattr", name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._ask("getitem", key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._ask("eq", other) is True

    def __hash__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return self._ask("bool") is True

    def __len__(self) -> int:
        return int(self._ask("len"))

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = self._ask("iter")
        return iterator

    def __next__(self) -> Any:
        return self._ask("next")

    def __str__(self) -> str:
        return str(self._ask("str"))

    def __repr__(self) -> str:
        return "<an object of the solution's>"
