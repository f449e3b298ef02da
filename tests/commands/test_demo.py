import logging
import multiprocessing
import os
import re
import subprocess
from pathlib import Path

import pytest

import pprmctl.stages
from pprmctl.tasks.solutions import read_records
from tests.support.forking import Fork, run_program
from tests.support.function_results import equal_but_for_rounding, run_examples
from tests.support.helpers import SMOL, read_jsonl, run

TESTING = ["sample", "score", "eval", "verify", "combine", "eval"]
FILTERING = ["build-graph", "calibrate", "build-graph", "filter", "show"]
FILES = Path(pprmctl.stages.__file__).with_name("demo_files")
_SUM = re.compile(r"(\d+) ([-+*]) (\d+) = (\d+)")


def _holds(step):
    first, sign, second, result = _SUM.fullmatch(step).groups()
    return {"+": int.__add__, "-": int.__sub__, "*": int.__mul__}[sign](int(first), int(second)) == int(result)


def test_the_planted_errors_are_where_their_labels_say():
    for record in read_records(FILES / "planted-errors.jsonl"):
        assert (
            next((index for index, step in enumerate(record["steps"][:-1]) if not _holds(step)), -1) == record["label"]
        )
        assert (record["steps"][-1] == f"The answer is {record['answer']}.") == (record["label"] < 0)


def _run_with_model_commands_forked(*launch):
    """Runs the demo so that its commands with a model need not import torch again. The others start as ever."""
    call = subprocess.call

    def run_command(*launch):
        logging.getLogger("pprmctl").handlers.clear()  # they are the demo's
        run_program(*launch)

    def call_or_fork(command, **options):
        arguments = command[3:]  # after `python -m pprmctl`
        if "-m" not in arguments:
            return call(command, **options)
        with Path(os.devnull).open("rb") as stdin, Path(os.devnull).open("wb") as stdout:
            launch = (arguments, dict(os.environ), options["cwd"], (stdin, stdout))
            process = multiprocessing.get_context("fork").Process(target=run_command, args=launch)
            process.start()
        process.join()
        return process.exitcode

    subprocess.call = call_or_fork
    run_program(*launch)


def test_the_demo_runs_with_a_real_model_and_leaves_earlier_files_alone(tmp_path):
    (tmp_path / "pprmctl-demo").mkdir()
    arguments = ["demo", "-m", SMOL, "--problems", "easy", "--limit", "3"]
    with Fork(arguments, dict(os.environ), tmp_path, _run_with_model_commands_forked) as process:
        shown, messages = (output.decode() for output in process.communicate(timeout=900))
    assert process.returncode == 0 and "Traceback" not in messages, messages
    commands = re.findall(r"^\$ pprmctl (\S+)", shown, re.MULTILINE)
    assert commands == ["rollout", "verify", "label", "train-rm", *TESTING, *FILTERING, "show", "report"]
    assert all(
        text in shown
        for text in ("✗ 0.00", "7 x 8 is 56, not 54", "Best of n", "first error at step", "proves no accuracy")
    )
    assert (tmp_path / "pprmctl-demo-2" / "prm" / "pprmctl.json").exists()
    assert not list((tmp_path / "pprmctl-demo").iterdir())


@pytest.mark.slow
def test_the_demo_s_function_gives_its_command_s_results(tmp_path, monkeypatch):
    run("demo", "-m", SMOL, "--problems", "easy", "--limit", 3, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    run_examples(pprmctl.demo, MODEL=SMOL)
    assert "proves no accuracy" in (tmp_path / "pprmctl-demo-2" / "transcript.txt").read_text()
    for name in ("best-of-n.json", "labelled.jsonl", "filtered.jsonl"):
        assert equal_but_for_rounding(*(read_jsonl(tmp_path / f"pprmctl-demo{end}" / name) for end in ("", "-2")))
