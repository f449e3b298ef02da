"""Each way of isolating contains the usual accidents of generated code; everything here is the test's own."""

import os
import socket

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.isolation.sandbox import JAILS, Execution, Sandbox
from pprmctl.isolation.settings import SandboxSettings
from tests.support.helpers import run, sandbox_or_skip


@pytest.fixture(params=JAILS)
def sandbox(request):
    with sandbox_or_skip(request.param) as ready:
        yield ready


def test_code_runs_as_in_a_notebook_with_a_fixed_seed(sandbox):
    assert sandbox.run("print(x)\nx * 7", ["x = 6\nprint('again')"]) == Execution("ok", "6\n42")
    assert sandbox.run("assert 7 * 8 == 54, 56") == Execution("assertion", "AssertionError: 56")
    assert sandbox.run("open('own', 'w').write('abc'); import mpmath; mpmath.sqrt(4)").output == "2.0"
    draws = [sandbox.run("import random; random.random(), hash('a')", seed=seed).output for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_accidents_are_contained_and_the_next_run_works(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    (tmp_path / "private").write_text("diary")
    assert sandbox.run("while True: pass").status == "timeout"
    assert sandbox.run("x = bytearray(2**30)").status == "memory"
    flood = sandbox.run("while True: print('x' * 99)")
    assert flood.status == "flood" and len(flood.output) <= 2**16
    assert "FileNotFoundError" in sandbox.run(f"open({str(tmp_path / 'private')!r}).read()").output
    assert sandbox.run(f"open({str(tmp_path / 'new')!r}, 'w')").status == "error"
    assert [path.name for path in tmp_path.iterdir()] == ["private"]
    assert "sk-secret" not in sandbox.run("import os; dict(os.environ)").output
    assert "PermissionError" in sandbox.run("import os; os.fork()").output
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempt = sandbox.run(f"import socket; socket.create_connection({listener.getsockname()!r}, 2)")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert attempt.status == "error" and "Errno" in attempt.output
    assert sandbox.run("1 + 1") == Execution("ok", "2")


def test_no_way_of_starting_a_process_works_and_threads_do(sandbox):
    spawn = "import multiprocessing.util, sys; multiprocessing.util.spawnv_passfds(sys.executable.encode(), ['x'], ())"
    assert sandbox.run(spawn).output.startswith(("PermissionError", "BlockingIOError"))
    assert sandbox.run("import ctypes; ctypes.CDLL(None).fork()") == Execution("ok", "-1")
    if os.getuid() == 0:  # for anyone else the kernel counts threads as processes
        assert (
            sandbox.run("import threading as t; (x := t.Thread(target=print, args=[7])).start(); x.join()").output
            == "7"
        )


def test_earlier_blocks_take_none_of_a_block_s_time(isolated):
    spin = "import time\nend = time.process_time() + 0.6\nwhile time.process_time() < end: pass\n7"
    with Sandbox(SandboxSettings(code_timeout=1)) as sandbox:
        assert sandbox.run(spin, [spin]) == Execution("ok", "7")


def test_without_isolation_code_runs_only_on_request(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PprmctlError, match=r"bubblewrap: not installed.*`sandbox='none'`"):
        Sandbox(SandboxSettings())
    with Sandbox(SandboxSettings("none")) as bare:
        assert bare.run("2 ** 5").output == "32"


@pytest.mark.parametrize("tells_why_it_stopped", [True, False])
def test_sampling_runs_each_block_and_goes_on_past_a_loop(isolated, server, tiny_qwen, tells_why_it_stopped):
    turns = ["Set it.\n```python\nx = 6\nx", "Oops.\n```python\nwhile True: pass", "```python\nprint(x * 7)\n```"]

    def answer(body):
        if not isinstance(body["prompt"], str):
            return 400, {}
        done = body["prompt"].count("```output")
        text = turns[done] if done < 3 else rf"So \boxed{{{body['prompt'].split()[-2]}}}."
        reason = {"stop_reason": "\n```\n" if done < 2 else None} if tells_why_it_stopped else {}
        return 200, {"choices": [{"text": text, "finish_reason": "stop", **reason}], "usage": {"completion_tokens": 5}}

    server.answer = answer
    command = ("sample", "-m", tiny_qwen, "--base-url", server.url, "--tools", "python", "--code-timeout", 1)
    outcome = run(*command, feed=[{"problem": "Six sevens?", "answer": "42"}])
    [record] = outcome.records
    assert (record["correct"], record["tokens"], record["finish"]) == (True, 20, "stop")
    assert (
        "```output\n6\n```" in record["steps"]
        and "```output\nTimeoutError: the code ran past the time limit of 1 CPU seconds\n```" in record["steps"]
    )
    assert "2 code blocks run, 1 code blocks failed" in outcome.stderr
    assert run(*command, "--max-tool-calls", 1, feed=[{"problem": "p"}]).records[0]["finish"] == "length"
