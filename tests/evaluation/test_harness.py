"""`eval harness`, with the real harness on tasks in local files."""

import sys

import pytest
import torch

import pprmctl
from pprmctl.evaluation.harness import Harness, HarnessSettings
from tests.support.helpers import CPU, SMOL, run
from tests.support.stand_ins import write_harness_task


def test_smollm_knows_capitals_and_the_result_is_laid_out(tmp_path):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    rows = [
        {"question": f"The capital of {land} is", "choices": [f" {city}" for city in capitals.values()], "label": label}
        for land, label in zip((*capitals, "France"), (0, 1, 2, 1), strict=True)
    ]
    flags = ("--tasks", "capitals", "--include-path", write_harness_task(tmp_path, "capitals", rows))
    result = run("eval", "harness", "-m", SMOL, *CPU, *flags, "--plot", tmp_path / "bars.png").result
    found = result["tasks"]["capitals"]
    assert (result["mean"], found["n"], found["shots"]) == (0.75, 4, 0) and (tmp_path / "bars.png").exists()
    assert found["value_interval"] == pytest.approx([0.75 - 1.96 * 0.25, 1], abs=1e-3)
    assert "| 75.0 (26-100) | 75.0 |" in run("eval", "seeds", "--markdown", feed=[result]).stdout


def test_an_adapter_is_run_on_its_base(tmp_path, policy):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    config = LoraConfig(target_modules="all-linear", lora_alpha=4096, init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(policy), config)
    adapted.save_pretrained(tmp_path / "adapter")
    for part in (adapted.merge_and_unload(), AutoTokenizer.from_pretrained(policy)):
        part.save_pretrained(tmp_path / "merged")
    tasks = write_harness_task(tmp_path / "tasks")
    models = [policy, tmp_path / "adapter", tmp_path / "merged"]
    result = pprmctl.eval_harness(model=models, tasks="sums", include_path=tasks, device="cpu")
    base, adapter, merged = (each["mean"] for each in result["runs"])
    assert base == 1 > adapter == merged


@pytest.mark.slow
def test_the_default_is_the_leaderboard_s_six_tasks_with_the_harness_s_own_numbers_of_shots(monkeypatch):
    import lm_eval
    import yaml

    harness, shots = Harness(HarnessSettings()), {}
    monkeypatch.setattr(
        lm_eval, "simple_evaluate", lambda _, tasks, **own: shots.update({tasks[0]: own["num_fewshot"]}) or {}
    )
    for name in harness._names:
        harness._run(None, name)
    group = yaml.safe_load(harness._manager.task_index["openllm"].yaml_path.read_text())
    assert {name.removesuffix("_mc2"): n for name, n in shots.items()} == {
        t["task"]: t["num_fewshot"] for t in group["task"]
    }


def test_a_missing_extra_names_its_install_command(monkeypatch, policy):
    monkeypatch.setitem(sys.modules, "lm_eval.tasks", None)
    with pytest.raises(pprmctl.PprmctlError, match=r"pip install '\.\[harness\]'"):
        pprmctl.eval_harness(model=policy)
