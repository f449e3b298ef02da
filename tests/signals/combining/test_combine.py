"""`combine`, the `Combined` rater, and the commands that take several raters."""

import json
import math
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pprmctl
from pprmctl import Provenance, Rating
from pprmctl.records.signals import Signal
from pprmctl.signals.combining.combination import Part, with_combination
from pprmctl.signals.combining.weights import TEXT_FEATURES, read_combination_weights, text_features
from tests.support.helpers import CPU, data_file, read_jsonl, run
from tests.support.stand_ins import Scripted
from tests.support.stored_inputs import furnish

STORED = Path(__file__).parents[2] / "stored" / "combination-weights-1.json"
MODEL = "score prm@0123456789ab qwen transformers float32"
BOTH = ("--signal", "step_scores", "--signal", "step_checks")
SHARES = st.floats(0, 1)


def combined(record, **keywords):
    return next(pprmctl.combine([record], **keywords))


def test_a_step_gets_the_lowest_opinion_and_later_commands_take_it():
    steps = ["So 2 + 2 = 4.", "Then 7 * 8 = 54.", "That is all.", "Yes."]
    scored = {"problem": "p", "steps": steps, "step_scores": [0.9, 0.8, 0.7, None], "label": 1}
    verified = run("verify", feed=[scored]).records
    [named], [usual] = run("combine", *BOTH, feed=verified).records, run("combine", feed=verified).records
    assert named == usual and named["step_combined"] == [0.9, 0, 0.7, None]
    assert named["step_combined_parts"] == ["step_scores", "step_checks"] and "step_combined_threshold" not in named
    result = run("eval", "processbench", feed=[named]).result
    assert (result["signal"], result["subsets"]["all"]["error_accuracy"]) == ("step_combined", 1)
    assert combined(named) == named


def test_thresholds_that_differ_are_moved_onto_the_first():
    record = {"a": [1, 1, 1, 1, 0.3], "a_threshold": 0.4, "b": [0, 0.4, 0.8, 0.9, 1], "b_threshold": 0.8}
    found = combined(record, signal=["a", "b"])
    assert (found["step_combined"], found["step_combined_threshold"]) == (pytest.approx([0, 0.2, 0.4, 0.7, 0.3]), 0.4)
    assert combined(record, signal=["a", "b"], threshold=[0.5, 0.5])["step_combined"] == [0, 0.4, 0.8, 0.9, 0.3]
    checked = combined(record | {"step_checks": [1, 1, None, 0, 1]}, signal=["step_checks", "b"])
    assert (checked["step_combined"], checked["step_combined_threshold"]) == ([0, 0.4, 0.8, 0, 1], 0.8)
    rolled_out = combined({"step_values": [0.25, 0], "step_scores": [0.9, 0.9]})
    assert rolled_out["step_combined"] == pytest.approx([0.625, 0])


@given(st.lists(st.tuples(SHARES, st.floats(0.01, 0.99), st.booleans()), min_size=1, max_size=4))
def test_a_step_is_bad_exactly_when_some_signal_finds_it_bad(opinions):
    parts = [Part(Signal(f"s{i}", threshold, above), None) for i, (_, threshold, above) in enumerate(opinions)]
    # Within a hair of its threshold, a Monte Carlo value is rounded.
    record = {f"s{i}": [round(value, 6)] for i, (value, _, _) in enumerate(opinions)}
    parts = [Part(Signal(p.signal.field, round(p.signal.threshold, 6), p.signal.monte_carlo), None) for p in parts]
    result = with_combination(record, parts)
    verdicts = [part.signal.first_bad(part.signal.values(record)) for part in parts]
    assert Signal.of(result, "step_combined").first_bad(result["step_combined"]) == max(verdicts)


@pytest.mark.parametrize(
    ("scores", "checks", "expected"),
    [
        ([0.6, 0.9, 0.9, 0.6], [None, None, 0, None], [0.8, 0.9, 0, 0.6]),  # only a doubt before the failure yields
        ([0.4, 0.9], [1, 0], [0.4, 0]),  # a step that is more likely wrong than right stays bad
        ([0.7, 0.7, 0.6, 0.9], [1, None, 1, 1], [0.8, 0.7, 0.6, 0.9]),  # a pass doubles the odds
        ([0.6, None, None], [None, None, 0], [0.8, None, None]),  # the model was cut short, but the checks were not
    ],
)
def test_the_checks_overrule_a_doubt(scores, checks, expected):
    record = {"step_scores": scores, "step_scores_threshold": 0.8, "step_checks": checks}
    found = combined(record | {"sources": {"step_scores": MODEL, "step_checks": "verify"}})
    assert found["step_combined"] == expected
    assert found["sources"]["step_combined"] == f"combine lowest after the checks at 0.8: {MODEL} + verify"


def test_the_checks_overrule_nothing_at_a_threshold_of_a_half_or_under_weights():
    record = {"problem": "p", "steps": ["a", "b"], "step_scores": [0.6, 0.45], "step_checks": [1, 1]}
    assert combined(record)["step_combined"] == [0.6, 0.45]
    failed = record | {"step_scores_threshold": 0.8, "step_checks": [1, 0]}
    assert combined(failed, weights=STORED)["step_combined"][0] == combined(record, weights=STORED)["step_combined"][0]


def test_a_reward_model_that_was_cut_short_stays_cut_short_and_ranks_last():
    shared = {"problem": "p", "steps": ["a", "b"], "step_checks": [1, 1], "sources": {"step_scores": MODEL}}
    long = shared | {"step_scores": [0.9], "correct": False}
    outcome = run("combine", feed=[long, shared | {"step_scores": [0.2, 0.2], "correct": True}])
    assert [record["step_combined"] for record in outcome.records] == [[0.9, None], [0.2, 0.2]]
    assert "1 cut short" in outcome.stderr
    result = pprmctl.eval_bon(outcome.records)
    assert (result["results"][-1]["best"], result["truncated"]) == (1, 1)
    again = combined(outcome.records[0], signal=["step_checks", "step_combined"], field="again")
    assert again["again"] == [0.9, None]
    assert combined(shared | {"step_scores": [None, 0.5]})["step_combined"] == [1, 0.5]  # an outcome model


def test_a_combination_s_provenance_matches_however_its_parts_are_spelt():
    def source(model, checks="verify"):
        record = {"step_scores": [1], "step_checks": [1], "sources": {"step_scores": model, "step_checks": checks}}
        return pprmctl.provenance_of(combined(record), "step_combined")

    assert str(source(MODEL)) == f"combine lowest: {MODEL} + verify"
    assert source(MODEL).matches(source(MODEL.replace("prm", "./moved"), "verify peers=0"))
    assert not source(MODEL).matches(source(MODEL.replace("0123", "4567")))
    assert not source(MODEL).matches(Provenance.parse(MODEL))


def labelled(count, seed=0):
    """`sharp` tells the wrong step apart, around a threshold far from 0.5; `noise` says nothing."""
    generator, records = random.Random(seed), []
    for index in range(count):
        label = generator.randrange(4) if index % 2 else -1
        sharp = [generator.uniform(*((0.6, 0.7) if step == label else (0.9, 1))) for step in range(4)]
        noise = [generator.random() for _ in range(4)]
        steps = [f"Step {generator.random()}" for _ in range(4)]
        records.append({"problem": f"p{seed} {index}", "steps": steps, "sharp": sharp, "noise": noise, "label": label})
    return records


FITTED = {"signal": ["sharp", "noise"]}


@pytest.fixture(scope="module")
def weights():
    return pprmctl.combine(labelled(40), fit=True, text_features=True, **FITTED)


def test_fitted_weights_find_the_signal_that_tells_and_its_threshold(tmp_path):
    run("combine", "--fit", "--signal", "sharp", "--signal", "noise", "-o", tmp_path / "w.json", feed=labelled(40))
    outcome = run("combine", "--weights", tmp_path / "w.json", feed=labelled(60, seed=1))
    result = pprmctl.eval_processbench(outcome.records)
    assert (result["threshold_from"], result["fitted_on"]) == ("stored", 0)
    lowest = pprmctl.combine(labelled(60), lowest=True, **FITTED)
    assert result["mean_f1"] > 0.95 > 0.5 > pprmctl.eval_processbench(lowest)["mean_f1"]


def test_stored_weights_give_values_worked_by_hand():
    record = {"problem": "Add 2.", "steps": ["Take 35:", "Done"], "step_scores": [0.5, 1], "step_checks": [None, 0]}
    found = combined(record, weights=STORED)
    first, second = -1 + 0.25 + math.log(3), -1 + 2 * math.log(101) - 0.5 * math.log(101) - math.log(2)
    assert found["step_combined"] == pytest.approx([1 / (1 + math.exp(-total)) for total in (first, second)])
    assert found["step_combined_threshold"] == 0.625


def test_text_features_count_only_what_is_new():
    first, second = text_features("Ann has 1,200 pens.", ["Step 1: We need 1200 / 2.50 = <<1200/2.5>>480 pens:", "480"])
    counts = {name: round(math.expm1(first[name])) for name in TEXT_FEATURES[:5]}
    assert counts == {"position": 0, "length": 31, "digits": 10, "new_numbers": 2, "new_words": 1}
    assert (first["plan"], second["new_numbers"], second["plan"]) == (1, 0, 0)


STEP = st.tuples(st.text("ab 12.:", max_size=12), SHARES, SHARES)


@settings(max_examples=60)
@given(st.lists(STEP, min_size=1, max_size=4), st.lists(STEP, max_size=4), st.booleans())
def test_no_rule_sees_beyond_the_steps_so_far_without_the_checks(weights, prefix, rest, fitted):
    def values(steps):
        record = dict(zip(("steps", "sharp", "noise"), map(list, zip(*steps, strict=True)), strict=True))
        parts = [Part.of(record, "sharp", 0.8), Part.of(record, "noise")]
        return with_combination(record, parts, read_combination_weights(weights) if fitted else None)["step_combined"]

    assert values(prefix + rest)[: len(prefix)] == values(prefix)


@pytest.mark.parametrize("after", [[], [None], [None] * 7, [0.0, 1.0]])
def test_a_fit_learns_nothing_from_what_follows_the_first_error_or_from_the_order(weights, after):
    def changed(record):
        end = record["label"] + 1
        tails = {"steps": ["more"] * len(after), "sharp": after, "noise": after}
        return record | {name: record[name][:end] + tail for name, tail in tails.items()} if end else record

    assert pprmctl.combine(map(changed, labelled(40)[::-1]), fit=True, text_features=True, **FITTED) == weights


def test_every_evaluation_leaves_out_the_fitting_problems(weights):
    records = [each | {"id": f"new{i}", "correct": True} for i, each in enumerate(labelled(6) + labelled(40, seed=1))]
    found = pprmctl.combine(records, weights=weights)
    rows = list(found)
    assert found.counts["of problems that the weights were fitted on"] == 6
    for command in ("processbench", "bon"):
        outcome = run("eval", command, "--markdown", "--quiet", feed=rows)
        assert "6 solutions of problems that" in outcome.stdout and "are left out" in outcome.stdout
    runs = pprmctl.eval_processbench(records, combine=True, weights=weights, **FITTED)["runs"]
    assert [each["fitted_on"] for each in runs] == [0, 0, 6]
    assert "step_combined_fitted" not in combined(rows[0], **FITTED)


def test_a_combination_has_seen_the_problems_that_a_part_has():
    records = labelled(8)
    records[0]["noise_fitted"] = True
    for rule in ({"lowest": True}, {"folds": 2}):
        marks = [each.get("step_combined_fitted") for each in pprmctl.combine(records, **FITTED, **rule)]
        assert marks == [True, *[None] * 7]


def test_folds_combine_each_problem_without_its_own_labels():
    records = labelled(30)
    first = list(pprmctl.combine(records, folds=3, **FITTED))
    second = list(pprmctl.combine([records[0] | {"label": 0}, *records[1:]], folds=3, **FITTED))
    same = [one["step_combined"] == other["step_combined"] for one, other in zip(first, second, strict=True)]
    assert same[0] and sum(same) == 10
    result = pprmctl.eval_processbench(first)
    assert (result["threshold"], result["fitted_on"]) == (0.5, 0) and result["mean_f1"] > 0.8


def good_and_jumpy(count):
    """`good` misses one error in ten. `jumpy` finds none of those, and flags half of all steps."""
    generator, records = random.Random(0), labelled(count)
    for record in records:
        seen = record["label"] if generator.random() < 0.9 else -1
        record["good"] = [0.2 if step == seen else 0.9 for step in range(4)]
    return [record | {"jumpy": record["noise"]} for record in records]


def test_labels_replace_a_lowest_opinion_that_is_worse_than_one_of_its_parts():
    records, both = good_and_jumpy(80), ("--signal", "good", "--signal", "jumpy")
    alone = pprmctl.eval_processbench(records, signal="good")["mean_f1"]
    found = run("combine", *both, feed=records).records
    assert found[0]["sources"]["step_combined"].startswith("combine weights in 5 folds")
    assert pprmctl.eval_processbench(found)["mean_f1"] >= alone - 0.02 > 0.8
    assert run("eval", "processbench", *both, "--combine", feed=records).result["runs"][2]["mean_f1"] >= alone - 0.02
    assert pprmctl.eval_processbench(run("combine", *both, "--lowest", feed=records).records)["mean_f1"] < 0.3


def test_labels_show_a_model_that_spoils_the_checks():
    records = [each | {"step_checks": [0 if v < 0.5 else None for v in each["good"]]} for each in good_and_jumpy(80)]
    assert pprmctl.eval_processbench(pprmctl.combine(records, signal=["jumpy", "step_checks"]))["mean_f1"] > 0.8


def test_weights_take_one_signal_alone_if_no_fit_is_as_good():
    """Two values on either side of a threshold are too near for a regression, which follows the fickle signal."""
    records = good_and_jumpy(80)
    for index, each in enumerate(records):
        each["near"] = [0.4999 if step == each["label"] else 0.5 for step in range(4)]
        each["fickle"] = each["good"] if index % 3 else [0.9] * 4
    fitted = pprmctl.combine(records, fit=True, signal=["fickle", "near"])
    assert ([signal["weight"] for signal in fitted["signals"]], fitted["f1"]) == ([0, 1], 1)
    assert pprmctl.eval_processbench(pprmctl.combine(records, weights=fitted | {"problems": []}))["mean_f1"] == 1


def test_a_threshold_is_chosen_without_any_sound_solution():
    fitted = pprmctl.combine([each for each in labelled(60) if each["label"] >= 0], fit=True, **FITTED)
    assert fitted["threshold"] != 0.5
    assert pprmctl.eval_processbench(pprmctl.combine(labelled(60, seed=1), weights=fitted))["mean_f1"] > 0.9


class Copying(pprmctl.Rater):
    def __init__(self, field):
        self._field = field

    def rate(self, solutions):
        return [Rating(each[self._field]) for each in solutions]


def test_without_labels_only_raters_that_agree_get_their_lowest_opinion():
    records = [{**each, "label": None, "same": each["good"]} for each in good_and_jumpy(40)]
    refused = run("combine", "--signal", "good", "--signal", "jumpy", feed=records, status=2)
    assert "--fit" in refused.stderr and "--lowest" in refused.stderr
    assert len(list(pprmctl.combine(records, signal=["good", "same"]))) == 40
    raters = {"model": Copying("good"), "combine_with": Copying("jumpy")}
    with pytest.raises(pprmctl.UsageError, match="different first errors"):
        list(pprmctl.score(records, **raters))
    assert len(list(pprmctl.score(records, lowest=True, **raters))) == 40


def test_two_published_models_are_no_worse_than_the_better():
    files = (read_jsonl(data_file(f"prm-scores/{name}-prm-7b.jsonl")) for name in ("qwen", "skywork"))
    rows = [qwen | {"skywork": skywork["step_scores"]} for qwen, skywork in zip(*files, strict=True)]
    assert pprmctl.eval_processbench(pprmctl.combine(rows, signal=["step_scores", "skywork"]))["mean_f1"] > 0.71


class Trusting(pprmctl.Rater):
    """Misses all arithmetic, and doubts a step that guesses."""

    threshold = 0.75

    def rate(self, solutions):
        return [Rating([0.7 if "guess" in step else 0.9 for step in each["steps"]]) for each in solutions]


SOLUTIONS = [
    {"problem": "p", "steps": ["Add.", "1 + 2 = 3"], "label": -1, "correct": True},
    {"problem": "p", "steps": ["Add.", "1 + 2 = 4"], "label": 1, "correct": False},
    {"problem": "p", "steps": ["I guess.", "1 + 3 = 4"], "label": 0, "correct": False},
]


def test_raters_combine_in_one_line_as_their_signals_do_in_a_pipe():
    piped = list(pprmctl.combine(pprmctl.verify(pprmctl.score(SOLUTIONS, model=Trusting()))))
    with pprmctl.Combined(Trusting(), pprmctl.Checker()) as rater:
        assert list(pprmctl.score(SOLUTIONS, model=rater)) == piped
        assert pprmctl.eval_processbench(SOLUTIONS, model=rater)["mean_f1"] == 1
        renamed = next(pprmctl.score(SOLUTIONS, model=rater, field="mine"))
    assert [record["step_combined"] for record in piped] == [[0.9, 0.9], [0.9, 0], [0.7, 0.9]]
    assert renamed["mine_parts"] == ["mine_1", "mine_2_checks"] and "step_scores" not in renamed
    direct = pprmctl.score(SOLUTIONS, model=Trusting(), combine_with="verify")
    for one, other in zip(direct, piped, strict=True):
        assert all(one[name] == other[name] for name in other if name.startswith("step_combined"))
        assert one["sources"]["step_combined"] == other["sources"]["step_combined"]


def test_a_combination_is_not_taken_by_default_once_a_part_is_replaced():
    first = list(pprmctl.score(SOLUTIONS, model=Trusting(), combine_with="verify"))
    assert pprmctl.eval_bon(pprmctl.verify(first))["signal"] == "step_combined"
    with pytest.raises(pprmctl.UsageError, match="has been replaced since"):
        pprmctl.eval_bon(pprmctl.score(first, model="verify"))


def test_a_combination_goes_to_the_field_that_is_named():
    rater = pprmctl.Combined(Trusting(), pprmctl.Checker())
    [record] = pprmctl.score(SOLUTIONS[1:2], model=rater, field="step_scores")
    assert record["step_scores"] == [0.9, 0] and "step_combined" not in record


def test_evaluations_put_the_combination_beside_its_parts():
    rated = list(pprmctl.verify(pprmctl.score(SOLUTIONS, model=Trusting())))
    results = [run("eval", "processbench", *BOTH, "--combine", feed=rated).result]
    for checks in ("verify", pprmctl.Checker()):
        results.append(pprmctl.eval_processbench(SOLUTIONS, model=[Trusting(), checks], combine=True))
    for result in results:
        assert [each["mean_f1"] for each in result["runs"]] == pytest.approx([2 / 3, 2 / 3, 1])
        assert (result["runs"][2]["threshold"], result["comparisons"][1]["name"]) == (0.75, "combined")
        assert result["comparisons"][1]["difference"] == pytest.approx(1 / 3)
    ranked = run("eval", "bon", *BOTH, "--combine", feed=rated).result
    assert [each["results"][-1]["best"] for each in ranked["runs"]] == [0.5, 0.5, 1]


def test_search_and_repair_go_by_the_combination():
    keywords = {"model": Scripted(r"1 + 2 = 4, so \boxed{4}"), "reward_model": Trusting(), "combine_with": "verify"}
    [found] = pprmctl.search([{"problem": "Add 1 and 2."}], **keywords)
    assert (found["step_scores"], found["step_combined"], found["step_combined_threshold"]) == ([0.9], [0], 0.75)
    assert [each["repairs"] for each in pprmctl.repair(SOLUTIONS, attempts=1, **keywords)] == [0, 1, 1]


def test_two_reward_models_and_the_checks_score_in_one_command(tmp_path):
    flags = ("-m", "prm", *CPU, "--combine-with", "./prm", "--combine-with", "verify", "--max-length", 24, "--limit", 2)
    for record in run("score", *flags, "sums.jsonl", cwd=furnish(tmp_path)).records:
        assert record["step_combined_parts"] == ["step_scores", "step_scores_2", "step_checks"]
        rows = zip(record["step_scores"], record["step_scores_2"], record["step_checks"], strict=True)
        assert record["step_combined"] == [min(set(row) - {None}) for row in rows]
        assert None not in record["step_scores_2"]


def test_the_checks_lift_a_published_model():
    texts = {row["id"]: row for row in json.loads(data_file("processbench/gsm8k.json").read_text())}
    rows = [
        texts[row["id"]] | row for row in read_jsonl(data_file("prm-scores/qwen-prm-7b.jsonl")) if row["id"] in texts
    ]
    result = pprmctl.eval_processbench(pprmctl.verify(rows), signal=["step_scores", "step_checks"], combine=True)
    alone, _, together = (each["mean_f1"] for each in result["runs"])
    assert together >= alone == pytest.approx(0.8365, abs=1e-4)


OTHER_MODEL = {"steps": ["a"], "step_scores": [1], "step_checks": [1], "sources": {"step_scores": "score other"}}


@pytest.mark.parametrize(
    ("line", "feed", "status", "message"),
    [
        ("combine", [{"step_scores": [1]}], 1, "has only `step_scores`"),
        ("combine --signal a --signal b", [{"a": [1]}], 1, "<stdin>:1: field `b` is missing"),
        ("combine --signal a --signal step_rewards", [{"a": [1], "step_rewards": [3]}], 1, "unbounded"),
        ("combine --signal a --signal b --threshold 0.5", [], 2, "for each --signal"),
        ("combine --signal a --signal step_combined", [], 2, "name the result with --as"),
        ("combine --fit --folds 2", [], 2, "exclude each other"),
        ("combine --fit", [], 1, "no labelled solution"),
        ("combine --fit", [{"step_scores": [1]}], 1, "`label` is missing"),
        ("combine --fit", [{"step_scores": [1], "label": -1}], 1, "no rated wrong step"),
        ("combine --fit", [{"step_scores": [1], "label": 0}], 1, "several problems"),
        ("combine --folds 2 --lowest", [], 2, "--lowest has no effect"),
        (f"combine --weights {STORED} --signal a", [], 2, "the weights combine step_scores, step_checks"),
        (f"combine --weights {STORED}", [OTHER_MODEL], 1, "its weight is for"),
        (f"combine --weights {STORED}", [{"step_scores": [1], "step_checks": [1]}], 1, "`steps` is missing"),
        (f"combine --weights {STORED.with_name('calibration-1.json')}", [], 1, "is no pprmctl combination weights"),
        (f"score -m verify --weights {STORED}", [], 2, "--combine-with"),
        ("eval processbench -m verify --combine", SOLUTIONS, 2, "needs several runs"),
        ("eval bon --combine", [], 2, "needs several signals"),
    ],
)
def test_mistakes_are_named(line, feed, status, message):
    assert message in run(*line.split(), feed=feed, status=status).stderr
