"""A signal that has seen the gold answer or people's labels never ranks, and is never measured against what it saw."""

import pytest

import pprmctl
from pprmctl.rewards import RewardFunction
from tests.support.completer import PROBLEM, Completer, search
from tests.support.helpers import run
from tests.support.stand_ins import Scripted

ROLLOUT = "rollout policy k=16"


def graded(field, source=None, **fields):
    """A right and a wrong solution, which `field` tells apart by their grades and the reward model gets wrong."""
    sources = {"sources": {field: source}} if source else {}
    return [
        {"problem": "p", "steps": ["a", f"So {correct}."], "correct": correct, "label": -1 if correct else 1}
        | {field: [1, int(correct)], **sources}
        | {name: values[correct] for name, values in fields.items()}
        for correct in (True, False)
    ]


MISLED = {"step_scores": {True: [0.9, 0.6], False: [0.9, 0.8]}}
CHECKED = {"step_checks": {True: [1, 1], False: [1, 1]}}
HINDSIGHT = [
    ("step_values", ROLLOUT),
    ("step_values", None),
    ("step_values", "their own tool"),
    ("step_successes", None),
    ("mine", ROLLOUT),
    ("step_proved", "grade lean"),
    ("step_proved", None),
    ("step_soundness", None),
    ("step_soundness", "label from: grade + verify"),
    ("step_labels", None),
    ("mine", f"combine lowest: verify + {ROLLOUT}"),
    ("mine", "combine lowest: verify + field step_values"),
]


@pytest.mark.parametrize(("field", "source"), HINDSIGHT)
def test_hindsight_ranks_neither_by_name_nor_by_default_nor_combined_nor_renamed(field, source):
    records = graded(field, source, **CHECKED)
    combined = list(pprmctl.combine(records, signal=[field, "step_checks"]))
    without_sources = [each | {"sources": None} for each in combined] if field != "mine" else combined
    for given, keywords in [
        (records, {"signal": field}),
        (records, {"signal": [field, "step_checks"], "combine": True}),
        (records, {"signal": "other", "map": f"other={field}"}),
        (combined, {"signal": "step_combined"}),
        (without_sources, {"signal": "step_combined"}),
    ]:
        with pytest.raises(pprmctl.PprmctlError, match="cannot rank"):
            pprmctl.eval_bon(given, **keywords)
    assert pprmctl.eval_bon(combined)["results"][-1]["best"] is None


def test_best_of_n_and_the_report_take_the_reward_model_beside_rollouts(tmp_path):
    combined = run("combine", feed=graded("step_values", ROLLOUT, **MISLED)).records
    result = run("eval", "bon", feed=combined).result
    assert (result["signal"], result["results"][-1]["best"]) == ("step_scores", 0)
    run("report", "-o", tmp_path / "page.html", feed=combined)
    assert "eval bon --signal step_scores " in (page := (tmp_path / "page.html").read_text())
    assert "eval bon --signal step_scores --signal" not in page


def test_the_checks_of_a_proof_are_its_grade():
    checked = list(pprmctl.verify(graded("step_proved", "grade lean"), task="lean"))
    assert checked[1]["step_checks"] == [1, 0] and pprmctl.eval_bon(checked)["signal"] is None
    with pytest.raises(pprmctl.PprmctlError, match="cannot rank"):
        pprmctl.eval_bon(checked, signal="step_checks")


@pytest.mark.parametrize("evaluate", [pprmctl.eval_processbench, pprmctl.eval_prmbench])
def test_people_s_labels_measure_rollouts_but_nothing_that_saw_them(evaluate):
    assert evaluate(graded("step_values", ROLLOUT))["signal"] == "step_values"
    for field in ("step_labels", "step_soundness"):
        combined = list(pprmctl.combine(graded(field, **CHECKED), signal=[field, "step_checks"]))
        for keywords in {"signal": field}, {}, {"signal": "other", "map": f"other={field}"}:
            with pytest.raises(pprmctl.PprmctlError, match="people's labels"):
                evaluate(combined, **keywords)


def test_a_signal_is_not_measured_against_labels_that_were_copied_from_it():
    judged = graded("step_verdicts", "judge j review votes=1", judged_label={True: -1, False: 1}, **MISLED)
    records = [{name: value for name, value in each.items() if name != "label"} for each in judged]
    for copy in "label=judged_label", "step_labels=step_verdicts":
        assert pprmctl.eval_processbench(records, map=copy, signal="step_scores")["mean_f1"] == 0
        with pytest.raises(pprmctl.PprmctlError, match="made the labels"):
            pprmctl.eval_processbench(records, map=copy, signal="step_verdicts")


def test_repair_does_not_go_by_rollouts():
    records, model = graded("step_values", ROLLOUT), Scripted(r"So \boxed{1}")
    assert [each["repairs"] for each in pprmctl.repair(records, model=model)] == [0, 0]
    with pytest.raises(pprmctl.PprmctlError, match="cannot rank"):
        list(pprmctl.repair(records, model=model, signal="step_values"))


class RollingOut(pprmctl.Rater):
    provenance = pprmctl.Provenance("rollout", "mine")

    def rate(self, solutions):
        return [pprmctl.Rating([1.0] * len(each["steps"])) for each in solutions]


def test_a_rater_with_hindsight_neither_guides_nor_rewards():
    with pytest.raises(pprmctl.PprmctlError, match="cannot rank"):
        list(pprmctl.search([{"problem": "p"}], model=Scripted("a"), reward_model=RollingOut()))
    with RewardFunction(RollingOut()) as reward, pytest.raises(pprmctl.PprmctlError, match="cannot rank"):
        reward(["p"], ["a"])


def test_the_adaptive_search_says_which_raters_it_heard():
    solution = {**PROBLEM, "problem_id": "p", "steps": ["fine", "slip", "fine"]}
    rated = solution | {"step_scores": [0.99, 0.01, 0.9], "step_scores_fitted": True}
    [plain], [helped] = (search(Completer(), [each], locate="adaptive") for each in (solution, rated))
    assert "with=" not in plain["sources"]["step_values"] and "step_values_fitted" not in plain
    assert "with=step_scores," in helped["sources"]["step_values"] and helped["step_values_fitted"]
