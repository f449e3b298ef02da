import json
import random
import shutil

import pytest
from safetensors.torch import load_file, save_file

from pprmctl import RewardModel
from tests.support import task
from tests.support.helpers import CPU, plain_scores, read_jsonl, run


def test_score_adds_what_plain_transformers_computes(prm, tree):
    records = read_jsonl(tree)[:40]
    scored = run("score", "-m", prm, *CPU, feed=records).records
    assert len({score for record in scored for score in record["step_scores"]}) > 20
    for before, after in list(zip(records, scored, strict=True))[::8]:
        rewards, scores = plain_scores(prm, before["problem"], before["steps"])
        assert after.pop("step_rewards") == pytest.approx(rewards, abs=1e-5)
        assert after.pop("step_scores") == pytest.approx(scores, abs=1e-5)
        assert after["sources"].pop("step_scores") == after["sources"].pop("step_rewards")
        assert 0 < after.pop("step_scores_threshold", 0.5) < 1
        after.pop("step_scores_fitted", None)
        assert after == before


def _rewards(prm, solutions, **settings):
    with RewardModel(prm, device="cpu", **settings) as model:
        ratings = model.rate([{"problem": problem, "steps": list(steps)} for problem, steps in solutions])
    return {
        (solution, step): reward
        for solution, rating in zip(solutions, ratings, strict=True)
        for step, reward in enumerate(rating.rewards)
    }


def test_a_score_depends_on_no_batch_order_padding_or_packing(prm, tree):
    solutions = [(record["problem"], tuple(record["steps"])) for record in read_jsonl(tree)[:120]]
    alone = _rewards(prm, solutions, batch_size=1, pack=False)
    shuffled = random.Random(0).sample(solutions, len(solutions))
    for order, options in [
        (solutions, {}),
        (shuffled, {}),
        (shuffled, {"pack": False}),
        (solutions, {"pack_tokens": 50, "batch_size": 3}),
    ]:
        assert _rewards(prm, order, **options) == pytest.approx(alone, abs=1e-5)


def test_long_and_empty_solutions_are_counted_and_as_keeps_two_models_apart(prm):
    records = [
        {"problem": "1+2", "steps": steps, "step_scores": [1] * len(steps)} for steps in (["1+2=3"] * 4, [], ["1" * 99])
    ]
    outcome = run("score", "-m", prm, *CPU, "--max-length", 17, "--no-windows", "--as", "second", feed=records)
    assert [[value is not None for value in r["second"]] for r in outcome.records] == [
        [True, True, False, False],
        [],
        [False],
    ]
    assert "2 cut short at the length limit" in outcome.stderr
    assert (outcome.records[0]["step_scores"], len(outcome.records[0]["second_rewards"])) == ([1] * 4, 4)


def test_eval_with_a_model_equals_score_then_eval(prm):
    roots, draws = [], random.Random(0)
    for problem in task.problems(40, 0, held_out=True):
        steps = task.worked_steps(list(map(int, problem["problem"].split("+"))), draws, 0.2)
        roots.append({**problem, "steps": steps, "label": task.first_error(problem["problem"], steps)})
    direct = run("eval", "processbench", "-m", prm, *CPU, feed=roots).result
    scored = run("score", "-m", prm, *CPU, feed=roots).records
    piped = run("eval", "processbench", "--signal", "step_scores", feed=scored).result
    assert direct["subsets"] == piped["subsets"] and direct["subsets"]["all"]["n"] == 40
    assert (direct["model"], direct["revision"]) == (
        str(prm),
        json.loads((prm / "pprmctl.json").read_text())["revision"],
    )


def test_a_model_without_its_head_or_manifest_or_from_the_future_is_refused(tmp_path, prm, policy):
    feed = [{"problem": "1", "steps": ["1"]}]
    assert "no reward model that pprmctl recognises" in run("score", "-m", policy, *CPU, feed=feed, status=1).stderr
    copy = shutil.copytree(prm, tmp_path / "copy")
    weights = load_file(prm / "model.safetensors")
    save_file({name: value for name, value in weights.items() if "score" not in name}, copy / "model.safetensors")
    assert "lacks the weights score." in run("score", "-m", copy, *CPU, feed=feed, status=1).stderr
    (copy / "pprmctl.json").write_text('{"format_version": 99}')
    assert "newer pprmctl" in run("score", "-m", copy, *CPU, feed=feed, status=1).stderr
