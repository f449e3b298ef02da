"""A command that fails marks its output, and no command of ours takes that for a whole input."""

import random
import signal
import subprocess

import pytest

from tests.support.helpers import PPRMCTL, as_lines, run, start

SOLUTIONS = [{"id": n, "problem": f"{n}+1", "answer": "3", "steps": [f"{n}+1={n + 1}"], "label": -1} for n in range(30)]
STREAMING = [("data",), ("grade",), ("verify",), ("verify", "--grouped"), ("build-graph", "--method", "chain")]
LAST = [("grade",), ("verify",), ("data", "--on-error", "skip"), ("stats",), ("eval", "accuracy"), ("report",)]


@pytest.mark.parametrize("seed", range(len(LAST)))
def test_an_error_at_any_record_of_a_pipe_leaves_the_finished_file_as_it_was(tmp_path, seed):
    draw, lines = random.Random(seed), as_lines(SOLUTIONS).splitlines(keepends=True)
    lines.insert(draw.choice([0, len(lines), draw.randrange(len(lines))]), draw.choice(["{\n", '{"steps": 1}\n']))
    stream = "".join(lines)
    for command in draw.sample(STREAMING, draw.randint(1, 2)):
        stream = run(*command, feed=stream, status=1).stdout
    (finished := tmp_path / "finished").write_text("as it was\n")
    assert "failed here" in run(*LAST[seed], "-o", finished, feed=stream, status=1).stderr
    assert finished.read_text() == "as it was\n"


@pytest.mark.parametrize("mistake", [("grade", "--no-such-flag"), ("grad",), ("grade", "--limit", "-1")])
def test_a_mistyped_command_breaks_the_stream_with_a_line_of_json(mistake):
    outcome = run(*mistake, status=2)
    assert list(*outcome.records) == ["pprmctl_failed"]
    assert "failed here" in run("verify", feed=outcome.stdout, status=1).stderr


def test_a_command_that_is_told_to_stop_breaks_the_stream():
    with start("data") as process:
        process.stdin.write(as_lines(SOLUTIONS[:1]).encode())
        process.stdin.flush()
        first = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        stream = (first + process.stdout.read()).decode()
    assert "<stdin>:2: the command that wrote this input failed" in run("data", feed=stream, status=1).stderr


def test_a_record_that_was_cut_short_does_not_hide_the_mark():
    stream = as_lines(SOLUTIONS)[:-9] + run("data", "missing.jsonl", status=1).stdout
    assert "failed here" in run("data", "--on-error", "skip", feed=stream, status=1).stderr


def test_no_mark_goes_beside_a_named_output_or_into_a_file_that_the_command_did_not_add_to(tmp_path):
    assert run("grade", "-o", tmp_path / "out", feed="{\n", status=1).stdout == ""
    (earlier := tmp_path / "earlier.jsonl").write_text(as_lines(SOLUTIONS))
    with earlier.open("ab") as appended:
        assert subprocess.run([*PPRMCTL, "data", earlier], stdout=appended, check=False).returncode == 2
    assert earlier.read_text() == as_lines(SOLUTIONS)
