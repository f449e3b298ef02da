"""What `report` puts on its page. tests/reports/test_report_in_browser.py has how the page behaves."""

import html
import json
import re

import pytest

from pprmctl.evaluation.contents import Reliability
from pprmctl.records.signals import Signal
from pprmctl.reports.page.rendering import typeset
from tests.support.helpers import read_jsonl, run, write_jsonl
from tests.support.report_data import MARKUP, SOLUTIONS, solution


def entries(page):
    data = re.search(r'<script id="data" type="application/json">(.*?)</script>', page, re.DOTALL)[1]
    return [entry for problem in json.loads(data) for entry in problem["entries"]]


def visible_text(page):
    return " ".join(html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def report(folder, *arguments, **options):
    run("report", *arguments, "-o", "page.html", cwd=folder, **options)
    return (folder / "page.html").read_text(encoding="utf-8")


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


def test_formulas_become_mathml_and_prices_code_and_faulty_ones_do_not():
    found = typeset([r"So $x^2$ and \[ a \pmod{3} \] cost $5 and $6.", r"```$y$``` $\nonsense$ \(\text{a<b}\)"])
    assert list(found) == ["$x^2$", r"\[ a \pmod{3} \]", r"\(\text{a<b}\)"]
    square, displayed, text = found.values()
    assert "<msup>" in square and 'display="block"' in displayed and "display" not in square and "a&lt;b" in text


def test_a_macro_with_parameters_is_not_expanded():
    assert list(typeset([r"$\newcommand{\a}[1]{#1#1}\a{x}$ $\def\a{\a\a}\a$ $\#1$"])) == [r"$\#1$"]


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
    assert "44.4" in text and "pprmctl train-rm" in text and "Accuracy against the number of solutions" in text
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
    assert "nothing to report" in run("report", "-o", "page.html", cwd=tmp_path, status=1).stderr
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page


def test_reliability_counts_the_steps_up_to_the_first_error():
    found = Reliability.of(SOLUTIONS, Signal("step_scores", 0.5))
    # At 0.1: the wrong step of "found", and the right first step of "early".
    assert (found.values[0], found.right[0], found.steps[0]) == (pytest.approx(0.1), 0.5, 2)
    assert sum(found.steps) == 12
