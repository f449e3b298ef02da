"""`sample` on local models."""

import pytest

from tests.support.helpers import CPU, SMOL, read_jsonl, run, write_jsonl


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
