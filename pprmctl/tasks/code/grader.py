"""Grades code by its tests. The sample and the tests run in separate sandboxes, joined only by a pair of pipes.

So nothing that a sample prints, patches or exits with can pass for a verdict, and it cannot read what is expected.
"""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

import pprmctl
from pprmctl.errors import RecordError, first_line
from pprmctl.files.atomic import whole_file
from pprmctl.files.catalogue import import_evalplus
from pprmctl.files.large_tests import cache_folder
from pprmctl.hashing import digest
from pprmctl.isolation.sandbox import BARE_PYTHON, OUT_OF_TIME, Room, Sandbox, libraries
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.records.fields import Record
from pprmctl.tasks.code.suites import Job, is_mbpp_plus, job_of, program_of, reference_job
from pprmctl.tasks.executed import ExecutingGrader, RunOutcome
from pprmctl.tasks.listings import Listing

_PACKAGE = Path(pprmctl.__file__).resolve().parent
_START = "import sys; sys.path += {path!r}; from pprmctl.tasks.code.{module} import main; main(*map(int, sys.argv[1:]))"
# The tests' process keeps the sample to its time. This only catches tests that never end by themselves.
_LONGEST_SECONDS = 3600
# A jail's exit status follows the closing of its pipes by a moment.
_SECONDS_TO_EXIT = 5
_MEMORY_GIB = 4
# What we take a fast core to need for the loop in `slowness`.
_LOOP_SECONDS = 0.003


@cache
def slowness() -> float:
    """Returns the factor, from 1 to 4, by which this Python is slower than those that the time limits were made for."""
    loop = timeit.Timer("for i in range(100_000): total += i % 7", "total = 0", timer=time.thread_time)
    return min(max(min(loop.repeat(5, 1)) / _LOOP_SECONDS, 1.0), 4.0)


class _BrokenReferenceError(Exception):
    pass


class CodeGrader(ExecutingGrader):
    """Runs each solution against its problem's tests."""

    def _python(self, module: str, files: list[int], **streams: Any) -> Any:
        assert self.sandbox is not None
        source = _START.format(path=[str(_PACKAGE.parent), *libraries()], module=module)
        command = [*BARE_PYTHON, "-c", source, *map(str, files)]
        return self.sandbox.started(command, pass_fds=files, **streams)

    def _reports(self, job: Job, files: list[int], started: Callable[[], object] = lambda: None) -> Record:
        """Runs the tests' process, and returns all that it reported."""
        assert self.sandbox is not None
        with tempfile.TemporaryFile() as given:
            pickle.dump(job, given)
            given.seek(0)
            streams = {"stdin": given, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with self._python("tester_process", files, **streams) as tester:
                started()
                output, _ = self.sandbox.output_of(tester, _LONGEST_SECONDS)
        lines = output.decode(errors="replace").splitlines()
        reports = [json.loads(line) for line in lines if line.startswith('{"')]
        silent = {"verdict": "error", "reason": f"the tests ended without a verdict ({''.join(lines[-1:])})"}
        return silent | {name: value for report in reports for name, value in report.items()}

    def _expected(self, record: Record) -> Path:
        """The file with the reference solution's results, which is kept for later runs."""
        names = ("task_id", "prompt", "canonical_solution", "entry_point", "base_input", "plus_input")
        path = cache_folder("expected") / digest(sys.version, pprmctl.__version__, *map(record.get, names))
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with whole_file(path) as file:
                    if (found := self._reports(reference_job(record), [file.fileno()]))["verdict"] != "match":
                        raise _BrokenReferenceError(found["reason"])
        return path

    def _tested(self, job: Job, expected: Path) -> Record:
        with contextlib.ExitStack() as running, contextlib.ExitStack() as own_ends:
            (requests, to_sample), (replies, from_sample) = os.pipe(), os.pipe()
            for end in (requests, to_sample, replies, from_sample):
                own_ends.callback(os.close, end)
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            sample = running.enter_context(self._python("sample_process", [requests, from_sample], **quiet))
            results = running.enter_context(expected.open("rb"))
            found = self._reports(job, [results.fileno(), replies, to_sample], own_ends.close)
            if found["verdict"] == "ended" and "status" not in found:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    found["status"] = sample.wait(_SECONDS_TO_EXIT)
        return found

    def _outcome(self, record: Record, program: Job) -> RunOutcome:
        try:
            job = job_of(record, program)
            job["seconds"] = self.settings.test_timeout or job["seconds"] * slowness()
            found = self._tested(job, self._expected(record) if job["kind"] == "differential" else Path(os.devnull))
        except (RecordError, _BrokenReferenceError, KeyError, TypeError, ValueError) as error:
            found = {"verdict": "error", "reason": f"the problem's tests cannot be used ({first_line(error)})"}
        verdict, reason, line = found["verdict"], found.get("reason"), found.get("line")
        if verdict == "error":
            return RunOutcome("error", reason)
        if verdict == "timeout" or found.get("status") in OUT_OF_TIME:
            verdict, reason = "timeout", "it ran past the time limit"
        elif verdict == "ended":
            verdict, reason = "crash", f"it exited with status {found.get('status')} before its tests had ended"
        details = {} if job["kind"] == "assertions" else {"base_correct": "base_correct" in found}
        place = f", at line {line - program['given_lines']}" if line and line > program["given_lines"] else ""
        return RunOutcome(verdict, reason and reason + place, details=details)

    def job(self, solution: Record, listing: Listing) -> Callable[[], RunOutcome]:
        if self.sandbox is None:
            self.sandbox = Sandbox(SandboxSettings(self.settings.sandbox), Room((_PACKAGE,), scratch_bytes=2**29))
        if is_mbpp_plus(solution):
            import_evalplus("data.mbpp")
        memory_bytes = int((self.settings.test_memory or _MEMORY_GIB) * 2**30)
        return partial(self._outcome, solution, program_of(solution, listing, memory_bytes))

    def unanswered(self, solution: Record) -> RunOutcome:
        has_two_sets = solution.get("base_input") or solution.get("public_test_cases")
        return RunOutcome("no_answer", details={"base_correct": False} if has_two_sets else {})
