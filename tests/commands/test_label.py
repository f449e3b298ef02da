"""`label`: its filter, people's corrections, and what other commands make of its output."""

import re

import pytest

import pprmctl
from pprmctl.errors import PprmctlError
from tests.support.helpers import run, write_jsonl

PROBLEM = {"problem_id": "p", "problem": "What is 2 * 3 + 4?"}
RIGHT = {**PROBLEM, "id": "right", "steps": ["a", "b", "c", "d"], "correct": True, "step_scores": [1, 0.45, 1, 1]}
# No score is under 0.5, and the soundness falls under 0.5 a step after the likeliest error.
WRONG = {**PROBLEM, "id": "wrong", "steps": ["a", "x", "y", "z"], "correct": False, "step_scores": [1, 0.8, 0.8, 0.8]}


@pytest.fixture(scope="module")
def labelled():
    return list(pprmctl.label([RIGHT, WRONG]))


def test_it_adds_its_fields_and_never_writes_a_label(labelled):
    added = {"first_error", "first_error_probability", "step_soundness", "sources"}
    assert [each["first_error"] for each in labelled] == [-1, 1] and labelled[1].keys() - WRONG.keys() == added
    assert labelled[1]["step_soundness"][1] > 0.5


def test_other_commands_take_good_and_bad_steps_from_the_first_error(labelled, tmp_path):
    pair, endings = pprmctl.select_pairs(labelled)
    assert [endings["chosen"], endings["rejected"]] == [each["steps"] for each in labelled]
    assert (pair["chosen"], pair["rejected"]) == (["a", "b"], ["a", "x"]) and "first_error" not in pair
    assert [row["labels"] for row in pprmctl.export(labelled, to="trl-stepwise")] == [[True] * 4, [True, False]]
    assert pprmctl.stats(labelled)["signals"]["step_soundness"]["first_flagged_steps"] == {"1": 1}
    shown = pprmctl.show(labelled[1:])
    assert re.findall(r"[✓✗] \S+", shown) == ["✓ 0.99", "✗ 0.59", "✗ 0.26", "✗ 0.00"]
    assert "first error at step 1, with probability 0.41" in shown
    assert "✗ 0.59" in pprmctl.show(labelled, tree=True)
    assert '"bad":[1,2,3],"open":[],"first":1' in pprmctl.report(labelled, output=tmp_path / "page.html").read_text()


def test_a_given_threshold_reads_the_soundness_itself(labelled):
    assert next(pprmctl.export(labelled[1:], to="trl-stepwise", threshold=0.5))["labels"] == [True, True, False, False]


def test_it_keeps_the_sure_labels_and_counts_the_others():
    outcome = run("label", "--min-probability", 0.7, feed=[RIGHT, WRONG])
    assert [each["id"] for each in outcome.records] == ["right"] and "1 left out as unsure" in outcome.stderr


def test_signal_limits_the_evidence_to_the_grade_and_what_is_named():
    told = {**WRONG, "label": 3, "step_checks": [None, None, 0, None]}
    for name, error in {"step_scores": 1, "step_checks": 2, "label": 3}.items():
        assert next(pprmctl.label([told], signal=name))["first_error"] == error
    with pytest.raises(PprmctlError, match="`step_verdicts` is missing"):
        list(pprmctl.label([told], signal="step_verdicts"))


def test_a_solution_with_nothing_to_go_by_gets_no_label():
    bare = {**PROBLEM, "steps": ["a", "a longer step"], "answer": "10"}
    outcome = run("label", feed=[bare, {**bare, "correct": False}, {**bare, "steps": [], "correct": False}])
    assert [each["first_error"] for each in outcome.records] == [None, 1, None]
    assert "pprmctl grade" in outcome.stderr and "1 wrong with nothing to show where" in outcome.stderr
    assert not list(pprmctl.export(outcome.records, to="trl-stepwise"))
    assert "no record got a result" in run("label", feed=[bare], status=1).stderr


def test_corrections_from_a_spreadsheet_replace_labels_and_are_counted(tmp_path):
    (tmp_path / "reviewed.csv").write_text("\ufeffID,Label,note\r\nwrong,2.0,slip\r\nright,,\r\n7,-1,\r\ngone,0,\r\n")
    solutions = [RIGHT, {**WRONG, "step_labels": [0]}, {**RIGHT, "id": 7}]
    outcome = run("label", "--corrections", tmp_path / "reviewed.csv", feed=solutions)
    found = [(each.get("label"), each["first_error"], each["first_error_probability"] == 1) for each in outcome.records]
    assert found == [(None, -1, False), (2, 2, True), (-1, -1, True)]
    counts = "2 corrections applied", "1 labels changed by a correction", "1 corrections without a solution"
    assert all(each in outcome.stderr for each in counts)


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([{"id": "wrong", "label": 9}], "reviewed.jsonl:1 does not fit: field `label` is 9 with 4 steps"),
        ([{"id": "wrong", "label": 0, "steps": ["older"]}], "other text in `steps`"),
        ([{"id": "wrong", "label": 0}, {"id": "wrong", "label": 1}], "reviewed.jsonl:2: line 1 has the same `id`"),
        ([{"id": "wrong", "label": True}], "not true or false"),
        ([{"label": 0}], "field `id` is missing"),
        ([{"id": "wrong", "first_error": 0}], "has no `label`"),
        ([{"id": "right", "label": 0}], "a second solution has the id right"),
    ],
)
def test_a_correction_that_does_not_fit_is_refused(tmp_path, rows, complaint):
    with pytest.raises(PprmctlError, match=re.escape(complaint)):
        list(pprmctl.label([RIGHT, WRONG, RIGHT], corrections=write_jsonl(tmp_path / "reviewed.jsonl", rows)))


@pytest.mark.parametrize(("label", "step_labels"), [(1, [0, 0]), (1, [1, 1]), (-1, [1, 0])])
def test_labels_that_contradict_each_other_are_refused(label, step_labels):
    with pytest.raises(PprmctlError, match="contradicts `step_labels`"):
        list(pprmctl.data([{**WRONG, "label": label, "step_labels": step_labels}]))


def test_a_result_that_saw_people_s_labels_is_never_measured_against_them():
    solutions = [{**RIGHT, "label": -1}, {**WRONG, "label": 1}]
    fair = list(pprmctl.label(solutions, signal="step_scores"))
    assert pprmctl.eval_processbench(fair, signal="step_soundness")["mean_f1"] == 1
    told = list(pprmctl.label(solutions))
    combined = list(pprmctl.combine(told, signal=["step_scores", "step_soundness"]))
    for measure in (pprmctl.eval_processbench, pprmctl.eval_prmbench, pprmctl.calibrate, pprmctl.eval_coverage):
        for records, signal in (told, "step_soundness"), (combined, "step_combined"):
            with pytest.raises(PprmctlError, match="was made from people's labels"):
                measure(records, signal=signal)
    with pytest.raises(PprmctlError, match="was made from people's labels"):
        pprmctl.combine(told, signal=["step_scores", "step_soundness"], fit=True)


def test_labels_never_rank_solutions(labelled):
    assert pprmctl.eval_bon(labelled)["signal"] == "step_scores"
    with pytest.raises(PprmctlError, match="cannot rank"):
        pprmctl.eval_bon(labelled, signal="step_soundness")


def test_evaluations_leave_out_the_problems_that_a_model_has_seen():
    new = [{**RIGHT, "label": -1}, {**WRONG, "label": 1}]
    seen = [{**each, "id": f"seen {each['id']}", "problem": "Seen.", "step_scores_fitted": True} for each in new]
    for measure in (pprmctl.eval_processbench, pprmctl.eval_prmbench, pprmctl.eval_bon):
        whole, alone = measure(new + seen), measure(new)
        assert (whole["fitted_on"], whole["data_hash"]) == (2, alone["data_hash"])
        with pytest.raises(PprmctlError, match="2 are of problems that the model or the weights were trained"):
            measure(seen)
    others = [{**each, "step_rewards": each["step_scores"], "step_checks": [None] * 4} for each in new + seen]
    for signal in ("step_rewards", "step_combined"):
        assert pprmctl.eval_bon(pprmctl.combine(others), signal=signal)["fitted_on"] == 2
    runs = pprmctl.eval_processbench(others, signal=["step_checks", "step_scores"], combine=True)["runs"]
    assert [each["fitted_on"] for each in runs] == [0, 2, 2]
