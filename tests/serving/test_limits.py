"""`serve` refuses quickly what is beyond its limits, outlasts any client, and always stops."""

import asyncio
import contextlib
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import pprmctl
from pprmctl.errors import UsageError
from pprmctl.serving import listening
from pprmctl.serving.rating_queue import RatingQueue
from pprmctl.serving.settings import ServerSettings
from tests.support.forking import Fork, run_program
from tests.support.helpers import served, wait_until

MOODY = """
import pathlib, sys, time
import pprmctl

class Moody(pprmctl.Rater):
    def rate(self, solutions):
        folder, problems = pathlib.Path(__file__).parent, [s["problem"] for s in solutions]
        with (folder / "rated").open("a") as file:
            print(*problems, file=file)
        while "wait" in problems and not (folder / "go").exists():
            time.sleep(0.01)
        if "exit" in problems:
            sys.exit()
        return [pprmctl.Rating([1 / (s["problem"] != "crash")] * len(s["steps"])) for s in solutions]
"""
HEAD = b"POST /score HTTP/1.1\r\nHost: here\r\nContent-Length: %d\r\n\r\n"


def solution(problem="fine", **fields):
    return {"problem": problem, **(fields or {"steps": ["a"]})}


def post(server, *records):
    return httpx.post(f"{server.url}/score", json={"records": records}, timeout=300)


def whole_request(record):
    body = json.dumps({"records": [record]}).encode()
    return HEAD % len(body) + body


def connected(server, sent):
    client = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=300)
    client.sendall(sent)
    return client


def queued(server):
    return httpx.get(f"{server.url}/health", timeout=300).json()["queued"]


@pytest.fixture
def moody(tmp_path):
    (tmp_path / "moody.py").write_text(MOODY)
    return f"{tmp_path}/moody.py:Moody"


def test_what_is_beyond_a_limit_never_reaches_the_rater(moody, tmp_path):
    cases = [
        (solution(steps=["1" * 12_000_000]), "`records`[0] has 12,000,004 characters"),
        (solution(responses=["a"] * 100_000), "field `responses` holds 100,000 solutions"),
        (solution(completions=json.dumps(["a"] * 100_000)), "field `completions` holds 100,000 solutions"),
        (solution(responses=["a"] * 1000, note="x" * 300_000), "as a record for each solution"),
    ]
    with served("-m", moody) as server:
        for record, said in cases:
            reply = post(server, record)
            assert (reply.status_code, said in reply.json()["detail"]) == (413, True)
        query = {"query": ["p" + "1" * 2_000_000], "prompts": ["p"]}
        assert httpx.post(f"{server.url}/get_reward", json=query, timeout=300).json()["extra_logs"]["unscored"] == [1]
        with connected(server, HEAD % 2**40) as client:  # no body is waited for
            assert client.recv(12) == b"HTTP/1.1 413"
    assert not (tmp_path / "rated").exists()


def test_a_rater_s_crash_or_a_vanished_client_costs_one_line_and_no_other_request(moody, tmp_path):
    with served("-m", moody) as server, ThreadPoolExecutor(4) as callers:
        sent = [callers.submit(post, server, solution("wait"))]
        wait_until((tmp_path / "rated").exists)
        with connected(server, HEAD % 99 + b"{"), connected(server, whole_request(solution("vanished"))):
            sent += [callers.submit(post, server, solution(problem)) for problem in ("crash", "exit", "fine")]
            wait_until(lambda: queued(server) == 5)
        wait_until(lambda: queued(server) == 4)
        (tmp_path / "go").touch()
        assert [each.result().status_code for each in sent] == [200, 500, 500, 200]
        server.send_signal(signal.SIGTERM)
        assert server.wait(300) == 0
        *lines, _summary = server.stderr.read().decode().splitlines()
    assert len(lines) == 4 and sum("went away" in line for line in lines) == 2
    assert "vanished" not in (tmp_path / "rated").read_text()


def _run_impatiently(*launch):
    from pprmctl.cli import session

    listening._SENDING_SECONDS, listening._FINISHING_SECONDS, listening._PARTING_SECONDS = 1.5, 0.5, 0.1
    session._GRACE_SECONDS = 0.2
    run_program(*launch)


@contextlib.contextmanager
def impatient(rater):
    with Fork(["serve", "--port", "0", "-m", rater], dict(os.environ), None, _run_impatiently) as server:
        try:
            server.url = server.stderr.readline().decode().partition(" at ")[2].partition(";")[0]
            yield server
        finally:
            server.kill()


def test_a_client_that_stalls_is_dropped_and_sigterm_ends_a_rater_that_hangs(moody, tmp_path):
    with impatient(moody) as server, connected(server, whole_request(solution("wait"))) as patient:
        wait_until((tmp_path / "rated").exists)
        for client in [connected(server, sent) for sent in (b"", b"POST /sco", HEAD % 99 + b"{")]:
            with client, contextlib.suppress(ConnectionResetError):
                assert client.recv(1) == b""
        server.send_signal(signal.SIGTERM)
        assert patient.recv(12) == b"HTTP/1.1 503"
        assert server.wait(300) == 128 + signal.SIGTERM
        assert b"Traceback" not in server.stderr.read()


def test_sigterm_waits_for_no_client_to_send_or_to_read(moody):
    unread = whole_request(solution(steps=["a"], note="x" * 20_000_000))
    with served("-m", moody) as server, connected(server, HEAD % 99 + b"{"), connected(server, unread) as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        server.send_signal(signal.SIGTERM)
        assert server.wait(300) == 0
        assert b"graceful" not in server.stderr.read()


def test_a_large_request_goes_in_portions_and_takes_turns_with_a_small_one():
    batches = []

    class Noting(pprmctl.Rater):
        def rate(self, solutions):
            batches.append("".join(each["problem"] for each in solutions))
            return [pprmctl.Rating([int(each["problem"]) / 10]) for each in solutions]

    async def both():
        queue, large = RatingQueue(Noting()), [solution(str(n), steps=["x" * 400_000]) for n in range(5)]
        return await asyncio.gather(queue.rate_independently(large), queue.rate_independently([solution("9")]))

    assert [[rating.values[0] for rating in own] for own in asyncio.run(both())] == [[0, 0.1, 0.2, 0.3, 0.4], [0.9]]
    assert batches == ["019", "23", "4"]


def test_other_machines_are_let_in_only_with_a_key_or_by_name(monkeypatch):
    def not_bound(host, port):
        raise InterruptedError(host)

    monkeypatch.setattr(listening, "bound_socket", not_bound)
    monkeypatch.delenv("PPRMCTL_API_KEY", raising=False)
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(UsageError, match="set PPRMCTL_API_KEY, or add `open_access=True`"):
            pprmctl.serve(model="verify", host=host)
    for allowed in ({"open_access": True}, {"api_key": "a-key"}):
        with pytest.raises(InterruptedError):
            pprmctl.serve(model="verify", host="0.0.0.0", **allowed)
    with pytest.raises(UsageError, match="contradicts"):
        pprmctl.serve(model="verify", host="0.0.0.0", open_access=True, api_key="a-key")
    assert all(ServerSettings(host).is_local for host in ("127.0.0.2", "::1", "localhost"))
