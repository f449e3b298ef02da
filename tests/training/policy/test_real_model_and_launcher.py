"""`train-policy` on a real model, and on several processes in ways that take minutes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoModelForTokenClassification

from tests.support.helpers import (
    CPU,
    SMOL,
    count_lines,
    read_jsonl,
    run,
    start_afresh,
    tiny_config,
    wait_until,
    write_jsonl,
)
from tests.support.policy_runs import PLAIN_DESCENT, QUICK, check_same_weights, train, under_torchrun, weights

pytestmark = pytest.mark.slow

PROBLEM = {"problem": "2 + 2 = ?", "answer": "4"}
PAIR = {**PROBLEM, "chosen": ["2 + 2 = 4.", "The answer is 4."], "rejected": ["2 + 2 = 5.", "The answer is 5."]}


@pytest.mark.parametrize("algo", ["grpo-p", "grpo", "rloo", "remax", "ccpo", "sppo", "dpo", "ipo"])
def test_every_algorithm_moves_a_real_model(tmp_path, smol_tokenizer, algo):
    """The reward models are random, in two public formats: TRL's step classifier, and an outcome model."""
    flags, offline = ["--algo", algo, "--learning-rate", 1e-5, "--max-steps", 2], algo in ("sppo", "dpo", "ipo")
    if not offline:
        torch.manual_seed(0)
        kind = AutoModelForSequenceClassification if algo == "rloo" else AutoModelForTokenClassification
        kind.from_config(tiny_config("qwen2", len(smol_tokenizer), num_labels=2)).save_pretrained(tmp_path / "rm")
        smol_tokenizer.save_pretrained(tmp_path / "rm")
        flags += ["--reward-model", tmp_path / "rm", "--format", "outcome" if algo == "rloo" else "trl", "-n", 3]
        flags += [] if algo == "rloo" else ["--separator", "\n"]
    flags += ["--rounds", 1, "-n", 16, "--temperature", 0.7] if algo == "ccpo" else []
    flags += ["--lora", "--gradient-checkpointing"] if algo in ("remax", "ipo") else []
    small = (*CPU, "--backend", "transformers", "--system", "", "--max-tokens", 16)
    run(
        "train-policy",
        "-m",
        SMOL,
        *((*CPU, "--system", "") if offline else small),
        *flags,
        "-o",
        tmp_path / "m",
        feed=[PAIR if offline else PROBLEM],
    )
    lines = read_jsonl(tmp_path / "m" / "metrics.jsonl")
    assert len(lines) == 2 and lines[0]["gradient_norm"] > 0
    assert lines[1]["kl"] > 0 if "kl" in lines[1] else lines[1]["chosen_log_ratio"] > lines[1]["rejected_log_ratio"]
    before, name = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32), "model.layers.0.mlp.up_proj.weight"
    assert 0 < (weights(tmp_path / "m")[name] - before.state_dict()[name]).abs().max() < 1e-4
    if algo == "ccpo":
        assert run("sample", "-m", tmp_path / "m", *small, "--temperature", 0, feed=[PROBLEM]).records[0]["steps"]


def test_self_play_on_two_devices_matches_one(tmp_path, policy, prm, problems):
    held_out = write_jsonl(tmp_path / "held-out.jsonl", read_jsonl(problems)[-1:])
    flags = ("--algo", "ccpo", "--reward-model", prm, "--rounds", 2, "--limit", 9, "--eta", 4, "--held-out", held_out)
    flags = (*flags, *PLAIN_DESCENT, "--learning-rate", 1e-3, "--max-steps", 3, "--save-every", 1)
    train(policy, tmp_path / "one", *flags, problems)
    outcome = train(policy, tmp_path / "two", *flags, "--device", "cpu,cpu", feed=read_jsonl(problems))
    assert outcome.stderr.count("round 2:") == 1
    one, two = (read_jsonl(tmp_path / name / "round-2" / "pairs.jsonl") for name in ("one", "two"))
    assert [(p["chosen"], p["rejected"]) for p in two] == [(p["chosen"], p["rejected"]) for p in one]
    check_same_weights(tmp_path / "one", tmp_path / "two")


# accelerate shards only on accelerators, though torch's FSDP runs on CPUs too. This lifts its condition, and ours.
FSDP_ON_CPUS = """
from accelerate.state import AcceleratorState, DistributedType
from pprmctl.cli.main import main
from pprmctl.training.policy import trainer

trainer.asks_for_fsdp = lambda run: True
usual = AcceleratorState.__init__

def sharding(self, *given, fsdp_plugin=None, **options):
    usual(self, *given, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin := fsdp_plugin or vars(self).get("fsdp_plugin"):
        self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin

AcceleratorState.__init__ = sharding
main()
"""


@pytest.mark.parametrize("algo", [("--algo", "rloo"), ("--algo", "ccpo", "--rounds", 2, "--eta", 4, "--lora")])
def test_two_sharded_processes_match_one(tmp_path, policy, prm, problems, algo):
    (tmp_path / "sharded.py").write_text(FSDP_ON_CPUS)
    held_out = write_jsonl(tmp_path / "held-out.jsonl", read_jsonl(problems)[-3:])
    flags = (*algo, "--reward-model", prm, "--limit", 9, "--held-out", held_out, "--eval-every", 1, "--save-every", 1)
    flags = (*flags, *PLAIN_DESCENT, "--learning-rate", 0.01, "--max-steps", 2, problems)
    train(policy, tmp_path / "one", *flags)
    command = ("train-policy", "-m", policy, *QUICK, *flags, "-o", tmp_path / "two")
    under_torchrun("--", tmp_path / "sharded.py", *command)
    check_same_weights(tmp_path / "one", tmp_path / "two")


def _children(process):
    return [int(child) for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def _is_running(child):
    status = Path(f"/proc/{child}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("launcher", signal.SIGINT, 130), ("launcher", signal.SIGKILL, -signal.SIGKILL), ("rank", signal.SIGKILL, 1)],
)
def test_no_process_outlives_the_run(tmp_path, policy, problems, victim, number, status):
    flags = ("--device", "cpu,cpu", "--max-steps", 10_000, problems, "-o", tmp_path / "m")
    with start_afresh("train-policy", "-m", policy, *QUICK, *flags, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: count_lines(tmp_path / "m.partial" / "metrics.jsonl"))
            ranks = _children(process)
            os.kill(process.pid if victim == "launcher" else ranks[1], number)
            assert process.wait(120) == status
        finally:
            process.kill()
        wait_until(lambda: not any(map(_is_running, ranks)), 60)
        assert len(ranks) == 2 and b"Traceback" not in process.stderr.read()


NOTES_ITS_PROCESS = """
import os, pathlib, pprmctl

class Noting(pprmctl.Rater):
    def rate(self, solutions):
        pathlib.Path(__file__).with_name(f"rated-by-{os.getpid()}").touch()
        return [pprmctl.Rating([0.6 + sum(step.encode()) % 7 / 20 for step in s["steps"]]) for s in solutions]
"""


@pytest.mark.parametrize("algo", [("--algo", "rloo"), ("--algo", "ccpo", "--rounds", 1, "--eta", 4)])
def test_a_reward_device_gets_one_rater_however_many_processes_train(tmp_path, policy, problems, algo):
    (tmp_path / "rater.py").write_text(NOTES_ITS_PROCESS)
    flags = (*algo, "--reward-model", f"{tmp_path}/rater.py:Noting", "--limit", 9, *PLAIN_DESCENT, problems)
    train(policy, tmp_path / "two", *flags, "--device", "cpu,cpu", "--reward-device", "cpu")
    assert len(list(tmp_path.glob("rated-by-*"))) == 1
    train(policy, tmp_path / "one", *flags)
    check_same_weights(tmp_path / "one", tmp_path / "two")
