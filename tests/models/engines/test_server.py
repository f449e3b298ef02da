"""The server engine against a scripted server on loopback, for the failures that a real one will not make to order."""

import socket
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.models.engines import connection
from pprmctl.models.engines.server_engine import CompletionEngine
from pprmctl.models.generator import Completion, PromptTooLongError, Request
from pprmctl.models.prompts import Prompt
from pprmctl.models.settings import EngineSettings, ModelSettings
from tests.support.helpers import read_jsonl, run
from tests.support.policy import make_tokenizer
from tests.support.servers import completion

PROMPT, REQUEST = Prompt("1+1:", [4, 13, 4, 15]), Request((), 1, 50, 0.7, 0.9, 100)


@pytest.fixture
def connect(server, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_WAIT", 0.01)
    return lambda **options: closing(
        CompletionEngine(
            ModelSettings("served"),
            EngineSettings(**{"base_url": (server.url,), "retries": 3, **options}),
            make_tokenizer(),
        )
    )


def test_samples_are_requested_at_once_with_every_setting_stated(server, connect):
    together = threading.Barrier(4, timeout=60)
    with connect() as sampler:
        server.answer = lambda body: (together.wait(), completion(body))[1]
        samples = sampler.submit(PROMPT, replace(REQUEST, n=4)).result()
    assert samples == [Completion(rf"\boxed{{{digit}}}", 4, "stop") for digit in "0101"]
    assert sorted(body["seed"] for body in server.seen[1:]) == [100, 101, 102, 103]
    expected = {
        "path": "/v1/completions",
        "prompt": [4, 13, 4, 15],
        "max_tokens": 36,
        "temperature": 0.7,
        "top_p": 0.9,
        "top_k": -1,
    }
    assert expected.items() <= server.seen[-1].items()


def test_a_server_that_takes_only_the_standard_gets_text(server, connect):
    server.answer = lambda body: (422, {}) if {"top_k", "generation_config"} & body.keys() else completion(body)
    with connect() as sampler:
        assert sampler.submit(PROMPT, REQUEST).result()[0].tokens == 4
    assert server.seen[-1]["prompt"] == "1+1:"


def test_overload_and_dropped_connections_are_retried(server, connect):
    faults = [(429, {}), None, (503, {})]
    with connect() as sampler:
        server.answer = lambda body: faults.pop() if faults else completion(body)
        assert sampler.submit(PROMPT, REQUEST).result()[0].text == r"\boxed{0}"
    assert len(server.seen) == 1 + 4


@pytest.mark.parametrize(
    ("answer", "error", "message", "tries"),
    [
        (lambda _: (500, {"error": "boom"}), PprmctlError, "keeps answering 500.*boom", 4 + 1),
        (lambda _: time.sleep(3), PprmctlError, "no reply in 1 s; raise `timeout=`", 4),
        (lambda _: (400, {"error": {"message": "maximum context length is 5"}}), PromptTooLongError, "too long", 1),
        (lambda _: (400, {"error": {"type": "exceed_context_size_error"}}), PromptTooLongError, "too long", 11),
        (lambda _: (200, {"choices": []}), PprmctlError, "keeps sending no completion", 4 + 1),
        (lambda _: (401, {"error": "bad key sk-secret"}), PprmctlError, r"bad key \*\*\*.*OPENAI_API_KEY", 1 + 1),
    ],
)
def test_failures_are_put_in_plain_words(server, connect, monkeypatch, answer, error, message, tries):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with connect(timeout=1) as sampler:
        server.answer = answer
        with pytest.raises(error, match=message):
            sampler.submit(PROMPT, REQUEST).result()
    assert [body["key"] for body in server.seen[1:]] == ["Bearer sk-secret"] * tries


def test_a_server_that_is_down(connect):
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}/v1"
        with pytest.raises(PprmctlError, match=f"the server at http://{address} cannot be reached"):
            connect(base_url=(f"http://user:password@{address}",))


def test_a_run_whose_server_fails_resumes_without_repeating_work(tmp_path, server):
    make_tokenizer().save_pretrained(tmp_path / "tokenizer")
    problems = [{"problem": f"{index}+1", "answer": "1"} for index in range(10)]
    command = ("sample", "-m", "served", "--tokenizer", tmp_path / "tokenizer", "--base-url", server.url)
    command += ("--retries", 0, "--batch-size", 1, "-o", tmp_path / "out")
    server.answer = lambda body: completion(body) if len(server.seen) < 7 else (503, {})
    assert "503" in run(*command, feed=problems, status=1, env={"OPENAI_API_KEY": "sk-secret"}).stderr
    assert b"sk-secret" not in (tmp_path / "out.partial.log").read_bytes() + (tmp_path / "out.partial").read_bytes()
    server.answer, server.seen = completion, []
    run(*command, feed=problems)
    assert [record["problem"] for record in read_jsonl(tmp_path / "out")] == [
        problem["problem"] for problem in problems
    ]
    assert len(server.seen) == 1 + 5
