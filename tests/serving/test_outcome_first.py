"""Wherever a policy is rewarded, a right solution beats a wrong one, and one without an answer comes last."""

import importlib.util
import json
import math
import os
import random
import shutil
import subprocess
import sys
import threading
from collections import UserDict, UserList
from itertools import product

import httpx
import numpy as np
import pytest

import pprmctl
from pprmctl import reward_client
from pprmctl.errors import RecordError
from pprmctl.keywords import from_keywords
from pprmctl.rewards import RewardFunction, compute_score, reward_func
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.training.policy.episodes import with_committed_answers
from pprmctl.training.policy.online.online_training import group_advantages
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.self_play.pairing import Pairing
from pprmctl.training.policy.self_play.settings import SelfPlay
from tests.support import told
from tests.support.helpers import served
from tests.support.policy_runs import ONLINE

TOLD, TASK = f"{told.__file__}:Told", chosen_task(TaskSettings())
PROBLEM = "Ann has 6 boxes of 7 pens. How many pens has she?"
PROMPT = f"<|im_start|>user\n{PROBLEM}<|im_end|>\n<|im_start|>assistant\n"
UNANSWERED, IMPLIED, WRONG, RIGHT = range(4)
ENDINGS = {
    UNANSWERED: ["", "1 + 1 = 2", "Let us think about this carefully.", "<think>\n" + r"Perhaps \boxed{42}."],
    WRONG: [r"\boxed{41}", "So she has 13 pens.", "The answer is 420."],
    RIGHT: [r"\boxed{42}", "So she has 42 pens.", "#### 42"],
}
PYTHON = "```python\n{}\n```".format


@pytest.fixture(scope="module")
def server():
    with served("-m", TOLD) as running:
        yield running


@pytest.fixture(scope="module")
def reward():
    with RewardFunction(TOLD) as function:
        yield function


def _groups(number):
    """Groups of (gold answer, [(kind, text, the rater's lowest reward)]). The rater is arbitrary, and often extreme."""
    draw = random.Random(26)

    def solution():
        kind = draw.choice(list(ENDINGS))
        said = [draw.choice([-40, 40, None, *(round(draw.uniform(-6, 6), 1) for _ in range(6))]) for _ in range(3)]
        lowest = -math.inf if None in said else min(said)
        # The rater gives the ending what it gave the step before.
        return kind, "\n\n".join([*map(told.step, said[::-1]), draw.choice(ENDINGS[kind])]).strip(), lowest

    return [(draw.choice(["42", "42", None]), [solution() for _ in range(draw.randint(2, 6))]) for _ in range(number)]


def _standing(gold, kind, text):
    """Without gold, right and wrong are alike."""
    return RIGHT if gold and kind == RIGHT else IMPLIED if text.endswith("pens.") else min(kind, WRONG)


def _check_order(gold, group, values, unordered=()):
    """`values` has each solution's reward, or its steps' advantages."""
    standings = [_standing(gold, kind, text) for kind, text, _ in group]
    for (one, high), (other, low) in product(zip(standings, values, strict=True), repeat=2):
        assert one <= other or (one, other) == unordered or np.min(high) > np.max(low), group


def _check_ranks(gold, group, values):
    """Among equals that it has read, and where floats can tell, the rater decides."""
    rated = [(_standing(gold, kind, text), lowest) for kind, text, lowest in group]
    for ((one, more), high), ((other, less), low) in product(zip(rated, values, strict=True), repeat=2):
        assert not (one == other != UNANSWERED and 7 > more > less > -7) or high > low, group


AS_TRAINERS_CALL = """
import importlib.util, json, sys
from concurrent.futures import ThreadPoolExecutor
assert importlib.util.find_spec("pprmctl") is importlib.util.find_spec("numpy") is None
spec = importlib.util.spec_from_file_location("custom_module", "reward_client.py")
spec.loader.exec_module(client := importlib.util.module_from_spec(spec))

def both(row):
    problem, prompt, text, gold = row
    extra_info = {"question": problem, "num_turns": None, "rollout_reward_scores": {}, "level": float("nan")}
    verl = client.compute_score(data_source="pens", solution_str=text, ground_truth=gold, extra_info=extra_info)
    return verl, client.reward_func([prompt + text + "<|im_end|>"], [prompt], [gold or ""])

with ThreadPoolExecutor(4) as threads:
    print(json.dumps(list(threads.map(both, json.load(sys.stdin)))))
"""


def test_every_interface_of_a_trainer(server, reward, tmp_path, monkeypatch):
    groups = _groups(25)
    kinds, texts, golds = zip(*((kind, text, gold) for gold, group in groups for kind, text, _ in group), strict=True)
    queries, prompts = [f"{PROMPT}{text}<|im_end|>" for text in texts], [PROMPT] * len(texts)
    monkeypatch.setenv("PPRMCTL_REWARD_MODEL", TOLD)
    shutil.copy(reward_client.__file__, tmp_path)
    printed = subprocess.check_output(
        [sys.executable, "-I", "-S", "-c", AS_TRAINERS_CALL],
        input=json.dumps([(PROBLEM, PROMPT, *row) for row in zip(texts, golds, strict=True)]).encode(),
        cwd=tmp_path,
        env={"PPRMCTL_REWARD_MODEL": server.url},
    )
    remote_verl, remote_openrlhf = zip(*json.loads(printed), strict=True)
    verl = [compute_score("pens", *row, {"question": PROBLEM}) for row in zip(texts, golds, strict=True)]
    openrlhf = reward_func(queries, prompts, golds)
    posted = httpx.post(f"{server.url}/get_reward", json={"query": queries, "prompts": prompts, "labels": golds}).json()
    chats = [[{"role": "assistant", "content": text}] for text in texts]
    for rewards in (
        reward(prompts=[PROBLEM] * len(texts), completions=list(texts), answer=list(golds)),
        reward(prompts=[[{"role": "user", "content": PROBLEM}]] * len(texts), completions=chats, groundTruth=golds),
        [each["score"] for each in verl],
        [each["score"] for each in remote_verl],
        openrlhf["rewards"].tolist(),
        [each["rewards"][0] for each in remote_openrlhf],
        posted["rewards"],
    ):
        assert [value == 0 for value in rewards] == [kind == UNANSWERED for kind in kinds]
        values = iter(rewards)
        for gold, group in groups:
            _check_order(gold, group, own := [next(values) for _ in group], unordered=(WRONG, IMPLIED))
            _check_ranks(gold, group, own)
    accuracy = [gold and float(kind == RIGHT) for kind, gold in zip(kinds, golds, strict=True)]
    assert [each["acc"] for each in verl] == [each["acc"] for each in remote_verl] == accuracy
    scores = [paid if right is None else right for right, paid in zip(accuracy, posted["rewards"], strict=True)]
    assert posted["scores"] == [each["scores"][0] for each in remote_openrlhf] == scores
    assert openrlhf["scores"].tolist() == pytest.approx(scores)


@pytest.fixture(scope="module")
def sampled():
    """The groups, and their solutions as training has them."""
    found = []
    with RunGrader(TASK, GraderSettings()) as grader:
        for gold, group in _groups(80):
            common = {"problem_id": "p", "problem": PROBLEM, "finish": "stop"}
            rated = told.Told().annotate_all([common | {"steps": text.split("\n\n")} for _, text, _ in group])
            grades = grader.grade_all([solution | {"answer": gold} for solution in rated])
            found.append((gold, group, [grade.added_to(each) for grade, each in zip(grades, rated, strict=True)]))
    return found


@pytest.mark.parametrize(("algo", "credit"), list(product(ONLINE, ["until-error", "worst", "step", "min"])))
def test_every_online_algorithm(sampled, algo, credit):
    settings = from_keywords(Online, {"algo": algo, "credit": credit, "reward_model": "prm"})
    for gold, group, solutions in sampled:
        solutions = with_committed_answers(TASK, solutions, trusts_gold=True)
        if algo == "remax":  # the last is the greedy one, against which the others gain or lose
            advantages = [*group_advantages(solutions[:-1], solutions[-1:], settings), [0.0]]
        else:
            advantages = group_advantages(solutions, [], settings)
        _check_order(gold, group, advantages)
        if credit in ("until-error", "worst"):
            trained = len(group) - (algo == "remax")
            _check_ranks(gold, group[:trained], [own[0] for own in advantages[:trained]])


def test_self_play(sampled):
    pairing = Pairing(from_keywords(SelfPlay, {"reward_model": "prm"}), TASK, told.Told().provenance)
    paper = Pairing(from_keywords(SelfPlay, {"reward_model": "prm", "outcome_weight": 0}), TASK, None)
    for gold, group, solutions in sampled:
        standings = {text: _standing(gold, kind, text) for kind, text, _ in group}
        if pair := pairing(solutions):
            winner, loser = (standings["\n\n".join(pair[side])] for side in ("chosen", "rejected"))
            assert (winner, loser) == (max(standings.values()), min(standings.values())) and winner
        else:
            assert RIGHT not in standings.values() or len(set(standings.values())) == 1
        blind = paper([solution | {"correct": None} for solution in solutions])
        assert (paper(solutions) or {}).get("chosen") == (blind or {}).get("chosen")


def test_gold_is_in_charge_where_every_problem_has_it_and_no_weight_is_given():
    problems = [{"problem": "p", "answer": "1"}, {"problem": "q", "answer": " "}]
    for kind in Online, SelfPlay:
        usual, paper = (from_keywords(kind, {"reward_model": "prm", "outcome_weight": each}) for each in (None, 0))
        assert usual.gold_is_in_charge(TASK, problems[:1])
        assert not usual.gold_is_in_charge(TASK, problems) and not paper.gold_is_in_charge(TASK, problems[:1])


def test_a_given_weight_is_added_and_with_none_the_reward_is_the_rater_s():
    texts = [r"\boxed{42}", r"\boxed{41}", "1 + 1 = 2", ""]
    for weight, expected in (None, [2.5, 0.5, 0, 0]), (0.25, [0.75, 0.5, 0, 0]), (0, [0.5, 0.5, 0.5, 0]):
        with RewardFunction(TOLD, outcome_weight=weight) as function:
            assert function([PROBLEM] * 4, texts, answer=[42] * 4) == expected
    assert compute_score("", texts[0], 42, {"problem": PROBLEM}, model=TOLD, outcome_weight=0) == {
        "score": 0.5,
        "acc": 1,
    }


def test_a_grader_needs_no_gold_and_accepts_no_draft():
    texts = ["It has 42.", "It is 41.", "<think>\nIt has 42."]
    with RewardFunction(TOLD, grader=lambda record: record["gold"] in record["response"]) as function:
        assert function([PROBLEM] * 3, texts, gold=["42"] * 3) == [2.5, 0.5, 0]


def test_a_gold_answer_that_cannot_be_read_is_none():
    found = compute_score("", r"\boxed{x+1}", r"\frac{1}{", {"problem": PROBLEM}, model=TOLD)
    assert found == {"score": 0.5, "acc": None}


def test_score_shows_the_rater_no_gold_answer(tmp_path):
    (tmp_path / "peeking.py").write_text(
        "import pprmctl\n\nclass Peeking(pprmctl.Rater):\n    def rate(self, solutions):\n"
        "        return [pprmctl.Rating([float('42' in str(each) or 'correct' in each)]) for each in solutions]\n"
    )
    record = {"problem": PROBLEM, "steps": [r"\boxed{41}"], "answer": "42", "correct": False}
    with served("-m", f"{tmp_path}/peeking.py:Peeking") as server:
        [scored] = httpx.post(f"{server.url}/score", json={"records": [record]}).json()["records"]
    assert (scored["step_scores"], scored["answer"]) == ([0], "42")


@pytest.mark.parametrize(
    "label",
    [
        "6 * 7 = <<6*7=42>>42\n#### 42",
        r"There are 6 boxes, so $6 \cdot 7 = \boxed{42}$ pens.",
        "Each of the 6 boxes holds 7 pens, and there are no others. So she has 42 pens.",
        42,
        42.0,
        np.int64(42),
        ["42"],
        {"style": "rule", "ground_truth": "#### 42"},
        '{"answer": 42}',
    ],
)
def test_a_label_s_answer_is_found(reward, server, monkeypatch, label):
    monkeypatch.setenv("PPRMCTL_REWARD_MODEL", server.url)
    call = [PROMPT + r"\boxed{42}", PROMPT + r"\boxed{7}"], [PROMPT] * 2, [label] * 2
    assert reward.of_queries(*call)["scores"] == reward_client.reward_func(*call)["scores"] == [1, 0]


def test_a_label_that_holds_no_answer_is_refused(reward):
    with pytest.raises(RecordError, match="has no `answer` and no tests"):
        reward.of_queries([PROMPT + "42"], [PROMPT], [{"numbers": [6, 7]}])


@pytest.mark.parametrize(
    ("gold", "fields", "right", "wrong"),
    [
        ("30", {"task": "physics", "unit": "J"}, r"\boxed{0.03 kJ}", r"\boxed{30 kJ}"),
        ('{"inputs": ["2\\n"], "outputs": ["4\\n"]}', {}, PYTHON("print(int(input()) * 2)"), PYTHON("print(5)")),
        ("assert f(2) == 4", {}, PYTHON("def f(x):\n    return 2 * x"), PYTHON("def f(x):\n    return x")),
        (None, {"test_list": np.array(["assert f(2) == 4"])}, PYTHON("f = lambda x: 2 * x"), PYTHON("f = abs")),
        (1, {"choices": ["red", "green", "blue"], "question": "Which? A. red B. green"}, r"\boxed{B}", r"\boxed{A}"),
        (3**50, {}, rf"\boxed{{{3**50}}}", rf"\boxed{{{3**50 + 1}}}"),
    ],
)
def test_the_client_carries_what_a_task_needs(server, gold, fields, right, wrong):
    extra_info = {"question": "Write it.", "image": b"\xff", **fields}
    found = [reward_client.compute_score("", text, gold, extra_info, model=server.url) for text in (right, wrong)]
    assert found == [{"score": 2.5, "acc": 1}, {"score": 0.5, "acc": 0}]


def test_a_batch_s_solutions_are_graded_side_by_side(monkeypatch):
    """No run ends before both have begun."""
    from pprmctl.tasks.code.grader import CodeGrader
    from pprmctl.tasks.executed import RunOutcome

    both = threading.Barrier(2)
    monkeypatch.setattr(CodeGrader, "job", lambda *_: lambda: (both.wait(60), RunOutcome("match"))[1])
    with RewardFunction(TOLD, grade_workers=2) as function:
        programs = [PYTHON("f = abs"), PYTHON("f = int")]
        assert function(["Write f."] * 2, programs, test_list=[["assert f(1) == 1"]] * 2) == [2.5, 2.5]


CALL = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": {"name": "times"}}]}
RESULT = {"role": "tool", "name": "times", "content": "42"}
IN_TEXT = '<tool_call>\n{"value": 42}\n</tool_call>user\n<tool_response>\n42\n</tool_response>\nassistant\n'


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ([CALL, RESULT], 0),
        ([CALL, RESULT, {"role": "assistant", "content": r"It is \boxed{42}."}], 2.5),
        (IN_TEXT, 0),
        (IN_TEXT + "It is 42.", 2.5),
        ("```output\n42\n```", 0),
        *((rf"\boxed{{42}}{end}" + f"\n\n{told.step(-40)}", 2) for end in ("</s>", "<|im_end|>", "<|endoftext|>")),
        (r"\boxed{42}</s> No, it is \boxed{41}", 0.5),
        ([{"role": "assistant", "content": r"\boxed{41}<eos> No, it is \boxed{42}<eos>"}], 2.5),
        (r"\boxed{42}<|im_end|>" + "\n<|endoftext|><pad>", 2.5),
    ],
)
def test_all_of_the_model_s_text_counts_and_none_of_a_tool_s(reward, completion, expected):
    assert reward([PROBLEM], [completion], answer=["42"]) == pytest.approx([expected], abs=1e-5)


def test_a_draft_earns_nothing_where_the_template_opened_the_thinking(reward):
    draft, whole = r"Perhaps \boxed{42}. Let me check.", "Perhaps.\n</think>\n" + r"\boxed{42}"
    assert reward([PROMPT + "<think>\n"] * 2, [draft, whole], answer=["42"] * 2) == [0, 2.5]
    parsed = {"role": "assistant", "reasoning_content": "Perhaps.", "content": r"\boxed{42}"}
    chats = [[{"role": "assistant", "content": draft}], [{"role": "assistant", "content": whole}], [parsed]]
    with RewardFunction(TOLD, starts_in_thinking=True) as function:
        assert function([[{"role": "user", "content": PROBLEM}]] * 3, chats, answer=["42"] * 3) == [0, 2.5, 2.5]


def test_trl_s_template_and_length_limit_are_known(reward, policy, tmp_path):
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    tokenizer, prompt = AutoTokenizer.from_pretrained(policy), [{"role": "user", "content": "1+2+3"}]
    tokens = tokenizer.encode(r"\boxed{6}", add_special_tokens=False)
    arguments = GRPOConfig(str(tmp_path), max_completion_length=len(tokens) + 1, use_cpu=True, bf16=False)
    rows = Dataset.from_list([{"prompt": prompt}])
    trainer = GRPOTrainer(str(policy), [reward], arguments, rows, processing_class=tokenizer)

    def paid(last):
        completions = [[{"role": "assistant", "content": r"\boxed{6}"}]]
        return trainer._calculate_rewards([{"answer": "6"}], [prompt], completions, [[*tokens, last]]).item()

    assert (paid(tokenizer.eos_token_id), paid(tokens[0])) == (2.5, 0)
    tokenizer.chat_template += "<think>\n"
    assert paid(tokenizer.eos_token_id) == 0


def test_openrlhf_s_response_that_breaks_off_without_an_end_token_was_cut_off(reward):
    queries = [PROMPT + r"\boxed{42}, unless we" + end for end in ("", "<|im_end|>")]
    assert reward.of_queries(queries, [PROMPT] * 2, ["42"] * 2)["rewards"] == [0, 2.5]


def test_a_runaway_completion_is_graded_unread_and_fails_no_other(reward, server):
    runaways = ["On we go.\n\n" * 10_001, "on " * 340_000, told.REFUSED + "\n\n"]
    texts = [r"\boxed{41}", *(text + r"\boxed{42}" for text in runaways), r"\boxed{42}"]
    call = {"query": [PROMPT + text for text in texts], "prompts": [PROMPT] * 5, "labels": ["42"] * 5}
    posted = httpx.post(f"{server.url}/get_reward", json=call, timeout=300).json()
    expected = pytest.approx([0.5, 2, 2, 2, 2.5], abs=1e-5)
    assert (posted["rewards"], posted["extra_logs"]["unscored"]) == (expected, [0, 1, 1, 1, 0])
    assert reward([PROBLEM] * 5, texts, answer=["42"] * 5) == expected


def test_verl_s_keywords_may_hold_lists_and_containers_that_are_no_lists():
    spec = importlib.util.spec_from_file_location("custom_module", pprmctl.rewards.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    for others in [TOLD], UserList([TOLD]):
        extra_info = UserDict(raw_prompt=np.array([{"role": "user", "content": PROBLEM}]))
        assert module.compute_score("", "42", "42", extra_info, model=TOLD, combine_with=others)["acc"] == 1
    assert len(module._shared) == 1


def test_replies_of_another_task_are_pointed_out_and_paid_once_it_is_named(caplog):
    call = {"prompts": ["Name a colour."] * 64, "completions": ["Green, I think"] * 64, "solution": ["Red"] * 64}
    with RewardFunction(TOLD) as function:
        assert function(**call, task=["open"] * 64) == [0.5] * 64
    with RewardFunction(TOLD) as function:
        assert function(**call) == [0] * 64 and "check `task=`" in caplog.text


FORKING = r"""
import multiprocessing, sys
import pprmctl
from pprmctl.rewards import RewardFunction

with RewardFunction(pprmctl.ServedRater(sys.argv[1]) if "://" in sys.argv[1] else sys.argv[1]) as function:
    paid = lambda: round(*function(["1+2"], [r"\boxed{3}"], answer=["3"]))
    first = paid()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(paid() < 2), daemon=True)
    child.start()
    child.join(120)
    assert (child.exitcode, paid()) == (0, first)
"""


def test_a_forked_child_gets_rewards_and_so_does_its_parent(server):
    subprocess.run([sys.executable, "-c", FORKING, server.url], check=True)


@pytest.mark.slow
def test_a_forked_child_loads_a_model_whose_parent_ran_on_several_threads(prm):
    environment = {**os.environ, "OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", FORKING, prm], check=True, env=environment)
