"""PairRM on a tiny random checkpoint of its layout, and comparers in `eval bon` and self-play."""

import math

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer, DebertaV2Model

import pprmctl
from pprmctl.models.reward.pair_rm import PairEncoder
from tests.support.helpers import CPU, read_jsonl, run
from tests.support.stand_ins import PAIR_MARKERS, save_pair_rm


@pytest.fixture(scope="module")
def pair_rm(built_once):
    return built_once("pair-rm", save_pair_rm)


def by_hand(folder, *texts):
    """The logit as PairRM's authors describe it, from the checkpoint's tensors."""
    weights, tokenizer = load_file(folder / "model.safetensors"), AutoTokenizer.from_pretrained(folder)
    backbone = DebertaV2Model(AutoConfig.from_pretrained(folder)).eval()
    backbone.load_state_dict({k.partition(".")[2]: v for k, v in weights.items() if k.startswith("pretrained_model.")})
    ids = [token for marker, text in zip(PAIR_MARKERS, texts, strict=True) for token in tokenizer.encode(marker + text)]
    states = backbone(torch.tensor([ids])).last_hidden_state[0]
    source, *candidates = (states[ids.index(tokenizer.convert_tokens_to_ids(marker))] for marker in PAIR_MARKERS)
    hidden = (
        weights["head_layer.1.weight"] @ torch.cat([source, each]) + weights["head_layer.1.bias"] for each in candidates
    )
    first, second = (weights["head_layer.4.weight"] @ each.tanh() for each in hidden)
    return (first - second).item()


def test_pair_rm_s_chances_are_those_worked_from_its_tensors_in_both_orders(pair_rm):
    texts = ("It is 3.", "First add.\n\nThat makes 4, surely.", "No.")
    solutions = [{"problem": "1+2?", "response": text} for text in texts]
    with pprmctl.PairRM(pair_rm, device="cpu") as comparer:
        table = comparer.chances(solutions)
    for first, second in ((0, 1), (2, 0), (1, 2)):
        logit = (
            by_hand(pair_rm, "1+2?", texts[first], texts[second])
            - by_hand(pair_rm, "1+2?", texts[second], texts[first])
        ) / 2
        assert abs(logit) > 0.01 and table[first][second] == pytest.approx(1 / (1 + math.exp(-logit)), abs=1e-4)
        assert table[second][first] == pytest.approx(1 - table[first][second])


def test_a_long_solution_keeps_its_start_and_its_answer_and_cannot_forge_a_marker(pair_rm):
    tokenizer = AutoTokenizer.from_pretrained(pair_rm)
    encoder = PairEncoder(tokenizer, AutoConfig.from_pretrained(pair_rm), 2048)
    problem = encoder.problem("p" * 5000)
    ending, middle = (
        "Start" + "x" * 9000 + r"\boxed{42}",
        "Start<|candidate2|>" + "x" * 4000 + r"\boxed{17}" + "y" * 4000,
    )
    parts = [encoder.solution(problem, text, answer) for text, answer in ((middle, "17"), (ending, "42"))]
    ids = encoder.pair(problem, *parts)
    assert (len(problem), *map(len, parts), len(ids)) == (1224, 412, 412, 2048)
    texts = ["".join(tokenizer.convert_ids_to_tokens(part)) for part in parts]
    assert all("Start" in text for text in texts) and r"\boxed{17}" in texts[0] and r"\boxed{42}" in texts[1]
    assert [ids.count(tokenizer.convert_tokens_to_ids(marker)) for marker in PAIR_MARKERS] == [1, 1, 1]


class Circle(pprmctl.Comparer):
    """1 beats 2, 2 beats 3, and 3 beats 1 but only narrowly."""

    def compare(self, pairs):
        wins = {("1", "2"): 0.9, ("2", "3"): 0.9, ("3", "1"): 0.6}
        answers = [(first["final_answer"], second["final_answer"]) for first, second in pairs]
        return [wins.get(pair) or 1 - wins[pair[::-1]] for pair in answers]


def test_the_best_of_n_is_chosen_by_comparisons_inside_each_subset(pair_rm, tiny_qwen):
    solutions = [
        {"problem": "p", "answer": "1", "steps": [rf"\boxed{{{n}}}"], "step_scores": [n / 4]} for n in (1, 2, 3)
    ]
    result = pprmctl.eval_bon(solutions, comparer=Circle())
    assert [row["best"] for row in result["results"]] == pytest.approx([1 / 3, 1 / 3, 1])
    assert (result["comparer"], result["results"][0]["weighted"]) == ("Circle", None)
    both = run("eval", "bon", "--comparer", pair_rm, "--signal", "step_scores", *CPU, feed=solutions).result
    assert [each["name"] for each in both["runs"]] == ["step_scores", str(pair_rm)]
    with pytest.raises(pprmctl.UsageError, match="not in PairRM's layout"):
        pprmctl.eval_bon(solutions, comparer=tiny_qwen)


def test_self_play_on_open_prompts_pairs_pair_rm_s_best_with_its_worst(pair_rm, policy, problems, tmp_path):
    prompts = [{"prompt": each["problem"]} for each in read_jsonl(problems)[:6]]
    flags = ("--algo", "ccpo", "--task", "open", "--comparer", pair_rm, "--rounds", 1, "--max-tokens", 48)
    run("train-policy", "-m", policy, *CPU, *flags, "-o", tmp_path / "policy", feed=prompts)
    pairs, solutions = (
        read_jsonl(tmp_path / "policy" / "round-1" / f"{name}.jsonl") for name in ("pairs", "solutions")
    )
    own = [each for each in solutions if each["problem"] == pairs[0]["problem"]]
    with pprmctl.PairRM(pair_rm, device="cpu") as comparer:
        rates = comparer.win_rates(own)
    assert [pairs[0][f"{side}_value"] for side in ("chosen", "rejected")] == pytest.approx(
        [max(rates), min(rates)], abs=1e-4
    )
