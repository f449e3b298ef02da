"""Servers that fail in passing, refuse one record or one setting, or have a small context."""

import random
import re
import time
from contextlib import suppress

import pytest

import pprmctl
from pprmctl.models.engines import connection
from tests.support.helpers import read_jsonl, run
from tests.support.policy import make_tokenizer
from tests.support.servers import Handler, RoomyHandler, completion, serving

PROBLEMS = [{"id": f"p{index}", "problem": f"{index}+1", "answer": "1"} for index in range(6)]
SOLUTION = {"problem": "1+1", "steps": ["a", "b"]}


def finished(reason, text=r"\boxed{1}", **more):
    return 200, {"choices": [{"text": text, "message": {"content": text}, "finish_reason": reason, **more}]}


PASSING = [
    *((status, {}) for status in (429, 500, 524, 529)),
    (200, {"error": {"message": "overloaded", "code": 502}}),
    (200, {"choices": []}),
    finished("stop", None),
    *map(finished, ("abort", "error", "insufficient_system_resource")),
    None,
]


@pytest.fixture
def served(server, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_WAIT", 0.0001)
    return {"model": "served", "base_url": server.url}


@pytest.fixture
def sampling(served, built_once):
    return served | {"tokenizer": built_once("lab-tokenizer", make_tokenizer().save_pretrained)}


def test_every_passing_fault_is_retried(server, sampling):
    faults = [*PASSING, completion({"seed": 0})]
    server.answer = lambda body: faults.pop() if faults else completion(body)
    [solution] = pprmctl.sample(PROBLEMS[:1], **sampling, retries=len(PASSING))
    assert solution["finish"] == "stop" and len(server.seen) == len(PASSING) + 2


@pytest.mark.parametrize("seed", range(3))
def test_a_run_resumed_under_random_faults_equals_an_unbroken_one(tmp_path, server, sampling, seed):
    pprmctl.sample(PROBLEMS, **sampling, n=2, output=tmp_path / "unbroken")
    generator, attempts = random.Random(seed), 0
    server.answer = lambda body: generator.choice(PASSING) if generator.random() < 0.5 else completion(body)
    while not (tmp_path / "resumed").exists():
        assert (attempts := attempts + 1) < 200
        with suppress(pprmctl.PprmctlError):
            pprmctl.sample(PROBLEMS, **sampling, n=2, retries=1, batch_size=1, output=tmp_path / "resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3.5"}, 3.5),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"Retry-After": "soon"}, 0),
    ],
)
def test_the_wait_that_a_server_asks_for(server, sampling, monkeypatch, headers, seconds):
    waits, sleep = [], connection.asyncio.sleep
    monkeypatch.setattr(connection.asyncio, "sleep", lambda wait, *_: (waits.append(wait), sleep(0))[1])
    server.answer = lambda body: (429, {}, headers) if len(server.seen) == 2 else completion(body)
    list(pprmctl.sample(PROBLEMS[:1], **sampling))
    assert max(waits) == pytest.approx(seconds, abs=0.01)


class Trickling(Handler):
    def do_POST(self):  # noqa: N802
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            while True:
                self.wfile.write(b" ")
                time.sleep(0.05)


def test_a_reply_that_trickles_times_out():
    with serving(Trickling) as server, pytest.raises(pprmctl.PprmctlError, match="no reply in 1 s"):
        list(pprmctl.judge([SOLUTION], model="served", base_url=server.url, timeout=1, retries=0))


@pytest.mark.parametrize("reason", ["length", "content_filter", "some_new_reason"])
def test_a_reply_that_did_not_end_by_itself_never_votes_and_is_never_correct(server, served, sampling, reason):
    server.answer = lambda _: finished(reason)
    [solution], [judged] = pprmctl.sample(PROBLEMS[:1], **sampling), pprmctl.judge([SOLUTION], **served, style="index")
    assert solution["correct"] is False and judged["judged_label"] is None
    assert next(pprmctl.grade([solution]))["correct"] is False


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_record_that_is_always_refused_is_named_and_set_aside(tmp_path, server, sampling, status):
    refused = make_tokenizer().encode("3+1")
    server.answer = lambda body: (status, {"error": "no"}) if body["prompt"][:3] == refused else completion(body)
    options = sampling | {"retries": 1, "output": tmp_path / "out"}
    with pytest.raises(pprmctl.PprmctlError, match=f"<records>:4: .*{status}.*on_error='skip'"):
        pprmctl.sample(PROBLEMS, **options)
    pprmctl.sample(PROBLEMS, **options, on_error="skip", rejects=tmp_path / "rejects")
    assert [record["problem_id"] for record in read_jsonl(tmp_path / "out")] == ["p0", "p1", "p2", "p4", "p5"]
    assert [record["id"] for record in read_jsonl(tmp_path / "rejects")] == ["p3"]


def test_a_server_that_refuses_everything_has_no_record_set_aside(server, sampling):
    server.answer = lambda body: completion(body) if len(server.seen) == 1 else (400, {"error": "no credit"})
    with pytest.raises(pprmctl.PprmctlError, match=r"^the server .*no credit"):
        list(pprmctl.sample(PROBLEMS, **sampling, on_error="skip"))


class NoModels(Handler):
    def do_GET(self):  # noqa: N802
        self._reply(404, {})


@pytest.mark.parametrize("handler", [RoomyHandler, NoModels])
@pytest.mark.parametrize(
    "refusal",
    [
        "This model's maximum context length is {context} tokens and your request has {prompt} input tokens",
        "The request is longer than the context window",
    ],
)
def test_a_judge_asks_only_for_the_room_that_its_prompt_leaves(handler, refusal):
    def answer(body):
        prompt = len(body["messages"][0]["content"]) // 2
        fits = prompt + body["max_tokens"] <= 2048
        return finished("stop") if fits else (400, {"error": refusal.format(context=2048, prompt=prompt)})

    with serving(handler) as server:
        server.answer = answer
        feed = [SOLUTION, {**SOLUTION, "problem": "1" * 5000}]
        judged = pprmctl.judge(feed, model="served", base_url=server.url, style="index")
        assert [record["judged_label"] for record in judged] == [1, None]


def test_sglang_keeps_a_token_free_and_names_its_stop_text(server, sampling):
    def answer(body):
        if len(body["prompt"]) + body["max_tokens"] >= 40:
            return 400, {"message": "Requested token count exceeds the model's maximum context length of 40 tokens."}
        return finished("stop", matched_stop="END")

    server.answer = answer
    with pprmctl.LanguageModel(**sampling) as model:
        request = pprmctl.Request([{"role": "user", "content": "1+1"}], 1, 100, 1.0, 1.0, 0, stop=("END",))
        assert model.submit(request).result()[0].stop_text == "END"
    assert len(server.seen[-1]["prompt"]) + server.seen[-1]["max_tokens"] == 39


@pytest.mark.parametrize("names_itself", [True, False])
def test_a_server_that_adds_its_own_template_samples_by_chat_and_cannot_roll_out(server, sampling, names_itself):
    def answer(body):
        if not isinstance(body.get("prompt", ""), str):
            return 400, {"error": "cannot unmarshal array"}
        usage = {"usage": {"prompt_tokens": len(body.get("prompt", "")) + 30}}
        return 200, finished("stop")[1] | ({"system_fingerprint": "fp_ollama"} if names_itself else usage)

    server.answer = answer
    assert next(pprmctl.sample(PROBLEMS[:1], **sampling))["correct"]
    assert server.seen[-1]["messages"][-1] == {"role": "user", "content": "0+1"}
    with pytest.raises(pprmctl.UsageError, match="cannot continue a reply"):
        list(pprmctl.rollout(PROBLEMS, **sampling))


@pytest.mark.parametrize("unsupported", [["seed"], ["max_tokens", "temperature", "top_p"]])
def test_a_setting_that_the_server_will_not_take_is_reported_and_the_others_stay(server, unsupported):
    def answer(body):
        refused = [name for name in ("top_k", "generation_config", *unsupported) if name in body]
        return (400, {"error": f"Unsupported parameter: '{refused[0]}'"}) if refused else finished("stop")

    server.answer = answer
    outcome = run("judge", "-m", "hosted", "--base-url", server.url, "--style", "index", "--votes", 2, feed=[SOLUTION])
    [warning] = re.findall("warning: .*", outcome.stderr)
    for name in ("seed", "temperature", "top_p"):
        assert (f"--{name.replace('_', '-')}" in warning) == (name in unsupported) == (name not in server.seen[-1])


def test_a_draft_is_no_answer_where_the_chat_template_opened_the_thinking(tmp_path, server, served):
    tokenizer = make_tokenizer("<", ">", *"think")
    tokenizer.chat_template += "<think>"
    tokenizer.save_pretrained(tmp_path)
    for text, correct in ((r"\boxed{1}", False), (r"\boxed{0}</think>\boxed{1}", True)):
        server.answer = lambda _, text=text: finished("stop", text)
        [solution] = pprmctl.sample(PROBLEMS[:1], **served, tokenizer=tmp_path)
        assert solution["correct"] is next(pprmctl.grade([solution]))["correct"] is correct


def test_search_samples_on_from_a_lead_in(server, sampling):
    class Indifferent(pprmctl.Rater):
        def rate(self, solutions):
            return (pprmctl.Rating([0.5] * len(solution["steps"])) for solution in solutions)

    replies = [finished("stop", stop_reason=None), *(finished("stop", t, stop_reason="\n\n") for t in ("1", "1:", ""))]
    server.answer = lambda _: replies.pop()
    [solution] = pprmctl.search(PROBLEMS[:1], **sampling, reward_model=Indifferent(), candidates=1)
    assert solution["steps"] == ["1:\n\n1", r"\boxed{1}"]
