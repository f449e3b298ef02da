"""The pipeline on a CUDA device, with nothing to download."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForTokenClassification

from pprmctl.models.devices.claims import release_memory
from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.settings import ModelSettings, PackingSettings
from pprmctl.training.reward import trainable
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.world import World
from tests.support.helpers import CPU, read_jsonl, run, save_tiny_model
from tests.support.packed_rows import random_row
from tests.support.policy import make_tokenizer
from tests.support.shapes import config_of, random_config

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@pytest.fixture(autouse=True)
def _memory_given_back():
    """A command counts a GPU as busy while this process caches a large model's memory."""
    yield
    release_memory()


def _all(records, field):
    return [value for record in records for value in record[field]]


def test_greedy_samples_match_the_cpu_s(policy, problems):
    command = ("sample", "-m", policy, "--backend", "transformers", "--temperature", 0, "--dtype", "float32", problems)
    assert run(*command).records == run(*command, *CPU).records


@pytest.mark.parametrize("flags", [(), ("--lora",)])
def test_training_in_bfloat16_gives_a_model_that_scores_alike_packed_unpacked_and_on_a_cpu(
    tmp_path, policy, pairs, tree, flags
):
    run("train-rm", "-m", policy, "--max-steps", 30, "--learning-rate", 1e-3, *flags, pairs, "-o", tmp_path / "m")
    assert {value.dtype for value in load_file(tmp_path / "m" / "model.safetensors").values()} == {torch.bfloat16}
    feed = read_jsonl(tree)[:100]
    reference = _all(run("score", "-m", tmp_path / "m", *CPU, feed=feed).records, "step_rewards")
    for options in ((), ("--no-pack",)):
        rewards = _all(run("score", "-m", tmp_path / "m", *options, feed=feed).records, "step_rewards")
        assert rewards == pytest.approx(reference, abs=0.05 * max(map(abs, reference)))


def test_a_7b_model_trains_on_a_tree_of_8192_tokens_through_flex_attention():
    torch.manual_seed(0)
    with torch.device("cuda:0"):
        config = random_config("random-7b", 152064)
        model = AutoModelForTokenClassification.from_config(config, dtype=torch.bfloat16).eval()
    network, row = RewardNetwork(model, PackingSettings()), random_row(0, 8192)
    assert network.pack_tokens == 8192, "FlexAttention failed its trial"
    with torch.no_grad():
        dense = RewardNetwork(model, PackingSettings(attention="dense")).node_rewards([row])
    model.requires_grad_(False).model.layers[0].requires_grad_(True)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    rewards = network.train().node_rewards([row])
    rewards.sum().backward()
    assert (rewards - dense).norm() < 0.1 * dense.norm()
    assert all(value.grad.isfinite().all() and value.grad.any() for value in model.model.layers[0].mlp.parameters())


def test_a_model_of_48_layers_is_denied_no_speed_up_for_its_rounding(caplog):
    torch.manual_seed(0)
    with torch.device("cuda:0"):
        model = AutoModelForTokenClassification.from_config(config_of("7B", num_hidden_layers=48), dtype=torch.bfloat16)
    network = RewardNetwork(model.eval(), PackingSettings())
    network.reuse_prefixes()
    assert network.backbone.attention == "flex" and "this model cannot" not in caplog.text


def test_a_model_that_is_loaded_for_sharding_starts_with_the_same_head_and_adapters(policy, monkeypatch):
    monkeypatch.setattr(trainable, "shard", lambda model, world, _: model.to(world.device))

    def first_weights(fsdp):
        torch.manual_seed(0)
        optimiser, world = OptimiserSettings(lora=True, fsdp=fsdp), World(torch.device("cuda:0"), size=2)
        model = ModelSettings(str(policy), dtype="float32")
        return trainable.TrainableModel(model, optimiser, PackingSettings(pack=False), world).parameters

    torch.testing.assert_close(first_weights(True), first_weights(False))


def test_a_search_with_cached_prefixes_scores_as_score_does(policy, prm, problems):
    flags = ("--dtype", "float32", "--backend", "transformers", "--max-tokens", 48)
    found = run("search", "-m", policy, "--reward-model", prm, *flags, problems).records
    expected = _all(run("score", "-m", prm, *CPU, feed=found).records, "step_rewards")
    assert _all(found, "step_rewards") == pytest.approx(expected, abs=1e-2)


def test_a_yes_no_judge_gives_the_cpu_s_verdicts(tmp_path, tree):
    critic = save_tiny_model(tmp_path / "critic", make_tokenizer("Yes", "No"))
    command = ("judge", "-m", critic, "--style", "yes-no", "--backend", "transformers", "--dtype", "float32")
    feed = read_jsonl(tree)[:8]
    found, expected = (_all(run(*command, *device, feed=feed).records, "step_verdicts") for device in ((), CPU))
    assert any(expected) and found == pytest.approx(expected, abs=1e-3)


def test_a_probe_prefers_the_right_sum_and_scores_as_on_a_cpu(tmp_path, policy, pairs):
    run("train-rm", "--probe", "-m", policy, "--validation", 0.5, pairs, "-o", tmp_path / "m")
    feed = [{"problem": "1+2+3+3", "steps": ["1+2=3", f"3+3={total}"]} for total in (6, 8)]
    found, expected = (
        _all(run("score", "-m", tmp_path / "m", *device, feed=feed).records, "step_scores") for device in ((), CPU)
    )
    assert found[1] > found[3] and found == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "flags",
    [
        "--algo grpo-p --kl 0.01",
        "--algo grpo-p --lora --gradient-checkpointing --reward-offload",
        "--algo ccpo --rounds 1",
        "--algo dpo",
        "--algo sppo --lora",
    ],
)
def test_two_updates_move_a_policy(tmp_path, policy, prm, problems, pairs, flags):
    online = ("--reward-model", prm, "--backend", "transformers", "--max-tokens", 40, "-n", 8, problems)
    source = (pairs,) if flags.split()[1] in ("dpo", "sppo") else online
    sizes = ("--max-steps", 2, "--batch-size", 4, "--learning-rate", 1e-3, "--warmup-steps", 0)
    run("train-policy", "-m", policy, *flags.split(), *sizes, *source, "-o", tmp_path / "m")
    norms = [line["gradient_norm"] for line in read_jsonl(tmp_path / "m" / "metrics.jsonl") if "loss" in line]
    assert len(norms) == 2 and all(norms)
    before, after = (load_file(folder / "model.safetensors") for folder in (policy, tmp_path / "m"))
    assert any(not torch.equal(value, before[name].to(value.dtype)) for name, value in after.items())
