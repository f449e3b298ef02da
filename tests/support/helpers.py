"""What the tests share: running the real command, and small models."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from pprmctl.errors import PprmctlError
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings
from tests.support.forking import Fork, run_program, run_program_without_input

PPRMCTL = [sys.executable, "-m", "pprmctl"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# On a GPU machine these tests still compare float32 results, so they stay on the CPU; test_on_a_gpu.py does not.
CPU = ("--device", "cpu")
DATA = Path(os.environ.get("PPRMCTL_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
# Libraries read most variables as they are imported, which a fork has behind it. These are read when they are needed.
_READ_LATE = ("OPENAI_", "PPRMCTL_", "WANDB_")


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not under PPRMCTL_TEST_DATA")
    return DATA / name


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_jsonl(path, records):
    path.write_text(as_lines(records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def result(self):
        return json.loads(self.stdout)


def run(*arguments, feed="", status=0, env=None, cwd=None):
    """Runs pprmctl on `feed`, which is text, records, or None for no pipe at all, and checks its exit status."""
    text = (feed if isinstance(feed, str) else as_lines(feed or ())).encode()
    streams = {"stdin": subprocess.DEVNULL} if feed is None else {}
    with start(*arguments, env={**os.environ, **(env or {})}, cwd=cwd, **streams) as process:
        try:
            stdout, stderr = process.communicate(text, 900)
        finally:
            process.kill()
    outcome = Outcome(process.returncode, stdout.decode(), stderr.decode())
    assert outcome.status == status, outcome.stderr
    assert "Traceback" not in outcome.stderr or "--debug" in arguments, outcome.stderr
    return outcome


def start(*arguments, env=None, cwd=None, **streams):
    """Starts pprmctl in a fork, unless its streams or its environment call for a new interpreter."""
    env = dict(os.environ if env is None else env)
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    if streams not in ({}, {"stdin": subprocess.DEVNULL}) or not all(name.startswith(_READ_LATE) for name in changed):
        return start_afresh(*arguments, env=env, cwd=cwd, **streams)
    return Fork(list(map(str, arguments)), env, cwd, run_program_without_input if streams else run_program)


def start_afresh(*arguments, **options):
    """Starts pprmctl as a shell does. A command with a model then takes seconds to import torch."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would pass on ignoring it
    return subprocess.Popen([*PPRMCTL, *map(str, arguments)], **{**pipes, **options})


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def plain_scores(folder, problem, steps):
    """Rewards and scores by plain transformers: runs the manual's own example."""
    manual, names = (Path(__file__).parents[2] / "docs" / "reward-models.md").read_text(encoding="utf-8"), {}
    exec(manual.partition("```python")[2].partition("```")[0], names)
    return names["step_scores"](folder, problem, steps)


def tiny_config(architecture, vocabulary, **overrides):
    """A real architecture at a size that runs in milliseconds."""
    from transformers import AutoConfig

    common = {"vocab_size": vocabulary, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
    if architecture not in ("gpt2", "bloom", "mpt", "falcon", "bert"):
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    return AutoConfig.for_model(architecture, **{**common, **sizes, **overrides})


def save_tiny_model(folder, tokenizer, architecture="qwen2", **overrides):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    config = tiny_config(architecture, len(tokenizer), eos_token_id=tokenizer.eos_token_id, **overrides)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def sandbox_or_skip(method="auto"):
    try:
        return Sandbox(SandboxSettings(method, code_timeout=1, code_memory=0.5))
    except PprmctlError as error:
        pytest.skip(str(error))


@contextlib.contextmanager
def served(*flags, **options):
    with start("serve", "--port", 0, *flags, **options) as process:
        try:
            lines = (line.decode() for line in process.stderr)
            process.url = next(found[0] for line in lines if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            yield process
        finally:
            process.kill()
