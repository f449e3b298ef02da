"""`verify -m` and `repair`, with a scripted server for the model and the real sandbox and checks."""

import pytest

from pprmctl.signals.code_checker import assertions_in
from tests.support.helpers import CPU, read_jsonl, run

# For each step: the first translation, the second, and the check that should come of them.
TRANSLATIONS = {
    "Nine is a square.": ("assert 3 * 3 == 9", "", 1),
    "Ten is a square.": (*["assert round(10**0.5) ** 2 == 10, 'the nearest square is 9'"] * 2, 0),
    "Four is even.": ("assert 4 % 2 == 1", "assert 4 % 2 == 0", None),
    "Think.": ("assert True", "", None),
    "Loop.": ("while True: assert 1 + 1", "", None),
    "Crash.": ("assert unknown == 1", "", None),
    "A coin is fair.": ("import random\nassert 400 < sum(random.random() < 0.5 for _ in range(1000)) < 600", "", 1),
    "Then 7 * 8 = 54.": ("assert 1 == 1", "", 0),
}


@pytest.mark.parametrize(
    "reply", ["NOTHING", "```python\nassert (\n```", "```python\nprint(1)\n```", "```python\n" + "(" * 999 + "\n```"]
)
def test_a_reply_without_a_real_assertion_is_not_run(reply):
    assert assertions_in(reply) is None


@pytest.mark.usefixtures("isolated")
def test_a_model_s_code_checks_what_the_parser_cannot_and_a_failure_needs_two(server):
    def answer(body):
        step = body["messages"][0]["content"].partition("The step to test:\n")[2].partition("\n")[0]
        code = TRANSLATIONS.get(step, ("", ""))[body["temperature"] > 0]
        return 200, {"choices": [{"message": {"content": f"```python\n{code}\n```"}, "finish_reason": "stop"}]}

    server.answer = answer
    feed = [{"problem": "p", "steps": list(TRANSLATIONS)}] * 2
    record, _ = run("verify", "-m", "coder", "--base-url", server.url, "--code-timeout", 1, feed=feed).records
    assert record["step_checks"] == [check for *_, check in TRANSLATIONS.values()]
    assert list(filter(None, record["step_failures"])) == ["the nearest square is 9", "7 x 8 is 56, not 54"]
    assert (record["step_code"][0], record["sources"]["step_checks"]) == ("assert 3 * 3 == 9", "verify coder")
    assert len(server.seen) == 1 + 7 + 2  # a trial; each step but the last, once for both copies; two second opinions


WRONG = {"id": "w", "problem": "p", "answer": "68", "steps": ["3 * 4 = 12", "7 * 8 = 54", r"\boxed{66}"], "topic": "t"}


@pytest.fixture
def repair(server, tiny_qwen):
    def with_replies(record, *replies, flags=()):
        def answer(body):
            if not isinstance(body["prompt"], str):
                return 400, {}
            prompts.append(body["prompt"].partition("assistant\n")[2])
            return 200, {"choices": [{"text": ["", *replies][len(prompts) - 1], "finish_reason": "stop"}]}

        prompts, server.answer = [], answer
        [result] = run("repair", "-m", tiny_qwen, "--base-url", server.url, *flags, feed=[record]).records
        return result, prompts[1:]

    return with_replies


def test_repair_goes_on_from_the_longest_sound_prefix_so_far(repair):
    result, prompts = repair(WRONG, "7 * 8 = 56\n\n56 + 12 = 69", "56 + 12 = 68\n\n\\boxed{68}")
    assert prompts == ["3 * 4 = 12\n\n", "3 * 4 = 12\n\n7 * 8 = 56\n\n"]
    assert (result["id"], result["repairs"], result["correct"], result["topic"]) == ("w", 2, True, "t")
    assert result["original"]["steps"] == WRONG["steps"]
    assert run("eval", "accuracy", feed=[result]).result["accuracy"] == 1


def test_repair_gives_up_after_five_attempts_and_claims_no_answer(repair):
    result, prompts = repair({**WRONG, "answer": "12"}, *["7 * 8 = 55"] * 5)
    assert (len(prompts), result["steps"], result["grade"]) == (5, ["3 * 4 = 12"], "no_answer")


def test_repair_follows_the_filter_or_a_signal_and_leaves_sound_solutions(repair):
    assert repair({**WRONG, "steps": ["a", "b", "c"], "kept": [0, 2]}, r"\boxed{68}")[1] == ["a\n\nc\n\n"]
    assert repair({**WRONG, "step_verdicts": [0]}, r"\boxed{68}")[1] == [""]
    result, prompts = repair({**WRONG, "step_scores": [0.9] * 3})
    assert (prompts, result["repairs"], result["steps"]) == ([], 0, WRONG["steps"])


def test_a_reward_model_can_judge_the_attempts(policy, prm, tree):
    feed = [{key: record[key] for key in ("id", "problem", "answer", "steps")} for record in read_jsonl(tree)[:16]]
    scores = [score for record in run("score", "-m", prm, *CPU, feed=feed).records for score in record["step_scores"]]
    bar = sorted(scores)[len(scores) // 4] + 1e-4
    flags = ("-m", policy, "--reward-model", prm, *CPU, "--backend", "transformers", "--max-tokens", 48)
    repaired = run("repair", *flags, "--threshold", bar, feed=feed).records
    assert any(record["repairs"] for record in repaired)
    assert all(s >= bar for r in run("score", "-m", prm, *CPU, feed=repaired).records for s in r["step_scores"])
