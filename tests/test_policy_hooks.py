"""Fails when TRL's private hooks change under pprmctl/training/policy/trl_hooks.py."""

import inspect

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration

from pprmctl.training.policy.decoding import SampledTokens
from pprmctl.training.policy.trl_hooks import Experience, StepTrainer
from pprmctl.training.world import World


@pytest.mark.parametrize(
    ("hook", "parameters"),
    [
        ("_generate_and_score_completions", ["inputs"]),
        ("_compute_loss", ["model", "inputs"]),
        ("_generate_single_turn", ["prompt_ids", "images", "multimodal_fields", "num_generations", "has_tool_images"]),
        ("_send_telemetry", []),
    ],
)
def test_the_hooks_keep_their_signatures(hook, parameters):
    assert list(inspect.signature(getattr(GRPOTrainer, hook)).parameters)[1:] == parameters


def test_vllm_takes_its_temperature_anew_for_each_call():
    assert "self.temperature" in inspect.getsource(VLLMGeneration.generate)


def test_each_token_reaches_the_loss_with_its_own_advantage(tmp_path, policy, monkeypatch):
    """TRL shuffles, sorts, splits and trims the rows. Each advantage here is its token's id, plus the row's length."""
    rows = [[3 + (length + i) % 10 for i in range(length)] for length in (7, 1, 12, 3, 5)]
    experiences = [
        Experience([4] * len(row), SampledTokens(row, False), [t + len(row) / 100 for t in row]) for row in rows
    ]
    seen, trls_loss = [], GRPOTrainer._compute_loss
    monkeypatch.setattr(GRPOTrainer, "_compute_loss", lambda *given: seen.append(given[2]) or trls_loss(*given))
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **_: pytest.fail("telemetry was sent"))
    monkeypatch.delenv("CI", raising=False)
    shape = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "num_generations": 6, "max_steps": 1}
    arguments = GRPOConfig(tmp_path, **shape, loss_type="grpo", use_cpu=True, bf16=False, save_strategy="no")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(policy), AutoTokenizer.from_pretrained(policy)
    world = World(torch.device("cpu"))
    result = StepTrainer(model, arguments, lambda _: experiences, 5, world, processing_class=tokenizer).train()
    assert [batch["completion_ids"].size(1) for batch in seen] == [1, 5, 12]
    for batch in seen:
        mask = batch["completion_mask"]
        assert torch.allclose(batch["advantages"], (batch["completion_ids"] + mask.sum(1, keepdim=True) / 100) * mask)
    assert result.training_loss == pytest.approx(-sum(sum(e.advantages) / len(e.advantages) for e in experiences) / 5)
