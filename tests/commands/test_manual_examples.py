"""The manual's examples run, with small models, and with files under the names of the data sets."""

import json
import random
import re
import runpy
import shlex
import shutil
from itertools import dropwhile, takewhile
from pathlib import Path
from types import SimpleNamespace

import pytest

import pprmctl
from pprmctl.cli.manual.description import describe
from pprmctl.stages import solve
from pprmctl.stages.commands import FOLDER_OF, function_of
from tests.support import task
from tests.support.function_results import run_examples
from tests.support.helpers import CPU, SMOL, data_file, read_jsonl, run, write_jsonl
from tests.support.manual_pages import CHECKOUT, DOCS, PAGES, blocks, pipelines
from tests.support.scripted_model import scripted_url

# What keeps a command short on small models.
SMALL = {
    "rollout": ("-k", 8, "--searches", 1, "--max-tokens", 48, "--limit", 8),
    "train-policy": ("--max-steps", 1, "--batch-size", 2, "--max-tokens", 48),
    "repair": ("--attempts", 1),
}
HOW_TO, TUTORIAL, PYTHON = (DOCS / f"{name}.md" for name in ("how-to", "tutorial", "python"))
# These need a server, a cluster, a prover, a particular large model or a download. Their own tests stand in for those.
OUT_OF_REACH = re.compile("http|serve|SLURM|fsdp|prover|GenPRM|PairRM|harness|humaneval|base_correct|API|JUDGE")


def within_reach(page, heading=None):
    lines = pipelines("".join(blocks(page, "sh", heading)))
    return [stages for stages in lines if not OUT_OF_REACH.search(str(stages))]


OTHER_PAGES = [
    page for page in PAGES if page.parent.name != "reference" and page not in (HOW_TO, TUTORIAL) and within_reach(page)
]


def run_pipelines(lines, folder, models, small=SMALL):
    """Runs each pipeline, which must succeed and leave some output."""
    for stages in lines:
        output = None if stages[0][:2] == ["eval", "processbench"] else ""  # without a pipe, it reads the benchmark
        for arguments in stages:
            loads_model = "-m" in arguments and {"--gpus", "hedges.py:Hedges"}.isdisjoint(arguments)
            flags = [*small.get(arguments[0], ()), *CPU * loads_model]
            flags = [*flags[:4], *CPU] if "dpo" in arguments else flags  # it samples nothing
            flags += ["--overwrite"] if arguments[0].startswith("train-") else []
            output = run(*(models.get(word, word) for word in arguments), *flags, feed=output, cwd=folder).stdout
        assert output or (folder / arguments[arguments.index("-o") + 1]).exists(), shlex.join(arguments)


@pytest.fixture
def models(policy, prm, tiny_qwen):
    language = dict.fromkeys(("$LLM", "Qwen/Qwen2.5-Math-7B-Instruct"), policy)
    rewards = dict.fromkeys(("$PRM", "Qwen/Qwen2.5-Math-PRM-7B"), prm)
    return language | rewards | {"yes-no:Qwen/Qwen2.5-7B-Instruct": f"yes-no:{tiny_qwen}"}


@pytest.fixture
def labelled(tmp_path):
    """Writes the data sets into `tmp_path`, and returns the labelled solutions among them."""
    generator, held_out = random.Random(0), task.problems(24, 0, held_out=True)
    solved = [
        {**p, "steps": task.worked_steps([*map(int, p["problem"].split("+"))], generator, 0.2)} for p in held_out[4:]
    ]
    benchmark = [{**s, "subset": "gsm8k", "label": task.first_error(s["problem"], s["steps"])} for s in solved]
    sets = {"math:train": task.problems(24, 0, held_out=False), "math500": held_out[:4], "processbench": benchmark}
    for name, records in {**sets, "gsm8k": held_out[4:8], "labelled.jsonl": benchmark}.items():
        write_jsonl(tmp_path / name, records)
    return benchmark


def write_corrections(path, solutions):
    """Stands in for a reader who marks these solutions in a report, and downloads the marks."""
    marks = {each["id"]: task.first_error(each["problem"], each["steps"]) for each in solutions}
    write_jsonl(path, [{"id": name, "label": label} for name, label in marks.items()])
    return marks


@pytest.mark.usefixtures("labelled")
def test_the_how_to_runs(tmp_path, models):
    def follow(*headings):
        for heading in headings:
            run_pipelines(within_reach(HOW_TO, heading), tmp_path, models)

    def labels_in(name):
        return {each["id"]: each["label"] for each in read_jsonl(tmp_path / name) if "label" in each}

    follow("Evaluate a PRM", "Train a PRM")
    marks = write_corrections(tmp_path / "corrections.jsonl", read_jsonl(tmp_path / "samples.jsonl")[:5])
    run("sample", "-m", models["$LLM"], *CPU, "processbench", "-o", "new.jsonl", cwd=tmp_path)
    random_marks = write_corrections(tmp_path / "random-corrections.jsonl", read_jsonl(tmp_path / "new.jsonl")[:16])
    follow("Correct labels", "A calibration needs a random sample", "Check and filter steps")
    assert (labels_in("corrected.jsonl"), labels_in("reviewed.jsonl")) == (marks, random_marks)
    assert json.loads((tmp_path / "calibration.json").read_text())["n"] == len(random_marks)
    follow("Get better answers", "Train a policy")
    assert {"sweep.png", "best-of-n.png", "policy", "training.html"} <= {path.name for path in tmp_path.iterdir()}


def test_the_how_to_for_agents_runs_on_the_real_runs(tmp_path):
    for name in ("tau-retail", "tau-retail-failures"):
        shutil.copy(data_file(f"agents/{name}.jsonl.gz"), tmp_path)
    outputs = {}
    with scripted_url() as url:
        for [line] in within_reach(HOW_TO, "Debug an agent"):
            flags = ("--base-url", url, "--limit", 3) if "$LLM" in line else ()
            words = (word.replace("$LLM", "critic") for word in line)
            outputs[line[0]] = run(*words, *flags, cwd=tmp_path)
    shown = re.findall(r'(?m)^ ([012]) (.) \S+ (?:<tool_call>{"name": "(\w+))?', outputs["show"].stdout)
    assert shown == [("0", "✗", "list_all_product_types"), ("1", "✓", "get_product_details"), ("2", "✗", "")]
    assert outputs["eval"].result["agents"]["n"] == 3 and "get_product_details" in (tmp_path / "runs.html").read_text()


@pytest.mark.slow
def test_the_tutorial_s_figures_are_those_that_its_commands_give(tmp_path):
    shutil.copy(data_file("gsm8k/example_model_solutions.jsonl"), tmp_path)
    run_pipelines(takewhile(lambda stages: stages[0][0] != "rollout", within_reach(TUTORIAL)), tmp_path, {})
    checked = read_jsonl(tmp_path / "checked.jsonl")
    right, failed = sum(each["correct"] for each in checked), sum(0 in each["step_checks"] for each in checked)
    text = TUTORIAL.read_text(encoding="utf-8")
    assert f"{right} correct and {len(checked) - right} wrong" in text and f"Only {failed} solutions" in text
    row = "| 4 | " + " | ".join(re.findall(r"\d+\.\d \(\d+-\d+\)", text)) + " |"
    assert row in run("eval", "bon", "checked.jsonl", "--markdown", cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_tutorial_trains_a_reward_model(tmp_path):
    shutil.copytree(CHECKOUT / "pprmctl" / "stages" / "demo_files", tmp_path, dirs_exist_ok=True)
    training = dropwhile(lambda stages: stages[0][0] != "rollout", within_reach(TUTORIAL))
    run_pipelines(training, tmp_path, {"$LLM": SMOL}, dict.fromkeys(("rollout", "sample"), ("--limit", 3)))
    assert "Best of n" in (tmp_path / "prm.html").read_text(encoding="utf-8")


def write_examples(folder, *pages):
    """Writes the examples whose first line names a file."""
    for block in (block for page in pages for block in blocks(page, "python")):
        if named := re.match(r"# (\S+\.py)\n", block):
            (folder / Path(named[1]).name).write_text(block)


def write_named_files(folder, labelled, prm):
    """Writes a suitable file under each name that the other pages give to their reader's own."""
    shutil.copytree(prm, folder / "prm")
    shutil.copytree(prm, folder / "pprmctl-demo" / "prm")
    chains = [each | {"gold_parents": [[], *([index] for index in range(len(each["steps"]) - 1))]} for each in labelled]
    files = {
        **dict.fromkeys(("samples", "solutions", "traces", "labelled", "new"), chains),
        "problems": read_jsonl(folder / "math:train"),
        "batch-input": [{"custom_id": "a", "problem": "1+2"}],
        "batch-output": [{"custom_id": "a", "response": "The answer is 3."}],
    }
    for name, records in files.items():
        write_jsonl(folder / f"{name}.jsonl", records)
    (folder / "answers.csv").write_text("custom_id,answer\na,3\n")


@pytest.mark.slow
@pytest.mark.parametrize("page", OTHER_PAGES, ids=lambda page: page.name)
def test_the_commands_on_the_other_pages_run(tmp_path, labelled, models, prm, tree, pairs, page):
    write_named_files(tmp_path, labelled, prm)
    shutil.copy(tree, tmp_path)
    shutil.copy(pairs, tmp_path)
    if page.stem == "labelling":  # it applies weights to solutions that have the signals
        write_jsonl(tmp_path / "new.jsonl", pprmctl.verify(pprmctl.score(labelled, model=prm, device="cpu")))
    if page.stem == "evaluation":
        pprmctl.score(pprmctl.grade(labelled), model=prm, device="cpu", output=tmp_path / "scored.jsonl")
        pprmctl.eval_bon(tmp_path / "scored.jsonl", output=tmp_path / "best-of-n.json")
    if page == PYTHON:
        write_examples(tmp_path, page)
        write_jsonl(tmp_path / "letters.jsonl", [{"problem": "tac", "words": ["act", "cat"]}])
    run_pipelines(within_reach(page), tmp_path, models)


def test_the_python_on_the_other_pages_runs(tmp_path, labelled, prm, monkeypatch):
    write_named_files(tmp_path, labelled, prm)
    monkeypatch.chdir(tmp_path)
    pprmctl.calibrate(pprmctl.build_graph(labelled), alpha=0.5, output="calibration.json")
    names = {"pprmctl": pprmctl, "record": next(pprmctl.verify(labelled))}
    for page in (CHECKOUT / "README.md", DOCS / "labelling.md", DOCS / "checking.md"):
        exec("".join(blocks(page, "python")), names)
    exec("".join(blocks(PYTHON, "python", "Rewards for TRL, verl and OpenRLHF")), names)
    assert len(names["scored"]) == len(labelled) and set(names["steps"]) <= set(labelled[0]["steps"])
    assert 2 <= names["rewards"][0] <= 3  # a right solution earns 2 and its score
    Path("own.py").write_text("".join(blocks(DOCS / "tasks.md", "python")))
    solution = {"problem": "Name a pet.", "keyword": "cat", "response": "A cat."}
    assert run("grade", "--grader", "own.py:grade", feed=[solution], cwd=tmp_path).records[0]["correct"]


def test_the_readme_shows_real_output():
    [shown] = blocks(CHECKOUT / "README.md", "console")
    command, _, expected = shown.partition("\n")
    output = ""
    for arguments in next(pipelines(command)):
        output = run(*arguments, feed=output, cwd=CHECKOUT).stdout
    assert [line.rstrip() for line in output.strip().splitlines()] == expected.splitlines()


def test_the_python_page_runs(tmp_path, policy, problems, labelled, monkeypatch):
    write_jsonl(tmp_path / "problems.jsonl", read_jsonl(problems)[:12])
    write_jsonl(tmp_path / "test.jsonl", task.problems(12, 0, held_out=True))
    (tmp_path / "gsm8k.json").write_text(json.dumps(labelled))
    monkeypatch.chdir(tmp_path)
    names = {"MODEL": policy}
    exec(blocks(PYTHON, "python")[0] + "".join(blocks(PYTHON, "python", "Loading a model once")), names)
    assert names["f1"] == run("eval", "processbench", "-m", "my-prm/", "gsm8k.json", cwd=tmp_path).result["mean_f1"]
    assert 0 < names["best_of_4"] <= 1


def test_the_worked_examples_of_a_task_a_rater_and_a_stage_run(tmp_path, monkeypatch):
    write_examples(tmp_path, PYTHON, DOCS / "architecture.md")
    solution = {"problem": "tac", "words": ["cat"], "response": "Maybe.\n\nWord: cat"}
    graded = run("grade", "--task", "anagrams.py:Anagram", feed=[solution], cwd=tmp_path).records
    [scored] = run("score", "-m", "hedges.py:Hedges", feed=graded, cwd=tmp_path).records
    assert (scored["correct"], scored["step_scores_explanations"]) == (True, ["it hedges", None])
    own = runpy.run_path(tmp_path / "anagrams.py") | runpy.run_path(tmp_path / "hedges.py")
    [in_python] = pprmctl.score(pprmctl.grade([solution], task=own["Anagram"]), model=own["Hedges"]())
    assert (in_python["correct"], in_python["step_scores"]) == (True, [0.1, 0.9])
    monkeypatch.setattr(solve, "__path__", [*solve.__path__, str(tmp_path)])
    monkeypatch.setitem(FOLDER_OF, "truncate", "solve")
    run_examples(function_of("truncate"), pprmctl=SimpleNamespace(truncate=function_of("truncate")))
    assert "--depth N" in [flag.usage for flag in describe("truncate").flags]
