"""More than one process, with real ones on loopback: replicas, servers and training ranks."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForTokenClassification

from pprmctl.errors import PprmctlError
from pprmctl.isolation.replicas import Replicas
from pprmctl.models.engines.decoding import DecodingBatch
from pprmctl.models.engines.engine import ReplicatedEngine
from pprmctl.models.generator import Request
from pprmctl.models.language_model import LanguageModel
from pprmctl.models.prompts import Prompt
from tests.support.helpers import CPU, read_jsonl, run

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
TRAINING = ("--max-steps", 4, "--learning-rate", 1e-3, "--batch-size", 16, "--batch-tokens", 64, "--eval-every", 2)


def test_replicas_sample_and_score_as_one_process_does(policy, prm, problems):
    sample = ("sample", "-m", policy, "--backend", "transformers", "-n", 2, "--max-tokens", 48, "--limit", 12, problems)
    two = run(*sample, "--device", "cpu,cpu")
    assert "2 replicas" in two.stderr and two.records == run(*sample, *CPU).records
    alone, shared = (run("score", "-m", prm, "--device", d, feed=two.records).records for d in ("cpu", "cpu,cpu"))
    assert [r["step_rewards"] for r in shared] == [pytest.approx(r["step_rewards"], abs=1e-5) for r in alone]


def test_a_replica_that_dies_fails_its_calls_and_the_others_end_with_us():
    replicas = Replicas([(partial(open, os.devnull, "w"), {})] * 2)
    first, second = replicas.members
    assert first.call("write", "abc").result() == 3
    first._process.kill()
    with pytest.raises(PprmctlError, match="process died"):
        first.call("write", "abc").result()
    replicas.close()
    assert second._process.returncode == 0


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


def test_a_served_reward_model_trains_a_policy_as_the_local_one_does(tmp_path, server, policy, prm, problems):
    model = AutoModelForTokenClassification.from_pretrained(prm)
    server.answer = lambda body: (200, {"data": [{"data": model(torch.tensor([body["input"]])).logits[0].tolist()}]})
    command = ("train-policy", "-m", policy, "--reward-model", prm, *CPU, "--backend", "transformers", problems)
    command += ("--max-steps", 1, "--batch-size", 2, "--max-tokens", 48)
    run(*command, "-o", tmp_path / "local")
    run(*command, "--reward-base-url", server.url, "-o", tmp_path / "served")
    local, served = (
        [r["step_advantages"] for r in read_jsonl(tmp_path / n / "samples.jsonl")] for n in ("local", "served")
    )
    assert len(server.seen) == 16 and served == [pytest.approx(advantages, abs=1e-4) for advantages in local]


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


@pytest.mark.parametrize("launcher", ["ours", "torchrun with FSDP"])
def test_two_training_ranks_match_one(tmp_path, policy, pairs, launcher):
    command = ("train-rm", "-m", policy, *TRAINING)
    run(*command, *CPU, pairs, "-o", tmp_path / "one")
    if launcher == "ours":
        run(*command, "--device", "cpu,cpu", "-o", tmp_path / "two", feed=read_jsonl(pairs))
    else:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
        loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "pprmctl"]
        arguments = map(str, (*command, *CPU, "--fsdp", "--save-every", 2, pairs, "-o", tmp_path / "two"))
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        done = subprocess.run([*torchrun, *loopback, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    one, two = (read_jsonl(tmp_path / name / "metrics.jsonl") for name in ("one", "two"))
    for alone, shared in zip(one, two, strict=True):  # a prefix that two ranks need is read by both
        tokens = alone.pop("tokens", 0)
        assert tokens <= shared.pop("tokens", 0) <= 2 * tokens
    assert two == [pytest.approx(line, rel=1e-3, abs=1e-5) for line in one]
    one, two, start = (
        load_file(folder / "model.safetensors") for folder in (tmp_path / "one", tmp_path / "two", policy)
    )
    for name in start.keys() & one.keys():
        assert (one[name] - two[name]).norm() < 0.02 * (one[name] - start[name]).norm(), name
    assert json.loads((tmp_path / "two" / "pprmctl.json").read_text())["run"]["updates"] == 4
