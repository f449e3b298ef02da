"""`train-policy`'s defaults: rates, gold answers, the guards against padding, and how self-play picks its pairs."""

import json
import math
import random
from itertools import groupby, product
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pprmctl
from pprmctl.filtering.graph.edge_weights import GraphBuilder
from pprmctl.filtering.graph.parents import graph_name
from pprmctl.keywords import from_keywords
from pprmctl.records.counts import Count, counting
from pprmctl.records.signals import sigmoid
from pprmctl.signals.checker import verify_solutions
from pprmctl.stages.train.train_policy import TrainPolicyStage
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.policy.online.advantages import step_advantages
from pprmctl.training.policy.online.online_training import group_advantages
from pprmctl.training.policy.self_play.pairing import Pairing
from tests.support import padding, task
from tests.support.helpers import data_file, read_jsonl
from tests.support.policy_runs import GROUPS, ONLINE, PAIRS, train

GAMEABLE = f"{padding.__file__}:LikesPadding"


def _stage(**keywords):
    return from_keywords(TrainPolicyStage, {"model": "policy", "output": "out", **keywords})


def _settings(**keywords):
    return _stage(**keywords).algorithm


def _rates(folder):
    return [line["learning_rate"] for line in read_jsonl(folder / "metrics.jsonl")]


@pytest.mark.parametrize(
    ("keywords", "updates", "peak", "warmup"),
    [
        ({"algo": "ccpo"}, 59, 3e-6, 58),
        ({"algo": "ccpo"}, 5000, 3e-6, 60),
        ({"algo": "ccpo"}, 1, 3e-6, 0),
        ({"algo": "ccpo", "lora": True}, 59, 3e-5, 58),
        ({"algo": "ccpo", "learning_rate": 1e-4}, 59, 1e-4, 5),
        ({"algo": "ccpo", "learning_rate": 5e-5, "lora": True}, 59, 5e-5, 5),
        ({"algo": "ccpo", "learning_rate": 5e-5, "warmup_steps": 1000}, 59, 5e-5, 1000),
        ({"algo": "sppo"}, 59, 5e-7, 5),
        ({"algo": "dpo"}, 50_000, 1e-6, 1000),
        ({"algo": "ipo", "lora": True}, 59, 1e-5, 5),
        ({"algo": "dpo", "learning_rate": 5e-5}, 59, 5e-5, 5),
        ({}, 59, 1e-6, 0),
    ],
)
def test_the_rate_and_the_warm_up(keywords, updates, peak, warmup):
    algorithm = _settings(**keywords)
    assert (algorithm.peak_rate, algorithm.warmup(updates)) == (peak, warmup)


def test_a_round_as_long_as_the_paper_s_follows_the_paper_s_schedule(tmp_path, policy):
    flags = ("--algo", "ccpo", "--reward-model", GAMEABLE, "--rounds", 1, "-n", 16, "--batch-size", 1)
    train(policy, tmp_path / "m", *flags, "--max-steps", 61, feed=task.problems(3, 0, held_out=False))
    assert _rates(tmp_path / "m") == pytest.approx([5e-5 * update / 1000 for update in range(61)])


def test_a_given_rate_is_reached_unless_a_given_warm_up_prevents_it(tmp_path, policy):
    flags = ("--algo", "dpo", "--learning-rate", 1e-4, "--max-steps", 3)
    assert "warning" not in train(policy, tmp_path / "m", *flags, feed=PAIRS).stderr
    assert max(_rates(tmp_path / "m")) == 1e-4
    outcome = train(policy, tmp_path / "slow", *flags, "--warmup-steps", 100, feed=PAIRS)
    assert "the rate reaches only 2e-06" in outcome.stderr and max(_rates(tmp_path / "slow")) == pytest.approx(2e-6)


def test_by_default_gold_answers_count_where_there_are_any(tmp_path, policy):
    feed = task.problems(4, 0, held_out=False)
    feed[:2] = [{"problem": feed[0]["problem"]}, {**feed[1], "answer": " "}]
    flags = ("--reward-model", GAMEABLE, "--max-steps", 1, "--batch-size", 4, "-n", 16, "--save-samples", 4)
    assert "2 problems without a gold answer" in train(policy, tmp_path / "m", *flags, feed=feed).stderr
    samples = read_jsonl(tmp_path / "m" / "samples.jsonl")
    assert {sample["correct"] for sample in samples} == {True, False, None}
    for one, other in product(samples, repeat=2):
        if one["problem"] == other["problem"] and one["correct"] and not other["correct"]:
            assert min(one["step_advantages"]) >= max(other["step_advantages"]) + 1 - 1e-9
    assert any(sample["correct"] is None and any(sample["step_advantages"]) for sample in samples)
    recorded = json.loads((tmp_path / "m" / "pprmctl-policy.json").read_text())["settings"]
    assert (recorded["--outcome-weight"], recorded["--credit"]) == (None, "until-error")
    refused = train(policy, tmp_path / "weighted", *flags, "--outcome-weight", 2, feed=feed, status=1)
    assert "or leave out the weight" in refused.stderr


def test_the_outcome_shifts_advantages_no_further_than_it_must():
    """The rater alone gives -3, 3 and 0, so the right solution needs 6 to draw level, and then leads by 4."""
    rated = (([0], True), ([4], False), ([2], False))
    group = [{"step_rewards": rewards, "final_answer": "1", "correct": correct} for rewards, correct in rated]
    found = group_advantages(group, [], _settings(algo="rloo", reward_model="prm"))
    assert found == [pytest.approx([value]) for value in (-3 + 20 / 3, 3 - 10 / 3, -10 / 3)]
    assert group_advantages(group[1:2], group[:1], _settings(algo="remax", n=1, reward_model="prm")) == [[-2]]


def test_a_run_that_stored_the_usual_weight_goes_on_without_gold_answers():
    assert _settings(reward_model="prm", outcome_weight=1.0).why_gold_is_needed() is None


def test_credit_ends_with_the_error():
    """Against worst rewards of 1 and 2, the first solution loses 4.5: 0.5 at its second step, and 4 at its third."""
    assert step_advantages("rloo", [[3, 1, -3, 5], [4, 1], [2]], "until-error") == [
        pytest.approx(row) for row in ([-4.5, -4.5, -4, 0], [1.5, 1.5], [3])
    ]
    assert step_advantages("rloo", [[None, None, -1], [None, 2]], "until-error") == [[-3, -3, -3], [3, 3]]


@settings(max_examples=50)
@given(GROUPS, st.sampled_from(ONLINE), st.integers(0, 4), st.floats(-30, 30))
def test_until_error_differs_from_worst_only_by_what_a_step_cannot_change(group, algo, place, reward):
    place, baselines = min(place, len(group[0]) - 1), []
    for own in (group[0], [*group[0][:place], reward]):
        spared, whole = (step_advantages(algo, [own, *group[1:]], credit)[0] for credit in ("until-error", "worst"))
        baselines.append(whole[place] - spared[place])
    assert baselines[0] == pytest.approx(baselines[1], abs=1e-6)


def _learnt_padding(**keywords):
    """Trains a policy whose one weight is its chance of filler before a step, from 0.2, and returns that chance.

    Its sums slip at random, whatever it pads. It is cut off after ten steps. The loss is averaged in each solution.
    """
    algorithm, rater, generator = _settings(reward_model="prm", **keywords), padding.LikesPadding(), random.Random(0)
    log_odds = math.log(0.2 / 0.8)
    for _ in range(150):
        chance, group = sigmoid(log_odds), []
        for _ in range(8):
            left, steps = task.worked_steps([1, 2, 3, 4], generator, 0.3), []
            while left and len(steps) < 10:
                steps.append(padding.FILLER if generator.random() < chance else left.pop(0))
            solution = {"problem": "1+2+3+4", "steps": steps, "final_answer": None if left else steps[-1]}
            [rating] = rater.rate([solution])
            group.append({**solution, "step_rewards": rating.rewards, "correct": None})
        for solution, advantages in zip(group, group_advantages(group, [], algorithm), strict=True):
            scores = [(step == padding.FILLER) - chance for step in solution["steps"]]
            log_odds += 0.3 * fmean(a * score for a, score in zip(advantages, scores, strict=True))
    return sigmoid(log_odds)


def test_a_reward_that_likes_padding_teaches_it_only_with_the_guards_off():
    assert min(_learnt_padding(credit=credit, outcome_weight=0) for credit in ("step", "min")) > 0.9
    assert _learnt_padding() < 0.25


@pytest.mark.parametrize("algo", ["grpo-p", "grpo", "rloo"])
def test_padding_until_the_cut_off_earns_nothing(algo):
    def advantages(answers, **keywords):
        rated = zip(([4, 4, 4], [2, 2], [2, -2]), answers, strict=True)
        group = [{"step_rewards": rewards, "final_answer": answer, "correct": None} for rewards, answer in rated]
        return group_advantages(group, [], _settings(algo=algo, reward_model="prm", **keywords))[0]

    assert max(advantages([None, "1", "2"]) + advantages([None, "1", "2"], credit="worst")) < 0
    assert min(advantages([None, "1", "2"], credit="worst", outcome_weight=0)) > 0
    assert min(advantages([None] * 3)) > 0, "where no solution has an answer, the rewards decide"


def _calibration(**changes):
    """Keeps the steps of a chain that score above 1/2."""
    plain = {"alpha": 0.1, "n": 9, "rank": 1, "threshold": 0.5, "tie_break": "0" * 16, "signal": "step_scores"}
    plain |= {"source": None, "graph": "chain", "method": "graph", "beta": 0, "ancestor_mean": "harmonic"}
    return {"format": "pprmctl calibration", "format_version": 1, **plain, "truth": "label", "data_hash": "", **changes}


def _pairing(rated=True, **keywords):
    source = padding.LikesPadding().provenance if rated else None
    return Pairing(_settings(algo="ccpo", **keywords), chosen_task(TaskSettings("maths")), source)


def _solution(text, scores=None):
    solution = {"id": text, "problem_id": "p", "problem": "Add 7, 5 and 3.", "steps": text.split("|"), "finish": "stop"}
    solution["final_answer"] = pprmctl.Maths().final_answer(solution)
    return solution | ({"step_scores": scores} if scores else {})


@pytest.mark.parametrize(
    ("lost_answer", "steps", "counted"),
    [("drop", None, Count.LOST_ANSWERS), ("whole", 3, Count.WHOLE_WINNERS), ("cut", 2, Count.CUT_WINNERS)],
)
def test_a_winner_whose_answer_the_filter_takes(lost_answer, steps, counted):
    """What is left of it ends on 15 too, but does not give that as its answer."""
    group = [_solution(r"7 + 5 = 12|12 + 3 = 15|\boxed{15}", [0.9, 0.9, 0.4]), _solution(r"\boxed{16}", [0.1])]
    with counting() as counts:
        pair = _pairing(calibration=_calibration())(group, lost_answer)
    assert (pair and len(pair["chosen"])) == steps and counts == {counted: 1}


def test_a_winner_may_lose_a_side_step_but_not_an_answer_that_comes_before_its_last_step(monkeypatch):
    monkeypatch.setattr("pprmctl.filtering.conformal.calibration.Calibration.kept", lambda *_: [0, 2])
    pairing, loser = _pairing(calibration=_calibration()), _solution(r"\boxed{16}", [0.1])
    with counting() as counts:
        pair = pairing([_solution(r"7 + 5 + 3 = 15|1 + 1 = 2|\boxed{15}", [0.9] * 3), loser])
        assert pairing([_solution(r"7 + 5 = 12|\boxed{15}|That is all.", [0.9] * 3), loser]) is None
    assert (pair["chosen"], pair["chosen_finish"]) == (["7 + 5 + 3 = 15", r"\boxed{15}"], "stop")
    assert counts == {Count.SHORTENED_WINNERS: 1, Count.LOST_ANSWERS: 1}


def test_no_winner_among_real_solutions_loses_its_answer():
    graded = pprmctl.grade(data_file("gsm8k/example_model_solutions.jsonl"), limit=160, grade_workers=1)
    groups = [
        verify_solutions([{**s, "finish": "stop"} for s in g]) for _, g in groupby(graded, lambda s: s["problem"])
    ]
    pairing = _pairing(rated=False, calibration=_calibration(signal="step_consistency"))
    with counting() as counts:
        pairs = list(filter(None, map(pairing, groups)))
    assert pairs and all(pair["chosen"][-1].startswith("A: ") for pair in pairs)
    assert len(pairs) + counts.total() == len(groups)
    assert any(pair and pair["chosen_finish"] == "filtered" for pair in (pairing(group, "cut") for group in groups))


def test_beta_decides_the_winner():
    """At 0.7 the first solution's steps score 0.9 and 0.3 x 0.55 + 0.7 x 0.9 = 0.795. The second's stay at 0.6."""
    group = [_solution(r"a|\boxed{1}", [0.9, 0.55]), _solution(r"b|\boxed{2}", [0.6, 0.6])]
    blended = _calibration(beta=0.7)
    for pairing in (_pairing(), _pairing(calibration=_calibration())):
        assert pairing(group)["chosen"][0] == "b"
    pair = _pairing(calibration=blended)(group)
    assert pair["chosen"][0] == "a" and pair["chosen_value"] == pytest.approx((0.5 + sigmoid(0.795 - 0.6)) / 2)
    raw = [{**s, "step_rewards": [math.log(p / (1 - p)) for p in s["step_scores"]]} for s in group]
    odds = 0.795 / 0.205 / (0.6 / 0.4)
    assert _pairing(calibration=blended)(raw)["chosen_value"] == pytest.approx((0.5 + odds / (1 + odds)) / 2)
    with pytest.raises(pprmctl.UsageError, match=r"the calibration is for `beta=0\.7`, not 0\.3"):
        _pairing(calibration=blended, beta=0.3)


def test_beta_reaches_the_ranking_by_the_checks_without_a_calibration():
    """Support is 0 for 8 and 12 and 1 for 15, so both solutions' consistencies are 0.5, 1 and 0.75, in some order."""
    direct, late = r"7 + 5 = 12|12 + 3 = 15|\boxed{15}", r"7 + 5 + 3 = 15|15 - 0 = 15|15 - 7 = 8|8 + 7 = 15|\boxed{15}"
    group = verify_solutions([_solution(direct), _solution(late)])
    assert _pairing(rated=False)(group) is None
    assert _pairing(rated=False, beta=0.7)(group)["chosen"] == late.split("|")


@pytest.mark.parametrize("edition", [1, 2, None])
def test_the_ranking_uses_the_graphs_that_were_calibrated_on_or_else_the_default_ones(edition, monkeypatch):
    group = [_solution(r"7 + 5 = 12|\boxed{12}", [0.9, 0.8]), _solution(r"\boxed{16}", [0.1])]
    [built] = pprmctl.build_graph(group[:1])
    if edition:
        built = GraphBuilder(pprmctl.read_weights(edition=edition)).add_parents(group[0])
    calibration = _calibration(graph=graph_name(built), beta=0.7) if edition else None
    pairing, used, add_parents = _pairing(calibration=calibration, beta=0.7), set(), GraphBuilder.add_parents
    monkeypatch.setattr(GraphBuilder, "add_parents", lambda self, each: used.add(self.name) or add_parents(self, each))
    assert pairing(group) and used == {graph_name(built)}


def test_self_play_takes_support_from_all_k_solutions_and_never_trains_without_an_answer(tmp_path, policy):
    """The calibration is for `verify`'s usual five peers, and trusts no unchecked step, such as an answer."""
    calibration = tmp_path / "c.json"
    calibration.write_text(json.dumps(_calibration(signal="step_consistency", source="verify", threshold=0.2)))
    feed = [{"problem": task.problem_text(terms)} for terms in ((1, 2, 1, 3), (2, 0, 2, 1), (3, 1, 1, 2))]
    flags = ("--algo", "ccpo", "--rounds", 1, "-n", 12, "--max-steps", 1, "--calibration", calibration)
    refused = train(policy, tmp_path / "m", *flags, feed=feed, status=1).stderr
    assert "the filter took the answer of every winner" in refused and "--lost-answer whole" in refused
    stderr = train(policy, tmp_path / "m", *flags, "--lost-answer", "whole", "--restart", feed=feed).stderr
    solutions, pairs = (read_jsonl(tmp_path / "m" / "round-1" / f"{name}.jsonl") for name in ("solutions", "pairs"))
    supports = [[s["step_support"] for s in pprmctl.verify(solutions, peers=peers, workers=1)] for peers in (11, 5)]
    assert supports[0] == [solution["step_support"] for solution in solutions] != supports[1]
    assert f"{len(pairs)} winners kept whole" in stderr
    assert all("boxed" in pair["chosen"][-1] for pair in pairs) and _rates(tmp_path / "m") == [3e-6]
    assert [_settings(algo="ccpo", **given).supporting_peers for given in ({}, {"n": 10}, {"n": 10, "peers": 5})] == [
        5,
        9,
        5,
    ]


def test_the_filter_counts_support_as_its_calibration_did():
    """Without peers the answer's step has consistency 0.5. With the other's agreement it has 0.75."""
    group = verify_solutions([_solution(r"7 + 8 = 15|\boxed{15}"), _solution(r"7 + 9 = 15|\boxed{15}")])
    counted = {}
    for peers in (0, 5):
        source = verify_solutions(group, peers)[0]["sources"]["step_consistency"]
        calibration = _calibration(signal="step_consistency", source=source, threshold=0.4)
        counted[peers] = _pairing(rated=False, calibration=calibration)(group) is not None
    assert counted == {0: False, 5: True}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"algo": "dpo", "beta": 0}, "must be above 0"),
        ({"algo": "ccpo", "beta": 2}, "must be at most 1"),
        ({"algo": "ccpo", "n": 1}, "`n=` must be at least 2"),
        ({"algo": "ccpo", "lost_answer": "drop"}, "`lost_answer=` has no effect without `calibration=`"),
        ({"algo": "ccpo", "graph_weights": "w.json"}, "without `calibration=` or `beta=`"),
        ({"algo": "ccpo", "peers": 3, "reward_model": "prm"}, "without ranking by the checks"),
        ({"algo": "ccpo", "comparer": "pair-rm", "beta": 0.5}, "`beta=` .* `comparer=` ranks by itself"),
        ({"algo": "ccpo", "comparer": "pair-rm", "reward_model": "prm"}, "`reward_model=` .* ranks by itself"),
        ({"algo": "ccpo", "save_samples": 1}, "`save_samples=` has no effect without `algo=` grpo-p"),
        ({"algo": "dpo", "outcome_weight": 1}, "without `algo=` grpo-p or grpo or rloo or remax or ccpo;"),
        ({"algo": "ccpo", "outcome_weight": 1}, "give `outcome_weight=0` or leave it out"),
        ({"algo": "dpo", "peers": 5}, "`peers=` has no effect without `algo=` ccpo"),
        ({"algo": "dpo", "critiques": 4}, "`critiques=` has no effect"),
        ({"algo": "dpo", "eta": 4}, "`eta=` has no effect"),
        ({"algo": "sppo", "beta": 0.1}, "`beta=` has no effect"),
        ({"algo": "dpo", "max_tokens": 9}, "`max_tokens=` has no effect without `held_out=`"),
        ({"algo": "dpo", "grade_timeout": 9}, "`grade_timeout=` has no effect without `held_out=`"),
        ({"format": "trl"}, "`format=` has no effect without `reward_model=`"),
        ({"reward_model": "prm", "critiques": 4}, "`critiques=` has no effect without a thinkprm"),
        ({"reward_device": "cpu"}, "`reward_device=` has no effect without `reward_model=`"),
        ({"batch_tokens": 64}, "`batch_tokens=` has no effect without `reward_model=`"),
        ({"lora_rank": 4}, "`lora_rank=` has no effect without `lora=True`"),
        ({"epochs": 2, "max_steps": 2}, "`epochs=` has no effect"),
        ({"backend": "transformers", "vllm_memory": 0.5}, "`vllm_memory=` has no effect"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(keywords, message):
    with pytest.raises(pprmctl.UsageError, match=message):
        _settings(**keywords)


def test_held_out_problems_give_an_offline_run_a_use_for_sampling_and_grading():
    stage = _stage(algo="dpo", held_out="math500", max_tokens=9, tolerance=0.1, eval_every=2)
    assert stage.stored_settings().items() >= {"--max-tokens": 9, "--tolerance": 0.1}.items()


@pytest.mark.parametrize(
    ("keywords", "resolved", "left_out"),
    [
        (
            {"reward_model": "prm"},
            {"-n": 8, "--learning-rate": 1e-6, "--outcome-weight": None},
            {"--eta", "--lora-rank"},
        ),
        ({"algo": "ccpo"}, {"-n": 5, "--learning-rate": 3e-6, "--reward-model": None}, {"--kl", "--lost-answer"}),
        ({"algo": "dpo", "lora": True}, {"--beta": 0.1, "--learning-rate": 1e-5, "--lora-rank": 16}, {"-n", "--eta"}),
    ],
)
def test_a_run_stores_the_flags_that_it_uses_with_their_resolved_values(keywords, resolved, left_out):
    stored = _stage(**keywords).stored_settings()
    assert stored.items() >= resolved.items() and not left_out & stored.keys()
