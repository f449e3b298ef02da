"""FILE.run.json: a finished run is not done again, a costly file is not lost, and two models are not mixed."""

import json
import os
import subprocess
import sys

import pytest

import pprmctl
from tests.support.helpers import read_jsonl, run, write_jsonl
from tests.support.replaying import replaying
from tests.support.stand_ins import Scripted

PROBLEMS = [{"id": f"p{index}", "problem": f"{index} + 0", "answer": str(index)} for index in range(8)]


@pytest.fixture
def server():
    with replaying(lambda _: "It is \\boxed{1}.", root="/weights/first") as running:
        yield running


def _names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_file_says_how_it_was_made(tmp_path, server):
    server.named = {"model": "snapshot-1"}
    run("sample", *server.flags, "-n", 2, write_jsonl(tmp_path / "in.jsonl", PROBLEMS), "-o", tmp_path / "out.jsonl")
    made = json.loads((tmp_path / "out.jsonl.run.json").read_text())
    assert (made["command"], made["pprmctl"]) == ("sample", pprmctl.__version__)
    assert made["models"] == [{"name": "replayed", "answered_as": "snapshot-1", "not_sent": []}]
    assert made["inputs"] == [str(tmp_path / "in.jsonl")] and made["header"]["settings"]["--max-tokens"] == 65_536
    assert made["counts"]["written"] == 16 and made["tokens"] == sum(server.tokens) - 1
    assert {each["generator"] for each in read_jsonl(tmp_path / "out.jsonl")} == {"replayed"}
    assert len(run("grade", *tmp_path.glob("out*")).records) == 16


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_the_same_finished_run_does_nothing_and_another_keeps_the_file_aside(tmp_path, server, name):
    command, output = ("sample", *server.flags, "-o", tmp_path / name), tmp_path / name
    run(*command, feed=PROBLEMS)
    whole = output.read_bytes()
    os.utime(output, (0, 0))
    server.seen.clear()
    assert "stays as it is" in run(*command, feed=PROBLEMS).stderr
    assert not server.seen and output.stat().st_mtime > 0 and _names(tmp_path) == [name, f"{name}.run.json"]
    assert f"kept as {output}.previous-1" in run(*command, "-q", "--limit", 4, feed=PROBLEMS).stderr
    assert (tmp_path / f"{name}.previous-1").read_bytes() == whole and len(list(pprmctl.data(output))) == 4
    assert (tmp_path / f"{name}.previous-1.run.json").exists()
    # The whole run holds all of the trial, which is therefore not kept.
    assert "kept as" not in run(*command, feed=PROBLEMS).stderr and output.read_bytes() == whole
    assert "previous-2" in run("data", "-o", output, feed=PROBLEMS).stderr
    assert not (tmp_path / f"{name}.run.json").exists()
    assert "kept as" not in run("data", "-o", output, feed=PROBLEMS[:1]).stderr


@pytest.mark.parametrize("change", ["setting", "input", "more input", "file", "weights", "restart"])
def test_a_run_that_differs_in_anything_is_done(tmp_path, server, change):
    options, problems = {**server.keywords, "output": tmp_path / "out.jsonl"}, list(PROBLEMS)
    pprmctl.sample(problems, **options)
    options |= {"setting": {"seed": 1}, "restart": {"restart": True}}.get(change, {})
    problems[-1:] = {"input": [{"problem": "1"}], "more input": [*problems[-1:], {"problem": "1"}]}.get(
        change, problems[-1:]
    )
    if change == "file":
        write_jsonl(options["output"], read_jsonl(options["output"])[1:])
    server.listing["root"] += "-2" if change == "weights" else ""
    server.seen.clear()
    assert len(list(pprmctl.sample(problems, **options))) == len(problems) == len(server.seen) - 1


def test_a_model_that_is_an_object_may_have_changed(tmp_path):
    for text in ("\\boxed{1}", "\\boxed{2}"):
        assert next(pprmctl.sample(PROBLEMS, model=Scripted(text), output=tmp_path / "out.jsonl"))["steps"] == [text]


def test_a_finished_run_keeps_its_rejects(tmp_path, server):
    usual = server.answer
    server.answer = lambda body: (400, {"error": "no"}) if "3 + 0" in str(body) else usual(body)
    options = {"output": tmp_path / "out.jsonl", "on_error": "skip", "rejects": tmp_path / "rejects.jsonl"}
    for _ in range(2):
        pprmctl.sample(PROBLEMS, **server.keywords, **options)
        assert [each["id"] for each in read_jsonl(options["rejects"])] == ["p3"]
    assert _names(tmp_path) == ["out.jsonl", "out.jsonl.run.json", "rejects.jsonl"]


def test_samples_that_came_down_a_pipe_are_kept_when_a_kill_cuts_the_next_ones_short(tmp_path, server):
    samples = list(pprmctl.sample(PROBLEMS, **server.keywords))
    run("grade", "-o", tmp_path / "out.jsonl", feed=samples)
    run("grade", "-o", tmp_path / "out.jsonl", feed=samples[:3])
    assert len(read_jsonl(tmp_path / "out.jsonl.previous-1")) == 8


@pytest.mark.parametrize("told_by", ["the list of models", "the replies"])
def test_a_run_does_not_resume_with_another_served_model(tmp_path, server, told_by):
    options, server.named = {**server.keywords, "output": tmp_path / "out.jsonl"}, {"model": "first"}
    with pytest.raises(pprmctl.PprmctlError, match="<records>:5"):
        pprmctl.sample([*PROBLEMS[:4], {}], **options)
    said, key = (server.named, "model") if told_by == "the replies" else (server.listing, "root")
    first, said[key] = said[key], "second"
    with pytest.raises(pprmctl.PprmctlError, match=r"first.*second|second.*first"):
        pprmctl.sample(PROBLEMS, **options)
    said[key] = first
    assert len(list(pprmctl.sample(PROBLEMS, **options))) == 8


def test_servers_with_different_models_are_not_pooled(server):
    with replaying(str, root="/weights/second") as other, pytest.raises(pprmctl.PprmctlError, match="different models"):
        pprmctl.sample(PROBLEMS, **{**server.keywords, "base_url": [server.url, other.url]})


def test_a_setting_that_the_server_refuses_is_recorded_as_not_sent(tmp_path, server):
    usual, refusal = server.answer, (400, {"error": "temperature is not supported"})
    server.answer = lambda body: refusal if "temperature" in body else usual(body)
    pprmctl.sample(PROBLEMS, **server.keywords, output=tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl.run.json").read_text())["models"][0]["not_sent"] == ["temperature"]


def test_make_settles_after_an_input_is_only_touched(tmp_path, server):
    write_jsonl(tmp_path / "in.jsonl", PROBLEMS)
    recipe = " ".join((sys.executable, "-m pprmctl sample", *server.flags, "$< -o $@"))
    (tmp_path / "Makefile").write_text(f"out.jsonl: in.jsonl\n\t{recipe}\n")
    pprmctl.sample(tmp_path / "in.jsonl", **server.keywords, output=tmp_path / "out.jsonl")
    os.utime(tmp_path / "out.jsonl", (0, 0))
    server.seen.clear()
    statuses = [subprocess.run(["make", *flag], cwd=tmp_path, check=False).returncode for flag in (["-q"], [], ["-q"])]
    assert statuses == [1, 0, 0] and not server.seen


@pytest.mark.parametrize("name", ["out.csv", "out.TSV.gz", "out.parquet"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    assert "would hold JSON" in run("data", "-o", tmp_path / name, feed=PROBLEMS, status=2).stderr
