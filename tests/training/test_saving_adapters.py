"""A LoRA update survives being saved in bfloat16, and a failure to save it costs no training."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification, GenerationConfig

import pprmctl
from pprmctl.errors import PprmctlError
from pprmctl.models.rounding import round_stochastically
from pprmctl.models.settings import ModelSettings
from pprmctl.signals.rater_settings import RewardModelSettings
from pprmctl.signals.reward_model.reward_rater import RewardRater
from pprmctl.stages.try_out.tiny_models import save_tiny_model, tiny_config
from pprmctl.training.policy import checkpoints, trainer
from pprmctl.training.reward.trainable import TrainableModel
from tests.support.helpers import read_jsonl

PAIRS = [{"problem": f"1+{i}", "chosen": [f"1+{i}={i + 1}"], "rejected": [f"1+{i}={i}"]} for i in range(4)]


@given(st.floats(-1e3, 1e3, width=32))
def test_rounding_gives_a_neighbour_and_is_right_on_average(number):
    rounded = round_stochastically(torch.full((20_000,), number), torch.bfloat16, "name").double()
    gap = max(abs(number), 2**-126) * 2**-7
    assert len(rounded.unique()) <= 2 and (rounded - number).abs().max() <= gap
    assert abs(rounded.mean() - number) <= 0.02 * gap


def test_a_number_that_fits_is_left_alone():
    exact = torch.randn(1000).bfloat16()
    assert torch.equal(round_stochastically(exact.float(), torch.bfloat16, "name"), exact)


@pytest.fixture
def base(tmp_path):
    folder = save_tiny_model(tmp_path / "base", tiny_config("llama", hidden=256))
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def _share_kept(kind, base, folder):
    """How much of the exact update the merged weights hold, along it; and how much plain rounding would."""
    adapted = PeftModel.from_pretrained(kind.from_pretrained(base, dtype=torch.float32), folder / "adapter")
    before, after = (load_file(each / "model.safetensors") for each in (base, folder))
    exact = adapted.merge_and_unload().state_dict()
    names = [name for name in before if "_proj" in name]
    start, merged, exact = (
        torch.cat([each[name].flatten().double() for name in names]) for each in (before, after, exact)
    )
    update = exact - start
    return [float((each - start) @ update / (update @ update)) for each in (merged, exact.bfloat16().double())]


def test_a_policy_s_export_keeps_the_update_and_is_never_whole_in_float32(tmp_path, monkeypatch, base):
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(target_modules="all-linear"))
    for name, value in adapted.named_parameters():
        if "lora_B" in name:
            value.data.normal_(std=4e-4)
    adapted.save_pretrained(tmp_path / "trained")
    loaded, load = [], checkpoints.load_policy
    monkeypatch.setattr(checkpoints, "load_policy", lambda *given: loaded.append(given[2]) or load(*given))
    checkpoints.export(
        ModelSettings(str(base)), tmp_path / "trained", tmp_path / "out", torch.bfloat16, GenerationConfig()
    )
    kept, nearest = _share_kept(AutoModelForCausalLM, base, tmp_path / "out")
    assert kept == pytest.approx(1, abs=0.01) and nearest < 0.9
    assert loaded == [torch.bfloat16]


def test_a_reward_model_s_export_keeps_the_update(tmp_path, base):
    small = {"max_steps": 2, "validation": 0, "system": "", "device": "cpu", "learning_rate": 1e-4}
    pprmctl.train_rm(PAIRS, model=base, lora=True, dtype="bfloat16", output=tmp_path / "prm", **small)
    AutoModelForTokenClassification.from_pretrained(base, num_labels=1, dtype="auto").save_pretrained(tmp_path / "rm")
    kept, nearest = _share_kept(AutoModelForTokenClassification, tmp_path / "rm", tmp_path / "prm")
    assert kept == pytest.approx(1, abs=0.01) and nearest < 0.9


@pytest.mark.parametrize(
    ("train", "owner", "more"),
    [(pprmctl.train_policy, trainer, {"algo": "dpo"}), (pprmctl.train_rm, TrainableModel, {"validation": 0})],
)
def test_after_a_failure_to_write_the_model_no_update_is_made_again(tmp_path, monkeypatch, policy, train, owner, more):
    def fail(*_, **__):
        raise PprmctlError("no memory")

    settings = {"model": policy, "lora": True, "max_steps": 2, "device": "cpu", **more}
    train(PAIRS, output=tmp_path / "whole", **settings)
    with monkeypatch.context() as failing, pytest.raises(PprmctlError, match="no memory"):
        failing.setattr(owner, "export", fail)
        train(PAIRS, output=tmp_path / "m", **settings)
    monkeypatch.setattr(torch.Tensor, "backward", pytest.fail)
    train(PAIRS, output=tmp_path / "m", **settings)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("m", "whole")}) == 1
    assert len(read_jsonl(tmp_path / "m" / "metrics.jsonl")) == 2


def test_an_offloaded_reward_model_is_on_its_device_only_while_it_scores(monkeypatch, prm):
    rater = RewardRater(RewardModelSettings(ModelSettings(str(prm), device="cpu")), offload=True)
    scorer, events = rater._load_scorer(), []
    model, scorer._device = scorer._network.model, "the GPU"
    monkeypatch.setattr(model, "to", lambda device: events.append(str(device)))
    model.base_model.register_forward_hook(lambda *_: events.append("scoring"))
    assert len(list(scorer.score([("1+2", ["1+2=3"])]))) == 1
    assert events == ["the GPU", "scoring", "cpu"]
