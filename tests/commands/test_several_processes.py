"""Replicas and a served reward model give what one process does."""

import pytest
import torch
from transformers import AutoModelForTokenClassification

from tests.support.helpers import CPU, read_jsonl, run


def test_replicas_sample_and_score_as_one_process_does(policy, prm, problems):
    sample = ("sample", "-m", policy, "--backend", "transformers", "-n", 2, "--max-tokens", 48, "--limit", 12, problems)
    two = run(*sample, "--device", "cpu,cpu")
    assert "2 replicas" in two.stderr and two.records == run(*sample, *CPU).records
    alone, shared = (run("score", "-m", prm, "--device", d, feed=two.records).records for d in ("cpu", "cpu,cpu"))
    assert [r["step_rewards"] for r in shared] == [pytest.approx(r["step_rewards"], abs=1e-5) for r in alone]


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
