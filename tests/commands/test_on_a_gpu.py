"""The pipeline on a CUDA device, with nothing to download."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForTokenClassification

from pprmctl.models.reward.packing.network import RewardNetwork
from pprmctl.models.settings import PackingSettings
from tests.support.helpers import CPU, read_jsonl, run
from tests.support.packed_rows import random_row
from tests.support.shapes import random_config

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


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


def test_a_search_with_cached_prefixes_scores_as_score_does(policy, prm, problems):
    flags = ("--dtype", "float32", "--backend", "transformers", "--max-tokens", 48)
    found = run("search", "-m", policy, "--reward-model", prm, *flags, problems).records
    expected = _all(run("score", "-m", prm, *CPU, feed=found).records, "step_rewards")
    assert _all(found, "step_rewards") == pytest.approx(expected, abs=1e-2)
