"""The choice of devices and the GPU lock, with a simulated list of GPUs."""

import os
import select
import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig

from pprmctl.errors import UsageError
from pprmctl.models import devices, loading
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.settings import EngineSettings, ModelSettings

STAGE = """
import sys, torch
from pprmctl.models.devices import claim_groups, gpu_names
torch.cuda.device_count = lambda: 5
groups = claim_groups(None, lambda: print("input ended", flush=True), int(sys.argv[1]))
print(*map(gpu_names, groups), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    def simulate(count):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(loading, "gpu_memory", lambda: 80 * 2**30)
        monkeypatch.setattr(devices, "_held", {})
        monkeypatch.setattr(devices.tempfile, "gettempdir", lambda: tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return simulate


def test_each_stage_waits_for_its_input_and_then_takes_what_is_free(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": "3,4,5,6,7"}
    stages, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    try:
        for size, expected in (("2", b"3,4 5,6\n"), ("1", b"7\n"), ("1", None)):
            stages.append(subprocess.Popen([sys.executable, "-c", STAGE, size], env=environment, **pipes))
            assert stages[-1].stdout.readline() == b"input ended\n"
            assert expected is None or stages[-1].stdout.readline() == expected
        assert not select.select([stages[2].stdout], [], [], 1.5)[0]
        stages[1].kill()
        assert stages[2].stdout.readline() == b"7\n"
    finally:
        for stage in stages:
            stage.kill()
            stage.communicate()


def test_named_devices_or_a_cpu_stream(gpus, monkeypatch):
    gpus(4)
    [[first], [second]] = devices.claim_groups("cuda:3,cuda:1", pytest.fail)
    assert (str(first), str(second)) == ("cuda:3", "cuda:1")
    device, environment = devices.replica_environment([first, second], 2)
    assert (device, environment["CUDA_VISIBLE_DEVICES"]) == ("cuda:0,cuda:1", "3,1")
    with pytest.raises(UsageError, match="needs as many GPUs"):
        devices.claim_groups("cuda:1", size=2)
    gpus(0)
    for has_mps, expected in ((True, "mps"), (False, "cpu")):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda has_mps=has_mps: has_mps)
        assert devices.claim_groups(None, pytest.fail) == [[torch.device(expected)]]
    with pytest.raises(UsageError, match="cpu, mps, cuda"):
        devices.claim_groups("gpu")


@pytest.mark.parametrize(
    ("shape", "billions", "needed"), [((3584, 18944, 28, 28, 4), 7.6, 1), ((8192, 29568, 80, 64, 8), 72.7, 4)]
)
def test_a_model_is_spread_only_when_one_gpu_cannot_hold_it(gpus, shape, billions, needed):
    gpus(8)
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    config = AutoConfig.for_model("qwen2", vocab_size=152064, **dict(zip(names, shape, strict=True)))
    assert round(loading.weight_count(config, ModelSettings("")) / 1e9, 1) == billions
    assert loading.gpus_needed(config, ModelSettings(""), 8) == needed


@pytest.mark.parametrize(("count", "lent", "kept"), [(8, "cuda:6,cuda:7", 6), (2, "cuda:1", 1), (1, "cuda:0", 1)])
def test_every_gpu_gets_a_replica_and_a_second_model_gets_a_share(gpus, tiny_qwen, count, lent, kept):
    gpus(count)
    plan = GeneratorPlan(ModelSettings(str(tiny_qwen)), EngineSettings("transformers"))
    assert len(plan.groups) == count
    assert (plan.lend_devices(), len(plan.groups)) == (lent, kept)


@pytest.mark.parametrize(
    ("device", "generation", "expected"),
    [("cuda", 8, torch.bfloat16), ("cuda", 7, torch.float16), ("cpu", 8, torch.float32)],
)
def test_the_number_format_follows_the_device(monkeypatch, device, generation, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert devices.choose_dtype("auto", torch.device(device)) == expected


def test_spooling_reads_a_pipe_to_its_end_first():
    script = "import os; from pprmctl.files.reading import Reader; from pprmctl import Maths\n"
    script += "reader = Reader(['-'], Maths()); reader.spool(); print(os.read(0, 1), len(list(reader)))"
    done = subprocess.run(
        [sys.executable, "-c", script], input='{"problem": "p"}\n' * 9999, capture_output=True, text=True
    )
    assert done.stdout == "b'' 9999\n"
