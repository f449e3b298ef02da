"""The pipeline on a CUDA device, with nothing to download."""

import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import CPU, read_jsonl, run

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
