"""How requests are shared among replicas and servers, and fitted to memory."""

import signal
import subprocess
import sys
from concurrent.futures import Future

import torch

from pprmctl.isolation.replicas import Replicas
from pprmctl.models.engines.decoding import DecodingBatch
from pprmctl.models.engines.engine import ReplicatedEngine
from pprmctl.models.generator import Request
from pprmctl.models.language_model import LanguageModel
from pprmctl.models.prompts import Prompt
from tests.support.helpers import run

SERVER = """
import os, signal, sys, threading
from tests.support.servers import completion, serving
with serving() as server:
    def answer(body):
        if len(server.seen) > int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return completion(body)
    server.answer = answer
    print(server.url, flush=True)
    sys.stdin.read()
    print(len(server.seen))
"""


def test_a_problem_stays_with_its_replica_until_that_one_is_far_behind():
    class Member:
        def __init__(self):
            self.requests = []

        def call(self, name, *request):
            future = Future()
            self.requests += request[1:]
            if name != "submit":
                future.set_result(64)
            return future

    replicas = Replicas([])
    replicas.members = [Member(), Member()]
    sampler = ReplicatedEngine(replicas)
    for count in range(1, 21):
        sampler.submit(Prompt("", []), Request((), 4, 1, 1, 1, 0, affinity=1))
        assert count > 2 or not replicas.members[0].requests
    assert 8 <= len(replicas.members[0].requests) <= 10


def test_two_servers_share_the_work_and_one_killed_part_way_loses_no_record(tiny_qwen):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER, "10"], **pipes) as doomed,
        subprocess.Popen([sys.executable, "-c", SERVER, "9999"], **pipes) as lasting,
    ):
        urls = [server.stdout.readline().strip() for server in (doomed, lasting)]
        feed = [{"problem": f"{index}+1", "answer": "1"} for index in range(40)]
        command = ("sample", "-m", tiny_qwen, "-n", 2, "--batch-size", 2, "--retries", 0, "--base-url", urls[1])
        both = run(*command, "--base-url", urls[0], feed=feed)
        assert doomed.wait(60) == -signal.SIGKILL and "the others take its work" in both.stderr
        assert len(both.records) == 80 and both.records == run(*command, feed=feed).records


def test_a_sampler_out_of_memory_halves_its_batch_and_writes_the_same(policy, monkeypatch):
    advance = DecodingBatch.advance
    request = Request([{"role": "user", "content": "1+2+3+4"}], 12, 40, 1.0, 1.0, 0)
    with LanguageModel(policy, device="cpu", backend="transformers") as sampler:
        expected = sampler.submit(request).result()

        def small_gpu(batch, tokens):
            if len(tokens) > 4:
                raise torch.OutOfMemoryError
            advance(batch, tokens)

        monkeypatch.setattr(DecodingBatch, "advance", small_gpu)
        assert (sampler.submit(request).result(), sampler._engine.capacity) == (expected, 3)
