"""The logs of inspect_ai, lighteval and lm-evaluation-harness, and the files that users of other tools reported."""

import io
import json
import zipfile
import zlib

import pyarrow
import pytest

import pprmctl
from pprmctl.records import limits
from tests.support.helpers import DATA, data_file, run
from tests.support.vendors import SAVERS

QUESTION, RIGHT, DRAFT = "What is 6 * 7?", r"So \boxed{42}.", r"A first guess is \boxed{42}, but"
_EXPECTED = DATA / "reported" / "files" / "expected.json"
REPORTED = json.loads(_EXPECTED.read_bytes()) if _EXPECTED.exists() else {"absent": {}}
# These are recognised without any `--map`.
RECOGNISED = ("anthropic-batch.jsonl", "gemini-replies.jsonl", "inspect-samples.jsonl")


def _grades(name, flags):
    records = run("grade", name, *flags, feed=None, cwd=data_file("reported/files")).records
    return len(records), sum(record["correct"] is True for record in records)


@pytest.mark.parametrize("name", REPORTED)
def test_each_reported_file(name):
    flags = REPORTED[name].get("args", [])
    assert _grades(name, flags) == (REPORTED[name]["records"], REPORTED[name]["correct"]), REPORTED[name]["why"]
    if name in RECOGNISED:
        assert _grades(name, flags[: flags.index("--map")]) == (REPORTED[name]["records"], REPORTED[name]["correct"])


def inspect_sample(epoch=1, text=RIGHT, reason="stop", **more):
    thoughts = [
        {"type": "reasoning", "reasoning": "Hm.", "redacted": False},
        {"type": "reasoning", "reasoning": "gAAAAencrypted", "summary": "In short.", "redacted": True},
    ]
    message = {"role": "assistant", "content": [*thoughts, {"type": "text", "text": text}]}
    messages = [{"role": "user", "content": [{"type": "text", "text": f"Solve this. {QUESTION}"}]}, message]
    output = {"choices": [{"message": message, "stop_reason": reason}], "usage": {"output_tokens": 9}}
    return {"id": 7, "epoch": epoch, "input": QUESTION, "target": "42", "messages": messages, "output": output} | more


def lighteval_row(gold, *texts, **more):
    doc = {"query": QUESTION, "choices": ["41", gold], "gold_index": [1], "id": "7", "task_name": "sums"}
    return {"doc": doc, "model_response": {"input": "A prompt.", "text": list(texts), **more}, "metric": {"em": 1}}


def lm_eval_row(doc, target, resps, kept_by="strict-match"):
    arguments = {"gen_args_0": {"arg_0": f"Q: 1 + 1?\nA: 2\n\nQ: {QUESTION}\nA:", "arg_1": {"until": ["Q:"]}}}
    return {"doc_id": 7, "doc": doc, "target": target, "arguments": arguments, "resps": resps, "filter": kept_by}


WORKED = "It is <<6*7=42>>42.\n#### 42"
ASKED = {"problem": QUESTION, "answer": "42"}
# The rows of a file, and some fields of each record that it gives.
LOGS = {
    "inspect_ai": (
        [inspect_sample(), inspect_sample(2, DRAFT, "max_tokens"), inspect_sample(3, reason="unknown")],
        [
            {**ASKED, "id": "7/1", "steps": [RIGHT], "thinking": "Hm.\n\nIn short.", "tokens": 9, "grade": "match"},
            {"id": "7/2", "finish": "length", "grade": "no_answer"},
            {"finish": None, "grade": "match"},
        ],
    ),
    "inspect_ai with a chat": (
        [inspect_sample(input=[{"role": "user", "content": QUESTION}], target=["42"])],
        [{**ASKED, "grade": "match"}],
    ),
    "inspect_ai with options": (
        [inspect_sample(text="ANSWER: B", choices=["41", "42"], target="B")],
        [{"problem": f"{QUESTION}\n(A) 41\n(B) 42", "grade": "match"}],
    ),
    "lighteval": (
        [
            lighteval_row(f" {WORKED}", RIGHT, "It is 41.", reasonings=["Hm.", "No."]),
            lighteval_row(r"ANSWER: Six sevens are $\boxed{42}$.", RIGHT, reasonings=[]),
        ],
        [
            {**ASKED, "id": "7/0", "subset": "sums", "thinking": "Hm.", "grade": "match"},
            {"id": "7/1", "thinking": "No.", "grade": "mismatch"},
            {**ASKED, "grade": "match"},
        ],
    ),
    "lm-eval with two filters": (
        [lm_eval_row({"question": QUESTION, "answer": WORKED}, WORKED, [[RIGHT, "It is 41."]], name) for name in "ab"],
        [{**ASKED, "id": "7/0", "grade": "match"}, {"id": "7/1", "grade": "mismatch"}],
    ),
    "lm-eval with the options in its prompt": (
        [lm_eval_row({"Question": "Which?", "answer": 1, "label": "x"}, "(B)", [["The answer is (B)."]])],
        [{"problem": f"Q: 1 + 1?\nA: 2\n\nQ: {QUESTION}\nA:", "grade": "match"}],
    ),
}


@pytest.mark.parametrize("log", LOGS)
def test_a_harnesss_samples_read_alike_however_they_were_saved(tmp_path, log):
    rows, expected = LOGS[log]
    for name, save in SAVERS.items():
        save(tmp_path / name, rows)
    records = list(pprmctl.grade([tmp_path / name for name in SAVERS]))
    wanted = expected * len(SAVERS)
    assert [{key: record.get(key) for key in own} for record, own in zip(records, wanted, strict=True)] == wanted
    assert list(pprmctl.data(records)) == records


def test_headings_in_capitals():
    [record] = pprmctl.data([{name.title(): value for name, value in inspect_sample(1, DRAFT, "max_tokens").items()}])
    assert (record["answer"], record["finish"]) == ("42", "length")


def test_map_chooses_another_text_or_one_of_several_gold_answers():
    row = lighteval_row("42", DRAFT, text_post_processed=[RIGHT])
    [record] = pprmctl.data([row], map="response=model_response.text_post_processed.0")
    assert (record["problem"], record["answer"], record["steps"]) == (QUESTION, "42", [RIGHT])
    assert next(pprmctl.data([inspect_sample(target=["42", "6*7"])], map="answer=target.0"))["answer"] == "42"


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (inspect_sample(target=["42", "6*7"]), "several gold answers"),
        (inspect_sample(error={"message": "No credit."}), "failed in inspect_ai .No credit"),
        (lm_eval_row({"question": QUESTION}, "['42', 'forty-two']", [[RIGHT]]), "several gold answers"),
        (lighteval_row("42", logprobs=[-1, -2]), "likelihoods"),
        (lm_eval_row({"question": QUESTION}, "1", [[["-1.5", "False"]], [["-0.5", "True"]]]), "likelihoods"),
        ({"status": "success", "eval": {}, "plan": {}}, "has no samples"),
    ],
)
def test_what_a_log_cannot_give_is_refused_with_the_reason(row, said):
    with pytest.raises(pprmctl.PprmctlError, match=said):
        list(pprmctl.data([row]))


def test_a_whole_log_skips_only_the_sample_that_failed_and_names_the_remedy_if_it_is_too_large(tmp_path, monkeypatch):
    samples = [inspect_sample(), inspect_sample(2, error={"message": "No credit."}), inspect_sample(3, "x" * 99_000)]
    log = {"version": 2, "status": "success", "eval": {}, "plan": {}, "samples": samples}
    (path := tmp_path / "log.json").write_text(json.dumps(log, indent=2))
    assert [record["id"] for record in pprmctl.data(path, on_error="skip")] == ["7/1", "7/3"]
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 70_000)
    with pytest.raises(pprmctl.PprmctlError, match="inspect log convert --to eval"):
        list(pprmctl.data(path))


def _archive(members, *, zstandard):
    """`zipfile` cannot write Zstandard here, so the packed bytes are stored, and then declared as what they are."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_STORED if zstandard else zipfile.ZIP_DEFLATED) as made:
        for name, value in members.items():
            data = json.dumps(value).encode()
            made.writestr(name, pyarrow.compress(data, "zstd", asbytes=True) if zstandard else data)
            if zstandard:
                member = made.getinfo(name)
                member.compress_type, member.file_size, member.CRC = 93, len(data), zlib.crc32(data)
    return file.getvalue()


@pytest.mark.parametrize("zstandard", [True, False])
def test_inspect_ais_archive(tmp_path, zstandard):
    members = {f"samples/7_epoch_{epoch}.json": inspect_sample(epoch) for epoch in (10, 2)} | {"header.json": {}}
    (path := tmp_path / "log.eval").write_bytes(whole := _archive(members, zstandard=zstandard))
    assert [(each["id"], each["steps"]) for each in pprmctl.data(path)] == [("7/2", [RIGHT]), ("7/10", [RIGHT])]
    for damaged, said in (
        (whole[:-40], "cut short"),
        (whole[:99] + bytes(8) + whole[107:], "cut short"),
        (_archive({"sheet.xml": 1}, zstandard=zstandard), "workbook"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(pprmctl.PprmctlError, match=said):
            list(pprmctl.data(path))


def test_an_agent_s_sample_in_inspect_ai_is_a_run():
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": "times", "arguments": {"a": 6}}]}
    result = {"role": "tool", "content": "", "function": "times", "error": {"message": "No b."}}
    chat = [{"role": "user", "content": QUESTION}, call, result, {"role": "assistant", "content": RIGHT}]
    [record] = pprmctl.grade([inspect_sample(messages=chat)])
    assert record["steps"] == ['<tool_call>{"name": "times", "arguments": {"a": 6}}</tool_call>', RIGHT]
    assert (record["observations"][0], record["correct"]) == ('[error]\n{"message": "No b."}', True)
