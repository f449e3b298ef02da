"""A kill in the middle of a long tree search loses only the requests that were in flight."""

import asyncio
import threading
from concurrent.futures import Future
from dataclasses import replace

import pytest

from pprmctl.models import generator
from pprmctl.models.generator import Completion, Generator, Request
from tests.support.helpers import SMOL, count_lines, read_jsonl, run, start, wait_until, write_jsonl
from tests.support.servers import RoomyHandler, completion, serving

PROBLEM = {"problem": "What is 0 + 1?", "answer": "1", "steps": [f"Step {number}." for number in range(6)]}
FIRST_REPLIES = 12


def _finish(*command):
    """Runs the command against a new server, and returns its outcome and the bodies of its requests."""
    with serving(RoomyHandler) as server:
        return run(*command, "--base-url", f"{server.url}/v1"), server.seen


@pytest.fixture
def killed(tmp_path):
    """A run that was killed when it had the first samples of its only problem."""
    problems, output = write_jsonl(tmp_path / "in.jsonl", [PROBLEM]), tmp_path / "out.jsonl"
    command = (
        "rollout",
        "-m",
        "served",
        "--tokenizer",
        SMOL,
        "--locate",
        "every",
        "-k",
        4,
        "--keep-rollouts",
        problems,
    )
    unbroken, asked = _finish(*command)
    longest = sorted(len(body["prompt"]) for body in asked)[FIRST_REPLIES - 1]
    kept, is_killed = tmp_path / "out.jsonl.partial.samples" / "0", threading.Event()
    with serving(RoomyHandler) as server, start(*command, "-o", output, "--base-url", f"{server.url}/v1") as process:
        server.answer = lambda body: completion(body) if len(body["prompt"]) <= longest else is_killed.wait() and None
        try:
            wait_until(lambda: count_lines(kept) == FIRST_REPLIES // 4 and kept.read_bytes().endswith(b"]]"))
        finally:
            process.kill()
            is_killed.set()
    return (*command, "-o", output), kept, unbroken.records, len(asked)


def test_a_resumed_search_asks_only_for_what_it_lacks(tmp_path, killed):
    command, _, expected, total = killed
    outcome, asked = _finish(*command)
    assert read_jsonl(command[-1]) == expected and len(asked) == total - FIRST_REPLIES
    assert f"{FIRST_REPLIES} samples kept from before resuming" in outcome.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl", "out.jsonl.run.json"]


def test_damaged_samples_are_drawn_again(killed):
    command, kept, expected, total = killed
    kept.write_bytes(kept.read_bytes().replace(b"boxed", b"foxed", 1)[:-5])
    assert len(_finish(*command)[1]) == total - 4
    assert read_jsonl(command[-1]) == expected


@pytest.mark.parametrize("change", [("--restart",), ("--revision", "main")])
def test_another_run_uses_none_of_them(killed, change):
    command, _, _, total = killed
    assert len(_finish(*command, *change)[1]) == total


REQUEST = Request([{"role": "user", "content": "1+2"}], 2, 64, 0.7, 1.0, 5, ("\n\n",), 9, "It's")


def test_a_request_s_key_is_the_text_that_stored_journals_have():
    key = (
        "Request(messages=[{'role': 'user', 'content': '1+2'}], n=2, max_tokens=64, temperature=0.7, top_p=1.0, "
        "seed=5, stop=('\\n\\n',), affinity=9, reply_start=\"It's\")"
    )
    assert REQUEST.journal_key() == key
    assert replace(REQUEST, top_logprobs=20).journal_key() == f"{key} 20 False"
    assert replace(REQUEST, skip_thinking=True).journal_key() == f"{key} 0 True"


def test_a_completion_is_stored_in_the_order_that_stored_journals_have(monkeypatch):
    entry = ("3", 4, "stop", "END", "Hm.", [("3", -0.5)], 7)
    completion = Completion(
        text="3", tokens=4, finish="stop", stop_text="END", thinking="Hm.", logprobs=[("3", -0.5)], prompt_tokens=7
    )

    class Constant(Generator):
        def submit(self, request):
            (future := Future()).set_result([completion])
            return future

    journal = {}
    monkeypatch.setattr(generator, "remember", journal.__setitem__)
    monkeypatch.setattr(generator, "recall", journal.get)
    asyncio.run(Constant().complete(REQUEST))
    assert journal == {REQUEST.journal_key(): [entry]}
    journal[REQUEST.journal_key()].append(entry[:3])
    assert asyncio.run(Constant().complete(REQUEST)) == [completion, Completion("3", 4, "stop")]
