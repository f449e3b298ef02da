"""The checks of the self-test that run the real commands, each in a process of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from pprmctl.files.json_text import encode
from pprmctl.models.devices.claims import gpus_at_hand
from pprmctl.models.engines.vllm_start import vllm_device
from pprmctl.records.fields import Record
from pprmctl.stages.try_out.doctor_checks import CheckFailedError, CheckSkippedError, expect
from pprmctl.stages.try_out.tiny_models import save_tiny_model, tiny_config

_PROBLEMS, _SECONDS_ALLOWED = 32, 900
_SAMPLE = "sample -m policy --system= problems.jsonl"
_TRAIN_RM = "train-rm -m policy --max-steps 4 --learning-rate 1e-4 --validation 0 pairs.jsonl"


class Commands:
    """Runs commands on a tiny policy in `folder`. `device` is the first of those that they will take."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._folder, self._device, self._started = folder, device, list[subprocess.Popen[bytes]]()
        self._has_vllm = vllm_device() == device.type
        save_tiny_model(folder / "policy", tiny_config("llama", weight_size=0.15))
        problems = [{"id": i, "problem": f"What is {i} + 2?", "answer": str(i + 2)} for i in range(_PROBLEMS)]
        pairs = [{**p, "chosen": [f"It is {p['answer']}."], "rejected": ["It is unknown."]} for p in problems]
        (folder / "problems.jsonl").write_bytes(encode(problems))
        (folder / "pairs.jsonl").write_bytes(encode(pairs))

    def _start(self, command: str, stdin: Any = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        with (self._folder / f"messages-{len(self._started)}").open("wb") as messages:
            arguments = [sys.executable, "-m", "pprmctl", *command.split()]
            process = subprocess.Popen(
                arguments, cwd=self._folder, stdin=stdin, stdout=subprocess.PIPE, stderr=messages
            )
        self._started.append(process)
        return process

    def _require_success(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait(_SECONDS_ALLOWED):
            messages = (self._folder / f"messages-{self._started.index(process)}").read_text(errors="replace")
            raise CheckFailedError(f"status {process.returncode}: {' '.join(messages.split())[-400:]}")

    def _run(self, command: str, stdin: Any = subprocess.DEVNULL) -> list[Record]:
        process = self._start(command, stdin)
        output, _ = process.communicate(timeout=_SECONDS_ALLOWED)
        self._require_success(process)
        return list(map(json.loads, output.splitlines()))

    def _reward_model(self) -> str:
        if not (self._folder / "prm").exists():
            raise CheckSkippedError("it needs the model from train-rm")
        return "prm"

    def _losses(self, model: str) -> list[float]:
        lines = map(json.loads, (self._folder / model / "metrics.jsonl").read_bytes().splitlines())
        return [line["loss"] for line in lines if "loss" in line]

    def stop(self) -> None:
        """Ends any command that is still running."""
        for process in self._started:
            with process:
                process.kill()

    def training(self) -> str:
        """Trains a reward model on one device."""
        self._run(f"{_TRAIN_RM} --device {self._device} -o prm")
        first, *_, last = self._losses("prm")
        return expect(last < first, f"the loss went from {first:.3f} to {last:.3f}")

    def sharding(self) -> str:
        """Trains the same model with FSDP on all the free GPUs."""
        if len(gpus_at_hand(None)) < 2:
            raise CheckSkippedError("it needs several GPUs")
        expected = self._losses(self._reward_model())
        self._run(f"{_TRAIN_RM} --fsdp -o sharded")
        gap = max(abs(found - alone) for found, alone in zip(self._losses("sharded"), expected, strict=True))
        return expect(gap < 0.05 * expected[0], f"its losses are within {gap:.0e} of one GPU's")

    def pipe(self) -> str:
        """Samples and scores in one pipe, so that the two stages must take turns with any GPUs."""
        scoring = f"score -m {self._reward_model()}"
        sampling = self._start(f"{_SAMPLE} --max-tokens 8 --backend transformers")
        records = self._run(scoring, sampling.stdout)
        self._require_success(sampling)
        scored = sum(len(record["step_scores"]) == len(record["steps"]) for record in records)
        return expect(scored == _PROBLEMS, f"{scored} of {_PROBLEMS} solutions came through `sample | score`")

    def vllm(self) -> str:
        """Compares vLLM's greedy solutions with those of transformers. A random model has some near ties."""
        if not self._has_vllm:
            raise CheckSkippedError(f"it is not installed for {self._device.type}")
        greedy = f"{_SAMPLE} --device {self._device} --max-tokens 4 --temperature 0 --dtype float32 --backend"
        pairs = zip(self._run(f"{greedy} vllm"), self._run(f"{greedy} transformers"), strict=True)
        same = sum(found["steps"] == expected["steps"] for found, expected in pairs)
        return expect(same >= 0.75 * _PROBLEMS, f"{same} of {_PROBLEMS} greedy solutions are those of transformers")

    def resuming(self) -> str:
        """Kills a run once it has written a solution, and runs it again. Its engine must have let go of the device."""
        tokens = 256 if self._has_vllm else 48
        command = f"{_SAMPLE} --device {self._device} --max-tokens {tokens} --batch-size 2 -o killed.jsonl"
        process, log = self._start(command), self._folder / "killed.jsonl.partial.log"
        deadline = time.monotonic() + _SECONDS_ALLOWED
        while process.poll() is None and time.monotonic() < deadline:
            if log.exists() and log.read_bytes().count(b"\n") > 1:
                process.kill()
            time.sleep(0.01)
        if process.returncode is None or process.returncode >= 0:
            self._require_success(process)
            raise CheckSkippedError("the run ended before it could be killed")
        kept = log.with_suffix("").read_bytes().splitlines()[: log.read_bytes().count(b"\n") - 1]
        self._run(command)
        lines = (self._folder / "killed.jsonl").read_bytes().splitlines()
        is_whole = len(set(lines)) == len(lines) == _PROBLEMS and set(kept) <= set(lines)
        return expect(is_whole, f"solutions written: {len(kept)} before the kill, and {len(lines)} in the end")

    def online_training(self) -> str:
        """Trains a policy on all the free devices, with the settings that a small GPU needs."""
        sizes = "--max-steps 2 --batch-size 4 -n 2 --max-tokens 16 --system= --reward-offload"
        sleeps = self._has_vllm and self._device.type == "cuda"
        flags = f"--reward-model {self._reward_model()} {sizes} {'--vllm-sleep' if sleeps else ''}"
        self._run(f"train-policy -m policy {flags} problems.jsonl -o trained")
        updates, engine = len(self._losses("trained")), "vLLM" if self._has_vllm else "transformers"
        return expect(updates == 2, f"{updates} updates on samples from {engine}")
