"""Fails when TRL's private hooks change under pprmctl/training/policy/online/trl_hooks.py."""

import inspect
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration
from trl.models.utils import prepare_fsdp

from pprmctl.training.policy.decoding import SampledTokens
from pprmctl.training.policy.online.trl_hooks import Experience, StepTrainer, merged_for_sampling, shard_reference
from pprmctl.training.world import World
from tests.support.memory_peaks import counted
from tests.support.shapes import config_of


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


def test_trl_calls_the_functions_that_are_replaced():
    assert "prepare_fsdp(self.ref_model, self.accelerator)" in inspect.getsource(GRPOTrainer.__init__)
    assert "_merge_lora(" in inspect.getsource(VLLMGeneration._iter_named_params)
    assert "self.llm.generate(vllm_prompts, sampling_params=" in inspect.getsource(VLLMGeneration.generate)


@torch.no_grad()
def test_the_reference_model_is_never_whole_on_one_of_eight_ranks():
    def peak_over_size(prepare):
        with counted(8) as memory:
            model = AutoModelForCausalLM.from_config(config_of("7B", num_hidden_layers=8), dtype=torch.bfloat16)
            size, mesh = 2 * model.num_parameters(), torch.distributed.device_mesh.init_device_mesh("cpu", (8,))
            options = dict.fromkeys(("ignored_modules", "cpu_offload", "mixed_precision_policy"))
            accelerator = SimpleNamespace(
                state=SimpleNamespace(
                    fsdp_plugin=SimpleNamespace(fsdp_version=2, reshard_after_forward=True, **options)
                ),
                torch_device_mesh={(): mesh},
                parallelism_config=SimpleNamespace(fsdp_dim_names=()),
                device="cpu",
            )
            held = []
            for layer in prepare(model, accelerator).model.layers:
                layer.mlp.register_forward_hook(lambda *_: held.append(memory.now))
            model(torch.ones(1, 4, dtype=torch.long), use_cache=False)
        return max(held) / size

    assert peak_over_size(shard_reference) < 1 < 2 < peak_over_size(prepare_fsdp)


@torch.no_grad()
def test_the_weights_that_go_to_vllm_keep_a_small_update():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, dtype=torch.bfloat16))
    layer = get_peft_model(model, LoraConfig(target_modules=["0"])).base_model.model[0]
    layer.lora_B["default"].weight.normal_(std=3e-4)
    before, update = layer.get_base_layer().weight, layer.get_delta_weight("default")

    def kept(merged):
        return float(((merged.float() - before) * update).sum() / update.square().sum())

    assert kept((before + update).bfloat16()) < 0.7
    assert kept(merged_for_sampling(layer, before)) == pytest.approx(1, abs=0.01)


@torch.no_grad()
def test_a_sharded_layer_s_merged_weight_stays_sharded():
    with counted(8):
        model = torch.nn.Sequential(torch.nn.Linear(64, 100, dtype=torch.bfloat16))
        layer = get_peft_model(model, LoraConfig(target_modules=["0"])).base_model.model[0]
        fully_shard(layer, mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (8,)))
        merged = merged_for_sampling(layer, layer.get_base_layer().weight)
        assert (merged.dtype, merged.to_local().shape, merged.full_tensor().shape) == (
            torch.bfloat16,
            (13, 64),
            (100, 64),
        )
