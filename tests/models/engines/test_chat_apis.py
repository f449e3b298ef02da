"""Servers that have only a chat route, and the estimates of `--dry-run`."""

import pytest

import pprmctl
from tests.support.helpers import SMOL, run
from tests.support.servers import RoomyHandler, serving

PROBLEM = {"id": "p", "problem": "What is 7 * 8?", "answer": "56"}
WRONG = {**PROBLEM, "steps": ["7 * 4 = 28", "28 * 2 = 54"]}
REST = "28 * 2 = 56\n\nThe answer is 56."


def chat_api(way=None, *, trims=False, echoes=False, text=REST):
    """A token is a word or a blank line, and a turn costs four. It continues a reply only when asked in its `way`."""

    def answer(body):
        if "messages" not in body:
            return 404, {"error": {"message": "no such route"}}
        last = body["messages"][-1]
        goes_on = last["role"] == "assistant" and (way == "prefill" or bool(body.get(way) or last.get(way)))
        if goes_on and trims and last["content"] != last["content"].rstrip():
            return 400, {"error": {"message": "the last turn cannot end with white space"}}
        words = sum(len(turn["content"].split()) + turn["content"].count("\n\n") for turn in body["messages"])
        content = (last["content"] if goes_on and echoes else "") + ("\n\n" if goes_on and trims else "") + text
        usage = {"prompt_tokens": words + 4 * (len(body["messages"]) - goes_on), "completion_tokens": 9}
        message = {"content": content, "reasoning_content": "Seven eights."}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    return answer


@pytest.fixture
def api():
    with serving(RoomyHandler) as running:
        running.answer, running.flags = chat_api(), ("-m", "served", "--base-url", running.url, "--route", "chat")
        yield running


def test_sampling_keeps_the_thinking_passes_extra_fields_and_counts_both_kinds_of_token(api):
    done = run(
        "sample", *api.flags, "-n", 2, "--system", "", "--extra-body", '{"reasoning_effort": "low"}', feed=[PROBLEM]
    )
    assert [(r["thinking"], r["steps"], r["correct"]) for r in done.records] == 2 * [
        ("Seven eights.", REST.split("\n\n"), True)
    ]
    assert all(body["reasoning_effort"] == "low" for body in api.seen)
    assert "18 tokens, 18 input tokens" in done.stderr


@pytest.mark.parametrize("model", ["no-such-folder/", SMOL])
def test_the_chat_route_is_found_without_a_tokenizer_or_without_a_completions_route(api, model):
    done = run("sample", "-m", model, "--base-url", api.url, feed=[PROBLEM])
    assert done.records[0]["correct"] is True
    assert "chat route is used" in done.stderr


def test_a_field_of_the_users_that_the_server_refuses_is_an_error(api):
    plain = api.answer
    api.answer = lambda body: (400, {"error": "unsupported: effort"}) if "effort" in body else plain(body)
    assert (
        "unsupported: effort"
        in run("sample", *api.flags, "--extra-body", '{"effort": 1}', feed=[PROBLEM], status=1).stderr
    )


@pytest.mark.parametrize(("body", "said"), [("[1]", "JSON object"), ('{"stream": true}', "cannot set stream")])
def test_bad_extra_fields_are_refused(api, body, said):
    assert said in run("sample", *api.flags, "--extra-body", body, status=2).stderr


@pytest.mark.parametrize("way", ["continue_final_message", "prefix", "partial", "prefill"])
@pytest.mark.parametrize("habit", [{}, {"trims": True}, {"echoes": True}, {"trims": True, "echoes": True}])
def test_a_servers_way_of_continuing_is_found_and_used(api, way, habit):
    api.answer = chat_api(way, **habit)
    keywords = {"model": "served", "base_url": api.url, "route": "chat", "k": 2, "locate": "every"}
    labelled, *rollouts = pprmctl.rollout([WRONG], keep_rollouts=True, **keywords)
    assert labelled["step_values"] == [1, 0]
    assert {tuple(r["steps"]) for r in rollouts if r["branch"] == 1} == {("7 * 4 = 28", *REST.split("\n\n"))}


def test_a_search_on_a_server_that_trims_is_not_stopped_by_the_break_before_a_step(api):
    api.answer = chat_api("prefill", trims=True, text="One more.\n\nUnwanted.")
    flags = ("--reward-model", "verify", "--candidates", 1, "--max-depth", 3)
    assert run("search", *api.flags, *flags, feed=[PROBLEM]).records[0]["steps"] == ["One more."] * 3


@pytest.mark.parametrize("command", [("rollout",), ("search", "--reward-model", "verify")])
def test_a_server_that_cannot_continue_is_refused_before_any_problem_is_sent(api, command):
    assert "cannot continue a reply" in run(*command, *api.flags, feed=[PROBLEM], status=2).stderr
    assert "7 * 8" not in str(api.seen)


@pytest.mark.parametrize("text", [REST, f"7 * 4 = 28\n\n{REST}"])
def test_repair_asks_such_a_server_for_the_rest(api, text):
    api.answer = chat_api(text=text)
    [record] = run("repair", *api.flags, feed=[WRONG]).records
    assert (record["steps"], record["correct"]) == (["7 * 4 = 28", *REST.split("\n\n")], True)
    last = api.seen[-1]["messages"][-1]
    assert (last["role"], "7 * 4 = 28" in last["content"], "54" in last["content"]) == ("user", True, False)


@pytest.mark.parametrize(
    ("command", "requests"),
    [(("sample", "-n", 3), 3), (("judge", "--votes", 3), 3), (("verify",), 2), (("repair",), 1)],
)
def test_a_dry_run_asks_nothing_and_estimates_both_kinds_of_token(api, command, requests):
    found = run(*command, *api.flags, "--dry-run", "--max-tokens", 100, "--reply-tokens", 30, feed=[WRONG]).result
    assert [found[name] for name in ("requests", "output_tokens", "most_output_tokens")] == [
        requests,
        30 * requests,
        100 * requests,
    ]
    assert found["input_tokens"] > 20 * requests
    assert not api.seen


def test_with_a_tokenizer_the_estimate_of_input_is_exact(smol_tokenizer):
    chat = [{"role": "system", "content": "Think."}, {"role": "user", "content": PROBLEM["problem"]}]
    tokens = len(smol_tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
    found = pprmctl.sample([PROBLEM], model=SMOL, system="Think.", n=2, dry_run=True)
    assert (found["input_tokens"], found["counted_by"]) == (2 * tokens, "tokenizer")
