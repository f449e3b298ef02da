"""The choice of device and the GPU lock, with a simulated list of GPUs."""

import os
import select
import subprocess
import sys

import pytest
import torch

from pprmctl.errors import UsageError
from pprmctl.models import devices

STAGE = """
import sys, torch
from pprmctl.models.devices import claim_device, gpus_from
torch.cuda.device_count = lambda: 2
device = claim_device(None, lambda: print("input ended", flush=True))
print(device, *gpus_from(device), flush=True)
sys.stdin.read()
"""


def test_each_stage_waits_for_its_input_and_then_for_a_free_gpu(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": "4,6"}
    stages, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    try:
        for expected in (b"cuda:0 4\n", b"cuda:1 6\n", None):
            stages.append(subprocess.Popen([sys.executable, "-c", STAGE], env=environment, **pipes))
            assert stages[-1].stdout.readline() == b"input ended\n"
            assert expected is None or stages[-1].stdout.readline() == expected
        assert not select.select([stages[2].stdout], [], [], 1.5)[0]
        stages[1].kill()
        assert stages[2].stdout.readline() == b"cuda:1 6\n"
    finally:
        for stage in stages:
            stage.kill()
            stage.communicate()


def test_a_named_device_or_a_cpu_streams(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert devices.claim_device("cuda:1", pytest.fail) == torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for has_mps, expected in ((True, "mps"), (False, "cpu")):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda has_mps=has_mps: has_mps)
        assert devices.claim_device(None, pytest.fail).type == expected
    with pytest.raises(UsageError, match="cpu, mps, cuda"):
        devices.claim_device("gpu")


@pytest.mark.parametrize(
    ("device", "has_bf16", "expected"),
    [("cuda", True, torch.bfloat16), ("cuda", False, torch.float16), ("cpu", True, torch.float32)],
)
def test_the_number_format_follows_the_device(monkeypatch, device, has_bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert devices.choose_dtype("auto", torch.device(device)) == expected


def test_spooling_reads_a_pipe_to_its_end_first():
    script = "import os; from pprmctl.records.reading import Reader\n"
    script += "reader = Reader(); reader.spool(); print(os.read(0, 1), len(list(reader)))"
    done = subprocess.run(
        [sys.executable, "-c", script], input='{"problem": "p"}\n' * 9999, capture_output=True, text=True
    )
    assert done.stdout == "b'' 9999\n"
