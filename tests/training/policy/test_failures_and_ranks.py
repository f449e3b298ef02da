"""`train-policy` when things go wrong, and on several processes."""

import contextlib
import json
import multiprocessing
import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pprmctl.training.launch import rank_environments
from tests.support.helpers import count_lines, read_jsonl, wait_until
from tests.support.policy_runs import PAIRS, PLAIN_DESCENT, QUICK, check_same_weights, train, under_torchrun


@contextlib.contextmanager
def _running(*arguments, status):
    """Gives the process's id, and a future of the outcome."""
    with ThreadPoolExecutor(1) as thread:
        others = set(multiprocessing.active_children())
        outcome = thread.submit(train, *arguments, status=status)
        wait_until(lambda: set(multiprocessing.active_children()) - others or outcome.done())
        [process] = set(multiprocessing.active_children()) - others
        yield process.pid, outcome


def _files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("extra", [(), pytest.param(("--lora", "--algo", "rloo"), marks=pytest.mark.slow)])
def test_a_killed_run_ends_where_an_unbroken_one_does(tmp_path, policy, prm, problems, extra):
    flags = (
        "--reward-model",
        prm,
        "--max-steps",
        7,
        "-n",
        4,
        "--save-every",
        2,
        "--learning-rate",
        1e-3,
        *extra,
        problems,
    )
    train(policy, tmp_path / "unbroken", *flags)
    with _running(policy, tmp_path / "m", *flags, status=-signal.SIGKILL) as (process, _):
        wait_until(lambda: count_lines(tmp_path / "m.partial" / "metrics.jsonl") >= 3)
        os.kill(process, signal.SIGSTOP)
        try:
            assert "another run is writing" in train(policy, tmp_path / "m", *flags, status=1).stderr
        finally:
            os.kill(process, signal.SIGKILL)
    assert not (tmp_path / "m").exists()
    assert "--kl was 0.001 and is now 0.5" in train(policy, tmp_path / "m", *flags, "--kl", 0.5, status=1).stderr
    assert "resuming after update" in train(policy, tmp_path / "m", *flags).stderr
    assert _files(tmp_path / "m") == _files(tmp_path / "unbroken")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "unbroken"]


def test_self_play_resumes_in_the_middle_of_sampling_and_of_training(tmp_path, policy, prm, problems):
    flags = ("--algo", "ccpo", "--reward-model", prm, "--rounds", 2, "--max-steps", 16, "--save-every", 4, problems)
    flags, partial = (
        (*flags, "--limit", 24, "-n", 3, "--sample-batch-size", 12, "--micro-batch-size", 6),
        tmp_path / "m.partial",
    )
    train(policy, tmp_path / "unbroken", *flags)
    with _running(policy, tmp_path / "m", *flags, status=128 + signal.SIGTERM) as (process, ended):
        wait_until(lambda: count_lines(partial / "round-1" / "shares" / "sampled-0-of-1.jsonl.partial") >= 6)
        os.kill(process, signal.SIGTERM)
    ended.result()
    with _running(policy, tmp_path / "m", *flags, status=-signal.SIGKILL) as (process, _):
        wait_until(lambda: count_lines(partial / "metrics.jsonl") >= 21)
        os.kill(process, signal.SIGKILL)
    assert "resuming after update" in train(policy, tmp_path / "m", *flags).stderr
    assert _files(tmp_path / "m") == _files(tmp_path / "unbroken")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("room", [600_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, policy, pairs, room):
    """The first size fails the optimiser's file, and the second the weights'."""
    flags, work = ("--algo", "dpo", "--max-steps", 20, "--save-every", 4, pairs), tmp_path / "m.partial" / "work"
    with _running(policy, tmp_path / "m", *flags, status=1) as (process, outcome):
        wait_until(lambda: any(work.glob("*/complete")))
        resource.prlimit(process, resource.RLIMIT_FSIZE, (room, room))
    assert "is the disk full?" in outcome.result().stderr
    assert len(list(work.glob("checkpoint-*"))) == 1 and not (tmp_path / "m").exists()
    description = tmp_path / "m.partial" / "run.json"
    description.write_text((saved := description.read_text()).replace('"version": ', '"version": 99'))
    assert "a newer pprmctl wrote it" in train(policy, tmp_path / "m", *flags, status=1).stderr
    description.write_text(saved)
    assert "resuming after update" in train(policy, tmp_path / "m", *flags).stderr


@pytest.mark.parametrize(
    ("flags", "feed", "message"),
    [
        ((), [], "the input has no problems, so no model was written"),
        (("--algo", "dpo"), [], "the input has no pairs"),
        (("--algo", "ipo"), [{"problem": "1+1"}], "<stdin>:1: --algo ipo trains on pairs"),
        ((), [{"problem": "1+1"}], "without --reward-model it is the only reward"),
        ((), [{"problem": "1+" * 70, "answer": 1}], "the prompt is too long"),
        (("--algo", "ccpo", "--max-tokens", 3), [{"problem": "1+1+1+1"}], "no problem of round 1 has a winner"),
        (("--algo", "sppo", "--learning-rate", 1e30, "--max-steps", 5), PAIRS, "NaN or infinite"),
    ],
)
def test_no_model_comes_of_a_run_that_cannot_learn(tmp_path, policy, flags, feed, message):
    assert message in train(policy, tmp_path / "m", *flags, feed=feed, status=1).stderr
    assert not (tmp_path / "m").exists()


def test_rewards_that_never_differ_are_a_warning(tmp_path, policy):
    unsolvable = [{"problem": "1+2+3+4", "answer": "77"}]
    assert "nothing was learnt" in train(policy, tmp_path / "m", "-q", feed=unsolvable).stderr


def test_only_a_policy_of_ours_is_replaced_and_no_key_is_saved(tmp_path, policy, prm, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "WANDB_API_KEY"):
        monkeypatch.setenv(name, "a-secret-key")
    for other in (shutil.copytree(policy, tmp_path / "base"), shutil.copytree(prm, tmp_path / "prm")):
        assert "no policy of ours" in train(policy, other, "--overwrite", status=1).stderr
    folder, flags = tmp_path / "m", ("--algo", "sppo", "--save-every", 1)
    train(policy, folder, *flags, feed=PAIRS)
    first = _files(folder)
    assert json.loads(first["pprmctl-policy.json"])["format_version"] == 1
    assert "add --overwrite" in train(policy, folder, *flags, feed=PAIRS, status=1).stderr
    train(policy, folder, *flags, "--overwrite", "--learning-rate", 1e30, "--max-steps", 5, feed=PAIRS, status=1)
    assert _files(folder) == first and any(tmp_path.glob("m.partial/work/*/complete"))
    assert not any(b"a-secret-key" in content for content in _files(tmp_path).values())
    train(folder, folder, *flags, "--overwrite", "--restart", feed=PAIRS)
    assert _files(folder)["model.safetensors"] != first["model.safetensors"]


@pytest.mark.slow
def test_two_processes_under_torchrun_match_one(tmp_path, policy, prm, problems):
    """Of 15 solutions the first process gets 7, so the second problem's group is spread over both."""
    flags = (
        "--reward-model",
        prm,
        "-n",
        5,
        "--save-samples",
        3,
        *PLAIN_DESCENT,
        "--learning-rate",
        0.1,
        "--max-steps",
        2,
    )
    train(policy, tmp_path / "one", *flags, problems)
    command = ("train-policy", "-m", policy, *QUICK, *flags, "-o", tmp_path / "two")
    under_torchrun("-m", "--", "pprmctl", *command, feed=problems.read_bytes())
    one, two = (read_jsonl(tmp_path / name / "samples.jsonl") for name in ("one", "two"))
    assert [sample["steps"] for sample in two] == [sample["steps"] for sample in one] and len(one) == 30
    for alone, together in zip(one, two, strict=True):
        assert together["step_advantages"] == pytest.approx(alone["step_advantages"], abs=1e-5)
    check_same_weights(tmp_path / "one", tmp_path / "two")


def test_each_process_is_told_its_own_gpu():
    environments = rank_environments([torch.device("cuda", 2), torch.device("cuda", 5)], 1234)
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    assert [[environment[name] for name in names] for environment in environments] == [
        ["0", "2", "2", "127.0.0.1", "1234"],
        ["1", "5", "2", "127.0.0.1", "1234"],
    ]
