"""Agents' runs are read whole: in each vendor's form, in the benchmarks' layouts, and however they were saved."""

import json
import random

import pytest

import pprmctl
from pprmctl.records.counts import Count
from tests.support.agent_runs import (
    ASKED,
    CLOSING,
    FORMS,
    FOUND,
    HOSTILE,
    MESSAGES,
    OBSERVATIONS,
    STEPS,
    SYSTEM,
    TOOL,
    TURNS,
    calling,
    said,
)
from tests.support.helpers import data_file, run
from tests.support.vendors import SAVERS

PROBLEM = f"System:\n{SYSTEM}\n\nTools:\n{json.dumps(TOOL)}\n\nUser:\n{ASKED}"


def read(row, **settings):
    [record] = pprmctl.data([row], **settings)
    assert list(pprmctl.data([record])) == [record], "a second reading changed it"
    return record


def turns(record):
    return list(zip(record["steps"], record["observations"], strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_run_and_keeps_its_messages(form):
    row = FORMS[form] | {"tools": [TOOL]}
    record = read(row)
    assert (record["problem"], record["steps"], record["observations"]) == (PROBLEM, STEPS, OBSERVATIONS)
    assert record["task"] == "agent" and row.items() <= record.items()


@pytest.mark.parametrize("name", SAVERS)
def test_a_run_reads_alike_however_it_was_saved(tmp_path, name):
    labels = {"2": 1, "4": 0, "6": -1}
    rows = [{"messages": MESSAGES, "tools": [TOOL], "step_labels": labels, "ground_truth": {"state": "refunded"}}]
    SAVERS[name](tmp_path / name, rows)
    [record] = pprmctl.data(tmp_path / name)
    assert (record["problem"], record["steps"], record["observations"]) == (PROBLEM, STEPS, OBSERVATIONS)
    assert (record["step_labels"], record["label"], record.get("answer")) == ([1, 1, 0], 2, None)


def test_several_answers_are_named_and_follow_the_order_of_their_calls():
    calls = calling(None, ("a", "find", {}), ("b", "price", {}))
    returned = [said("tool", "12", tool_call_id="b"), said("tool", {"id": 7}, tool_call_id="a"), said("user", "Hurry.")]
    record = read({"messages": [said("user", ASKED), calls, *returned, said("assistant", ""), said("system", "Stop.")]})
    assert record["observations"] == ['[find] {"id": 7}\n\n[price] 12\n\n[user] Hurry.', "[system] Stop."]
    assert (record["problem"], record["steps"][0].count("<tool_call>"), record["steps"][1]) == (ASKED, 2, "")


def test_a_result_inside_the_agent_s_own_message_is_an_observation():
    parts = [
        {"type": "server_tool_use", "id": "a", "name": "search", "input": {"query": "7"}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": [{"type": "page", "title": "Seven"}]},
        {"type": "text", "text": CLOSING},
    ]
    call = '<tool_call>{"name": "search", "arguments": {"query": "7"}}</tool_call>'
    expected = [(call, '[{"type": "page", "title": "Seven"}]'), (CLOSING, None)]
    assert turns(read({"messages": [said("user", ASKED), said("assistant", parts)]})) == expected


def test_a_call_that_is_no_json_and_a_failed_one_are_kept():
    broken = said("assistant", None, tool_calls=[{"function": {"name": "find", "arguments": '{"order":\n'}}])
    failed = said("user", [{"type": "tool_result", "is_error": True, "content": "No order."}])
    call = '<tool_call>{"name": "find", "arguments": "{\\"order\\":\\n"}</tool_call>'
    assert turns(read({"messages": [said("user", ASKED), broken, failed]})) == [(call, "[error]\nNo order.")]


@pytest.mark.parametrize("data", [[{"type": "file", "name": "a.txt"}], [{"text": "Seven.", "title": "7"}], [1, None]])
def test_a_tool_s_data_is_not_taken_for_the_parts_of_a_message(data):
    assert read({"messages": [*MESSAGES[:3], said("tool", data)]})["observations"] == [json.dumps(data)]


def test_arguments_with_half_of_a_surrogate_pair_can_still_be_written():
    call = said("assistant", None, tool_calls=[{"function": {"name": "say", "arguments": r'{"text": "\ud83d"}'}}])
    assert "ud83d" in run("data", feed=[{"messages": [said("user", ASKED), call]}]).records[0]["steps"][0]


def test_the_steps_that_the_filter_kept_keep_their_observations():
    record = read({"messages": MESSAGES}) | {"kept": [0, 1], "filtered": STEPS[:2]}
    assert turns(read(record, map="steps=filtered")) == turns(record)[:2]


def test_a_role_that_may_be_anyone_s_is_refused():
    with pytest.raises(pprmctl.PprmctlError, match="message 7 has the role 'planner'"):
        read({"messages": [*MESSAGES, said("planner", "Next.")]})


def test_what_a_step_cannot_hold_is_counted():
    picture = said("tool", [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    chat = [said("user", ASKED), TURNS[0] | {"reasoning_content": "Hmm."}, picture]
    done = run("data", feed=[{"messages": chat}, {"messages": [said("user", ASKED), *TURNS[2:]]}])
    assert turns(done.records[0]) == [(STEPS[0], "[image_url]")]
    assert all(f"1 {what}" in done.stderr for what in (Count.MEDIA_IN_RUNS, Count.THINKING_IN_RUNS, Count.CUT_CHATS))


def test_any_chat_is_a_run_under_the_task_or_if_it_is_offered_tools():
    row = {"messages": [said("user", ASKED), *TURNS[2:]]}
    assert turns(read(row, task="agent")) == turns(read(row | {"tools": [TOOL]})) == [*zip(STEPS, OBSERVATIONS)][1:]  # noqa: B905
    assert turns(read({"problem": ASKED, "response": "One.\n\nTwo."}, task="agent")) == [("One.\n\nTwo.", None)]
    assert "steps" not in read({"prompt": MESSAGES[:2], "tools": [TOOL]})


def test_several_choices_and_the_sides_of_a_pair_are_runs():
    endings = [TURNS[2], calling(None, ("b", "refund", {}))]
    choices = [{"message": each, "finish_reason": "stop"} for each in endings]
    records = list(pprmctl.data([{"id": "q", "messages": MESSAGES[:4], "choices": choices}]))
    pair = read({"prompt": MESSAGES[:4], "chosen": endings[:1], "rejected": endings[1:]})
    assert [each["steps"] for each in records] == [pair["chosen"], pair["rejected"]]
    assert pair["chosen"] == STEPS[:2] and pair["rejected_observations"] == [FOUND, None]
    assert [each["id"] for each in records] == ["q/0", "q/1"] and pair["chosen_messages"] == endings[:1]


def test_a_user_who_names_the_texts_does_without_the_calls():
    record = read({"messages": MESSAGES}, map=["problem=messages.1.content", "steps=messages.-1.content"])
    assert (record["problem"], record["steps"], record.get("task")) == (ASKED, [CLOSING], None)


@pytest.mark.parametrize("seed", range(20))
def test_no_text_of_a_chat_is_lost_or_changes_hands(seed):
    draw, chat, own, returned = random.Random(seed), [said("user", ASKED), TURNS[0]], [], []
    for number in range(draw.randrange(12)):
        role, text = draw.choice(["assistant", "call", "tool", "user"]), f"({number}){draw.choice(['', HOSTILE])}."
        (own if role in ("assistant", "call") else returned).append(f"({number})")
        chat.append(calling(None, ("a", "find", {"for": text})) if role == "call" else said(role, text))
    record = read({"messages": chat})
    assert len(record["steps"]) == 1 + len(own) and all(map(str.__contains__, record["steps"][1:], own))
    observed = "".join(filter(None, record["observations"]))
    assert [mark for mark in (*own, *returned) if mark in observed] == returned


def test_agent_process_bench_s_labels_are_by_message_and_neutral_is_no_error():
    chat = [said("system", SYSTEM), said("assistant", "Hello!"), *MESSAGES[1:]]
    labels = {"1": 1, "3": 0, "5": -1, "7": 1}
    row = {"question": "A refund.", "messages": chat, "step_labels": labels, "final_label": -1.0}
    row |= {"ground_truth": {"target": ["12"]}, "data_source": "tau2", "query_index": 4, "sample_index": 0}
    record = read(row)
    assert (record["steps"][1:], record["observations"][0]) == (STEPS, ASKED)
    assert (record["step_labels"], record["label"], record["correct"]) == ([1, 1, 0, 1], 2, False)
    assert (record["step_neutral"], record["message_labels"]) == ([False, True, False, False], labels)
    assert (record["id"], record["subset"], record["ground_truth"]) == ("tau2/4/0", "tau2", row["ground_truth"])
    assert record["problem"].endswith("User:\nA refund.")
    assert read(row | {"step_labels": labels | {"5": 0}})["label"] == -1
    with pytest.raises(pprmctl.PprmctlError, match="a message that the run does not have"):
        read(row | {"step_labels": {"8": 1}})


def test_who_and_when_s_step_counts_every_message_whatever_its_role():
    speakers = [("Planner", "assistant"), ("Coder", "user"), ("Computer_terminal", "user"), ("Checker", "user")]
    history = [said(role, f"Text {n}.", name=name) for n, (name, role) in enumerate(speakers)]
    row = {"question": ASKED, "ground_truth": "12", "history": history, "mistake_agent": "Checker"}
    record = read(row | {"mistake_step": "3", "system_prompt": {"Coder": "Write code."}})
    assert turns(record) == [("Planner: Text 0.", None), ("Coder: Text 1.", "Text 2."), ("Checker: Text 3.", None)]
    assert (record["label"], record["correct"], record["answer"]) == (2, False, "12")
    assert record["problem"] == f"System:\nCoder: Write code.\n\nUser:\n{ASKED}"
    assert read(row | {"mistake_step": "2"})["step_labels"] == [None] * 3
    by_role = [said("human", ASKED), said("Orchestrator (-> WebSurfer)", "Look."), said("WebSurfer", "I saw it.")]
    record = read(row | {"history": by_role, "mistake_step": "1"})
    assert (record["problem"], record["label"], record["step_agents"]) == (ASKED, 0, ["Orchestrator", "WebSurfer"])


def test_real_runs_have_every_call_and_result_and_each_failure_on_its_turn():
    runs, failures = (data_file(f"agents/tau-retail{name}.jsonl.gz") for name in ("", "-failures"))
    done = run("data", runs, "--join", failures)
    assert len(done.records) == 29 and f"11 {Count.LABELS_BESIDE_STEPS}" in done.stderr
    for record in done.records:
        system, request, *rest = record["traj"]
        own, answers = rest[::2], rest[1::2]
        assert {each["role"] for each in own} == {"assistant"}
        assert system["content"].strip() in record["problem"] and record["problem"].endswith(request["content"].strip())
        assert record["observations"] == [each["content"] for each in answers]
        for step, message in zip(record["steps"], own, strict=True):
            text, *calls = step.replace("</tool_call>", "").split("<tool_call>")
            made = [each["function"] for each in message.get("tool_calls") or ()]
            assert text.strip() == (message["content"] or "").strip()
            assert list(map(json.loads, calls)) == [
                each | {"arguments": json.loads(each["arguments"])} for each in made
            ]
        failed = {each["step_number"] for each in record["failures"]}
        assert record["step_labels"] == [int(each["index"] not in failed) for each in own]
        assert record["label"] == next((step for step, each in enumerate(own) if each["index"] in failed), -1)
    assert [each["label"] for each in done.records].count(-1) == 7 and not any(r["correct"] for r in done.records)
    assert run("data", "--join", failures, feed=run("data", runs).records).records == done.records


def test_one_trial_s_failures_are_not_given_to_another(tmp_path):
    trials = [{"task_id": 3, "trial": n, "reward": 1.0 - n, "traj": MESSAGES[: 5 + 2 * n]} for n in (0, 1)]
    assert [(each["id"], each["correct"]) for each in pprmctl.data(trials)] == [("3/0", True), ("3/1", False)]
    (tmp_path / "f.jsonl").write_text(json.dumps({"trajectory_id": 3, "failures": [{"step_number": 3}]}))
    with pytest.raises(pprmctl.PprmctlError, match="two different ones"):
        list(pprmctl.data(trials, join=tmp_path / "f.jsonl"))
