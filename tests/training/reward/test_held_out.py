"""`train-rm --held-out`, and the problems that a model has seen."""

import json
import random

import pytest

import pprmctl
from pprmctl.training.reward import held_out
from pprmctl.training.reward.gradient_training import TrainingLoop
from tests.support import task
from tests.support.helpers import CPU, read_jsonl, run, write_jsonl

SMALL = {"device": "cpu", "batch_size": 8, "learning_rate": 1e-3}


def _solutions(count, *, unseen):
    generator, found = random.Random(0), []
    for number, problem in enumerate(task.problems(count, 0, held_out=unseen)):
        steps = task.worked_steps(list(map(int, problem["problem"].split("+"))), generator, 0.2)
        label = task.first_error(problem["problem"], steps)
        found.append({"problem": problem["problem"], "steps": steps, "label": label, "subset": "ab"[number % 2]})
    return found


TRAINING, HELD_OUT = _solutions(40, unseen=False), _solutions(30, unseen=True)


def _manifest(folder):
    return json.loads((folder / "pprmctl.json").read_text())


def _marks(folder, problems):
    scored = pprmctl.score([{"problem": text, "steps": ["1"]} for text in problems], model=folder, device="cpu")
    return [record.get("step_scores_fitted") for record in scored]


@pytest.mark.parametrize("flags", [("--max-steps", 4, "--eval-every", 2), ("--probe", "--validation", 0)], ids=str)
def test_the_stored_f1_is_an_evaluation_s_and_its_problems_are_seen_but_not_trained_on(tmp_path, policy, flags):
    folder, file = tmp_path / "m", write_jsonl(tmp_path / "held-out.jsonl", HELD_OUT)
    respaced = {**HELD_OUT[0], "problem": HELD_OUT[0]["problem"].replace("+", " + ")}
    outcome = run("train-rm", "-m", policy, *CPU, *flags, "--held-out", file, "-o", folder, feed=[*TRAINING, respaced])
    assert "1 left out for being in --held-out" in outcome.stderr
    scored = list(pprmctl.score(HELD_OUT, model=folder, device="cpu"))
    assert all(record.pop("step_scores_fitted") for record in scored)
    figures, logged = _manifest(folder)["run"], read_jsonl(folder / "metrics.jsonl")
    assert pprmctl.eval_processbench(scored)["mean_f1"] == pytest.approx(figures["held_out_f1"])
    assert 0 < figures["held_out_f1"] == max(line.get("held_out_f1", 0) for line in logged)
    assert _marks(folder, [f"${TRAINING[0]['problem']}$", "1+1"]) == [True, None]


def test_a_model_that_is_trained_further_remembers_and_is_not_chosen_on_what_it_was_trained_on(tmp_path, policy):
    once = {**SMALL, "max_steps": 1, "validation": 0}
    first = pprmctl.train_rm(TRAINING, model=policy, output=tmp_path / "first", **once)
    second = pprmctl.train_rm(HELD_OUT, model=first, output=tmp_path / "second", **once)
    problems = [TRAINING[0]["problem"], HELD_OUT[0]["problem"]]
    assert (_marks(first, problems), _marks(second, problems)) == ([True, None], [True, True])
    with pytest.raises(pprmctl.PprmctlError, match="has no F1 to choose by"):
        pprmctl.train_rm(HELD_OUT, model=first, held_out=TRAINING, output=tmp_path / "third", **once)


@pytest.mark.parametrize("lora", [False, True])
def test_the_best_checkpoint_is_kept_and_outlasts_a_kill(tmp_path, monkeypatch, policy, lora):
    """The F1 is made to peak after the second update, whose weights are then compared with those that are saved."""
    update, steps, rewards = TrainingLoop._update, [], []

    def noted_update(loop, batch):
        steps.append(loop.step + 1)
        if steps == [1, 2, 3, 4, 5]:
            raise KeyboardInterrupt
        return update(loop, batch)

    def measure(_, found):
        rewards.append(sorted(reward for each in found for reward in each.values()))
        return held_out.HeldOutResult(0.9 if steps[-1] == 2 else 0.1, 0.0)

    monkeypatch.setattr(TrainingLoop, "_update", noted_update)
    monkeypatch.setattr(held_out.HeldOutTrees, "measure", measure)
    solutions = [{"problem": "1+1", "steps": ["1+1=2"], "label": -1}, {"problem": "1+1", "steps": ["3"], "label": 0}]
    settings = {**SMALL, "model": policy, "lora": lora, "max_steps": 6, "save_every": 3, "output": tmp_path / "m"}
    with pytest.raises(KeyboardInterrupt):
        pprmctl.train_rm(TRAINING, held_out=solutions, eval_every=2, **settings)
    with pytest.raises(pprmctl.PprmctlError, match="held-out data was"):
        pprmctl.train_rm(TRAINING, held_out=HELD_OUT, **settings)
    folder = pprmctl.train_rm(TRAINING, held_out=solutions, **settings)
    saved = sorted(record["step_rewards"][0] for record in pprmctl.score(solutions, model=folder, device="cpu"))
    assert steps == [1, 2, 3, 4, 5, 4, 5, 6] and _manifest(folder)["run"]["kept_update"] == 2
    assert saved == pytest.approx(rewards[0], abs=1e-4) and saved != pytest.approx(rewards[-2], abs=1e-3)
    assert not (folder / "work").exists()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--fsdp",), ("--fsdp", "--lora"), ()], ids=str)
def test_two_processes_keep_the_checkpoint_that_one_does(tmp_path, policy, flags):
    """Training on the opposite of the held-out labels makes an early checkpoint the best."""
    right, wrong = ({"problem": "1+1", "steps": [step]} for step in ("1+1=2", "1+1=3"))
    file = write_jsonl(tmp_path / "held-out.jsonl", [right | {"label": -1}, wrong | {"label": 0}])

    def others(labels):
        pairs = list(zip((right, wrong), labels, strict=True))
        return [each | {"problem": f"1+1+{n}", "label": label} for n in range(8) for each, label in pairs]

    start = pprmctl.train_rm(others((-1, 0)), model=policy, max_steps=10, output=tmp_path / "start", **SMALL)
    command = ("train-rm", "-m", start, "--held-out", file, "--max-steps", 40, "--eval-every", 1, *flags)
    command += ("--learning-rate", 2e-3, "--warmup", 0.5, "--batch-size", 8)
    for name, devices in (("one", "cpu"), ("two", "cpu,cpu")):
        run(*command, "--device", devices, "-o", tmp_path / name, feed=others((0, -1)))
    one, two = (_manifest(tmp_path / name)["run"] for name in ("one", "two"))
    assert one["kept_update"] == two["kept_update"] < 40 and one["held_out_f1"] == two["held_out_f1"] == 1
    alone, shared = (next(pprmctl.score([right], model=tmp_path / name, device="cpu")) for name in ("one", "two"))
    assert shared["step_rewards"] == pytest.approx(alone["step_rewards"], abs=0.02)
