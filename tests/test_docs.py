"""The manual's examples: the recipes run, on small models; all the others parse; links lead somewhere."""

import json
import random
import re
import runpy
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import pprmctl.stages
from pprmctl.cli.flags import command_app
from pprmctl.cli.manual.description import describe
from pprmctl.stages.commands import NAMES, stage_of
from pprmctl.stages.functions import function_of
from tests.helpers import CPU, read_jsonl, run, write_jsonl
from tests.lab import task
from tests.test_functions import run_examples

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
# What keeps a command short on small models.
SMALL = {
    "rollout": ("-k", 8, "--searches", 1, "--max-tokens", 48),
    "train-policy": ("--max-steps", 1, "--batch-size", 2, "--max-tokens", 48),
    "repair": ("--attempts", 1),
}


def _blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def _pipelines(text):
    """Each line's pprmctl commands, as their arguments."""
    for line in text.replace("\\\n", " ").splitlines():
        stages = [
            stage.partition("pprmctl ")[2] for stage in line.split(" | ") if "pprmctl " in stage.partition("#")[0]
        ]
        if stages:
            yield [shlex.split(stage, comments=True) for stage in stages]


def _assert_parses(arguments):
    name = next(name for name in NAMES if name.split() == arguments[: len(name.split())])
    typer.main.get_command(command_app(stage_of(name))).make_context(name, arguments[len(name.split()) :])


def test_every_command_in_the_manual_and_in_help_parses():
    texts = [block for page in PAGES for block in _blocks(page, "sh")] + [
        e for name in NAMES for e in describe(name).examples
    ]
    commands = [arguments for text in texts for stages in _pipelines(text) for arguments in stages]
    assert len(commands) > 60
    for arguments in commands:
        _assert_parses(arguments)


def test_every_command_of_the_papers_targets_parses_and_training_excludes_the_benchmarks(tmp_path):
    command = ["make", "--dry-run", "papers", f"OUT={tmp_path}", "PPRMCTL=pprmctl"]
    plan = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout
    commands = [stages[0] for stages in _pipelines(plan) if ";" not in " ".join(stages[0])]
    for arguments in {tuple(a for a in arguments if "/" not in a): arguments for arguments in commands}.values():
        _assert_parses(arguments)
    outputs = [arguments[arguments.index("-o") + 1] for arguments in commands]
    assert len(set(outputs)) == len(outputs) > 250
    training, self_play = (set(arguments) for arguments in commands if "math:train" in arguments)
    benchmarks = {name for a in commands if a[0] == "data" and "--exclude" not in a for name in a[1:-2]}
    not_maths = re.compile("humaneval|mbpp|leetcode|livecodebench|phyx|minif2f|ultrafeedback")
    assert (
        {"processbench", "math500"} < {name for name in benchmarks if not not_maths.match(name)} <= training & self_play
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (file or page.name)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_readme_shows_real_output():
    [shown] = _blocks(CHECKOUT / "README.md", "console")
    command, _, expected = shown.partition("\n")
    output = ""
    for arguments in next(_pipelines(command)):
        output = run(*arguments, feed=output, cwd=CHECKOUT).stdout
    assert [line.rstrip() for line in output.strip().splitlines()] == expected.splitlines()


def test_the_recipes_run(tmp_path, policy, prm):
    """Files under the data sets' names stand in for them."""
    generator, held_out = random.Random(0), task.problems(24, 0, held_out=True)
    solved = [
        {**p, "steps": task.worked_steps([*map(int, p["problem"].split("+"))], generator, 0.2)} for p in held_out[4:]
    ]
    benchmark = [{**s, "subset": "gsm8k", "label": task.first_error(s["problem"], s["steps"])} for s in solved]
    sets = {"math:train": task.problems(24, 0, held_out=False), "math500": held_out[:4], "processbench": benchmark}
    for name, records in sets.items():
        write_jsonl(tmp_path / name, records)
    page, models = CHECKOUT / "docs" / "recipes.md", {"$LLM": policy, "$PRM": prm}
    for stages in _pipelines("".join(_blocks(page, "sh"))):
        output = ""
        for arguments in stages:
            flags = (*SMALL.get(arguments[0], ()), *CPU * ("-m" in arguments))
            output = run(*(models.get(word, word) for word in arguments), *flags, feed=output, cwd=tmp_path).stdout
        assert output or (tmp_path / arguments[arguments.index("-o") + 1]).exists()
    assert {"sweep.png", "best-of-n.png", "policy"} <= {path.name for path in tmp_path.iterdir()}


def test_the_python_page_runs(tmp_path, policy, problems, tree, monkeypatch):
    write_jsonl(tmp_path / "problems.jsonl", read_jsonl(problems)[:12])
    labelled = [{**s, "label": task.first_error(s["problem"], s["steps"])} for s in read_jsonl(tree)[:80] if s["steps"]]
    (tmp_path / "gsm8k.json").write_text(json.dumps(labelled))
    monkeypatch.chdir(tmp_path)
    names = {"MODEL": policy}
    exec("".join(_blocks(CHECKOUT / "docs" / "python.md", "python")), names)
    assert names["f1"] == run("eval", "processbench", "-m", "my-prm/", "gsm8k.json", cwd=tmp_path).result["mean_f1"]
    assert 0 < names["best_of_4"] <= 1


def test_the_worked_examples_of_a_task_a_rater_and_a_stage_run(tmp_path, monkeypatch):
    files = {Path(block.split()[1]).name: block for block in _blocks(CHECKOUT / "docs" / "architecture.md", "python")}
    for name, block in files.items():
        (tmp_path / name).write_text(block)
    for name in ("anagrams.py", "hedges.py"):
        runpy.run_path(tmp_path / name, run_name="__main__")
    solution = {"problem": "tac", "words": ["cat"], "response": "Maybe.\n\nWord: cat"}
    graded = run("grade", "--task", "anagrams.py:Anagram", feed=[solution], cwd=tmp_path).records
    [scored] = run("score", "-m", "hedges.py:Hedges", feed=graded, cwd=tmp_path).records
    assert (scored["correct"], scored["step_scores_explanations"]) == (True, ["it hedges", None])
    monkeypatch.setattr(pprmctl.stages, "__path__", [*pprmctl.stages.__path__, str(tmp_path)])
    run_examples(function_of("truncate"), pprmctl=SimpleNamespace(truncate=function_of("truncate")))
    assert "--depth N" in [flag.usage for flag in describe("truncate").flags]


def test_two_policies_never_share_a_folder_and_seeds_run_apart(tmp_path):
    def written(*arguments):
        command = ["make", "--dry-run", *arguments, f"RESULTS={tmp_path}", "PPRMCTL=pprmctl"]
        plan = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout
        commands = [stages[0] for stages in _pipelines(plan) if ";" not in " ".join(stages[0])]
        return commands, {each[each.index("-o") + 1] for each in commands if each[0] == "train-policy"}

    targets = ("table-4", "ccpo-table-4")
    (_, usual), (_, other) = written(*targets), written(*targets, "POLICY=a/b", "CCPO_POLICY=a/c")
    assert len(usual) == len(other) == 6 and not usual & other
    commands, folders = written("seeds-table-4", "SEEDS=0 1")
    assert len(folders) == 8 and commands[-1][:4] == [
        "eval",
        "seeds",
        *(f"{tmp_path}/full-{n}/table-4.json" for n in "01"),
    ]
