"""Rows as other tools write them: lists of samples, options, chats, batch output, `--map` and `--join`."""

import csv
import json

import pandas as pd
import pytest

import pprmctl
from tests.support.helpers import data_file, run, write_jsonl

RIGHT, WRONG = "Six sevens.\n\nSo \\boxed{42}.", "Six sevens.\n\nSo \\boxed{48}."
STEPS = RIGHT.split("\n\n")
ASKED = {"role": "user", "content": "What is 6 * 7?"}
QUESTION = ASKED["content"]


def said(text, **more):
    return {"role": "assistant", "content": text, **more}


def batch_row(name, *texts):
    choices = [{"index": n, "message": said(text), "finish_reason": "stop"} for n, text in enumerate(texts)]
    body = {"choices": choices, "usage": {"completion_tokens": 9}}
    return {"id": f"request-{name}", "custom_id": name, "response": {"status_code": 200, "body": body}, "error": None}


# Each row, and some fields of each record that it gives.
LAYOUTS = {
    "samples": (
        {"id": "a", "question": QUESTION, "response": [RIGHT, WRONG], "score": [True, False], "pred": ["42", "48"]},
        [{"id": "a/0", "problem_id": "a", "steps": STEPS, "score": True}, {"id": "a/1", "pred": "48"}],
    ),
    "plural": (
        {"problem": QUESTION, "responses": ["42", "4"], "finish_reasons": ["stop", "length"], "correct": [True, False]},
        [{"steps": ["42"], "finish": "stop", "correct": True}, {"steps": ["4"], "finish": "length"}],
    ),
    "steps in response": ({"problem": QUESTION, "response": STEPS}, [{"steps": STEPS}]),
    "options": (
        {"question": "Pick.", "options": ["9", "17"], "answer_index": 1.0},
        [{"problem": "Pick.\n(A) 9\n(B) 17", "answer": "B"}],
    ),
    "lettered options": (
        {"problem": "Pick.", "options": ["A)9", "B)17"], "answer": "B"},
        [{"problem": "Pick.\n(A) 9\n(B) 17", "answer": "B"}],
    ),
    "options by letter": (
        {"question": "Pick.", "options": {"A": "9", "B": "17"}, "answer": "17"},
        [{"problem": "Pick.\n(A) 9\n(B) 17", "answer": "17"}],
    ),
    "chat": (
        {"messages": [{"role": "system", "content": "s"}, ASKED, said(RIGHT, reasoning_content="Hm, 41?")]},
        [{"problem": QUESTION, "steps": STEPS, "thinking": "Hm, 41?"}],
    ),
    "chat that is still thinking": (
        {"messages": [ASKED, said(None, reasoning_content=RIGHT)]},
        [{"steps": [], "thinking": RIGHT}],
    ),
    "sharegpt": (
        {"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": RIGHT}]},
        [{"problem": QUESTION, "steps": STEPS}],
    ),
    "rlhflow": (
        {
            "conversations": [
                {**ASKED, "content": f"{QUESTION} Step 1: a"},
                said("+"),
                {**ASKED, "content": "b"},
                said("-"),
            ]
        },
        [{"problem": QUESTION, "steps": ["Step 1: a", "b"], "step_labels": [1, 0]}],
    ),
    "implicit prompt": (
        {"chosen": [ASKED, said(RIGHT)], "rejected": [ASKED, said(WRONG)]},
        [{"problem": QUESTION, "chosen": STEPS}],
    ),
    "markers": (
        {"question": QUESTION, "process": "a ки\nb ки", "label": ["+", "-"]},
        [{"steps": ["a", "b"], "step_labels": [1, 0]}],
    ),
    "batch": (
        {**batch_row("q", RIGHT), "problem": QUESTION},
        [{"problem_id": "q", "steps": STEPS, "finish": "stop", "tokens": 9}],
    ),
}


def _as_csv(path, row):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        cells = [json.dumps(value) if isinstance(value, list | dict) else value for value in row.values()]
        csv.writer(file, delimiter=";").writerows([row, cells])


SAVERS = {
    "in.jsonl": lambda path, row: write_jsonl(path, [row]),
    "excel.csv": _as_csv,
    "pandas.csv": lambda path, row: pd.DataFrame([row]).to_csv(path, index=False),
    "in.parquet": lambda path, row: pd.DataFrame([row]).to_parquet(path),
}


@pytest.mark.parametrize("saved", SAVERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_reads_alike_however_it_was_saved_and_reads_back_unchanged(tmp_path, layout, saved):
    row, expected = LAYOUTS[layout]
    SAVERS[saved](tmp_path / saved, row)
    records = list(pprmctl.data(tmp_path / saved))
    assert [{key: record.get(key) for key in own} for record, own in zip(records, expected, strict=True)] == expected
    assert list(pprmctl.data(records)) == records


def test_the_files_that_were_misread():
    def read(name, **keywords):
        return list(pprmctl.data(data_file(f"misread/{name}.jsonl"), **keywords))

    assert [record["correct"] for record in pprmctl.grade(read("samples-list"))] == [True, True, False]
    assert read("options-list")[0]["problem"].endswith("(C) 17\n(D) 21")
    assert [record["grade"] for record in pprmctl.grade(read("ignored-finish"))] == ["no_answer"]
    assert [record["answer"] for record in read("gold-in-our-field", map="answer=label")] == ["42", r"\frac{3}{4}"]
    assert len(read("implicit-pref")[0]["rejected"]) == 2
    assert read("ki-markers")[0]["step_labels"] == read("rlhflow-chat")[0]["step_labels"] == [1, 0]
    assert [len(read(name)[0]["steps"]) for name in ("empty-steps", "merged-steps")] == [3, 4]


def test_a_list_that_could_be_either_is_named_with_its_flag():
    doubtful, samples = ({"problem": "p", "response": texts} for texts in (["It is 1.", "It is 2."], [RIGHT, WRONG]))
    outcome = run("data", "-q", feed=[doubtful])
    assert len(outcome.records) == 1 and "--lists-are samples" in outcome.stderr
    assert len(run("data", "--lists-are", "samples", feed=[doubtful]).records) == 2
    assert len(run("data", feed=[samples, doubtful]).records) == 4
    assert "--lists-are" in run("data", feed=[doubtful, samples], status=1).stderr


def test_map_takes_nested_paths_and_moves_a_column_with_one_of_our_names():
    row = {"id": 7, "turns": [{"text": "p"}, {"text": "a\n\nb"}], "label": "1", "step_scores": [1, 0]}
    entries = ["problem=turns.0.text", "response=turns[-1].text", "answer=label", "problem_id=id", "mine=step_scores"]
    [record] = pprmctl.data([row], map=entries)
    assert (record["problem"], record["steps"], record["answer"]) == ("p", ["a", "b"], "1")
    assert "label" not in record and record["id"] == record["problem_id"] and record["mine"] == record["step_scores"]


def test_batch_output_joins_its_requests_and_the_gold_answers(tmp_path):
    requests = write_jsonl(tmp_path / "in", [{"custom_id": name, "body": {"messages": [ASKED]}} for name in "123"])
    (gold := tmp_path / "gold.csv").write_text("Gold answers\n\nID,Answer\n2.0,48\n1.0,42\n3.0,0\n")
    failed = {"id": "x", "custom_id": "3", "response": None, "error": {"code": "batch_expired"}}
    feed = [batch_row("1", RIGHT, WRONG), failed, batch_row("2", WRONG), batch_row("4", WRONG)]
    skipping = ("--on-error", "skip", "--rejects", tmp_path / "rejects")
    graded = run("grade", "--join", requests, "--join", gold, *skipping, feed=feed).records
    assert [(each["problem_id"], each["problem"], each["correct"]) for each in graded] == [
        ("1", QUESTION, True),
        ("1", QUESTION, False),
        ("2", QUESTION, True),
    ]
    assert len({each["id"] for each in graded}) == 3
    assert all(
        reason in (tmp_path / "rejects").read_text() for reason in ("batch_expired", "no row for the `custom_id` 4")
    )


@pytest.mark.parametrize(
    ("joined", "message"),
    [
        ([{"id": 1}, {"id": 1}], "joined:2: a second row has the `id` 1"),
        ([{"problem": "p"}], "has no row with any of"),
        ([{"id": 1, "problem": "another"}], "another problem's text"),
        ([{"id": 0}], "no row for the `problem_id` 1"),
    ],
)
def test_a_join_that_would_be_a_guess_is_refused(tmp_path, joined, message):
    with pytest.raises(pprmctl.PprmctlError, match=message):
        list(pprmctl.data([{"id": 0, "problem_id": 1, "problem": "p"}], join=write_jsonl(tmp_path / "joined", joined)))
