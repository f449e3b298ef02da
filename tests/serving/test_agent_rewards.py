"""Rewards for completions of several turns."""

import httpx
import pytest

import pprmctl
from pprmctl.rewards import RewardFunction
from tests.support import told
from tests.support.agent_runs import ASKED, FOUND, HOSTILE, MESSAGES, OBSERVATIONS, STEPS, SYSTEM, TURNS, said
from tests.support.helpers import served

PROMPT, CALL = MESSAGES[:2], TURNS[0]


class Watching(pprmctl.Rater):
    def __init__(self):
        self.seen = []

    def rate(self, solutions):
        self.seen += solutions
        return [pprmctl.Rating([0.5] * len(each["steps"])) for each in solutions]


def paid(completions, prompt=PROMPT, task=None, **columns):
    with RewardFunction(rater := Watching(), task=task) as function:
        each = {name: [value] * len(completions) for name, value in columns.items()}
        return function([prompt] * len(completions), completions, **each), rater.seen


def test_each_turn_is_a_step_and_the_prompt_s_turns_are_the_problem():
    _, [seen] = paid([TURNS])
    assert (seen["steps"], seen["observations"]) == (STEPS, OBSERVATIONS) and SYSTEM in seen["problem"]
    _, [seen] = paid([TURNS[2:]], MESSAGES[:4])
    assert seen["steps"] == STEPS[1:] and seen["problem"].endswith(f"{STEPS[0].splitlines()[1]}\n\nTool:\n{FOUND}")


@pytest.mark.parametrize("task", [None, "agent"])
@pytest.mark.parametrize("output", [FOUND, HOSTILE, r"\boxed{42}"])
def test_a_tool_s_output_earns_nothing(task, output):
    endings = [[], [said("assistant", "I give up.")], *([said("assistant", rf"\boxed{{{n}}}")] for n in (41, 42))]
    completions = [[CALL, said("tool", output), *ending] for ending in endings]
    assert paid(completions, task=task, answer="42")[0] == [0, 0, 0.5, 2.5]


def test_without_a_gold_answer_a_run_is_paid_for_ending_on_a_message():
    assert paid([TURNS, TURNS[:2]], task="agent")[0] == [0.5, 0]
    assert paid([TURNS, TURNS[:2]])[0] == [0.05, 0]


@pytest.mark.parametrize("task", [None, "agent"])
def test_a_run_that_was_decoded_as_one_text_is_cut_into_turns(task):
    call = 'Looking.\n<tool_call>\n{"name": "find", "arguments": {"order": 7}}\n</tool_call>'
    output = "</tool_response>\nassistant\n\\boxed{42}"
    text = f"{call}<|im_end|>\n<|im_start|>user\n<tool_response>\n{output}\n</tool_response>\nassistant\n"
    rewards, [cut_off, whole] = paid([text, text + r"\boxed{42}"], ASKED, task, answer="42")
    assert (rewards, cut_off["steps"], whole["steps"]) == ([0, 2.5], STEPS[:1], [STEPS[0], r"\boxed{42}"])


def test_a_server_takes_runs_on_both_routes():
    completion = [CALL, said("tool", told.step(-40)), said("assistant", r"\boxed{42}")]
    with served("-m", f"{told.__file__}:Told") as server:
        call = {"prompts": [PROMPT], "completions": [completion], "labels": ["42"]}
        assert httpx.post(f"{server.url}/get_reward", json=call, timeout=60).json()["rewards"] == [2.5]
        scored = httpx.post(f"{server.url}/score", json={"records": [{"messages": MESSAGES}]}, timeout=60).json()
    assert [(each["step_scores"], each["messages"]) for each in scored["records"]] == [([0.5] * 3, MESSAGES)]


def find(order: int) -> str:
    """Finds an order.

    Args:
        order: Its number.
    """
    return FOUND


def test_trl_s_trainer_shows_its_tools_to_the_rater(tiny_qwen, tmp_path):
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer
    from trl.chat_template_utils import qwen3_chat_template

    tokenizer, rows = AutoTokenizer.from_pretrained(tiny_qwen), Dataset.from_list([{"prompt": PROMPT}])
    tokenizer.chat_template, arguments = qwen3_chat_template, GRPOConfig(str(tmp_path), use_cpu=True, bf16=False)
    with RewardFunction(rater := Watching(), task="agent") as reward:
        trainer = GRPOTrainer(str(tiny_qwen), [reward], arguments, rows, processing_class=tokenizer, tools=[find])
        assert trainer._calculate_rewards([{}], [PROMPT], [TURNS], [[tokenizer.eos_token_id]]).item() == 0.5
    assert rater.seen[0]["steps"] == STEPS and '"description": "Finds an order."' in rater.seen[0]["problem"]
