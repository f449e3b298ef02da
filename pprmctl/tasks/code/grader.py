"""Grades code by its tests. The sample and the tests run in separate sandboxes, joined only by a pair of pipes.

So nothing that a sample prints, patches or exits with can pass for a verdict, and it cannot read what is expected.
"""

import contextlib
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

import pprmctl
from pprmctl.errors import RecordError, first_line
from pprmctl.files.atomic import whole_file
from pprmctl.files.catalogue import import_evalplus
from pprmctl.files.large_tests import cache_folder
from pprmctl.hashing import digest
from pprmctl.isolation.sandbox import BARE_PYTHON, Room, Sandbox, libraries
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.isolation.watch import ATTEMPTS, KILLED, OUT_OF_TIME, TimeLimitError, Watch, past_cpu_limit
from pprmctl.records.fields import Record
from pprmctl.tasks.code.suites import Job, is_mbpp_plus, job_of, program_of, reference_job
from pprmctl.tasks.executed import ExecutingGrader, RunOutcome
from pprmctl.tasks.listings import Listing

_PACKAGE = Path(pprmctl.__file__).resolve().parent
_START = "import sys; sys.path += {path!r}; from pprmctl.tasks.code.{module} import main; main(*map(int, sys.argv[1:]))"
# CPU time for the tests' own work, which is endless if a result is, as a circular list may be.
_TESTS_SECONDS = 900
# For all the inputs of a problem that has a limit for each.
_TOTAL_SECONDS = 600
_MEMORY_GIB = 4
# Of the files that keep a reference solution's results.
_EXPECTED_VERSION = 2


class _BrokenReferenceError(Exception):
    pass


def _reported(output: bytearray) -> Record:
    reports = [json.loads(line) for line in output.split(b"\n")[:-1] if line.startswith(b'{"')]
    return {name: value for report in reports for name, value in report.items()}


def _without_a_verdict(status: int, output: bytearray) -> Record:
    if status in OUT_OF_TIME:
        return {"verdict": "timeout", "reason": f"checking its results {past_cpu_limit(_TESTS_SECONDS)}"}
    last = output.decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
    return {"verdict": "error", "reason": f"the tests ended without a verdict ({last})", "status": status}


def _never_started(found: Record) -> bool:
    return found["verdict"] == "ended" and "started" not in found


def _until_not_killed(attempt: Callable[[], Record]) -> Record:
    """Runs tests again if one of their processes was killed from outside, or could not start."""
    for _ in range(ATTEMPTS):
        if (found := attempt()).get("status") not in KILLED and not _never_started(found):
            break
    return found


class CodeGrader(ExecutingGrader):
    """Runs each solution against its problem's tests."""

    def _python(self, module: str, files: list[int], **streams: Any) -> Any:
        assert self.sandbox is not None
        source = _START.format(path=[str(_PACKAGE.parent), *libraries()], module=module)
        command = [*BARE_PYTHON, "-c", source, *map(str, files)]
        return self.sandbox.started(command, pass_fds=files, **streams)

    def _reports(
        self,
        job: Job,
        files: list[int],
        sample: "subprocess.Popen[bytes] | None" = None,
        started: Callable[[], object] = lambda: None,
    ) -> Record:
        """Runs the tests' process, and returns all that it reported. `status` is that of a process that ended early."""
        assert self.sandbox is not None
        output, ending = bytearray(), {}
        with tempfile.TemporaryFile() as given:
            pickle.dump(job | {"own_seconds": _TESTS_SECONDS}, given)
            given.seek(0)
            streams = {"stdin": given, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with self._python("tester_process", files, **streams) as tester:
                started()
                watch = Watch(sample, job["seconds"], partner=tester) if sample else Watch(tester, _TESTS_SECONDS)
                try:
                    for chunk in self.sandbox.chunks_of(tester, watch):
                        output += chunk
                        watch.restart()
                    if "verdict" not in (found := _reported(output)):
                        ending = _without_a_verdict(tester.wait(), output)
                    elif sample and found["verdict"] == "ended" and "status" not in found:
                        self.sandbox.wait(watch)
                        ending = {"status": sample.returncode}
                except TimeLimitError as error:
                    ending = {"verdict": "timeout", "reason": f"it {error}"}
        return _reported(output) | ending

    def _write_expected(self, record: Record, file: IO[bytes]) -> Record:
        file.seek(0)
        file.truncate()
        return self._reports(reference_job(record), [file.fileno()])

    def _expected(self, record: Record) -> Path:
        """The file with the reference solution's results, which is kept for later runs."""
        names = ("task_id", "prompt", "canonical_solution", "entry_point", "base_input", "plus_input")
        versions = (sys.version, pprmctl.__version__, _EXPECTED_VERSION)
        path = cache_folder("expected") / digest(*versions, *map(record.get, names))
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with whole_file(path) as file:
                    if (found := _until_not_killed(partial(self._write_expected, record, file)))["verdict"] != "match":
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
            return self._reports(job, [results.fileno(), replies, to_sample], sample, own_ends.close)

    def _outcome(self, record: Record, program: Job) -> RunOutcome:
        try:
            job = job_of(record, program)
            job["seconds"] = self.settings.test_timeout or job["seconds"]
            program["total_seconds"] = max(_TOTAL_SECONDS, math.ceil(2 * job["seconds"]))
            expected = self._expected(record) if job["kind"] == "differential" else Path(os.devnull)
            found = _until_not_killed(partial(self._tested, job, expected))
        except (RecordError, _BrokenReferenceError, KeyError, TypeError, ValueError) as error:
            found = {"verdict": "error", "reason": f"the problem's tests cannot be used ({first_line(error)})"}
        verdict, reason, line = found["verdict"], found.get("reason"), found.get("line")
        if verdict == "error":
            return RunOutcome("error", reason)
        if _never_started(found):
            return RunOutcome("error", f"its sandbox did not start (status {found['status']})")
        if found.get("status") in OUT_OF_TIME:
            is_total = abs(found["status"]) % 128 == signal.SIGXCPU
            limit = program["total_seconds"] if is_total else job["seconds"]
            verdict, reason = "timeout", f"it {past_cpu_limit(limit)}"
        elif verdict == "ended":
            verdict, reason = "crash", f"it exited with status {found['status']} before its tests had ended"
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
