"""A rater's threshold is stored beside its signal, and every command that tells good steps from bad goes by it."""

import pytest

import pprmctl
from pprmctl.training.reward.examples import ExampleMaker
from tests.support.helpers import run
from tests.support.stand_ins import Scripted

RATERS = """
import pprmctl


class Plain(pprmctl.Rater):
    def rate(self, solutions):
        for solution in solutions:
            yield pprmctl.Rating([0.6 if "wrong" in step else 0.9 for step in solution["steps"]])


class Strict(Plain):
    threshold = 0.75


class Mistaken(Plain):
    threshold = 75
"""
SOUND = {"id": "sound", "problem": "p", "subset": "gsm8k", "steps": ["right", "right too"], "label": -1}
WRONG = {"id": "wrong", "problem": "p", "subset": "gsm8k", "steps": ["right", "wrong"], "label": 1}


@pytest.fixture(scope="module")
def raters(tmp_path_factory):
    (path := tmp_path_factory.mktemp("raters") / "raters.py").write_text(RATERS)
    return path


@pytest.fixture(scope="module")
def scored(raters):
    return run("score", "-m", f"{raters}:Strict", feed=[SOUND, WRONG]).records


def test_the_threshold_is_stored_and_goes_when_its_signal_is_overwritten(raters, scored):
    assert [record["step_scores_threshold"] for record in scored] == [0.75, 0.75]
    assert "step_scores_threshold" not in next(pprmctl.score(scored, model=f"{raters}:Plain"))
    renamed = next(pprmctl.score(scored, model=f"{raters}:Strict", field="mine"))
    assert (renamed["mine_threshold"], renamed["step_scores_threshold"]) == (0.75, 0.75)
    assert "mine_threshold" not in next(pprmctl.verify([renamed], field="mine"))


@pytest.mark.parametrize(
    ("flags", "expected", "note"),
    [
        ((), (1, 0.75, "stored"), "at threshold 0.75, stored with the signal"),
        (("--threshold", "official"), (1, 0.75, "stored"), "at threshold 0.75, stored with the signal"),
        (("--threshold", 0.5), (0, 0.5, "given"), "at threshold 0.5, as given"),
        (("--threshold", "tune"), (1, 0.75, "tuned"), "at threshold 0.75, tuned on gsm8k"),
    ],
)
def test_an_evaluation_says_which_threshold_it_used(raters, scored, flags, expected, note):
    for model, feed in (((), scored), (("-m", f"{raters}:Strict"), [SOUND, WRONG])):
        result = run("eval", "processbench", *model, *flags, feed=feed).result
        assert (result["mean_f1"], result["threshold"], result["threshold_from"]) == expected
    assert note in run("eval", "processbench", "--markdown", *flags, feed=scored).stdout


def test_a_rater_without_a_threshold_does_not_inherit_the_input_s(raters, scored):
    result = pprmctl.eval_processbench(scored, model=f"{raters}:Plain")
    assert (result["mean_f1"], result["threshold"], result["threshold_from"]) == (0, 0.5, "default")


@pytest.mark.parametrize("family", ["pprmctl", "skywork", "qwen"])
def test_official_tunes_our_family_as_it_tunes_other_scalar_ones(scored, family):
    source = {"sources": {"step_scores": f"score prm {family} transformers float32"}, "step_scores_threshold": 0.1}
    result = pprmctl.eval_processbench([record | source for record in scored], threshold="official")
    assert (result["threshold"], result["tuned_on"]) == ((0.1, None) if family == "qwen" else (0.75, "gsm8k"))


@pytest.mark.parametrize(("threshold", "flagged"), [(None, True), (0.5, False)])
def test_commands_go_by_the_stored_threshold_unless_one_is_given(raters, scored, threshold, flagged):
    given = {"threshold": threshold}
    assert ("✗ 0.60" in pprmctl.show(scored, **given)) == flagged
    assert ("✗ 0.60" in pprmctl.show(scored, tree=True, **given)) == flagged
    assert next(pprmctl.export(scored[1:], to="trl-stepwise", **given))["labels"] == [True, not flagged]
    assert [pair["rejected"] for pair in pprmctl.select_pairs(scored, **given)] == [WRONG["steps"]] * flagged
    assert pprmctl.evaluate_processbench(scored, **given)["mean_f1"] == flagged
    policy = Scripted(r"\boxed{1}")
    assert next(pprmctl.repair(scored[1:], model=policy, **given))["repairs"] == flagged
    assert next(pprmctl.repair([WRONG], model=policy, reward_model=f"{raters}:Strict", **given))["repairs"] == flagged
    maker = ExampleMaker("hard", None, threshold)
    maker.check(scored[1])
    assert maker._solution_ratings(scored[1:]).good[tuple(WRONG["steps"])] != flagged


def test_a_truth_for_calibration_goes_by_its_stored_threshold():
    solutions = [{"problem": f"p{i}", "steps": ["a"], "step_scores": [0.25], "judged": [0.6]} for i in range(9)]
    assert pprmctl.calibrate(solutions, truth="judged")["threshold"] == "infinity"
    strict = [solution | {"judged_threshold": 0.75} for solution in solutions]
    assert pprmctl.calibrate(strict, truth="judged")["threshold"] == 0.75
    with pytest.raises(pprmctl.PprmctlError, match=r"`judged` has the threshold 0\.5 here"):
        pprmctl.calibrate(strict + solutions, truth="judged")


@pytest.mark.parametrize("other", [0.7, None])
@pytest.mark.parametrize("command", ["eval processbench", "select-pairs", "export --to trl-stepwise", "show --tree"])
def test_records_that_disagree_on_the_threshold_are_not_mixed(scored, command, other):
    mixed = [scored[0] | {"step_scores_threshold": other}, scored[1]]
    message = run(*command.split(), feed=mixed, status=1).stderr
    assert f"<stdin>:2: `step_scores` has the threshold 0.75 here, and {other or 0.5} in the records before" in message
    run(*command.split(), "--threshold", 0.8, feed=mixed)


def test_what_needs_no_threshold_takes_records_that_disagree_on_it(scored):
    mixed = [scored[0] | {"correct": True}, scored[1] | {"correct": False, "step_scores_threshold": 0.1}]
    assert pprmctl.eval_bon(mixed)["results"][-1]["best"] == 1
    assert pprmctl.eval_processbench(mixed, threshold="tune")["mean_f1"] == 1
    with pytest.raises(pprmctl.RecordError, match="has the threshold"):
        pprmctl.evaluate_processbench(mixed)


def test_a_threshold_out_of_range_is_refused(raters, scored):
    assert "it must be from 0 to 1" in run("score", "-m", f"{raters}:Mistaken", feed=[SOUND], status=1).stderr
    damaged = [scored[0] | {"step_scores_threshold": "high"}]
    assert "a number from 0 to 1" in run("eval", "processbench", feed=damaged, status=1).stderr
