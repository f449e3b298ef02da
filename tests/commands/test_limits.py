"""Input past a limit is refused quickly, with memory and CPU time capped; input at the limit is read."""

import gzip
import json
import resource
import subprocess
import threading
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.pipeline.grouping import by_problem
from pprmctl.records import limits
from pprmctl.records.fields import Row
from pprmctl.tasks.solutions import read_records
from tests.support.helpers import PPRMCTL, as_lines, read_jsonl, run

MEMORY_BYTES, CPU_SECONDS = 600 << 20, 20
MEGABYTE = 1 << 20
TOO_LONG = "longer than the limit of 33,554,432 characters"


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def _endless(opening, piece):
    return chain([opening], repeat(piece))


def _bomb(opening, filling):
    """Gzip members follow one another, so this unpacks for ever, at a thousand bytes for each one."""
    return _endless(gzip.compress(opening), gzip.compress(filling * MEGABYTE))


def _solution(steps, first="a"):
    return {"id": "s", "problem_id": "p", "problem": "p", "steps": [first] + ["a"] * (steps - 1), "label": -1}


def _nested(depth):
    return '{"problem": "p", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"


def _line(record):
    return as_lines([record]).encode()


REFUSALS = {
    "an endless line": ("data --on-error skip", lambda: _endless(b'{"problem": "', b"a" * MEGABYTE), TOO_LONG),
    "an endless item of an array": ("data", lambda: _endless(b'[{"problem": "', b"a" * MEGABYTE), TOO_LONG),
    "an endless row of CSV": ("data", lambda: _endless(b'problem\n"', b"a" * 9999 + b'\n","'), TOO_LONG),
    "a gzip bomb": ("data", lambda: _bomb(b"", b"\0"), TOO_LONG),
    "a gzip bomb of blank lines": ("data", lambda: _bomb(b'{"problem": "p"}', b"\n"), "limit of 100,000"),
    "endless nesting": ("data", lambda: repeat(b"[" * MEGABYTE), "nests more than 100"),
    "steps": ("verify", lambda: [_line({"problem": "p", "response": "a\n\n" * 10_001})], "10,001 steps"),
    "samples": ("data", lambda: [_line({"problem": "p", "responses": ["a"] * 100_000})], "limit is 10,000"),
    "fields that samples repeat": (
        "data",
        lambda: [_line({"problem": "a" * MEGABYTE, "responses": ["a"] * 10_000})],
        "limit is 536,870,912",
    ),
    "weights": ("combine --weights /dev/zero", list, "limit of 134,217,728 bytes"),
    "records of a problem": (
        "eval bon --grouped",
        lambda: repeat(_line({"id": 0, "problem_id": 0, "correct": True}) * 999),
        "limit of 100,000 records",
    ),
    "states": ("verify", lambda: repeat(_line(_solution(10_000))), "limit of 1,000,000 states"),
    "depths": (
        "show --tree",
        lambda: (_line(_solution(10_000, first)) for first in "abcd"),
        "the limit is 200,000,000",
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_quick_refusal_in_little_memory(name):
    words, pieces, message = REFUSALS[name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PPRMCTL, *words.split()], bufsize=0, preexec_fn=_cap, **pipes) as process:

        def feed():
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines(pieces())

        feeder = threading.Thread(target=feed)
        feeder.start()
        said = process.stderr.read().decode()
        feeder.join()
    assert (process.returncode, said.count("\n")) == (1, 1), said
    assert message in said


def test_input_at_the_limits_is_read(tmp_path):
    longest = {"problem": "a" * (limits.RECORD_CHARACTERS - len('{"problem": ""}\n'))}
    (tmp_path / "in").write_text(as_lines([longest, _solution(limits.STEPS)]) + _nested(limits.NESTING))
    long, many, deep = read_records(tmp_path / "in")
    assert (long["problem"], len(many["steps"])) == (longest["problem"], limits.STEPS)
    assert deep["x"] == json.loads(_nested(limits.NESTING))["x"]


def test_too_deep_a_record_can_be_skipped_at_any_depth(tmp_path):
    feed = "".join(map(_nested, (101, 300, 990, 1020, 5000, 100)))
    assert len(run("data", "--on-error", "skip", "--rejects", tmp_path / "bad", feed=feed).records) == 1
    assert ["nests more than 100" in row["reject_reason"] for row in read_jsonl(tmp_path / "bad")] == [True] * 5


def test_a_scattered_problem_is_measured_whole(monkeypatch):
    monkeypatch.setattr(limits, "PROBLEM_BYTES", 2500)
    rows = [Row({"id": name, "problem": "a" * 1000}, f"in:{line}") for line, name in enumerate("pqpqp", 1)]
    assert [len(group) for group in by_problem(rows[:4])] == [2, 2]
    with pytest.raises(PprmctlError, match="in:5: problem p is past the limit of 2,500 bytes"):
        by_problem(rows)


def test_a_long_row_of_parquet_is_refused(tmp_path, monkeypatch):
    import pyarrow
    import pyarrow.parquet

    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100)
    pyarrow.parquet.write_table(pyarrow.table({"problem": ["p", "a" * 100]}), tmp_path / "in")
    with pytest.raises(PprmctlError, match="in:2: a record or line is longer"):
        list(read_records(tmp_path / "in"))


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "records.md").read_text(encoding="utf-8")
    numbers = [value for name, value in vars(limits).items() if name.isupper() and isinstance(value, int)]
    assert [number for number in numbers if f"| {number:,} |" not in manual] == []
