"""The process in which a problem's tests run, inside a sandbox of their own. Only it can give a verdict.

Results are compared by LiveCodeBench's rules, or by EvalPlus's.
"""

import builtins
import json
import math
import os
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from pprmctl.isolation.guest import allow_cpu_time, set_limits
from pprmctl.tasks.code.remote import Sample, conclude, raised_by_sample, report, sample_error
from pprmctl.tasks.code.wire import Codec, deepen_stack, framed, next_frame

_FLOAT_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-7

Job = dict[str, Any]

_FILE = "<tests>"
_MEMORY_BYTES = 8 * 2**30
_BATCH_BYTES = 2**20


def _same_numbers(given: str, expected: str) -> bool:
    from decimal import Decimal

    try:
        return list(map(Decimal, given.split())) == list(map(Decimal, expected.split()))
    except ArithmeticError:
        return False


def same_output(given: str, expected: str) -> bool:
    """Compares printed output by stripped lines, and a line that differs as decimal numbers."""
    lines, wanted = ([line.strip() for line in text.strip().split("\n")] for text in (given, expected))
    return len(lines) == len(wanted) and all(a == b or _same_numbers(a, b) for a, b in zip(lines, wanted, strict=True))


def _holds_floats(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, float) for item in items)


class ReferenceComparison:
    """Compares results with the reference solution's, as EvalPlus does for one set of inputs.

    `kind` is "sets" or "not-none" for the MBPP problems that EvalPlus lists as such, "mbpp" for its others, else "".
    """

    def __init__(self, entry: str, kind: str, tolerance: float) -> None:
        self._entry, self._kind, self._tolerance = entry, kind, tolerance

    def _is_other_reading(self, given: Any, arguments: Callable[[], Any]) -> bool:
        """A few of MBPP's statements can be read in two ways, and EvalPlus accepts both."""
        if self._entry in ("surface_Area", "digit_distance_nums"):
            other = getattr(import_module("evalplus.eval._special_oracle"), f"_{self._entry}")(*arguments())
            return bool(abs(given - other) <= self._tolerance)
        return self._entry == "are_equivalent" or (self._entry == "sum_div" and given == 0)

    def _matches(self, given: Any, expected: Any, arguments: Callable[[], Any]) -> bool:
        if self._kind == "sets":
            return set(given) == set(expected)
        if self._kind == "not-none":
            return (given if isinstance(given, bool) else given is not None) == (expected is not None)
        if not self._kind and self._entry == "find_zero":  # any root will do
            [coefficients] = arguments()
            return abs(sum(c * math.pow(given, power) for power, c in enumerate(coefficients))) <= self._tolerance
        self._tolerance = self._tolerance or (_FLOAT_TOLERANCE if _holds_floats(expected) else 0)
        if given == expected or (self._kind and self._is_other_reading(given, arguments)):
            return True
        if not self._tolerance or type(given) is not type(expected):
            return False
        import numpy

        same_length = not isinstance(expected, list | tuple) or len(given) == len(expected)
        return same_length and numpy.allclose(given, expected, rtol=_RELATIVE_TOLERANCE, atol=self._tolerance)

    def __call__(self, given: Any, expected: Any, arguments: Callable[[], Any]) -> bool:
        """Says whether a result is right. One that cannot even be compared is not."""
        try:
            return self._matches(given, expected, arguments)
        except (TypeError, ValueError, ArithmeticError):
            return False


def _shown(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with thousands of digits
        return "a very long value"


class _Builtins(dict[str, Any]):
    """A name that the tests do not define is the solution's, unless it is one of Python's own or a standard module."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(vars(builtins))
        self._sample = sample

    def __missing__(self, name: str) -> Any:
        self[name] = __import__(name) if name in sys.stdlib_module_names else self._sample.ask("evaluate", name)
        return self[name]


def _failed_line(error: BaseException, source: str) -> str:
    trace, line = error.__traceback__, 0
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == _FILE else line
        trace = trace.tb_next
    return source.split("\n")[line - 1].strip()[:300]


def _run_assertions(job: Job, sample: Sample) -> None:
    names: dict[str, Any] = {"__name__": "tests", "__builtins__": _Builtins(sample)}
    exec(job["preamble"], names)
    tests = compile(job["tests"], _FILE, "exec")
    own = {name: kind for name, kind in names.items() if isinstance(kind, type) and kind.__module__ == "tests"}
    sample.codec.classes = {name: kind for name, kind in own.items() if name not in job["tested"]}
    sample.allow(job["seconds"])
    sample.ask("load", job["program"], list(sample.codec.classes))
    for name in job["tested"]:
        names[name] = sample.ask("evaluate", name)
    try:
        exec(tests, names)
    except Exception as error:
        if raised_by_sample(error) or isinstance(error, ImportError):
            raise
        kind = "" if isinstance(error, AssertionError) else f" ({type(error).__name__})"
        conclude("mismatch", f"failed{kind}: {_failed_line(error, job['tests'])}")


def _cases(job: Job) -> Iterator[tuple[str, dict[str, str]]]:
    """Each test with its name. The public ones come first, and passing them is reported."""
    for kind in ("public", "private"):
        yield from ((f"{kind} test {index}", case) for index, case in enumerate(json.loads(job[kind]), 1))
        report(base_correct=True)


def _run_cases(job: Job, sample: Sample) -> None:
    sample.allow(job["seconds"])
    sample.ask("load", job["program"], [])
    function = job["function"] and sample.ask("evaluate", job["function"])
    for name, case in _cases(job):
        sample.allow(job["seconds"])
        if job["function"]:
            arguments = [json.loads(line) for line in case["input"].split("\n") if line.strip()]
            given, expected = sample.ask("apply", function, sample.codec.encode(arguments)), json.loads(case["output"])
            is_right = (list(given) if isinstance(given, tuple) else given) == expected
        else:
            status, output, error = sample.ask("run", case["input"], job["seconds"])
            if error:
                raise sample_error(*sample.codec.decode(error))
            if status < 0:
                report(status=status)
                conclude("ended")
            given, expected = output.decode(errors="replace"), case["output"]
            is_right = same_output(given, expected)
        if not is_right:
            conclude("mismatch", f"{name} gave {_shown(given)}, not {_shown(expected)}")


def _plain_codec() -> Codec:
    """Of a result that is no data, such as a pattern's match, only its being there counts."""
    return Codec(lambda _: 0, lambda _: NotImplemented)


def _write_expected(job: Job, output: int) -> None:
    """Runs the reference solution, and writes each input and its result."""
    names: dict[str, Any] = {}
    exec(job["reference"], names)
    codec = _plain_codec()
    with open(output, "wb") as file:
        for inputs in job["inputs"]:
            file.write(framed(codec.encode(len(inputs))))
            for arguments in map(codec.encode, inputs):
                expected = codec.encode(names[job["entry"]](*codec.decode(arguments)))
                file.write(framed(codec.encode((arguments, expected))))


def _batches(codec: Codec, read: Callable[[int], bytes]) -> Iterator[list[tuple[bytes, bytes]]]:
    """Reads one set of inputs from what `_write_expected` wrote, about a mebibyte at a time."""
    batch, size = [], 0
    for left in reversed(range(codec.decode(next_frame(read)))):
        batch.append(codec.decode(frame := next_frame(read)))
        if (size := size + len(frame)) > _BATCH_BYTES or not left:
            yield batch
            batch, size = [], 0


def _run_against_reference(job: Job, sample: Sample, read: Callable[[int], bytes]) -> None:
    codec = _plain_codec()
    sample.allow(job["seconds"])
    sample.ask("load", job["program"], [])
    function = sample.ask("evaluate", job["entry"])
    for kind in ("base", "plus"):
        is_right = ReferenceComparison(job["entry"], job["comparison"], job["atol"])
        number = 0
        for batch in _batches(codec, read):
            results = sample.apply_each(function, [arguments for arguments, _ in batch], job["seconds"])
            for given, (arguments, encoded) in zip(results, batch, strict=True):
                number, expected = number + 1, codec.decode(encoded)
                if not is_right(given, expected, partial(codec.decode, arguments)):
                    call = f"{kind} input {number}, {_shown(tuple(codec.decode(arguments)))}"
                    conclude("mismatch", f"{call}, gave {_shown(given)}, not {_shown(expected)}")
        report(base_correct=True)


def main(expected: int, *channels: int) -> None:
    """Runs the job on standard input. `expected` is the file of the reference's results, if the job has one."""
    job = pickle.load(sys.stdin.buffer)  # from the grader, never from a data set
    deepen_stack()
    set_limits(_MEMORY_BYTES, file_bytes=_MEMORY_BYTES)
    allow_cpu_time(job["own_seconds"])
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115 - a test may print what the sample gave it
    try:
        if job["kind"] == "reference":
            _write_expected(job, expected)
        elif job["kind"] == "differential":
            _run_against_reference(job, Sample(*channels), os.fdopen(expected, "rb").read)
        else:
            (_run_cases if job["kind"] == "cases" else _run_assertions)(job, Sample(*channels))
    except BaseException as error:
        if found := raised_by_sample(error):
            conclude("crash", *found)
        conclude("error", f"the problem's own tests failed ({type(error).__name__}: {error})")
    conclude("match")
