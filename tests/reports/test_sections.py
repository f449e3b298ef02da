"""A page's sections say what they measure, define their columns, and print commands that give their figures."""

import html
import random
import re

import numpy as np
import pytest

from pprmctl.evaluation.processbench import blind_f1
from pprmctl.records.provenance import Provenance
from pprmctl.reports.page.sections import evaluation_section
from pprmctl.reports.signal_names import signal_name
from tests.support.helpers import read_jsonl, run, write_jsonl
from tests.support.manual_pages import pipelines
from tests.support.report_data import SOLUTIONS, entries, report, visible_text
from tests.support.scripted_model import scripted_url

FIGURE = re.compile(r"\d+\.\d \(\d+-\d+\)")


def samples(problems, skill, **fields):
    """Four solutions of each problem, of which one is right. The scores tell which with the chance `skill`."""
    generator = random.Random(0)
    for problem in range(problems):
        for index in range(4):
            right, answer = index == 0, 5 if index == 0 else 6
            score = generator.uniform(0.2, 0.3) if right == (generator.random() < skill) else generator.uniform(0, 0.1)
            steps = ["2 + 3 = 5" if right else "2 + 3 = 6", f"The answer is {answer}."]
            known = {"id": f"gsm8k-{problem}/{index}", "problem": f"Add 2 and 3 ({problem}).", "answer": "5"}
            truth = {"correct": right, "label": -1 if right else 0, "parents": [[], [0]], "gold_parents": [[], [0]]}
            yield known | truth | {"steps": steps, "step_scores": [score, 0.9]} | fields


def assert_that_the_commands_give_the_figures(page, folder, expected):
    sections = re.findall(r'(?s)<p class="summary">(.*?)<p class="command">.*?<code>(.*?)</code>', page)
    commands = [html.unescape(command) for _, command in sections]
    assert commands == expected
    for (section, _), command in zip(sections, commands, strict=True):
        printed = ""
        for arguments in next(pipelines(f"{command} --markdown")):
            printed = run(*arguments, feed=printed, cwd=folder).stdout
        assert FIGURE.findall(visible_text(section)) == FIGURE.findall(printed)
        assert FIGURE.search(printed) or "stats" in command


def test_the_commands_have_the_join_and_the_input(tmp_path):
    solutions = list(samples(6, 0.8))
    write_jsonl(tmp_path / "texts.jsonl", [{k: v for k, v in each.items() if k != "step_scores"} for each in solutions])
    write_jsonl(tmp_path / "scores.jsonl", [{"id": each["id"], "p": each["step_scores"]} for each in solutions])
    flags = "--map step_scores=p --join texts.jsonl scores.jsonl"
    names = ("eval processbench --signal step_scores", "eval bon --signal step_scores", "stats")
    page = report(tmp_path, *flags.split())
    assert_that_the_commands_give_the_figures(page, tmp_path, [f"pprmctl {name} {flags}" for name in names])
    run("eval", "processbench", "--threshold", 0.15, *flags.split(), "-o", "f1.html", cwd=tmp_path)
    page = (tmp_path / "f1.html").read_text(encoding="utf-8")
    command = f"pprmctl eval processbench --threshold 0.15 {flags}"
    assert_that_the_commands_give_the_figures(page, tmp_path, [command])


def test_a_threshold_is_tuned_as_the_command_tunes_it_and_unlabelled_solutions_are_skipped(tmp_path):
    solutions = list(samples(6, 1, sources={"step_scores": "score org/prm skywork transformers"}))
    unlabelled = {k: v for k, v in solutions.pop().items() if k not in ("label", "correct")}
    write_jsonl(tmp_path / "in.jsonl", [*solutions, unlabelled])
    page = report(tmp_path, "in.jsonl")
    commands = ["pprmctl eval processbench --signal step_scores --on-error skip in.jsonl", "pprmctl stats in.jsonl"]
    assert_that_the_commands_give_the_figures(page, tmp_path, commands)
    text = visible_text(page)
    assert (
        "F1 is 100.0%" in text and "leaves out 1 of the 24 records" in text and "1 of the records have no grade" in text
    )
    assert entries(page)[0]["signals"]["step_scores"]["first"] == -1  # at 0.5, it would be flagged


def test_a_limit_stays_the_first_records_in_the_command(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", list(samples(12, 0.6))[::3])
    names = ("eval processbench --signal step_scores", "eval bon --signal step_scores", "stats")
    commands = [f"pprmctl data --limit 7 in.jsonl | pprmctl {name}" for name in names]
    assert_that_the_commands_give_the_figures(report(tmp_path, "--limit", 7, "in.jsonl"), tmp_path, commands)


def test_a_saved_result_has_the_command_that_prints_it(tmp_path):
    run("eval", "bon", "-o", "bon.json", feed=list(samples(4, 0.8)), cwd=tmp_path)
    assert_that_the_commands_give_the_figures(report(tmp_path, "bon.json"), tmp_path, ["pprmctl eval seeds bon.json"])


@pytest.mark.parametrize(
    ("problems", "skill", "verdict"),
    [
        (40, 1, "beats a random pick (25.0%), and beats a majority vote (0.0%)"),
        (2, 1, "cannot be told apart from a random"),
        (40, 0, "is worse than a random pick"),
    ],
)
def test_a_pick_beats_its_baseline_only_by_more_than_chance(problems, skill, verdict):
    section = evaluation_section(run("eval", "bon", feed=list(samples(problems, skill))).result)
    assert section.summary[1].startswith(f"The pick by the reward model is right {100 * skill}.0% of the time")
    assert verdict in section.summary[1]


@pytest.mark.parametrize("labels", [[0, 0, -1], [0, 1, 1, 2, -1, -1], list(range(-1, 9))])
def test_the_blind_f1_is_that_of_the_best_guess_that_reads_nothing(labels):
    errors, passed = [label for label in labels if label >= 0], np.linspace(0.001, 0.999, 999)
    found = np.outer([errors.count(step) / len(errors) for step in set(errors)], 1 - passed)
    assert blind_f1(labels) == pytest.approx((2 * found * passed / (found + passed)).max(), abs=1e-5)


@pytest.mark.parametrize(
    "command",
    [
        "processbench",
        "processbench --signal step_scores --signal step_verdicts",
        "prmbench",
        "bon",
        "bon --signal step_scores --signal step_verdicts",
        "accuracy",
        "coverage --alpha 0.3 --splits 5 --beta 0 --beta 0.5",
        "graph",
        "robustness -m verify --max-problems 1",
    ],
)
def test_each_evaluation_says_what_it_measured_and_defines_every_column(command):
    solutions = list(samples(12, 0.8, **({"step_verdicts": [1, 1]} if "step_verdicts" in command else {})))
    section = evaluation_section(run("eval", *command.split(), feed=solutions).result)
    assert section.summary[0].startswith("This measures") and re.search(r"\d", section.summary[1])
    assert not re.search(r"step_(scores|verdicts)", " ".join(section.summary))
    defined = {term for _, terms in section.tables for term, _ in terms}
    assert {column for table, _ in section.tables for column in table.columns} - defined <= {"", "gsm8k"}


def test_a_trainer_s_section_says_how_it_did_and_defines_its_metrics(tmp_path, prm):
    logged = {name for line in read_jsonl(prm / "metrics.jsonl") for name in line} - {"step"}
    page = report(tmp_path, prm)
    assert logged <= set(re.findall("<dt>(.*?)</dt>", page)) and "where chance gives 50%" in visible_text(page)
    (folder := tmp_path / "policy.partial").mkdir()
    write_jsonl(folder / "metrics.jsonl", [{"step": i, "reward": 1, "held_out_accuracy": i / 4} for i in (1, 3)])
    assert "went from a baseline of 25.0% to 75.0% at update 3" in visible_text(report(tmp_path, folder))


def test_a_page_gives_away_no_server(tmp_path):
    with scripted_url() as url:
        run(
            "eval",
            "processbench",
            "--judge",
            "critic",
            "--base-url",
            url,
            "-o",
            "f1.html",
            feed=SOLUTIONS,
            cwd=tmp_path,
        )
    page = (tmp_path / "f1.html").read_text(encoding="utf-8")
    assert re.search("--judge critic.* --base-url URL.* INPUT<", page) and url.split("/")[2] not in page


@pytest.mark.parametrize(
    ("field", "source", "name"),
    [
        ("step_scores", "score runs/prm@0123abcd pprmctl transformers", "the trained reward model"),
        ("step_scores", "score Qwen/Qwen2.5-Math-PRM-7B qwen vllm", "the reward model Qwen2.5-Math-PRM-7B"),
        ("second", "judge org/critic index votes=1", "the judge critic"),
        (
            "step_combined",
            "combine min: score prm pprmctl transformers + verify",
            "the trained reward model with the checks",
        ),
        ("step_values", None, "the rollouts"),
        ("mine", None, "the signal mine"),
    ],
)
def test_signals_are_named_for_what_made_them(field, source, name):
    assert signal_name(field, source and Provenance.parse(source)).name == name
