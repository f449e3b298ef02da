"""Short runs of `train-policy`, and what its tests compare them by."""

import os
import subprocess
import sys

import torch
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.support.helpers import CPU, run

_ON_PAIRS = (*CPU, "--batch-size", 3, "--max-steps", 2)
QUICK = (*_ON_PAIRS, "--backend", "transformers", "--max-tokens", 40)
# One update then moves each weight by exactly minus its gradient.
PLAIN_DESCENT = ("--trainer-args", '{"optim": "sgd"}', "--learning-rate", 1, "--max-grad-norm", 1e9, "--max-steps", 1)


def train(policy, folder, *flags, **options):
    quick = _ON_PAIRS if {"sppo", "dpo", "ipo"} & set(flags) else QUICK
    return run("train-policy", "-m", policy, *quick, *flags, "-o", folder, **options)


def weights(folder):
    return load_file(folder / "model.safetensors")


PAIRS = [
    {"problem": "1+2", "chosen": ["1+2=3", r"\boxed{3}"], "rejected": ["1+2=4", r"\boxed{4}"]},
    {
        "problem": "1+2+3",
        "chosen": ["1+2=3"],
        "rejected": ["1+2=5", "5+3=8"],
        "chosen_value": 0.9,
        "rejected_value": 0.3,
    },
    {"problem": "7+7", "chosen": ["7+7=4", r"\boxed{4}"], "rejected": ["7+7=1"]},
]


def check_same_weights(folder, other):
    theirs = weights(other)
    assert all(torch.allclose(value, theirs[name], atol=1e-4) for name, value in weights(folder).items())


def under_torchrun(*arguments, feed=b""):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [*torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *map(str, arguments)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, input=feed, capture_output=True, env=environment, timeout=900)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr.decode()


ONLINE = ("grpo-p", "grpo", "rloo", "remax")
GROUPS = st.lists(st.lists(st.floats(-30, 30), min_size=1, max_size=5), min_size=2, max_size=8)
