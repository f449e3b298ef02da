"""`pick`, and its agreement with `eval bon`."""

import math
import random
from statistics import fmean

import pytest

import pprmctl
from pprmctl.solving.ballots import votes_for
from tests.support.helpers import as_lines, data_file, run

KEYS = {"vote": "majority", "best": "best", "weighted": "weighted", "likeliest": "likeliest"}


def solutions(*given, field="step_scores", **shared):
    """Each is an answer, or an answer and its score."""
    pairs = (each if isinstance(each, tuple) else (each, None) for each in given)
    return [
        {"id": index, "problem_id": "p", "problem": "p", "steps": [rf"Way {index} gives \boxed{{{answer}}}."]}
        | ({} if score is None else {field: [score]})
        | shared
        for index, (answer, score) in enumerate(pairs)
    ]


def one(records, **settings):
    [found] = pprmctl.pick(records, **settings)
    return found


def random_problems(seed):
    """Few answers and few scores, so that there are many ties."""
    draw = random.Random(seed)
    return [
        record | {"problem_id": number, "problem": f"p{number}", "answer": "1", "tokens": draw.randint(1, 9)}
        for number in range(40)
        for record in solutions(*((draw.choice("1123"), draw.choice([0.1, 0.5, 0.9, 0.99])) for _ in range(6)))
    ]


def test_the_votes_of_a_score_follow_its_odds():
    assert [votes_for(score) for score in (0, 0.1, 8 / 9, 0.99, 1)] == pytest.approx([0.05, 0.05, 1, 3, 3])
    assert votes_for(0.5) == pytest.approx(0.170755, abs=1e-6)  # exp(-0.85 ln 8)
    assert votes_for(0.8, threshold=1 / 3) == pytest.approx(1)


def test_each_method_has_its_own_winner():
    records = solutions(*[(1, 0.1)] * 6, *[(2, 0.7)] * 4, (3, 0.98), (3, 0.97), (4, 0.99))
    found = {method: one(records, method=method)["final_answer"] for method in KEYS}
    assert found == {"vote": "1", "weighted": "2", "likeliest": "3", "best": "4"}
    assert one(records)["step_scores"] == [0.98] and one(records)["picked_from"] == 13


def test_equivalent_answers_vote_together_and_a_reply_that_was_cut_off_does_not():
    records = solutions("0.5", r"\frac{1}{2}", "7")
    cut_off = [{"problem_id": "p", "problem": "p", "steps": [f"{n} + 7 = 7 and"], "finish": "length"} for n in range(3)]
    assert one(records + cut_off)["id"] in (0, 1)
    assert one(cut_off)["pick_probability"] == 0


def test_the_probability_rises_with_agreement_and_with_the_score():
    by_votes = [one(solutions(*answers))["pick_probability"] for answers in ("1234", "1123", "1112", "1111", "1" * 16)]
    by_score = [one(solutions((1, score)))["pick_probability"] for score in (0.1, 0.5, 0.9, 0.99)]
    for chances in by_votes, by_score:
        assert 0 < chances[0] < 0.3 and 0.95 < chances[-1] < 1 and sorted(set(chances)) == chances


def test_a_check_that_passes_is_one_vote_and_one_that_fails_is_nearly_none():
    passing = solutions((1, 1), (2, 0.5), (2, 0.5), field="step_consistency")
    failing = solutions((1, 0.5), (2, 0), (2, 0), field="step_consistency")
    assert (one(passing)["final_answer"], one(failing)["final_answer"]) == ("2", "1")


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_gold_answer_nor_the_order_changes_a_pick(seed):
    def picks(records):
        return {each["problem_id"]: (each["id"], each["pick_probability"]) for each in pprmctl.pick(records)}

    records, draw = random_problems(seed), random.Random(seed)
    misled = [
        each | {"answer": "2", "correct": draw.random() < 0.5, "step_values": [draw.random()]} for each in records
    ]
    bare = [{name: value for name, value in each.items() if name != "answer"} for each in records]
    assert picks(records) == picks(draw.sample(misled, len(misled))) == picks(bare)


@pytest.mark.parametrize("method", KEYS)
def test_eval_bon_gives_the_accuracy_and_the_tokens_of_the_picks(method):
    records = random_problems(0)
    piped = run("eval", "accuracy", feed=run("pick", "--method", method, feed=as_lines(records)).stdout).result
    result = pprmctl.eval_bon(records)
    assert result["picked"][KEYS[method]] == pytest.approx(piped["accuracy"])
    assert result["results"][-1]["tokens_per_problem"] == pytest.approx(piped["tokens_per_problem"])


def test_without_ties_the_last_row_of_eval_bon_is_the_accuracy_of_the_picks():
    draw = random.Random(0)
    result = pprmctl.eval_bon([each | {"step_scores": [draw.uniform(0.3, 0.95)]} for each in random_problems(1)])
    for key in "best", "weighted", "likeliest":
        assert result["results"][-1][key] == pytest.approx(result["picked"][key])


def test_picks_by_a_model_that_was_trained_on_the_problem_are_not_evaluated():
    with pytest.raises(pprmctl.PprmctlError, match="trained or chosen on"):
        pprmctl.eval_accuracy([one(solutions((1, 0.9), answer="1", step_scores_fitted=True))])


def test_solutions_that_a_search_grew_from_a_prefix_have_no_vote():
    found = pprmctl.pick(solutions(1) + [each | {"id": f"b{each['id']}", "branch": 1} for each in solutions(2, 2)])
    assert [each["final_answer"] for each in found] == ["1"] and found.counts["left out as not independent"] == 2


@pytest.mark.parametrize(
    ("task", "rare", "common"),
    [
        ("choice", ["The answer is B."], ["The answer is (A).", r"\boxed{A}"]),
        ("physics", [r"\boxed{56 \text{ W}}"], [r"\boxed{5.6 \text{ kW}}", r"\boxed{5600 \text{ W}}"]),
        ("code", ["```python\nx = 2\n```"], ["```python\nx = 1\n```", "So:\n\n```python\nx = 1\n\n```"]),
        ("lean", ["```lean\nby simp\n```"], ["```lean\nby rfl\n```", "So:\n\n```lean\nby rfl\n```"]),
    ],
)
def test_it_votes_in_every_task(task, rare, common):
    texts = [*rare, *common]
    records = [
        {"id": n, "problem_id": 0, "problem": "Which?\n(A) x\n(B) y", "response": t} for n, t in enumerate(texts)
    ]
    assert one(records, task=task)["id"] in (1, 2)


def test_programs_that_differ_do_not_count_against_each_other():
    programs = [
        {"problem": "p", "steps": [f"```python\nx = {n}\n```"], "step_scores": [0.9 + n / 99]} for n in range(8)
    ]
    assert one(programs, task="code")["pick_probability"] == one(programs[-1:], task="code")["pick_probability"]


def test_an_open_problem_is_picked_by_its_scores_and_refused_without_them():
    assert one(solutions((1, 0.6), (1, 0.6), (2, 0.7)), task="open")["id"] == 2
    with pytest.raises(pprmctl.PprmctlError, match="no answer to vote on"):
        one(solutions(1, 1), task="open")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--method", "best"), "has no signal"),
        (("--signal", "step_values"), "has seen the gold answer"),
        (("--method", "vote", "--aggregate", "last"), "has no effect"),
    ],
)
def test_refusals(flags, message):
    feed = as_lines(solutions((1, 1), field="step_values"))
    assert message in run("pick", *flags, feed=feed, status=2 if "vote" in flags else 1).stderr


@pytest.mark.slow
def test_on_real_samples_it_beats_the_vote_and_knows_how_often_it_is_right():
    records = [each | {"answer": None} for each in pprmctl.read_records(data_file("samples-32/math500.jsonl.gz"))]
    for method, least in ("likeliest", 0.835), ("vote", 0.805):
        picks = list(pprmctl.pick(records, method=method))
        assert len(picks) == 500 and fmean(each["reference_correct"] for each in picks) >= least
        for third in range(3):
            part = [each for each in picks if math.floor(3 * each["pick_probability"]) == third]
            assert abs(fmean(each["pick_probability"] - each["reference_correct"] for each in part)) <= 0.05
