"""A run whose policy becomes worse ends with its best weights, and a limit that nobody chose decides nothing."""

import json
import os

import numpy as np
import pytest
import torch

import pprmctl
from pprmctl.errors import PprmctlError
from pprmctl.models.reward.seen import read_seen_problems
from pprmctl.models.settings import ModelSettings
from pprmctl.training.policy import settings
from pprmctl.training.policy.collapse import Evidence, Fall, window
from pprmctl.training.policy.episodes import RolloutMaker, is_looping
from pprmctl.training.policy.online.online_training import group_advantages
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.run_log import summarise
from pprmctl.training.policy.trainer import TrainingCallback
from tests.support import padding, task
from tests.support.helpers import read_jsonl
from tests.support.policy_runs import PAIRS, weights

RATER = f"{padding.__file__}:LikesPadding"
PROBLEMS, HELD_OUT = task.problems(32, 0, held_out=False), task.problems(24, 0, held_out=True)
QUICK = {"device": "cpu", "grade_workers": 1, "micro_batch_size": 128, "sample_batch_size": 256, "batch_size": 16}
ONLINE = {**QUICK, "backend": "transformers", "reward_model": RATER, "n": 4}


def _solutions(answers, right=None):
    """A row of final answers for each problem."""
    shared = {"steps": ["a"], "tokens": 1, "finish": "stop"}
    return [
        {"problem_id": problem, "final_answer": answer, "correct": right and answer == right[problem], **shared}
        for problem, own in enumerate(answers)
        for answer in own
    ]


def _history(accuracies, draw, *, gold, problems=32):
    """Problems differ widely in how hard they are."""
    for step, accuracy in enumerate(accuracies, 1):
        right = list(range(1, problems + 1))
        chances = draw.beta(accuracy, 1 - accuracy, (problems, 1))
        answers = np.where(draw.random((problems, 8)) < chances, np.c_[right], draw.integers(-50, 0, (problems, 8)))
        yield {"step": step, **summarise(_solutions(answers.tolist(), right if gold else None))}


@pytest.mark.parametrize("gold", [True, False])
def test_a_collapse_is_told_from_noise_and_leads_back_to_the_peak(gold):
    draw, saved = np.random.default_rng(0), {5, 10, 15, 20}
    healthy = list(_history([0.5] * 50, draw, gold=gold))
    assert not any(Evidence(healthy[:length], 5).fall(saved) for length in range(1, 51))
    assert not Evidence(healthy, 5).fall(saved, at_the_end=True)
    fallen = Evidence(list(_history(np.repeat([0.4, 0.55, 0.85, 0.55, 0.1], 5), draw, gold=gold)), 5)
    assert (fallen.fall(saved).best, fallen.fall(saved).evidence) == (10, "accuracy" if gold else "agreement")
    assert 10 in fallen.worth_keeping(saved) and 5 not in fallen.worth_keeping(saved)


def test_a_slight_decline_stops_no_run_but_decides_its_result():
    lines = [
        {"step": step, "held_out_accuracy": value, "held_out_problems": 2000} for step, value in enumerate((0.6, 0.5))
    ]
    assert Evidence(lines, 0).fall(()) is None
    assert Evidence(lines, 0).fall((), at_the_end=True) == Fall(0, "held_out_accuracy", 0.6, 0.5)
    assert (window(128, 59), window(128, 1000), window(2, 3)) == (5, 10, 8)


def test_neither_one_answer_for_every_problem_nor_none_is_agreement():
    cases = [[1, 1], [2, 2]], [[1, 1], [1, 1]], [[None, None], [None, None]], [[1, 2], [3, 3]]
    assert [summarise(_solutions(answers))["agreement"] for answers in cases] == [1, 0, 0, 0.5]


@pytest.fixture
def ruin(monkeypatch):
    """Makes the update `ruin.at` wipe the model out, and keeps each update's weights in `ruin.weights`."""
    usual = TrainingCallback.on_step_end

    def ruin(self, args, state, control, model, **others):
        ruin.weights[update := self._step_offset + state.global_step] = model.lm_head.weight.detach().clone()
        if update == ruin.at:
            model.model.norm.weight.data.zero_()
        usual(self, args, state, control, **others)

    ruin.weights = {}
    monkeypatch.setattr(TrainingCallback, "on_step_end", ruin)
    return ruin


@pytest.mark.parametrize(
    ("records", "keywords"),
    [
        ([{"problem": each["problem"]} for each in PROBLEMS], {**ONLINE, "max_steps": 9}),
        (PROBLEMS, {**ONLINE, "algo": "ccpo", "rounds": 9, "max_steps": 1}),
        (PAIRS, {**QUICK, "algo": "dpo", "max_steps": 9, "held_out": HELD_OUT, "eval_every": 1}),
    ],
)
def test_a_ruined_run_stops_and_keeps_earlier_weights(tmp_path, policy, ruin, caplog, records, keywords):
    ruin.at, folder = 2, tmp_path / "m"
    pprmctl.train_policy(records, model=policy, max_tokens=48, learning_rate=1e-5, output=folder, **keywords)
    described = json.loads((folder / "pprmctl-policy.json").read_text())
    assert described["kept_update"] < ruin.at <= described["updates"] < 9 and " fell from " in caplog.text
    [head] = (value for name, value in weights(folder).items() if "lm_head" in name)
    assert torch.equal(head, ruin.weights.get(described["kept_update"], weights(policy)["lm_head.weight"]))
    assert weights(folder)["model.norm.weight"].any() and not list(folder.glob("**/update-*"))
    seen = read_seen_problems(ModelSettings(str(folder)))
    assert seen.holds(records[0]["problem"]) and seen.holds(HELD_OUT[0]["problem"]) == ("held_out" in keywords)


def test_a_masked_solution_changes_no_advantage():
    group = [{"steps": ["a"], "step_scores": [r], "correct": r > 0.5, "final_answer": "1"} for r in (0.9, 0.2)]
    masked = {"steps": ["a", "b"], "step_scores": [0.1, 0.1], "correct": None, "final_answer": None, "masked": True}
    algorithm = Online(outcome_weight=1)
    assert group_advantages([masked, *group], [], algorithm) == [[0, 0], *group_advantages(group, [], algorithm)]
    assert group_advantages([masked, group[0]], [], algorithm) == [[0, 0], [0]]
    assert group_advantages(group, [masked], Online(algo="remax")) == [[0], [0]]


def _with_terms(number):
    return [each for each in task.problems(60, 1, held_out=False) if each["problem"].count("+") == number - 1]


@pytest.mark.parametrize("algorithm", [{"save_samples": 16}, {"algo": "ccpo", "rounds": 1}])
def test_the_default_limit_punishes_nothing_and_lowers_no_held_out_accuracy(tmp_path, policy, monkeypatch, algorithm):
    """Sums of four terms fit the limit, and sums of six do not."""
    monkeypatch.setattr(settings, "_TRAINING_TOKENS", 28)
    feed, keywords = _with_terms(4)[:14] + _with_terms(6)[:2], {**ONLINE, **algorithm, "model": policy, "max_steps": 1}
    umask = os.umask(0o027)
    try:
        folder = pprmctl.train_policy(feed, held_out=HELD_OUT, output=tmp_path / "m", **keywords)
    finally:
        os.umask(umask)
    assert (folder / "model.safetensors").stat().st_mode & 0o777 == 0o640
    roomy = pprmctl.sample(HELD_OUT, model=policy, device="cpu", temperature=0, max_tokens=64, grade_workers=1)
    assert read_jsonl(folder / "metrics.jsonl")[0]["held_out_accuracy"] == np.mean([s["correct"] for s in roomy]) > 0.5
    [samples] = map(read_jsonl, [*folder.glob("samples.jsonl"), *folder.glob("round-1/solutions.jsonl")])
    cut = [sample for sample in samples if sample["finish"] == "length"]
    assert cut and all(s["masked"] and s["correct"] is None and not any(s.get("step_advantages", ())) for s in cut)
    assert all(pair["rejected_finish"] == "stop" for path in folder.glob("*/pairs.jsonl") for pair in read_jsonl(path))
    with pytest.raises(PprmctlError, match="need more than the default of 28 tokens, so no model was written"):
        pprmctl.train_policy(_with_terms(6), output=tmp_path / "long", **keywords)


def test_solutions_that_outgrow_the_default_limit_stop_the_run_and_lose_no_work(tmp_path, policy, monkeypatch):
    def outgrow(*_, **__):
        monkeypatch.setattr(settings, "_TRAINING_TOKENS", 8)

    monkeypatch.setattr(TrainingCallback, "on_optimizer_step", outgrow)
    with pytest.raises(PprmctlError, match=r"stopped after update 2, and .* is the model to go on from"):
        pprmctl.train_policy(PROBLEMS, model=policy, output=tmp_path / "m", max_steps=9, **ONLINE)
    assert (tmp_path / "m" / "model.safetensors").exists()


def test_a_loop_is_one_passage_over_and_over():
    assert is_looping([*range(100), *[7, 8, 9] * 40]) and not is_looping([*[7, 8, 9] * 40, 1])


def test_a_policy_that_agrees_with_itself_on_new_answers_has_lost_its_anchors(tmp_path, policy, monkeypatch):
    """After the first update its solutions are as consistent as ever, and none matches its anchor."""
    graded, updated = RolloutMaker._graded, []

    def shifted(self, problems, *others):
        wrong = [each | {"answer": each["answer"] and each["answer"] + "1"} for each in problems]
        return graded(self, wrong if updated else problems, *others)

    monkeypatch.setattr(RolloutMaker, "_graded", shifted)
    monkeypatch.setattr(TrainingCallback, "on_optimizer_step", lambda *_, **__: updated.append(True))
    feed = [{"problem": each["problem"]} for each in task.problems(64, 0, held_out=False)]
    folder = pprmctl.train_policy(feed, model=policy, max_tokens=48, max_steps=9, output=tmp_path / "m", **ONLINE)
    described = json.loads((folder / "pprmctl-policy.json").read_text())
    assert (described["updates"], described["kept_update"], described["fall"]["evidence"]) == (2, 0, "anchors_kept")
