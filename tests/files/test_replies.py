"""The replies of OpenAI, Anthropic, Gemini and Mistral, wherever in a row they stand and however it was saved."""

import json

import pytest

import pprmctl
from tests.support.helpers import write_jsonl
from tests.support.vendors import SAVERS, THOUGHT, anthropic, gemini, mistral, openai_chat, openai_responses

PROBLEM = {"problem": "What is 6 * 7?", "answer": "42"}
ASKED = {"role": "user", "content": PROBLEM["problem"]}
RIGHT, DRAFT = "Six sevens.\n\nSo \\boxed{42}.", r"A first guess is \boxed{42}, but"
WHOLE = {"steps": RIGHT.split("\n\n"), "thinking": THOUGHT, "finish": "stop", "tokens": 9}
CUT_OFF = WHOLE | {"steps": [DRAFT], "finish": "length"}
# Each vendor, and the paths to its message, its content and its text.
VENDORS = {
    openai_chat: ("choices.0.message", "choices.0.message.content"),
    mistral: ("choices.0.message", "choices.0.message.content", "choices.0.message.content.1.text"),
    openai_responses: ("output", "output.1", "output.1.content", "output[-1].content[0].text"),
    anthropic: ("content",),
    gemini: ("candidates.0.content", "candidates.0.content.parts", "candidates.0.content.parts.-1.text"),
}
PLACES = {
    "the row": lambda reply: reply,
    "response": lambda reply: {"response": reply},
    "another column": lambda reply: {"raw": reply},
    "a batch": lambda reply: {"custom_id": "q", "response": {"status_code": 200, "body": reply}, "error": None},
    "a result": lambda reply: {"custom_id": "q", "result": {"type": "succeeded", "message": reply}},
    "a list of samples": lambda reply: {"responses": [reply]},
}


def read(source, *names, **keywords):
    return [{name: record.get(name) for name in names or WHOLE} for record in pprmctl.data(source, **keywords)]


def both(vendor, place):
    return [PROBLEM | PLACES[place](vendor(*each)) for each in ((RIGHT, True), (DRAFT, False))]


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("saved", SAVERS)
def test_a_reply_reads_alike_wherever_it_stands_and_however_it_was_saved(tmp_path, vendor, saved):
    for place in [name for name in PLACES if name != "a result" or vendor is anthropic]:
        SAVERS[saved](tmp_path / saved, both(vendor, place))
        assert read(tmp_path / saved) == [WHOLE, CUT_OFF], place
    assert list(pprmctl.data(records := list(pprmctl.data(tmp_path / saved)))) == records


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("saved", ["pandas.tsv", "flattened.txt", "structs.parquet"])
def test_a_path_into_a_reply_keeps_its_thinking_and_its_reason(tmp_path, vendor, saved):
    SAVERS[saved](tmp_path / saved, both(vendor, "response"))
    for path in VENDORS[vendor]:
        for field in ("response", "steps"):
            assert read(tmp_path / saved, map=f"{field}=response.{path}") == [WHOLE, CUT_OFF], path


def test_a_draft_never_passes():
    rows = [row for vendor in VENDORS for row in both(vendor, "a batch")]
    assert [record["grade"] for record in pprmctl.grade(rows)] == ["match", "no_answer"] * len(VENDORS)


@pytest.mark.parametrize("vendor", [openai_chat, mistral, openai_responses, gemini])
def test_a_text_that_was_copied_out_of_a_reply_keeps_its_reason(vendor):
    rows = [PROBLEM | {"response": text, "raw": vendor(DRAFT, False)} for text in (DRAFT, "Another text.")]
    assert read(rows, "finish", "thinking") == [
        {"finish": "length", "thinking": THOUGHT},
        {"finish": None, "thinking": None},
    ]


MESSAGES = [
    openai_chat(RIGHT, True)["choices"][0]["message"],
    mistral(RIGHT, True)["choices"][0]["message"],
    anthropic(RIGHT, True),
    gemini(RIGHT, True)["candidates"][0]["content"],
]


@pytest.mark.parametrize("message", MESSAGES)
def test_a_message_reads_alike_alone_as_a_turn_and_as_its_content(message):
    content = message.get("parts") or message["content"]
    rows = [{"response": message}, {"reply": message}, {"messages": [ASKED, message]}, {"completion": [message]}]
    rows += [{column: content} for column in ("response", "content", "generated") if isinstance(content, list)]
    expected = {"steps": WHOLE["steps"], "thinking": THOUGHT}
    assert read([PROBLEM | row for row in rows], *expected) == [expected] * len(rows)
    assert read([PROBLEM | {"chosen": message, "rejected": json.dumps(message)}], "chosen", "rejected") == [
        dict.fromkeys(("chosen", "rejected"), WHOLE["steps"])
    ]


def test_a_turn_that_says_why_it_stopped_and_a_list_of_such_replies():
    whole, cut = anthropic(RIGHT, True), anthropic(DRAFT, False)
    assert read([{"messages": [ASKED, cut]}, PROBLEM | {"response": [whole, cut]}]) == [CUT_OFF, WHOLE, CUT_OFF]
    asked = {"role": "user", "parts": [{"text": PROBLEM["problem"]}]}
    assert read([{"contents": [asked, MESSAGES[-1]]}], "problem", "steps") == [
        {"problem": PROBLEM["problem"], "steps": WHOLE["steps"]}
    ]


def test_the_completions_route_and_several_choices():
    choices = [{"text": RIGHT, "finish_reason": "stop", "stop_reason": 7}, {"text": DRAFT, "finish_reason": "length"}]
    row = PROBLEM | {"id": "a", "choices": choices, "usage": {"completion_tokens": 18}}
    assert read([row], "id", "finish", "tokens") == [
        {"id": "a/0", "finish": "stop", "tokens": None},
        {"id": "a/1", "finish": "length", "tokens": None},
    ]
    assert read([row], "steps", "finish", map="response=choices.1.text") == [{"steps": [DRAFT], "finish": "length"}]


def _stopped_by(reason):
    return {"candidates": [{"content": {"parts": [{"text": RIGHT}]}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (_stopped_by("FinishReason.MAX_TOKENS"), "length"),
        (_stopped_by(2), "length"),
        (_stopped_by("SPII"), "interrupted"),
        (_stopped_by("A_FILTER_OF_TOMORROW"), "interrupted"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, "interrupted"),
        ({"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]}, "length"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "interrupted"),
        (anthropic(RIGHT, True) | {"stop_reason": "refusal"}, "interrupted"),
        (anthropic(RIGHT, True) | {"stop_reason": "pause_turn"}, "interrupted"),
        (openai_responses(RIGHT, False) | {"incomplete_details": {"reason": "content_filter"}}, "interrupted"),
        (openai_responses(RIGHT, False) | {"output": openai_responses(RIGHT, False)["output"][:1]}, "length"),
        ({"choices": [{"message": {"content": None, "refusal": "Not 42."}, "finish_reason": "stop"}]}, "stop"),
        ({"role": "assistant", "content": [{"type": "refusal", "refusal": "Not 42."}]}, None),
    ],
)
def test_a_reply_that_was_filtered_or_declined_has_no_answer(reply, finish):
    [record] = pprmctl.grade([PROBLEM | {"response": reply}])
    assert (record.get("finish"), record["grade"]) == (finish, "no_answer")


def test_a_path_that_a_filter_has_broken_gives_an_empty_solution_and_a_mistyped_one_an_error():
    rows = [PROBLEM | {"raw": reply} for reply in ({"candidates": [{"finishReason": "SAFETY"}]}, gemini(RIGHT, True))]
    entry = "response=raw.candidates.0.contnet"
    assert read(rows[:1], "steps", "finish", map=entry) == [{"steps": [], "finish": "interrupted"}]
    with pytest.raises(pprmctl.PprmctlError, match="needs the column"):
        read(rows[1:], map=entry)


BUSY = {"message": "Try later.", "type": "overloaded_error"}


@pytest.mark.parametrize("saved", ["plain.jsonl", "normalized.csv", "structs.parquet"])
@pytest.mark.parametrize(
    ("vendor", "place", "failed", "said"),
    [
        (openai_chat, "a batch", {"response": None, "error": {"code": "batch_expired"}}, "batch_expired"),
        (openai_chat, "a batch", {"response": {"status_code": 429, "body": {"error": BUSY}}}, "Try later"),
        (openai_responses, "response", {"response": {"object": "response", "status": "queued"}}, "queued"),
        (anthropic, "a result", {"result": {"type": "errored", "error": {"error": BUSY}}}, "Try later"),
        (anthropic, "a result", {"result": {"type": "expired"}}, "expired"),
        (gemini, "response", {"error": {"code": 13, "message": "Try later."}}, "Try later"),
    ],
)
def test_a_request_that_failed_is_a_bad_record(tmp_path, saved, vendor, place, failed, said):
    SAVERS[saved](tmp_path / saved, [PROBLEM | {"custom_id": "r", **failed}, *both(vendor, place)])
    with pytest.raises(pprmctl.PprmctlError, match=f"request failed.*{said}"):
        read(tmp_path / saved)
    assert read(tmp_path / saved, on_error="skip") == [WHOLE, CUT_OFF]


@pytest.mark.parametrize(
    ("results", "requests"),
    [
        (PLACES["a result"](anthropic(RIGHT, True)), {"custom_id": "q", "params": {"messages": [ASKED]}}),
        (PLACES["a batch"](openai_responses(RIGHT, True)), {"custom_id": "q", "body": {"input": ASKED["content"]}}),
        (
            {"key": "q", "response": gemini(RIGHT, True)},
            {"key": "q", "request": {"contents": [{"parts": [{"text": ASKED["content"]}]}]}},
        ),
    ],
)
def test_each_vendors_results_join_their_requests(tmp_path, results, requests):
    assert read([results], "problem_id", "problem", "steps", join=write_jsonl(tmp_path / "in", [requests])) == [
        {"problem_id": "q", "problem": PROBLEM["problem"], "steps": WHOLE["steps"]}
    ]


def test_a_joined_file_gives_neither_its_replies_nor_its_explanations_as_the_rows_own(tmp_path):
    partners = [{"id": 1, **PROBLEM, "reasoning": "As 42."}, {"id": 2, **PROBLEM, "raw": gemini(DRAFT, False)}]
    rows = [{"id": 1, "response": RIGHT}, {"id": 2, "result": anthropic(RIGHT, True)}]
    assert read(rows, "steps", "thinking", join=write_jsonl(tmp_path / "joined", partners)) == [
        {"steps": WHOLE["steps"], "thinking": thinking} for thinking in (None, THOUGHT)
    ]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"response": None, "reasoning": DRAFT}, {"steps": [], "thinking": DRAFT}),
        ({"response": RIGHT, "reasoning_content": None, "reasoning": THOUGHT}, {"thinking": THOUGHT}),
        ({"response": None, "finish_reason": "content_filter"}, {"steps": [], "finish": "interrupted"}),
        ({"response": DRAFT, "finish_reason": None, "stop_reason": "max_tokens"}, {"finish": "length"}),
        ({"response": DRAFT, "finish": "MAX_TOKENS"}, {"finish": "length"}),
        ({"steps": [DRAFT], "finish": "incomplete"}, {"finish": "length"}),
        ({"content": DRAFT, "reasoning": THOUGHT, "finish_reason": "length"}, {"steps": [DRAFT], "thinking": THOUGHT}),
        ({"responses": [RIGHT], "reasoning": [THOUGHT]}, {"thinking": THOUGHT}),
        ({"reasoning": "The gold answer is 42."}, {"steps": None, "thinking": None}),
    ],
)
def test_a_reply_whose_fields_are_columns(row, expected):
    assert read([PROBLEM | row], *expected) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        '{"reasoning": "Six sevens.", "content": "42"}',
        '{"choices": ["41", "42"], "answer": "42"}',
        '[{"text": "Paris", "type": "place"}]',
        '{"answer": "42", "why": "Six sev',
        "Response(42) is the value.",
    ],
)
def test_a_models_own_json_stays_text(tmp_path, text):
    rows = [PROBLEM | {"response": text}, PROBLEM | openai_chat(text, True)]
    SAVERS["flattened.txt"](tmp_path / "flat", rows[1:])
    assert read(rows, "steps") + read(tmp_path / "flat", "steps") == [{"steps": [text]}] * 3


@pytest.mark.parametrize(
    "row",
    [
        {"reference": MESSAGES[0]},
        {"passages": [{"text": "Six sevens."}]},
        {"candidates": [{"model": "m", "text": "42"}]},
        {"one_model": openai_chat(RIGHT, True), "another_model": gemini(RIGHT, True)},
        {"text": "A note.", "finish_reason": "stop", "tags": [{"name": "sums"}]},
        {"error": {"message": "Division by zero.", "code": 8}, "type": "expired"},
        {"asker": {"role": "assistant"}},
        {"contents": [{"title": "Sevens", "content": "Six sevens."}]},
    ],
)
def test_what_may_not_be_the_solution_is_left_alone(row):
    assert read([PROBLEM | row], "steps") == [{"steps": None}]


@pytest.mark.parametrize("column", ["response", "raw"])
@pytest.mark.parametrize("vendor", VENDORS)
def test_a_reply_that_was_cut_short_in_its_cell_is_not_graded_as_text(column, vendor):
    with pytest.raises(pprmctl.PprmctlError, match="cut short"):
        read([PROBLEM | {column: json.dumps(vendor(RIGHT, True))[:-30]}])


@pytest.mark.parametrize("opening", ["ChatCompletion(id='c', choices=[Choice(", "[TextBlock(citations=None, "])
def test_an_sdks_object_as_python_prints_it_is_not_graded_as_text(opening):
    with pytest.raises(pprmctl.PprmctlError, match="model_dump_json"):
        read([PROBLEM | {"response": opening + r"text='\boxed{42}')]"}])


def test_an_sdks_dump_as_python_prints_it():
    text = repr(_stopped_by("REASON")).replace("'REASON'", "<FinishReason.MAX_TOKENS: 'MAX_TOKENS'>")
    assert read([PROBLEM | {"response": text}], "finish") == [{"finish": "length"}]


ANSWERED = {"role": "assistant", "content": RIGHT}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": {"name": "times"}}]}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, CALL, {"role": "tool", "content": "42"}, ANSWERED]},
        {"messages": [ASKED, CALL, {"role": "tool", "content": "42"}, ANSWERED, ASKED, ANSWERED]},
        {"messages": [ASKED, {"role": "assistant", "content": [{"type": "tool_use", "name": "times"}]}]},
        {"messages": [ASKED, {"type": "function_call", "name": "times"}, ANSWERED]},
        {"conversations": [{"from": name, "value": "42"} for name in ("human", "function_call", "observation", "gpt")]},
        {"contents": [ASKED, {"role": "model", "parts": [{"functionCall": {"name": "times"}}]}]},
        {"prompt": [ASKED, CALL, {"role": "tool", "content": "42"}], "response": RIGHT},
        PROBLEM | {"completion": [CALL, {"role": "tool", "content": "42"}, ANSWERED]},
        PROBLEM | {"chosen": [CALL], "rejected": [ANSWERED]},
        PROBLEM | {"choices": [{"message": CALL, "finish_reason": "tool_calls"}]},
        PROBLEM | {"response": openai_responses(RIGHT, True) | {"output": [{"type": "web_search_call"}, ANSWERED]}},
    ],
)
def test_tool_calls_are_never_lost(row):
    [record] = pprmctl.data([row])
    assert record["task"] == "agent" and "<tool_call>" in (record.get("steps") or record["chosen"])[0]


def test_an_object_of_nulls_is_no_call_and_no_error():
    message = ANSWERED | {"tool_calls": "[]", "function_call": {"name": None, "arguments": None}}
    row = PROBLEM | {"custom_id": "q", "error": {"code": None, "message": None}, "result": {"message": message}}
    assert read([row], "steps") == [{"steps": WHOLE["steps"]}]
