import itertools
import json
import math
import os
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from pprmctl import UsageError
from pprmctl.files.reading import Reader
from pprmctl.keywords import from_keywords
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.pipeline.grouping import by_problem
from pprmctl.records.counts import counting
from pprmctl.stages.train.train_rm import TrainRmStage
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.gradient_training import rate_factor
from pprmctl.training.reward.losses import bradley_terry, cross_entropy
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.reward.validation import (
    area_under_curve,
    best_threshold,
    fit_calibration,
    paths_through,
    solution_windows,
)
from tests.support.forking import Fork, run_program
from tests.support.helpers import CPU, plain_scores, read_jsonl, run, write_jsonl
from tests.support.policy import make_tokenizer

ENCODER = StepEncoder(make_tokenizer(), InputFormat("", ":", "\n\n"), 20)
QUICK = (*CPU, "--max-steps", 30, "--learning-rate", 1e-3, "--batch-size", 32)


def test_losses_by_hand():
    # ln(1 + e^-3) = 0.048587, and 0.01 x (2 - 1)^2 on top.
    assert bradley_terry(torch.tensor(2.0), torch.tensor(-1.0), 0.01).item() == pytest.approx(0.058587, abs=1e-6)
    assert bradley_terry(torch.tensor(-500.0), torch.tensor(500.0), 0).item() == 1000
    # sigmoid(ln 3) = 0.75: -ln 0.75, -ln 0.25, and 0.2 of the one with 0.8 of the other.
    losses = cross_entropy(torch.full((3,), math.log(3)), torch.tensor([1, 0, 0.2]))
    assert losses.tolist() == pytest.approx([0.287682, 1.386294, 1.166572], abs=1e-6)


def test_the_schedule_by_hand():
    assert [rate_factor(step, 6, 0.3) for step in range(6)] == pytest.approx(
        [0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6
    )
    assert rate_factor(0, 1, 0.05) == 1


def test_calibration_recovers_a_known_curve_and_never_reverses_the_ranking():
    generator = np.random.default_rng(0)
    rewards = generator.normal(5, 2, 50_000)
    good = generator.random(len(rewards)) < 1 / (1 + np.exp(-(0.7 * rewards - 3)))
    fitted = fit_calibration(rewards, good)
    assert (fitted.scale, fitted.shift) == pytest.approx((0.7, -3), rel=0.04)
    assert fit_calibration(-rewards, good).scale > 0
    # Two separable points meet Platt's targets of 1/3 and 2/3.
    assert fit_calibration(np.array([-1.0, 1.0]), np.array([False, True])).probability(1) == pytest.approx(2 / 3)
    assert fit_calibration(np.zeros(2), np.array([False, True])).probability(0) == pytest.approx(0.5)
    assert fit_calibration(rewards, np.ones(len(rewards), bool)) is None


def test_auc_by_hand():
    assert area_under_curve(np.array([3.0, 1, 1, 2]), np.array([True, True, False, False])) == (1 + 1 + 0.5 + 0) / 4
    assert np.isnan(area_under_curve(np.array([np.nan, 1]), np.array([True, False])))


SOLUTIONS = [
    {"id": 0, "problem": "9", "steps": ["1", "2", "3"], "step_values": [0.25, None, 1], "correct": True},
    {"id": 1, "problem": "9", "steps": ["1", "4", "5"], "step_values": [0.25, 0, 0], "correct": False},
    {"id": 2, "problem": "9", "steps": ["1", "6" * 30], "step_values": [0.25, 0], "correct": None},
]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("hard", {("1",): 1, ("123",): 1, ("14",): 0, ("145",): 0}),
        ("soft", {("1",): 0.25, ("123",): 1, ("14",): 0, ("145",): 0}),
        ("outcome", {("123",): 1, ("145",): 0}),
        ("bt", {("123", "145"): 1}),
    ],
)
def test_each_state_counts_once(loss, expected):
    maker = ExampleMaker(loss, None, None)
    maker.check(SOLUTIONS[0])
    with counting() as tally:
        made = maker.make(SOLUTIONS * 2, ENCODER)

    def text(node):
        return "".join(str(made.tree.tokens[step][0] - 3) for step in made.tree.paths[node][1:])

    assert [(tuple(map(text, example.nodes)), example.target) for example in made.examples] == list(expected.items())
    assert tally["examples dropped as too long"] == (loss in ("hard", "soft"))
    truth = {"123": True, "145": False} if loss == "outcome" else {"1": True, "12": True, "123": True, "14": False}
    assert {text(node): good for node, good in made.truth.items()} == truth


def test_calibration_sees_only_located_errors_each_with_its_sound_prefix():
    rated = {"14": [0.5, 0], "15": [0.5, 0], "123": [None, None, 1], "678": [None, None, 0]}
    solutions = [{"id": 0, "problem": "9", "steps": list(steps), "step_values": v} for steps, v in rated.items()]
    maker = ExampleMaker("hard", None, None)
    maker.check(solutions[0])
    made = maker.make(solutions, ENCODER)
    # States 1, 12, 123, 14 and 15: three solutions pass through the first, and where 678 went wrong is unknown.
    assert (list(made.truth.values()), paths_through(made)) == ([True, True, True, False, False], [3, 1, 1, 1, 1])


def test_the_split_is_by_problem_text_and_an_epoch_holds_each_example_once(tmp_path):
    pairs = [
        {"problem_id": f"{copy}{number}", "problem": str(number), "chosen": [str(side)], "rejected": ["0"]}
        for copy in "ab"
        for number in range(20)
        for side in (1, 2, 3)
    ]
    with Reader([write_jsonl(tmp_path / "pairs", pairs)], chosen_task(TaskSettings())) as reader:
        dataset = Dataset(by_problem(reader), ExampleMaker("bt", None, None), ENCODER, 0.25, 0)
    epoch = list(dataset.batches(8, 4, 0, 12))
    assert [sum(len(examples) for _, examples in batch) for batch in epoch] == [8] * 11 + [2]
    trained = Counter(
        (tuple(tree.tokens[0]), example) for batch in epoch for tree, examples in batch for example in examples
    )
    held_out = {tuple(problem.tree.tokens[0]) for problem in dataset.validation()}
    assert (len(trained), set(trained.values()), len(held_out)) == (45, {2}, 5)
    assert not held_out & {problem for problem, _ in trained}


def test_a_default_batch_spans_many_problems_unless_told_to_keep_each_together(tmp_path):
    pairs = [
        {"problem": str(number), "chosen": [str(side)], "rejected": ["0"]}
        for number in range(40)
        for side in range(1, 65)
    ]
    with Reader([write_jsonl(tmp_path / "pairs", pairs)], chosen_task(TaskSettings())) as reader:
        dataset = Dataset(by_problem(reader), ExampleMaker("bt", None, None), ENCODER, 0, 0)

    def problems_in_batches(wanted):
        return [len({tuple(tree.tokens[0]) for tree, _ in batch}) for batch in dataset.batches(128, wanted, 0, 20)]

    assert min(problems_in_batches(OptimiserSettings().batch_problems)) >= 10
    assert set(problems_in_batches(1)) == {2}


def test_each_path_to_a_first_error_or_to_a_sound_end_bounds_the_threshold():
    rated = {"14": [0.5, 0], "123": [None, None, 1], "5": [0], "678": [None, None, 0]}
    solutions = [{"id": 0, "problem": "9", "steps": list(steps), "step_values": v} for steps, v in rated.items()]
    maker = ExampleMaker("hard", None, None)
    maker.check(solutions[0])
    made = maker.make(solutions, ENCODER)
    rewards = dict(zip(made.truth, [3.0, 2.0, 5.0, -1.0, 0.5], strict=True))  # states 1, 12, 123, 14 and 5
    assert sorted(solution_windows(made, rewards)) == [(-math.inf, 2.0), (-1.0, 3.0), (0.5, math.inf)]


def test_the_threshold_has_the_best_f1_and_is_not_drawn_to_a_lucky_spike():
    errors, sound = [(-6.0, 9.0), (-5.0, 9.0), (-4.0, -9.0)], [(-math.inf, -1.0), (-math.inf, 0.0)]
    threshold, f1 = best_threshold(errors + sound)
    assert -4 < threshold < -2 and f1 == pytest.approx(0.8)
    assert -4 < best_threshold([*errors, (-1.002, -1.001), *sound])[0] < -2
    assert best_threshold(errors) is best_threshold(sound) is best_threshold([(1.0, 2.0), (-math.inf, 0.0)]) is None


def test_a_trained_model_s_threshold_is_used_unless_one_is_given_or_tuned(tmp_path, tiny_qwen):
    options = (*CPU, "--loss", "hard", "--max-steps", 25, "--learning-rate", 5e-3, "--batch-size", 16)
    run("train-rm", "-m", tiny_qwen, *options, "-o", tmp_path / "m", feed=_marked(50))
    labelled = [
        {"id": f"gsm8k-{index}", "problem": row["problem"], "steps": row["steps"], "label": -1 if row["correct"] else 1}
        for index, row in enumerate(_marked(5))
    ]
    scored = run("score", "-m", tmp_path / "m", *CPU, feed=labelled).records
    stored, given, official = (
        run("eval", "processbench", *flags, feed=scored).result
        for flags in ((), ("--threshold", 0.5), ("--threshold", "official"))
    )
    assert stored["threshold"] == _manifest(tmp_path / "m")["threshold"] != given["threshold"] == 0.5
    assert (stored["mean_f1"], official["tuned_on"]) == (1, "gsm8k")


def _manifest(folder):
    return json.loads((folder / "pprmctl.json").read_text())


def _losses(folder):
    return [line["loss"] for line in read_jsonl(folder / "metrics.jsonl") if "loss" in line]


def test_packing_accumulation_checkpointing_and_input_order_change_nothing(tmp_path, policy, pairs, prm):
    flags = ("--no-pack", "--batch-tokens", 300, "--gradient-checkpointing")
    run("train-rm", "-m", policy, *QUICK, *flags, "-o", tmp_path / "m", feed=read_jsonl(pairs)[::-1])
    assert _losses(tmp_path / "m") == pytest.approx(_losses(prm), abs=1e-3)
    tokens = [read_jsonl(folder / "metrics.jsonl")[0]["tokens"] for folder in (prm, tmp_path / "m")]
    assert 2 * tokens[0] < tokens[1]


def _marked(count):
    """Solutions whose second step is wrong exactly when it says so: something that any loss must learn."""
    return [
        {"problem": f"Add {number}.", "steps": ["Begin.", text], "step_values": [0.75, good], "correct": bool(good)}
        for number in range(count)
        for text, good in ((f"{number} is fine", 1), (f"{number} is a slip", 0))
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ("--loss", "bt", "--lora", "--gradient-checkpointing"),
        ("--loss", "hard", "--report-to", "tensorboard"),
        ("--loss", "soft", "--report-to", "wandb"),
        ("--loss", "outcome", "--dtype", "bfloat16"),
    ],
)
def test_every_loss_learns_and_saves_a_plain_checkpoint(tmp_path, tiny_qwen, flags):
    folder, offline = tmp_path / "m", {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    options = (*CPU, "--max-steps", 25, "--learning-rate", 5e-3, "--batch-size", 16, "--validation", 0.3, *flags)
    outcome = run("train-rm", "-m", tiny_qwen, *options, "-o", folder, feed=_marked(50), env=offline)
    assert outcome.stdout == "" and not re.search("warning: (?!this CPU has no bfloat16)", outcome.stderr)
    assert _manifest(folder)["run"]["validation_auc"] > 0.95
    fine, slip = (plain_scores(folder, "Add 77.", ["Begin.", text])[1][1] for text in ("77 is fine", "77 is a slip"))
    assert fine > 0.5 > slip
    weights, base = (load_file(path / "model.safetensors") for path in (folder, tiny_qwen))
    assert weights.keys() - base.keys() == {"score.weight", "score.bias"}
    assert {value.dtype for value in weights.values()} == {torch.bfloat16 if "bfloat16" in flags else torch.float32}
    changed = {name for name in weights.keys() & base.keys() if not torch.equal(weights[name].float(), base[name])}
    assert "model.layers.0.mlp.up_proj.weight" in changed and ("model.norm.weight" in changed) != ("--lora" in flags)
    if "tensorboard" in flags:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
        assert [event.value for event in events] == pytest.approx(_losses(folder))
    if "wandb" in flags:
        assert b"validation_auc" in next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()


def test_new_layers_learn_on_top_of_a_model_that_stays_as_it_was(tmp_path, tiny_qwen):
    options = (*CPU, "--loss", "hard", "--max-steps", 80, "--learning-rate", 5e-3, "--batch-size", 32)
    run("train-rm", "-m", tiny_qwen, *options, "--new-layers", 1, "-o", tmp_path / "m", feed=_marked(50))
    weights, base = (load_file(path / "model.safetensors") for path in (tmp_path / "m", tiny_qwen))
    assert all(torch.equal(weights[name], base[name]) for name in base.keys() - {"lm_head.weight"})
    assert "model.layers.2.mlp.up_proj.weight" in weights
    fine, slip = (plain_scores(tmp_path / "m", "Add 77.", ["Begin.", f"77 is {t}"])[1][1] for t in ("fine", "a slip"))
    assert fine > 0.5 > slip


def _run_until_killed_in_update_17(*launch):
    updates = itertools.count(1)
    register_optimizer_step_post_hook(lambda *_: next(updates) < 17 or signal.raise_signal(signal.SIGKILL))
    run_program(*launch)


@pytest.mark.parametrize("flags", [(), ("--lora",)])
def test_a_killed_run_ends_where_an_unbroken_one_does(tmp_path, policy, pairs, flags):
    command = ("train-rm", "-m", policy, *QUICK, "--save-every", 7, *flags, pairs, "-o")
    run(*command, tmp_path / "unbroken")
    arguments = list(map(str, (*command, tmp_path / "m")))
    with Fork(arguments, dict(os.environ), tmp_path, _run_until_killed_in_update_17) as process:
        _, messages = process.communicate(timeout=900)
    assert process.returncode == -signal.SIGKILL, messages
    assert not (tmp_path / "m").exists()
    assert "--center was 0.01 and is now 0.5" in run(*command, tmp_path / "m", "--center", 0.5, status=1).stderr
    assert "resuming after update 14 " in run(*command, tmp_path / "m").stderr
    for file in filter(Path.is_file, (tmp_path / "unbroken").rglob("*")):
        assert (tmp_path / "m" / file.relative_to(tmp_path / "unbroken")).read_bytes() == file.read_bytes(), file.name
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "unbroken"]
    assert not list((tmp_path / "m").glob("checkpoint*"))


@pytest.mark.parametrize(
    ("flags", "feed", "message"),
    [
        ((), [], "no usable example"),
        ((), [{"problem": "1", "chosen": ["1"], "rejected": ["1"]}], "1 pairs dropped for equal sides"),
        (("--loss", "outcome"), [{"problem": "1", "chosen": ["1"], "rejected": ["2"]}], "not on pairs"),
        (("--learning-rate", 1e30), [{"problem": "1", "chosen": ["1"], "rejected": ["2"]}], "NaN or infinite"),
    ],
)
def test_no_model_comes_of_a_run_that_cannot_learn(tmp_path, policy, flags, feed, message):
    assert message in run("train-rm", "-m", policy, *QUICK, *flags, "-o", tmp_path / "m", feed=feed, status=1).stderr
    assert not (tmp_path / "m").exists()


def test_validation_at_chance_is_a_warning(tmp_path, policy):
    """Whatever the rewards, at most 3 of these 5 pairs agree with them: too few, even with all 50 held out."""
    sides = [("1", "2"), ("2", "1"), ("1", "3"), ("3", "1"), ("1", "4")]
    pairs = [{"problem": str(number), "chosen": [a], "rejected": [b]} for number in range(50) for a, b in sides]
    outcome = run("train-rm", "-m", policy, *QUICK, "-o", tmp_path / "m", feed=pairs)
    assert "warning: validation cannot be told from chance" in outcome.stderr


def test_only_a_model_of_ours_is_replaced_and_only_on_request(tmp_path, pairs, prm):
    folder = shutil.copytree(prm, tmp_path / "m")
    command = ("train-rm", "-m", folder, *CPU, "--max-steps", 1, "--system", "other", pairs, "-o")
    assert "add --overwrite" in run(*command, folder, status=1).stderr
    assert "no reward model of ours" in run(*command, tmp_path, "--overwrite", status=1).stderr
    run(*command, folder, "--overwrite")
    assert _manifest(folder)["revision"] != _manifest(prm)["revision"]
    heads = [load_file(path / "model.safetensors")["score.weight"] for path in (folder, prm)]
    assert torch.allclose(*heads, atol=1e-4), "a model that is trained further keeps its head"
    assert _manifest(folder)["input_format"] == _manifest(prm)["input_format"]


def _stage(**keywords):
    return from_keywords(TrainRmStage, {"model": "base", "output": "out", **keywords})


def test_a_run_stores_the_flags_that_it_uses_with_their_resolved_values():
    adapted, probe = _stage(lora=True).stored_settings(), _stage(probe=True, seed=3).stored_settings()
    assert adapted.items() >= {"--loss": "bt", "--learning-rate": 1e-4, "--lora-rank": 16}.items()
    assert probe.items() >= {"--loss": "hard", "--seed": 3}.items()
    assert "--probe-layer" not in adapted and not {"--learning-rate", "--center"} & probe.keys()


@pytest.mark.parametrize(
    ("keywords", "idle"),
    [
        ({"loss": "soft"}, {"center": 0.1}),
        ({"loss": "hard"}, {"spread": False}),
        ({"loss": "outcome"}, {"signal": "step_values"}),
        ({"validation": 0}, {"eval_every": 5}),
        ({"probe": True}, {"save_every": 5}),
        ({}, {"lora_rank": 4}),
    ],
)
def test_a_setting_that_cannot_affect_the_run_is_refused(keywords, idle):
    with pytest.raises(UsageError, match=f"`{next(iter(idle))}=.* has no effect"):
        _stage(**keywords, **idle)
