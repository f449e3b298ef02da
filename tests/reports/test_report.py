"""What `report` puts on its page. tests/reports/test_report_in_browser.py has how the page behaves."""

import json
import re

import pytest

from pprmctl.evaluation.contents import Reliability
from pprmctl.records.signals import Signal
from tests.support.helpers import read_jsonl, run, write_jsonl
from tests.support.report_data import MARKUP, SOLUTIONS, entries, page_data, report, solution, visible_text


def test_the_page_has_the_figures_their_command_and_each_solution(tmp_path):
    write_jsonl(tmp_path / "my file.jsonl", SOLUTIONS)
    page = report(tmp_path, "my file.jsonl")
    text = visible_text(page)
    command = "pprmctl eval processbench --signal step_values --signal step_scores 'my file.jsonl'"
    assert command in text and "44.4" in text
    assert "F1 for finding the first wrong step" in text and "Reliability" in text
    firsts = {entry["id"]: entry["signals"]["step_scores"]["first"] for entry in entries(page)}
    assert firsts == {"found": 1, "unseen": -1, "early": 0, "alarm": 1, "sound": -1, "markup": -1}
    assert page == report(tmp_path, "my file.jsonl")


def test_markup_in_any_field_stays_text(tmp_path):
    hostile = [each | {"subset": MARKUP, "id": MARKUP + each["id"]} for each in SOLUTIONS]
    page = report(tmp_path, "--title", MARKUP, feed=hostile)
    assert "<b>bold" not in page and "<img src=x" not in page
    assert entries(page)[-1]["steps"] == [MARKUP]


def test_a_page_has_the_formulas_of_its_problems_steps_and_reasons_but_not_of_code(tmp_path):
    solved = solution("a", 0, [0.1], [0], problem="Find $y$.", step_scores_explanations=["Not $z$."])
    code = {"problem": "Print $p$.", "steps": ["echo $q$"], "task": "code"}
    data = re.search(r'<script id="formulas".*?>(.*?)</script>', report(tmp_path, feed=[solved, code]))[1]
    assert list(json.loads(data)["mathml"]) == ["$y$", "$x^0$", "$z$"]


def test_a_large_input_is_sampled_and_its_figures_come_from_all_of_it(tmp_path):
    records = [solution(f"s{index}", index % 2 - 1, [0.9 * (index % 4 != 1)], [1]) for index in range(40)]
    outcome = run("report", "--max-records", 10, "-o", "page.html", feed=records, cwd=tmp_path)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "30 in the figures but not listed" in outcome.stderr
    assert "10 of the 40 records" in visible_text(page)
    assert "66.7" in visible_text(page)  # half of the errors are found, and no sound solution is flagged
    backwards = report(tmp_path, "--max-records", 10, feed=records[::-1])
    assert [entry["id"] for entry in entries(page)] == [entry["id"] for entry in entries(backwards)][::-1]


def test_it_takes_results_trees_pairs_and_a_trainer_s_folder(tmp_path, tree, prm):
    run("eval", "processbench", "--signal", "step_scores", "-o", "f1.json", feed=SOLUTIONS, cwd=tmp_path)
    write_jsonl(tmp_path / "pairs.jsonl", run("select-pairs", tree).records[:3])
    page = report(tmp_path, "f1.json", tree, "pairs.jsonl", prm)
    text = visible_text(page)
    assert "44.4" in text and "Training the reward model" in text and "Accuracy against the number of solutions" in text
    assert len(entries(page)) == len(read_jsonl(tree)) + 3
    assert sum("chosen" in entry for entry in entries(page)) == 3


def test_an_evaluation_writes_a_page_under_a_page_s_name(tmp_path):
    run("eval", "processbench", "--signal", "step_scores", "-o", "f1.html", feed=SOLUTIONS, cwd=tmp_path)
    page = (tmp_path / "f1.html").read_text(encoding="utf-8")
    assert page.lower().startswith("<!doctype html>") and "44.4" in visible_text(page)
    assert [entry["steps"] for entry in entries(page)] == [each["steps"] for each in SOLUTIONS]


@pytest.mark.parametrize("name", ["processbench", "prmbench", "bon", "accuracy"])
def test_predictions_keep_their_text(tmp_path, name):
    records = [each | {"answer": "1", "correct": each["label"] < 0} for each in SOLUTIONS[:4]]
    signal = () if name == "accuracy" else ("--signal", "step_scores")
    run("eval", name, *signal, "--predictions", "predictions.jsonl", feed=records, cwd=tmp_path)
    assert "Step 1 of unseen" in run("show", "--signal", "step_scores", "predictions.jsonl", cwd=tmp_path).stdout
    listed = entries(report(tmp_path, "predictions.jsonl"))
    assert [entry["steps"] for entry in listed] == [each["steps"] for each in records]


def test_bad_input_gets_a_clear_error_and_leaves_the_old_page(tmp_path):
    page = report(tmp_path, feed=SOLUTIONS)
    (tmp_path / "empty").mkdir()
    assert "no folder of train-rm" in run("report", "empty", "-o", "page.html", cwd=tmp_path, status=1).stderr
    result = run("eval", "processbench", "--signal", "step_scores", feed=SOLUTIONS).result
    result["subsets"]["all"]["f1"] = "n/a"
    write_jsonl(tmp_path / "edited.json", [result])
    for command in (("report", "-o", "page.html"), ("eval", "seeds", "--markdown")):
        assert "is not whole" in run(*command, "edited.json", cwd=tmp_path, status=1).stderr
    write_jsonl(tmp_path / "weights.json", [{"format": "pprmctl graph weights"}])
    write_jsonl(tmp_path / "settings.json", [{"rate": 0.1}])
    for name, words in {"weights.json": "a report cannot show", "settings.json": "no problem, solution"}.items():
        assert words in run("report", name, "-o", "page.html", cwd=tmp_path, status=1).stderr
    assert "nothing to report" in run("report", "-o", "page.html", cwd=tmp_path, status=1).stderr
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page


def test_reliability_counts_the_steps_up_to_the_first_error():
    found = Reliability.of(SOLUTIONS, Signal("step_scores", 0.5))
    # At 0.1: the wrong step of "found", and the right first step of "early".
    assert (found.values[0], found.right[0], found.steps[0]) == (pytest.approx(0.1), 0.5, 2)
    assert sum(found.steps) == 12


@pytest.mark.parametrize("through_a_file", [False, True])
def test_an_evaluation_of_two_signals_lists_each_solution_once_with_whose_mistake_it_is(tmp_path, through_a_file):
    signals = ("--signal", "step_scores", "--signal", "step_values")
    run("eval", "processbench", *signals, "-o", "f1.html", "--predictions", "p.jsonl", feed=SOLUTIONS, cwd=tmp_path)
    page = report(tmp_path, "p.jsonl") if through_a_file else (tmp_path / "f1.html").read_text(encoding="utf-8")
    assert [run["name"] for run in page_data(page)["runs"]] == ["the reward model", "the rollouts"]
    mistakes = [(entry["id"], entry["mistakes"]) for entry in entries(page)]
    assert mistakes == [
        ("found", []),
        ("unseen", [0]),
        ("early", [0, 1]),
        ("alarm", [0]),
        ("sound", []),
        ("markup", []),
    ]
    assert all(set(entry["signals"]) == {"step_scores", "step_values"} for entry in entries(page))


def test_two_models_that_write_one_field_are_told_apart(tmp_path):
    for name, score in (("low", 0.1), ("high", 0.9)):
        source = {"step_scores": f"score org/{name} qwen transformers"}
        rated = [each | {"step_scores": [score] * len(each["steps"]), "sources": source} for each in SOLUTIONS]
        write_jsonl(tmp_path / f"{name}.jsonl", rated)
    files = ("--compare", "low.jsonl", "high.jsonl")
    run("eval", "processbench", "--signal", "step_scores", *files, "-o", "f1.html", cwd=tmp_path)
    page = (tmp_path / "f1.html").read_text(encoding="utf-8")
    shorts = {each["key"]: each["short"] for each in page_data(page)["signals"]}
    firsts = {shorts[key]: own["values"][0] for key, own in entries(page)[0]["signals"].items()}
    assert firsts == {"low": 0.1, "high": 0.9, "rollouts": 1} and len(entries(page)) == len(SOLUTIONS)
    assert "With the reward model high, F1 is 0.0%" in visible_text(page)


def test_a_calibration_is_a_section_and_filtered_solutions_have_its_rule(tmp_path):
    labelled = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [i / 16], "label": 0} for i in range(1, 10)]
    run("calibrate", "--alpha", 0.2, "-o", "calibration.json", feed=labelled, cwd=tmp_path)
    new = {"problem": "q", "steps": ["sure", "doubtful"], "step_scores": [0.9, 0.2]}
    run("filter", "--calibration", "calibration.json", "-o", "filtered.jsonl", feed=[new], cwd=tmp_path)
    page = report(tmp_path, "calibration.json", "filtered.jsonl")
    text, [entry] = visible_text(page), entries(page)
    # The second smallest of the nine risks is 1 - 8/16.
    assert text.count("below the threshold 0.50") == text.count("with alpha 0.2: on average, at most 20%") == 2
    assert "In 1 solution it kept 1 step of 2" in text and "made on 9 labelled problems" in text
    assert entry["drop_reasons"] == [None, "its risk, 0.80, is above the threshold, 0.50"]
    assert "↳ its risk, 0.80" in run("show", "filtered.jsonl", cwd=tmp_path).stdout


def test_a_step_is_not_faulted_for_a_solution_that_stopped_there(tmp_path):
    def solved(name, steps, values):
        return {"id": name, "problem": "p", "steps": steps, "step_values": values, "correct": values[-1] == 1}

    tree = [
        solved("stopped", ["Start."], [0]),
        solved("right", ["Start.", "It is 2."], [None, 1]),
        solved("wrong", ["Start.", "It is 3."], [0.75, 0]),
        solved("other", ["Begin.", "It is 2."], [0.5, 1]),
    ]
    shown = run("show", "--tree", feed=tree).stdout
    assert re.search(r"✓ 0\.75 +Start\.", shown) and re.search(r"✗ 0\.00 +It is 3\.", shown)
    assert re.search(r"0 +Start\.", run("show", "--tree", feed=tree[:2]).stdout)
    assert [pair["rejected"] for pair in run("select-pairs", feed=[tree[0], tree[1], *tree[3:]]).records] == []
    own = entries(report(tmp_path, feed=tree))[0]["signals"]["step_values"]
    assert (own["values"], own["in_tree"]["values"], own["in_tree"]["bad"]) == ([0], [0.75], [])


def test_a_user_s_own_field_named_run_makes_no_runs_of_an_evaluation(tmp_path):
    records = [each | {"run": each["id"]} for each in SOLUTIONS]
    run("eval", "processbench", "--signal", "step_scores", "-o", "f1.html", feed=records, cwd=tmp_path)
    assert len(page_data((tmp_path / "f1.html").read_text(encoding="utf-8"))["runs"]) == 1


def test_no_model_s_folder_is_on_the_page(tmp_path):
    folder = "/data/secret-team/models"
    sources = {"step_scores": f"score {folder}/prm qwen vllm", "step_values": f"rollout {folder}/policy k=8"}
    named = {"generator": f"{folder}/policy", "model": f"{folder}/policy", "run": f"{folder}/a", "sources": sources}
    page = report(tmp_path, feed=[each | named for each in SOLUTIONS])
    assert "secret-team" not in page and entries(page)[0]["generator"] == "policy"
