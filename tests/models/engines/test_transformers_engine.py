"""Prompts, token drawing and the transformers engine."""

import json
import math
import signal
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pprmctl.errors import PprmctlError
from pprmctl.models.engines.decoding import sample_tokens
from pprmctl.models.engines.transformers_engine import TransformersEngine
from pprmctl.models.generator import PromptTooLongError, Request
from pprmctl.models.prompts import Prompt, Prompter
from pprmctl.models.settings import ModelSettings
from tests.support import task
from tests.support.helpers import (
    CPU,
    SMOL,
    count_lines,
    read_jsonl,
    run,
    save_tiny_model,
    start,
    wait_until,
    write_jsonl,
)
from tests.support.policy import make_tokenizer


def _chat(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2"])
def test_a_rollout_s_prompt_is_tokenised_as_the_whole_solution_would_be(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = Prompter(tokenizer)(_chat("Be brief.", "What is 2+3?"), "Add them.\n\nWe get 5.\n\n")
    assert prompt.text.endswith("Add them.\n\nWe get 5.\n\n")
    whole = tokenizer.encode(prompt.text + "So it is 5.", add_special_tokens=False)
    assert whole[: len(prompt.ids)] == prompt.ids
    assert tokenizer.decode(prompt.ids) == prompt.text


def test_the_prompt_is_the_model_s_chat_template_and_text_ends_no_turn(smol_tokenizer):
    prompter = Prompter(smol_tokenizer)
    turns = zip(["system", "user", "assistant", "user"], ["S", "1+1?", "2", "2+2?"], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    assert (
        prompter(messages).ids == smol_tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    )
    end = smol_tokenizer.eos_token_id
    assert prompter([*messages[:3], {"role": "user", "content": "<|im_end|>"}], "<|im_end|>").ids.count(
        end
    ) == prompter(messages).ids.count(end)


def test_a_template_without_a_system_turn_gets_the_instruction_from_the_user():
    tokenizer = make_tokenizer()
    tokenizer.chat_template = "{{ raise_exception('no') if messages[0].role == 'system' }}<{{ messages[0].content }}>"
    assert Prompter(tokenizer)(_chat("S", "1+1")).text == "<S\n\n1+1>"


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.05, 0.5, 0, 0.15, 0.3]),
        (0.5, 1, [0.0068, 0.6849, 0, 0.0616, 0.2466]),
        (1, 0.7, [0, 0.625, 0, 0, 0.375]),
        (0, 1, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(temperature, top_p, expected):
    count = 20_000
    logits = torch.tensor([0.05, 0.5, 0, 0.15, 0.3]).log().expand(count, -1)
    for seeds, steps in ((range(count), [0] * count), ([7] * count, range(count))):
        drawn = Counter(sample_tokens(logits, [temperature] * count, [top_p] * count, list(seeds), list(steps)))
        for token, chance in enumerate(expected):
            assert drawn[token] / count == pytest.approx(chance, abs=4 * math.sqrt(chance * (1 - chance) / count))


def _sampler(folder, batch_size, **settings):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return closing(
        TransformersEngine(ModelSettings(str(folder), **settings), tokenizer, [torch.device("cpu")], batch_size)
    )


def _requests(temperature):
    prompts = (Prompt("", [3 + (index * place) % 13 for place in range(2 + 3 * index)]) for index in range(7))
    return [(prompt, Request((), 3, 50 - 6 * index, temperature, 1.0, index)) for index, prompt in enumerate(prompts)]


@pytest.mark.parametrize(
    ("architecture", "overrides"), [("qwen2", {}), ("gpt2", {}), ("mistral", {"sliding_window": 6}), ("bloom", {})]
)
def test_samples_equal_generate_s_and_do_not_depend_on_the_batch(tmp_path, architecture, overrides):
    tokenizer = make_tokenizer()
    folder = save_tiny_model(tmp_path, tokenizer, architecture, **overrides)
    results = []
    for batch_size in (1, 5, 64):
        with _sampler(folder, batch_size) as sampler:
            futures = [sampler.submit(*request) for request in _requests(1.0) + _requests(0.0)]
            results.append([future.result() for future in futures])
    assert results[0] == results[1] == results[2]
    assert {sample.finish for samples in results[0] for sample in samples} == {"stop", "length"}
    assert len({sample.text for sample in results[0][0]}) == 3
    model = AutoModelForCausalLM.from_pretrained(folder)
    for (prompt, request), (greedy, *_) in zip(_requests(0.0), results[0][7:], strict=True):
        ids = torch.tensor([prompt.ids])
        new = model.generate(ids, do_sample=False, max_new_tokens=request.max_tokens)[0, ids.shape[1] :]
        assert (greedy.text, greedy.tokens) == (tokenizer.decode(new, skip_special_tokens=True), len(new))


def test_a_model_without_a_usable_cache_is_refused(tmp_path):
    folder = save_tiny_model(tmp_path, make_tokenizer(), "openai-gpt")
    with _sampler(folder, 1) as sampler, pytest.raises(PprmctlError, match="has no cache that pprmctl can use"):
        sampler.submit(*_requests(0.0)[0]).result()


def test_stop_texts_and_the_end_of_the_context(policy):
    prompt = Prompt("", make_tokenizer().encode("1+2+3+4:"))
    request = Request((), 1, 99, 0.0, 1.0, 0)
    with _sampler(policy, 4, max_length=20) as sampler:
        (whole,), (stopped,) = (sampler.submit(prompt, r).result() for r in (request, replace(request, stop=("\n\n",))))
        with pytest.raises(PromptTooLongError, match="24 tokens fill the model's context of 20"):
            sampler.submit(Prompt("", prompt.ids * 3), request)
    assert (whole.tokens, whole.finish) == (12, "length")
    assert (stopped.text, stopped.finish) == (whole.text.partition("\n\n")[0], "stop")


def test_sample_gives_each_problem_the_same_solutions_in_any_company(policy, problems):
    given = [{**problem, "topic": "sums"} for problem in read_jsonl(problems)[:10]]
    command = ("sample", "-m", policy, *CPU, "-n", 4, "--max-tokens", 48)
    records = run(*command, feed=[*given, {"problem": "1+" * 99}], status=1)
    assert "<stdin>:11: the prompt is too long" in records.stderr
    records = run(*command, "--on-error", "skip", feed=[*given, {"problem": "1+" * 99}]).records
    assert [record["problem"] for record in records] == [problem["problem"] for problem in given for _ in range(4)]
    assert len({record["id"] for record in records}) == 40
    for record in records:
        assert (record["topic"], record["branch"]) == ("sums", 0)
        assert record["finish"] == "stop" or (record["finish"], record["tokens"]) == ("length", 48)
    # A rare sample is malformed, and how those are graded is tested on fixed texts.
    boxed = [record for record in records if record["steps"][-1:] in ([rf"\boxed{{{n}}}"] for n in range(10))]
    assert len(boxed) > 30 and {record["correct"] for record in boxed} == {True, False}
    for record in boxed:
        assert record["correct"] == (record["steps"][-1] == rf"\boxed{{{record['answer']}}}")
    assert run(*command, "--batch-size", 3, feed=given[7:]).records == records[28:]
    assert run(*command, "--seed", 1, feed=given).records != records


def test_sampling_anew_from_solutions_carries_over_nothing_of_them(policy):
    old = {"problem": "1+2+3+4", "answer": "0", "steps": ["x"], "label": 0, "step_scores": [0.1], "level": 2}
    (record,) = run("sample", "-m", policy, *CPU, feed=[old, {**old, "steps": ["y"]}]).records
    assert (record["level"], {"label", "step_scores"} & record.keys()) == (2, set())


def test_a_real_model_follows_examples(tmp_path):
    examples = [{"problem": f"What is {n} + 1?", "steps": [f"The answer is {n + 1}."]} for n in (5, 8)]
    flags = ("--examples", write_jsonl(tmp_path / "examples", examples), "-o", tmp_path / "out")
    run(
        "sample",
        "-m",
        SMOL,
        "--temperature",
        0,
        "--system",
        "",
        *flags,
        feed=[{"problem": "What is 2 + 2?", "answer": 4}],
    )
    (record,) = read_jsonl(tmp_path / "out")
    assert (record["steps"], record["correct"], record["finish"]) == (["The answer is 4."], True, "stop")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-m", "./absent"], 1, "no such folder"),
        (["--device", "cuda:99"], 1, "no device cuda:99"),
        (["--backend", "server"], 2, "--base-url"),
    ],
)
def test_a_model_that_cannot_be_had(policy, flags, status, message):
    assert message in run("sample", "-m", policy, *flags, feed=[{"problem": "1"}], status=status).stderr


def test_rollout_finds_the_true_first_error(tree):
    searched = [record for record in read_jsonl(tree) if record["branch"] and record["correct"] is False]
    found = [r["step_values"].index(0) >= task.first_error(r["problem"], r["steps"]) for r in searched]
    assert len(found) > 20 and sum(found) / len(found) > 0.8


def test_a_killed_rollout_resumes_to_the_same_file(tmp_path, policy, problems, tree):
    command = (
        "rollout",
        "-m",
        policy,
        *CPU,
        "--locate",
        "bisect",
        "-k",
        8,
        "--searches",
        4,
        "--max-tokens",
        48,
        "-o",
        tmp_path / "tree",
    )
    with start(*command) as process:
        process.stdin.write(problems.read_bytes())
        process.stdin.flush()
        wait_until(lambda: count_lines(tmp_path / "tree.partial.log") > 10)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert "--rollouts was 8 and is now 4" in run(*command, "-k", 4, problems, status=1).stderr
    assert "done before resuming" in run(*command, problems).stderr
    assert (tmp_path / "tree").read_bytes() == tree.read_bytes()


def test_rollout_labels_given_solutions_and_streams_them_when_grouped(policy):
    solution = {"problem": "1+2+3+4", "answer": "0", "steps": ["1+2=3", "3+3=7", "7+4=1", r"\boxed{1}"], "label": 1}
    with start("rollout", "-m", policy, *CPU, "--locate", "every", "--grouped", "--as", "mc", "-k", 64) as process:
        process.stdin.write(f"{json.dumps(solution)}\n{json.dumps({**solution, 'problem': '1+1+1+1'})}\n".encode())
        process.stdin.flush()
        record = json.loads(process.stdout.readline())
        process.communicate(timeout=120)
    assert (record["mc_rollouts"], record["correct"], record["label"]) == ([64, 64, 64, 0], False, 1)
    assert record["mc"][0] > 0.25 > max(record["mc"][1:])
    assert record["sources"]["mc"].startswith("rollout ")
