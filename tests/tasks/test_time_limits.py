"""Only a fixed limit decides a grade: never the machine's load, nor a kill from outside."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import pprmctl
from pprmctl.isolation.watch import TimeLimitError, Watch
from pprmctl.tasks.code import grader as code_grader
from tests.support.helpers import count_lines, read_jsonl, run, start, wait_until, write_jsonl

PROBLEM = {"problem": "Return 1.", "task": "code", "test": "assert f() == 1"}
SPINS = (
    "import time\ndef f():\n    end = time.process_time() + {}\n    while time.process_time() < end: pass\n    return 1"
)
HUGE = r"9^{9^{9^9}}"


@contextlib.contextmanager
def running(code):
    with subprocess.Popen([sys.executable, "-Sc", code]) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def on_one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def test_right_programs_pass_with_16_workers_on_one_core(isolated):
    samples = [{**PROBLEM, "response": f"{SPINS.format(0.15)}  # {number}"} for number in range(16)]
    with on_one_core():
        found = list(pprmctl.grade(samples, grade_workers=16, test_timeout=0.2))
    assert [each["grade"] for each in found] == ["match"] * 16


@pytest.mark.slow
def test_the_default_limit_leaves_room_for_a_program_of_four_seconds(isolated):
    [found] = pprmctl.grade([{**PROBLEM, "task_id": "HumanEval/0", "response": SPINS.format(4)}])
    assert found["grade"] == "match"


def test_a_watch_counts_the_time_of_descendants():
    with running("import os\nif os.fork(): os.wait()\nelse:\n    while os.getppid() > 1: pass") as process:
        watch = Watch(process, 0.1, times_itself=False)
        with pytest.raises(TimeLimitError, match=r"0\.1 CPU seconds"):
            while not watch.has_ended():
                pass
        for child in psutil.Process(process.pid).children():
            child.kill()


def test_a_program_that_only_dozes_is_ended_and_so_are_tests_that_a_result_keeps_busy(isolated, monkeypatch):
    monkeypatch.setattr(code_grader, "_TESTS_SECONDS", 0.3)
    dozes = {**PROBLEM, "response": "import time\ndef f():\n    while True: time.sleep(0.1)"}
    circle = {**PROBLEM, "response": "def f():\n    x = []\n    x.append(x)\n    return x"}
    circle["test"] = "x = f()\nwhile x: x = x[0]"
    assert [(each["correct"], each["grade_reason"]) for each in pprmctl.grade([dozes, circle], test_timeout=0.1)] == [
        (False, "it slept or was blocked past the time limit of 1.6 seconds"),
        (False, "checking its results ran past the time limit of 0.3 CPU seconds"),
    ]


def test_a_sample_that_is_killed_from_outside_runs_again(tmp_path):
    mark = str(tmp_path / "killed")
    code = f"import os\ndef f():\n    if not os.path.exists({mark!r}):\n        os.mkdir({mark!r})\n"
    code += "        os.kill(os.getpid(), 9)\n    return 1"
    always = "import os\ndef f(): os.kill(os.getpid(), 9)"
    found = pprmctl.grade([{**PROBLEM, "response": each} for each in (code, always)], sandbox="none")
    assert [each["grade"] for each in found] == ["match", "crash"]


def test_a_kill_loses_no_sample_that_was_graded(isolated, tmp_path):
    codes = ["def f(): return 1", "def f(): return 2", "import time\ndef f(): time.sleep(999)"]
    samples = write_jsonl(tmp_path / "samples.jsonl", [{**PROBLEM, "response": code} for code in codes])
    with start("grade", samples, "--test-timeout", 999, "-o", tmp_path / "out.jsonl") as process:
        try:
            wait_until(lambda: count_lines(tmp_path / "out.jsonl.partial") == 2, 120)
        finally:
            process.send_signal(signal.SIGKILL)
    assert {each["grade"] for each in read_jsonl(tmp_path / "out.jsonl.partial")} == {"match", "mismatch"}


def test_an_answer_that_spends_the_limit_is_wrong_unless_the_gold_answer_is_at_fault():
    pairs = [("5", "5"), ("5", HUGE), ("5", "(" * 3000 + "x" + ")" * 3000), (HUGE, "5")]
    rows = [{"problem": "p", "answer": gold, "response": rf"\boxed{{{answer}}}"} for gold, answer in pairs]
    graded = run("grade", "--grade-timeout", 0.3, feed=[{**row, "grade_reason": "old"} for row in rows]).records
    assert [each["correct"] for each in graded] == [True, False, False, None]
    assert graded[1]["grade_reason"].endswith("ran past the time limit of 0.3 CPU seconds")
    assert "grade_reason" not in graded[0]


def test_a_time_out_that_was_stored_as_null_stays_in_the_denominator():
    rows = [{"problem": "p", "answer": "5", "response": rf"\boxed{{{answer}}}"} for answer in ("5", HUGE)]
    rows[1] |= {"grade": "timeout", "correct": None}
    result = pprmctl.eval_accuracy(rows, grade_timeout=0.3)
    assert (result["accuracy"], result["ungraded"]) == (0.5, 0)
