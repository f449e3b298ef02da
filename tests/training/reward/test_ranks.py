"""`train-rm` on two real processes."""

import json
import os
import subprocess
import sys

import pytest
from safetensors.torch import load_file

from tests.support.helpers import CPU, read_jsonl, run

TRAINING = ("--max-steps", 4, "--learning-rate", 1e-3, "--batch-size", 16, "--batch-tokens", 64, "--eval-every", 2)


@pytest.mark.parametrize("launcher", ["ours", pytest.param("torchrun with FSDP", marks=pytest.mark.slow)])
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
