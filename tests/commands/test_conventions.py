"""What every command promises, shown on the quickest of them."""

import gzip
import json
import select
import signal
import subprocess
import sys

import pytest

from tests.support.helpers import as_lines, count_lines, read_jsonl, run, start_afresh, wait_until, write_jsonl

SOLUTIONS = [{"id": f"s{index}", "problem": "p", "answer": "3", "steps": [f"It is {index}."]} for index in range(6)]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["rollout", "--help"], ["grade"], ["select-pairs"], ["show"], ["eval", "bon"]]
)
def test_commands_without_a_model_import_no_heavy_library(arguments):
    feed = as_lines({**solution, "step_scores": [0.5]} for solution in SOLUTIONS)
    command = [sys.executable, "-X", "importtime", "-m", "pprmctl", *arguments]
    log = subprocess.run(command, input=feed, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pprmctl.cli.main" in imported
    assert not imported & {"torch", "transformers", "vllm", "sympy"}


def test_what_a_library_prints_stays_off_standard_output():
    noisy = """if True:
        import os, sys
        from pprmctl.cli.main import main
        from pprmctl.tasks import grades
        grades.count = lambda *_: (print("noise"), os.write(1, b"native"))
        sys.argv[1:] = ["grade"]
        main()
    """
    done = subprocess.run([sys.executable, "-c", noisy], input=as_lines(SOLUTIONS), capture_output=True, text=True)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [s["id"] for s in SOLUTIONS]
    assert "noise" in done.stderr and "native" in done.stderr


def test_a_record_comes_out_while_input_is_still_open_and_ctrl_c_exits_130():
    with start_afresh("grade") as process:
        process.stdin.write(as_lines(SOLUTIONS[:1]).encode())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 120)[0]
        assert json.loads(process.stdout.readline())["id"] == "s0"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()


@pytest.mark.parametrize("command", ["grade", "show"])
def test_a_closed_pipe_is_no_error(tmp_path, command):
    with start_afresh(command, write_jsonl(tmp_path / "in.jsonl", SOLUTIONS * 3000)) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (0, b"")


def test_summary_quiet_limit_and_empty_input():
    assert "6 read, 6 written, 5 wrong, 1 correct" in run("grade", feed=SOLUTIONS).stderr
    quiet = run("grade", "--quiet", "--limit", 2, feed=SOLUTIONS)
    assert (len(quiet.records), quiet.stderr) == (2, "")
    assert run("grade").stdout == run("select-pairs").stdout == ""


def test_an_error_is_one_message_and_the_records_before_it_are_written(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [*SOLUTIONS[:2], {"problem": "\x1b[31m", "x\x1b[2J": 1}])
    failed = run("grade", path, status=1)
    assert failed.records[2:] == [{"pprmctl_failed": "grade"}]
    assert failed.stderr.count("\n") == 1
    assert f"{path}:3: field `steps` is missing" in failed.stderr and "`response`" in failed.stderr
    assert "\x1b" not in failed.stderr
    assert "Traceback" in run("grade", path, "--debug", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["grade", "absent.jsonl"], 1, "absent.jsonl: no such file"),
        (["grade", "--limit", "-1"], 2, "--limit must be at least 0"),
        (["grade", "--grade-timeout", "nan"], 2, "must be a finite number"),
        (["grade", "--rejects", "r"], 2, "--on-error skip"),
        (["grade", "--no-such-flag"], 2, "No such option"),
        (["score", "-m", "x", "--as", "steps"], 2, "would overwrite"),
        (["sample"], 2, "--model"),
    ],
)
def test_mistakes_on_the_command_line(arguments, status, message):
    assert message in run(*arguments, status=status).stderr


def test_skipping_counts_and_keeps_bad_rows(tmp_path):
    feed = as_lines(SOLUTIONS[:1]) + 'oops\n{"problem": "p"}\n' + as_lines(SOLUTIONS[1:2])
    outcome = run("grade", "--on-error", "skip", "--rejects", tmp_path / "bad", feed=feed)
    assert [record["id"] for record in outcome.records] == ["s0", "s1"]
    assert "2 skipped as bad" in outcome.stderr
    broken, incomplete = read_jsonl(tmp_path / "bad")
    assert (broken["row"], incomplete["problem"]) == ("oops", "p")
    assert incomplete["reject_reason"].startswith("<stdin>:3: field `steps`")


def test_an_input_is_never_overwritten(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", SOLUTIONS)
    for flags in (["-o", path], ["--on-error", "skip", "--rejects", path]):
        assert "both input and output" in run("grade", path, *flags, status=2).stderr
    assert read_jsonl(path) == SOLUTIONS


def test_a_full_disk_is_reported():
    assert "No space left" in run("grade", "-o", "/dev/full", feed=SOLUTIONS, status=1).stderr


def test_output_named_gz_is_compressed(tmp_path):
    run("grade", "-o", tmp_path / "new" / "out.jsonl.gz", feed=SOLUTIONS)
    assert (
        gzip.decompress((tmp_path / "new" / "out.jsonl.gz").read_bytes()).decode()
        == run("grade", feed=SOLUTIONS).stdout
    )


def test_a_killed_run_resumes_only_as_the_same_run(tmp_path):
    output, partial, log = (tmp_path / f"out{suffix}" for suffix in ("", ".partial", ".partial.log"))
    with start_afresh("grade", "-o", output) as process:
        process.stdin.write(as_lines(SOLUTIONS[:3]).encode())
        process.stdin.flush()
        wait_until(lambda: count_lines(log) == 4)
        assert "another run is writing" in run("grade", "-o", output, feed=SOLUTIONS, status=1).stderr
        process.kill()
    before = partial.read_bytes()
    assert not output.exists()
    assert "input differed at <stdin>:1" in run("grade", "-o", output, feed=SOLUTIONS[::-1], status=1).stderr
    assert "input was longer" in run("grade", "-o", output, feed=SOLUTIONS[:2], status=1).stderr
    assert "command was 'grade'" in run("select-pairs", "-o", output, status=1).stderr
    assert partial.read_bytes() == before
    assert "3 done before resuming" in run("grade", "-o", output, feed=SOLUTIONS).stderr
    assert output.read_text() == run("grade", feed=SOLUTIONS).stdout
    assert list(tmp_path.iterdir()) == [output]


def test_restart_discards_an_unfinished_run(tmp_path):
    run("grade", "-o", tmp_path / "out", feed=[SOLUTIONS[0], {}], status=1)
    run("grade", "-o", tmp_path / "out", "--restart", feed=SOLUTIONS[1:3])
    assert [record["id"] for record in read_jsonl(tmp_path / "out")] == ["s1", "s2"]
