"""The papers' targets: their figures beside the papers', their costs, and their Makefile outside the checkout."""

import json
import os
import re
import shlex
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import pprmctl
from pprmctl.papers.costs import cost_of
from pprmctl.papers.figures import paper_tables
from pprmctl.papers.launcher import MAKEFILE
from tests.support.helpers import PPRMCTL, data_file, run, write_jsonl
from tests.support.manual_pages import CHECKOUT, pipelines

TABLES = paper_tables()
WITH_FIGURES = {name: table for name, table in TABLES.items() if table.rows}
RUNS = [f"Qwen--Qwen2.5-Math-7B+{name}+bt+mcts" for name in ("grpo", "rloo")]


def make(*arguments, program="pprmctl"):
    command = ["make", "--no-print-directory", f"PPRMCTL={program}", *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout


def planned(*arguments):
    return make("--dry-run", "--always-make", *arguments)


@pytest.fixture(scope="module")
def accuracies():
    """The result of table-4 for two policies, which get a half and a quarter right, as if of the whole benchmarks."""

    def result(every):
        sets = ("gsm8k", "math500", "olympiadbench")
        answers = [
            {"subset": name, "problem": f"{name} {n}", "correct": n % every == 0} for name in sets for n in range(4)
        ]
        return pprmctl.eval_accuracy(answers) | {"reduced": []}

    runs = [{"name": name, **result(every)} for name, every in zip(RUNS, (2, 4), strict=True)]
    return {"runs": runs, "comparisons": []}


def saved(folder, result, name="table-4"):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(result))
    return folder / f"{name}.json"


def test_a_target_prints_the_paper_s_figures_beside_ours_until_its_folder_has_seen_a_change(tmp_path, accuracies):
    for seed in "01":
        saved(tmp_path / f"full-{seed}", accuracies)
    options = {"program": shlex.join(PPRMCTL)}
    printed = make("table-4", f"RESULTS={tmp_path}", "CCPO_POLICY=of/no-concern", **options)
    assert "**Beside the PPRM paper's Table 4" in printed and "ot comparable" not in printed
    assert re.search(r"\(RLOO\) \| 25\.0 \S+ \| 95\.4 \| 25\.0 \S+ \| 76\.8 \| 25\.0 \S+ \| 54\.5 \|\n", printed)
    assert "48.3" not in printed  # AMC's
    make(tmp_path / "full-1/changes.txt", f"OUT={tmp_path}/full-1", "RL_TRAINING=--lora")
    printed = make("seeds-table-4", f"RESULTS={tmp_path}", "SEEDS=0 1", **options)
    assert "not comparable with ours" in printed and "changed RL_TRAINING from" in printed and "Beside" not in printed


def test_the_mean_over_seeds_stands_beside_the_paper_s_figure(tmp_path, accuracies):
    seeds = [saved(tmp_path / seed, accuracies) for seed in "01"]
    assert "(GRPO) | 50.00 ± 0.00 | 95.8 |" in run("eval", "seeds", *seeds, "--paper", "table-4", "--markdown").stdout


@pytest.mark.parametrize(
    ("table", "changes", "reduced", "reason"),
    [
        ("table-4", "SCALE=day", [], "SCALE=day"),
        ("table-4", "FILE_gsm8k", [], "changed FILE_gsm8k"),
        ("table-4", "", ["3 skipped"], "less than the whole"),
        ("table-6", "", [], "that table's rows"),
        ("table-2", "", [], "an accuracy that it does not define"),
    ],
)
def test_another_experiment_is_never_called_comparable(tmp_path, accuracies, table, changes, reduced, reason):
    (tmp_path / "changes").write_text(changes)
    result = accuracies | {"runs": [each | {"reduced": reduced} for each in accuracies["runs"]]}
    found = pprmctl.eval_seeds([result], paper=table, changes=[tmp_path / "changes"], output=tmp_path / "out.md")
    printed = (tmp_path / "out.md").read_text()
    assert not found["paper"]["comparable"] and reason in printed and "Beside" not in printed


def test_a_mistyped_table_and_changes_without_one_are_refused(tmp_path, accuracies):
    result = saved(tmp_path, accuracies)
    assert "there are: table-1" in run("eval", "seeds", result, "--paper", "table-40", status=2).stderr
    assert "--paper" in run("eval", "seeds", result, "--changes", result, status=2).stderr


def test_seeds_of_the_harness_keep_their_policies_in_different_folders(tmp_path):
    def result(folder, value):
        task = {"metric": "acc", "value": value, "is_share": True, "shots": 0, "n": 9}
        policy = f"{folder}/ccpo/policy/meta-llama--Meta-Llama-3-8B-Instruct+pairrm"
        runs = [{"model": name, "tasks": {"mmlu": task}, "mean": value, "harness": "1"} for name in ("a/b", policy)]
        return saved(folder, {"runs": runs}, "ccpo-figure-2")

    seeds = result(tmp_path / "0", 0.5), result(tmp_path / "1", 0.7)
    printed = run("eval", "seeds", *seeds, "--paper", "ccpo-figure-2", "--markdown").stdout
    assert "(Llama-3-8B) | 60.00 ± 14.14 | 70.29 |" in printed


def test_seeds_of_the_filter_s_coverage_have_other_solutions_of_the_same_problems():
    def result(seed, first=0):
        solutions = [
            {"problem": f"p{n}", "steps": [f"{seed}"], "step_scores": [n / 20], "label": n % 2 - 1}
            for n in range(first, first + 8)
        ]
        return pprmctl.eval_coverage(solutions, alpha=0.5, splits=5)

    assert pprmctl.eval_seeds([result(0), result(1)], paper="ccpo-table-7")["seeds"] == 2
    with pytest.raises(pprmctl.PprmctlError, match="differ in their data"):
        pprmctl.eval_seeds([result(0), result(1, first=2)])


def test_every_table_has_its_entry_whose_rows_and_columns_the_plan_makes():
    commands = [stages[0] for stages in pipelines(planned("papers", "OUT=out"))]
    assert {each[each.index("--paper") + 1] for each in commands if "--paper" in each} == TABLES.keys()
    by_output = {each[-1]: each for each in commands}
    for name, table in WITH_FIGURES.items():
        files = [word for word in by_output[f"out/{name}.json"] if word.startswith("out/")][:-1]
        sets = [by_output[file][-3] for file in files if file.endswith(".jsonl")]
        made = {"pass@8", "mean", "", *(word for each in sets for word in by_output[each])}
        made |= {Path(file).name.removesuffix(".jsonl") for file in files}
        assert {*table.rows, *table.columns.values()} <= made, name


def test_a_table_rests_on_every_variable_that_its_commands_use():
    names = re.search(r"^SETTINGS := (.*\\\n.*)", MAKEFILE.read_text(), re.MULTILINE)[1].replace("\\", "").split()
    marked = [f"{name}=@{name}@" for name in (*names, "PRM_skywork", "FILE_math-train", "FILE_ultrafeedback")]
    for name, table in WITH_FIGURES.items():
        used = set(re.findall(r"@([\w-]+)@", planned(f"out/{name}.json", "OUT=out", *marked)))
        assert used and {each for each in used if not any(fnmatchcase(each, p) for p in table.rests_on)} == set(), name


@pytest.mark.parametrize("paper", ["PPRM", "CCPO"])
def test_each_row_stands_in_its_table_of_the_paper_s_text(paper):
    text = data_file(f"../papers/{paper.lower()}.txt").read_text(encoding="utf-8")
    text = re.sub(r"\$\\textbf\{([\d.]+)\} \\pm \\textbf\{([\d.]+)\}\$", r"\1 ± \2", text)
    text = re.sub(r" \(\+[\d.]+\)|%", "", text)
    # The text is of a scan, which runs these rows into their neighbours.
    text = text.replace("48.6 76.6 55.6 19 45.8 74.9 51.2 1 47.7 75.6 53.4 1", "74.9\t51.2").replace("\t- 1\t", "\t-\t")
    text = text.replace(
        "17.2 22.5\t40.2 51.8\t35.4 43.3\t61.9\t52.1 52.1",
        "17.2\t40.2\t35.4\t61.9\t52.1\n\t22.5\t51.8\t43.3\t61.9\t52.1",
    )
    for table in (each for each in WITH_FIGURES.values() if paper in each.source):
        place = table.source.rpartition("'s ")[2]
        part = re.split(r"\nTable \d+:", text.partition(f"\n{place}:")[2])[0] if "Table" in place else text
        rows = [*table.rows.values()]
        if table.name == "search/sampling":  # a row of the paper's is a column of ours
            rows = [["pass@8", *(figure for _, figure in rows)]]
        for name, *figures in rows:
            label = re.escape(re.sub(r",.*|^(beta|K) ", "", name))
            assert re.search(rf"{label}.*\n?\s{re.escape(chr(9).join(figures))}\s", part), (table.name, name)


@pytest.mark.parametrize(
    "flags", [pytest.param("", marks=pytest.mark.slow), "-k 8 --searches=4 --max-tokens 600 --trust-remote-code"]
)
def test_the_estimate_of_a_search_is_near_its_own_dry_run(tmp_path, flags):
    problems = write_jsonl(tmp_path / "p.jsonl", [{"problem": f"{n}+1", "answer": str(n + 1)} for n in range(16)])
    command = f"rollout -m a/b --locate bisect --no-spread {flags} {problems}"
    simulated = run(*command.split(), "--dry-run").result["tokens"]
    assert cost_of(f"pprmctl {command} -o out").tokens == pytest.approx(simulated, rel=0.15)


def test_the_estimate_follows_the_records_through_the_stages():
    # A fifth of the problems is sampled five times and judged, and the rest is sampled five times in each of 3 rounds.
    self_play = 7500 * 5 * (2 / 5 + 3 * 4 / 5)
    answers = 2 * (500 + 1319 + 32 + 272 + 3018 + 674 + 1000)
    plan = planned("ccpo-table-2", "CCPO_BASES=a/b-7B")
    assert cost_of(plan).tokens == pytest.approx(512 * (self_play + answers))


def test_help_lists_every_target_and_the_day_s_papers_take_about_a_day():
    rows = {line.split()[0]: line.split()[1:] for line in make("help", "SCALE=day").splitlines() if line[:2] == "  "}
    phony = re.search(r"^\.PHONY: (.*)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)[1].split()
    assert {
        *phony,
        "table-9",
        "best-of-n",
        *(name for name in TABLES if re.search("table|figure", name)),
    } <= rows.keys()
    assert 20 <= float(rows["papers"][1]) <= 26
    assert float(rows["table-3"][3]) == pytest.approx(10 * float(rows["table-3"][1]), abs=1)


def test_outside_the_checkout_the_targets_use_this_pprmctl_and_refuse_the_tiny_scale(tmp_path):
    def launched(*arguments):
        command = [sys.executable, "-c", "from pprmctl.papers.launcher import main; main()", *arguments]
        environment = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    plan = launched("--dry-run", "seeds-table-2", "SEEDS=0 1").stdout
    assert plan.count(f"{shlex.quote(sys.executable)} -P -m pprmctl rollout") == 2 and "pip" not in plan
    assert "needs a checkout" in launched("SCALE=tiny", "table-2").stderr
