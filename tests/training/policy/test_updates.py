"""`train-policy` through the real command: each update is checked against plain transformers."""

import json
import math
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pprmctl.signals.solution_reward import standing_by_text
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from tests.support import task
from tests.support.helpers import CPU, read_jsonl, run, write_jsonl
from tests.support.policy_runs import PAIRS, PLAIN_DESCENT, train, weights


class Plain:
    """The lab's policy in plain transformers."""

    def __init__(self, folder):
        self.model, self._tokenizer = (
            AutoModelForCausalLM.from_pretrained(folder),
            AutoTokenizer.from_pretrained(folder),
        )

    def encode(self, text):
        return self._tokenizer.encode(text)

    def log_probabilities(self, problem, tokens):
        ids = torch.tensor([self.encode(problem + ":") + tokens])
        return self.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[-len(tokens) :, 0]

    def check_descent(self, loss, folder):
        loss.backward()
        trained = weights(folder)
        for name, value in self.model.named_parameters():
            assert value.grad.abs().max() > 0
            assert (value - trained[name] - value.grad).abs().max() <= 1e-3 * value.grad.abs().max() + 1e-6, name


def test_an_update_follows_each_steps_own_advantage(tmp_path, policy, prm):
    """With unequal lengths, the longest problem's solutions cut off, and 15 solutions in 4 passes of 4."""
    feed = [{"problem": task.problem_text(range(1, end)), "answer": sum(range(end)) % 10} for end in (5, 6, 7)]
    flags = ("--reward-model", prm, "-n", 5, "--outcome-weight", 0.5, "--save-samples", 3, *PLAIN_DESCENT)
    train(policy, tmp_path / "m", *flags, "--credit", "step", "--max-tokens", 32, feed=feed)
    samples, plain, losses = read_jsonl(tmp_path / "m" / "samples.jsonl"), Plain(policy), []
    rescored = run("score", "-m", prm, *CPU, feed=samples).records
    assert len(samples) == 15 and len({len(sample["steps"]) for sample in samples}) > 1
    for sample, scored in zip(samples, rescored, strict=True):
        group = [other for other in rescored if other["problem"] == sample["problem"]]
        others = [other["step_rewards"] for other in group if other is not scored]
        lead = sample["correct"] - fmean(other["correct"] for other in group)
        expected = [
            fmean(1 / (1 + math.exp(other[min(t, len(other) - 1)] - reward)) for other in others) - 0.5 + 0.5 * lead
            for t, reward in enumerate(scored["step_rewards"])
        ]
        assert sample["step_advantages"] == pytest.approx(expected, abs=1e-5)
        parts = [plain.encode(step + "\n\n") for step in sample["steps"][:-1]]
        ending = "<end>" if sample["finish"] == "stop" else "\n\n"  # a cut may fall before or after a blank line
        parts.append(plain.encode(sample["steps"][-1] + ending)[: sample["tokens"] - sum(map(len, parts))])
        advantages = torch.tensor([value for value, part in zip(expected, parts, strict=True) for _ in part])
        assert len(advantages) == sample["tokens"]
        losses.append(-(advantages * plain.log_probabilities(sample["problem"], sum(parts, []))).mean())  # noqa: RUF017
    plain.check_descent(torch.stack(losses).mean(), tmp_path / "m")
    [line] = read_jsonl(tmp_path / "m" / "metrics.jsonl")
    assert line["accuracy"] == fmean(sample["correct"] for sample in samples)
    assert line["steps"] == fmean(len(sample["steps"]) for sample in samples)
    assert line["tokens"] == fmean(sample["tokens"] for sample in samples)
    assert line["reward"] == pytest.approx(fmean(fmean(sample["step_rewards"]) for sample in samples))


@pytest.mark.parametrize("algo", ["sppo", "dpo", "ipo"])
def test_an_offline_update_descends_its_loss(tmp_path, policy, algo):
    too_long = {"problem": "1+1", "chosen": ["1+1=2"] * 30, "rejected": ["1"]}
    flags = ("--algo", algo, *(("--eta", 4) if algo == "sppo" else ("--beta", 0.25)), *PLAIN_DESCENT)
    assert "1 pairs left out as too long" in train(policy, tmp_path / "m", *flags, feed=[too_long, *PAIRS]).stderr
    plain, losses = Plain(policy), []
    for pair in PAIRS:
        texts = ["\n\n".join(pair[side]) + "<end>" * ("boxed" in pair[side][-1]) for side in ("chosen", "rejected")]
        found = [plain.log_probabilities(pair["problem"], plain.encode(text)) for text in texts]
        won, lost = (side - side.detach() for side in found)
        targets = [4 * (pair.get("chosen_value", 1) - 0.5), 4 * (pair.get("rejected_value", 0) - 0.5)]
        by_algorithm = {
            "sppo": ((won.sum() - targets[0]) ** 2 + (lost.sum() - targets[1]) ** 2) / 2,
            "dpo": -torch.sigmoid(0.25 * (won.sum() - lost.sum())).log(),
            "ipo": (won.mean() - lost.mean() - 2) ** 2,
        }
        losses.append(by_algorithm[algo])
    loss = torch.stack(losses).mean()
    assert read_jsonl(tmp_path / "m" / "metrics.jsonl")[0]["loss"] == pytest.approx(loss.item(), rel=1e-4)
    plain.check_descent(loss, tmp_path / "m")


def test_remax_compares_with_the_greedy_solution(tmp_path, policy, problems):
    """The greedy solution is right, except where no digit is."""
    first, *others = read_jsonl(problems)[:3]
    flags = ("--algo", "remax", "--max-steps", 1, "-n", 16, "--save-samples", 3)
    train(policy, tmp_path / "m", *flags, feed=[{**first, "answer": "77"}, *others])
    samples = read_jsonl(tmp_path / "m" / "samples.jsonl")
    greedy = run("sample", "-m", policy, *CPU, "--temperature", 0, "--max-tokens", 40, feed=samples).records
    baseline = {solution["problem"]: solution["correct"] for solution in greedy}
    assert set(baseline.values()) == {True, False}
    expected = [[sample["correct"] - baseline[sample["problem"]]] * len(sample["steps"]) for sample in samples]
    assert [sample["step_advantages"] for sample in samples] == expected and any(map(any, expected))


def test_adapters_are_merged_and_held_out_problems_are_solved_as_sample_solves_them(tmp_path, policy, problems):
    held_out = write_jsonl(tmp_path / "held-out.jsonl", [*task.problems(20, 0, held_out=True), read_jsonl(problems)[0]])
    flags = ("--algo", "grpo", "--lora", "--learning-rate", 1e-2, "--max-steps", 3, "--report-to", "tensorboard")
    outcome = train(
        policy, tmp_path / "m", *flags, "--no-keep-best", "--held-out", held_out, "--eval-every", 2, problems
    )
    assert "59 problems, 1 left out for being in --held-out, 3 updates" in outcome.stderr and outcome.stdout == ""
    assert all(line.startswith("pprmctl train-policy: ") for line in outcome.stderr.splitlines())
    before, after = weights(policy), weights(tmp_path / "m")
    assert {name for name in before if not torch.equal(before[name], after[name])} == {n for n in after if "_proj" in n}
    lines = read_jsonl(tmp_path / "m" / "metrics.jsonl")
    assert [line["step"] for line in lines if "held_out_accuracy" in line] == [0, 2, 3]
    assert lines[1]["kl"] == 0 < lines[3]["kl"] and list((tmp_path / "m" / "tensorboard").iterdir())
    greedy = run("sample", "-m", tmp_path / "m", *CPU, "--temperature", 0, "--max-tokens", 40, held_out).records
    assert lines[-1]["held_out_accuracy"] == fmean(solution["correct"] for solution in greedy)
    for name in ("config.json", "tokenizer.json"):
        assert json.loads((tmp_path / "m" / name).read_text()) == json.loads((policy / name).read_text())


def _by_rewards(solution):
    return min(solution["step_rewards"])


def _by_checks(solution):
    consistency = solution["step_consistency"]
    checked = [value for value, check in zip(consistency, solution["step_checks"], strict=True) if check is not None]
    if not checked or 0 in solution["step_checks"]:
        return -math.inf
    mean = min((min(checked) + consistency[-1]) / 2, 0.999)
    return math.log(mean / (1 - mean))


def _chance(own, other):
    """Each is a standing and a strength."""
    return 0.5 if own == other else own > other if own[0] != other[0] else 1 / (1 + math.exp(other[1] - own[1]))


def _checked_round(folder, strength):
    """Works a round's pairs out of its own solutions, by docs/policy.md. Gives both."""
    pairs, solutions = (read_jsonl(folder / f"{name}.jsonl") for name in ("pairs", "solutions"))
    left = {pair["problem"]: pair for pair in pairs}
    assert len(left) == len(pairs)
    for problem in {solution["problem"] for solution in solutions}:
        group = [solution for solution in solutions if solution["problem"] == problem]
        by_text = [standing_by_text(chosen_task(TaskSettings()), solution) for solution in group]
        answered = [bool(s["correct"]) or 0 < own == max(by_text) for s, own in zip(group, by_text, strict=True)]
        ranks = [
            (has + bool(s["correct"]), strength(s) if has else -math.inf)
            for s, has in zip(group, answered, strict=True)
        ]
        if not any(standing == 2 or own > -math.inf for standing, own in ranks):
            continue
        chances = [fmean(_chance(own, other) for other in ranks) for own in ranks]
        if max(chances) - min(chances) < 1e-4:
            continue
        # Solutions that share their weakest step tie, and any of them will do.
        sides = {
            side: (value, [s["steps"] or [""] for s, c in zip(group, chances, strict=True) if abs(c - value) < 1e-12])
            for side, value in (("chosen", max(chances)), ("rejected", min(chances)))
        }
        if problem not in left:  # only if the winner and the loser read the same
            assert any(steps in sides["rejected"][1] for steps in sides["chosen"][1]), problem
            continue
        pair = left.pop(problem)
        for side, (value, candidates) in sides.items():
            assert pair[side] in candidates and pair[f"{side}_value"] == pytest.approx(value)
    assert not left
    return pairs, solutions


def test_self_play_trains_each_round_against_the_last(tmp_path, policy, prm, problems):
    without_gold = [{"problem": problem["problem"]} for problem in read_jsonl(problems)[:16]]
    shared = ("--learning-rate", 1e-3, "--batch-size", 8)
    flags = ("--algo", "ccpo", "--reward-model", prm, "--rounds", 2, "-n", 4, "--keep-rounds", *shared)
    train(policy, tmp_path / "m", *flags, feed=without_gold)
    first, second = tmp_path / "m" / "round-1", tmp_path / "m" / "round-2"
    for folder in (first, second):
        pairs, solutions = _checked_round(folder, _by_rewards)
        assert pairs and len(solutions) == 64
    train(first / "model", tmp_path / "again", "--algo", "sppo", *shared, second / "pairs.jsonl")
    assert (tmp_path / "again" / "model.safetensors").read_bytes() == (
        tmp_path / "m" / "model.safetensors"
    ).read_bytes()
    lines = read_jsonl(tmp_path / "m" / "metrics.jsonl")
    assert [(line["step"], line.get("round")) for line in lines] == [(1, 1), (2, None), (3, 2), (4, None)]


def test_self_play_by_the_checks_and_through_the_filter(tmp_path, policy):
    """Sums below 10 are the same modulo 10, so `verify` can read these."""
    terms = [(a, b, c, d) for a in (1, 2, 3) for b in (0, 1, 2) for c in (1, 2) for d in (1, 2)]
    small = write_jsonl(tmp_path / "small.jsonl", [{"problem": task.problem_text(t), "answer": sum(t)} for t in terms])
    # 6 solutions in 10 are sound, so that 16 hold both kinds for all but 1 problem in 2,000.
    flags = ("--algo", "ccpo", "--rounds", 1, "-n", 16, "--peers", 5, small)
    train(policy, tmp_path / "m", *flags)
    pairs, solutions = _checked_round(tmp_path / "m" / "round-1", _by_checks)
    sound = [fmean(task.first_error(p["problem"], p[side]) == -1 for p in pairs) for side in ("chosen", "rejected")]
    assert len(pairs) > 20 and sound[0] > 0.9 and sound[1] < 0.1
    assert not list((tmp_path / "m").glob("*/model"))
    # Told that every last step is wrong, the filter must cut nearly all of them.
    labelled = [{**s, "label": len(s["steps"]) - 1} for s in solutions if s["steps"]]
    run("calibrate", "--alpha", 0.05, "-o", tmp_path / "c.json", feed=run("build-graph", feed=labelled).stdout)
    train(policy, tmp_path / "filtered", *flags, "--calibration", tmp_path / "c.json", "--lost-answer", "cut")
    kept = run("filter", "--calibration", tmp_path / "c.json", feed=run("build-graph", feed=solutions).stdout).records
    filtered = read_jsonl(tmp_path / "filtered" / "round-1" / "pairs.jsonl")
    assert any(pair["chosen_finish"] == "filtered" for pair in filtered)
    for pair in filtered:
        [winner] = [other["chosen"] for other in pairs if other["id"] == pair["id"]]
        assert pair["chosen"] in [
            s["filtered"] for s in kept if (s["problem"], s["steps"]) == (pair["problem"], winner)
        ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--algo", "dpo", "--kl", 0.1), "--kl has no effect without --algo grpo-p or grpo"),
        (("--algo", "sppo", "--reward-model", "x"), "--reward-model has no effect"),
        (("-n", 1), "-n must be at least 2"),
        (("--credit", "min"), "without --reward-model"),
        (("--reward-model", "x", "--reward-base-url", "http://127.0.0.1:9/v1", "--reward-offload"), "loaded here"),
        (("--eval-every", 5), "without --held-out"),
        (("--trainer-args", '{"hub_token": "secret"}'), "takes no hub token"),
        (("--trainer-args", '{"max_stepz": 1}'), "GRPOConfig has no 'max_stepz'"),
        (("--fsdp",), "--fsdp shards over several GPUs"),
    ],
)
def test_flags_that_make_no_sense(tmp_path, policy, problems, flags, message):
    assert message in train(policy, tmp_path / "m", *flags, problems, status=2).stderr
    assert not list(tmp_path.iterdir())
