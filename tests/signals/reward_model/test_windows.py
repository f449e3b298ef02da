"""A solution that is longer than the reward model is scored whole."""

import pytest

import pprmctl
from pprmctl import Rating, RecordError
from pprmctl.rewards import RewardFunction
from pprmctl.signals.reward_model.windows import score_in_windows
from tests.support.families import FAMILIES, PROBLEM
from tests.support.helpers import CPU, run
from tests.support.stand_ins import Scripted

LONG = {"problem": "1+2+3", "steps": ["1+2=3"] * 20}


def rewards_of(steps, reward, problem="?", context=11, **keywords):
    """The model reads `context` characters, and `reward` takes the steps of a window so far."""

    def score(solutions):
        for index, (asked, window) in enumerate(solutions):
            starts = (window[:end] for end in range(1, len(window) + 1))
            found = [reward(each) if len(asked + "".join(each)) <= context else None for each in starts]
            yield index, Rating(found, found)

    [(_, rating)] = score_in_windows(score, [(problem, steps)], float, **keywords)
    return rating.rewards


@pytest.mark.parametrize(
    ("lengths", "places"),
    [([2, 2], [1, 2]), ([], []), ([3] * 6, [1, 2, 3, 2, 3, 2]), ([5, 5, 9, 1], [1, 2, 1, 2]), ([11, 1], [1, 2])],
)
def test_windows_overlap(lengths, places):
    assert rewards_of(["x" * length for length in lengths], len) == places


@pytest.mark.parametrize("place", range(0, 60, 7))
def test_an_error_anywhere_in_a_step_that_is_too_long_is_found(place):
    step = ("ok " * 20)[:place] + "!" + ("ok " * 20)[place:]
    assert rewards_of(["ok", step, "ok"], lambda read: float("!" not in read[-1])) == [1, 0, 1]


def test_a_reward_that_accumulates_goes_on_across_windows():
    steps = ["xxx"] * 5 + ["x" * 25, "xx"]
    totals = rewards_of(steps, lambda read: len("".join(read)), accumulates=True)
    assert totals == [3, 6, 9, 12, 15, 40, 42]


def test_the_text_that_is_offered_grows_about_as_the_solution_does():
    offered = []

    def score(solutions):
        for index, (_, steps) in enumerate(solutions):
            offered.append(len(steps))
            yield index, Rating([1.0 if step < 10 else None for step in range(len(steps))])

    list(score_in_windows(score, [("?", ["x"] * 5000)], float))
    assert sum(offered) < 12 * 5000


def test_what_cannot_be_read_whole_is_refused():
    with pytest.raises(RecordError, match="no room"):
        rewards_of(["xx"], len, problem="?" * 11)
    with pytest.raises(RecordError, match="no room"):
        rewards_of(["x" * 50], len, problem="?" * 100, context=102)
    with pytest.raises(RecordError, match="outcome model"):
        rewards_of(["x" * 6] * 2, len, outcome_only=True)


def test_score_reads_a_long_solution_and_a_long_step_and_rejects_only_a_long_problem(prm):
    feed = [LONG, {**LONG, "problem": "1+" * 30}, {**LONG, "steps": ["1+2=3 " * 30, "3+3=6"]}]
    outcome = run("score", "-m", prm, *CPU, "--max-length", 40, "--on-error", "skip", feed=feed)
    assert [len(each["step_scores"]) for each in outcome.records] == [20, 2]
    assert not any(None in each["step_scores"] + each["step_rewards"] for each in outcome.records)
    assert "2 read in overlapping windows, 1 skipped as bad" in outcome.stderr
    [cut] = pprmctl.score([LONG], model=prm, device="cpu", max_length=40, windows=False)
    read = cut["step_scores"].index(None)
    assert outcome.records[0]["step_scores"][:read] == pytest.approx(cut["step_scores"][:read], abs=1e-5)


def test_evaluations_rewards_and_search_read_it_too(prm):
    with pprmctl.RewardModel(prm, device="cpu", max_length=40) as model:
        [scored] = model.score([LONG])
        unseen = {**LONG, "problem": "1+2+3+0+0", "label": -1}
        assert pprmctl.eval_processbench([unseen], model=model)["truncated"] == 0
        with RewardFunction(model, outcome_weight=0) as reward:
            assert reward(["1+2+3"], ["\n\n".join(LONG["steps"])]) == pytest.approx(
                [min(scored["step_scores"])], abs=1e-5
            )
        problems = [{"problem": "1+2+3"}, {"problem": "1+" * 30}]  # the second is rejected, and takes no other with it
        [found] = pprmctl.search(problems, model=Scripted("1+2=3 " * 20), reward_model=model, on_error="skip")
    assert found["steps"] and None not in found["step_scores"]


@pytest.mark.parametrize("family", ["qwen", "rlhflow", "eurus"])
def test_public_families_read_it_whole(built_once, family):
    folder = built_once(*FAMILIES[family][:2])
    own = {"reference_model": str(folder.with_name("reference"))} if family == "eurus" else {}
    solution = {"problem": PROBLEM, "steps": ["She has 3 apples."] * 20 + ["So she has 7. " * 40]}
    [scored] = pprmctl.score([solution], model=folder, device="cpu", backend="transformers", max_length=128, **own)
    assert len(scored["step_scores"]) == 21 and None not in scored["step_scores"]
