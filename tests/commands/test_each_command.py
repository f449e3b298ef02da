"""Uses of each command on the stored inputs, whose right results follow from those inputs.

In sums.jsonl and stories.jsonl, `label` is the step whose arithmetic slips, and the answer is right if none does.
"""

import gzip
import json
import math

import pyarrow.parquet
import pytest

from tests.support.command_lines import CRITIC, GUIDE, POLICY, PRM, SAMPLED, TRAINED, UNBOXED
from tests.support.helpers import read_jsonl, run
from tests.support.stored_inputs import RELEASED, furnish, read_json, run_line, summary_counts

SUMS, RATED, STORIES = (read_jsonl(RELEASED / "inputs" / f"{name}.jsonl") for name in ("sums", "rated", "stories"))


@pytest.fixture
def pprmctl(tmp_path):
    furnish(tmp_path)
    return lambda line: run_line(line, tmp_path)


def column(records, field):
    return [record[field] for record in records]


def first_below(values, threshold):
    return next((step for step, value in enumerate(values) if value is not None and value < threshold), -1)


def test_data_maps_fields_and_deals_shards(pprmctl):
    [record] = pprmctl("data renamed.jsonl --map problem=text --map answer=result").records
    assert (record["problem"], str(record["answer"]), record["note"]) == ("1+1", "2", "naïve")
    shards = [column(pprmctl(f"data --shard {number}/2 < problems.jsonl").records, "id") for number in (0, 1)]
    assert all(shards) and sorted(shards[0] + shards[1]) == [f"p{number}" for number in range(6)]


def test_grade_compares_answers_in_any_form(pprmctl, tmp_path):
    assert pprmctl("grade -q answers.jsonl -o out.jsonl.gz").stderr == ""
    graded = map(json.loads, gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines())
    assert column(graded, "grade") == ["match", "mismatch", "match", "match", "match", "no_answer", "no_gold"]


def test_a_sample_holds_the_output_of_its_code(pprmctl):
    outcome = pprmctl(f"sample -m coder --tokenizer base SERVER --tools python {UNBOXED} --limit 2 problems.jsonl")
    assert all(f"```output\n{record['answer']}\n```" in record["steps"][1] for record in outcome.records)
    assert summary_counts(outcome.stderr)["code blocks run"] == len(outcome.records) == 2


def test_search_ends_with_an_answer_or_at_its_depth(pprmctl):
    line = f"search {POLICY} {GUIDE} --limit 3 problems.jsonl"
    whole = pprmctl(f"{line} --beams 2 --candidates 4 --aggregate last").records
    assert [(len(record["step_scores"]), record["finish"]) for record in whole] == [(4, "stop")] * 3
    shallow = pprmctl(f"{line} --max-depth 1").records
    assert [(len(record["steps"]), record["finish"]) for record in shallow] == [(1, "length")] * 3


@pytest.mark.parametrize("name", ["sums.jsonl", "kept.jsonl"])
def test_repair_writes_on_from_the_first_error(pprmctl, name):
    for before, after in zip(SUMS[:4], pprmctl(f"repair {POLICY} --limit 4 {name}").records, strict=True):
        if (error := before["label"]) < 0:
            assert (after["steps"], after["repairs"]) == (before["steps"], 0)
        else:
            assert after["original"]["steps"] == before["steps"] and after["correct"]
            assert after["steps"][:error] == before["steps"][:error]


@pytest.mark.parametrize("locate", ["adaptive", "bisect", "every"])
def test_rollouts_never_recover_from_a_slip(pprmctl, locate):
    """The scripted model only ever slips upwards."""
    records = pprmctl(f"rollout {POLICY} -k 4 --locate {locate} --limit 6 sums.jsonl").records
    assert column(records, "correct") == [solution["label"] < 0 for solution in SUMS[:6]]
    for record in (record for record in records if not record["correct"]):
        assert not any(record["step_values"][record["label"] :]) and any(record["step_rollouts"])


def test_a_judge_s_label_is_the_vote_of_its_replies(pprmctl):
    line = f"judge {CRITIC} --style index --votes 4 --keep-replies --as second --limit 6 sums.jsonl"
    records = pprmctl(line).records
    assert len(records) == 6
    for record in records:
        votes = [int(reply.rpartition("{")[2][:-1]) for reply in record["second_replies"]]
        assert len(votes) == 4 and votes.count(record["second_label"]) == max(map(votes.count, votes))


def test_score_without_windows_leaves_the_steps_past_the_length_limit_unrated(pprmctl):
    outcome = pprmctl(f"score {PRM} --max-length 24 --no-windows --limit 3 sums.jsonl")
    unrated = [[score is None for score in record["step_scores"]] for record in outcome.records]
    assert unrated == [[False, False, True, True]] * 3
    assert summary_counts(outcome.stderr)["cut short at the length limit"] == 3


@pytest.mark.parametrize(
    "line", ["--peers 1 --grouped sums.jsonl", "stories.jsonl", f"{CRITIC} {UNBOXED} --limit 3 sums.jsonl"]
)
def test_verify_fails_the_step_that_slips(pprmctl, line):
    """Some stories leave out the sum of their third step."""
    records = [each for each in pprmctl(f"verify --as mine {line}").records if "stock" not in each["steps"][2]]
    assert records and [first_below(record["mine_checks"], 0.5) for record in records] == column(records, "label")


def test_pairs_set_sound_solutions_against_unsound_ones(pprmctl):
    labels = {tuple(solution["steps"]): solution["label"] for solution in SUMS}
    pairs = pprmctl("select-pairs --level trajectory sums.jsonl").records
    assert [(labels[tuple(p["chosen"])] < 0, labels[tuple(p["rejected"])] < 0) for p in pairs] == [(True, False)] * 9


def test_a_gap_and_a_second_signal_only_remove_pairs(pprmctl):
    line = "select-pairs --signal step_values rated.jsonl"
    every, agreed = pprmctl(line).records, pprmctl(f"{line} --agree step_scores --min-gap 0.5").records
    assert set() < set(column(agreed, "id")) < set(column(every, "id"))
    assert all(pair["chosen_value"] - pair["rejected_value"] >= 0.5 for pair in agreed)


def test_a_reward_model_trains_on_soft_labels_with_an_adapter(pprmctl, tmp_path):
    outcome = pprmctl(
        f"train-rm {TRAINED} --loss soft --signal step_scores --lora --lora-rank 2 --validation 0.3 rated.jsonl"
    )
    counts, settings = summary_counts(outcome.stderr), read_json(tmp_path / "model/pprmctl.json")["run"]["settings"]
    assert (counts["training problems"], counts["validation problems"], counts["updates"]) == (4, 2, 2)
    assert (settings["--loss"], settings["--lora-rank"]) == ("soft", 2)


def test_a_policy_is_not_trained_on_its_held_out_problems(pprmctl, tmp_path):
    outcome = pprmctl(f"train-policy {TRAINED} {SAMPLED} -n 2 --algo rloo --held-out examples.jsonl problems.jsonl")
    counts = summary_counts(outcome.stderr)
    assert (counts["problems"], counts["left out for being in --held-out"]) == (5, 1)
    assert "held_out_accuracy" in read_jsonl(tmp_path / "model/metrics.jsonl")[-1]


def test_exports_have_their_trainers_columns(pprmctl, tmp_path):
    [plain] = pprmctl("export --to trl-preference --no-chat --limit 1 pairs.jsonl").records
    assert plain == {"prompt": "0+0\n\n", "chosen": "0+0=0", "rejected": "0+0=1"}
    pprmctl("export --to verl --split test --data-source sums sums.jsonl -o out.parquet")
    rows = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    found = [(row["data_source"], row["extra_info"]["split"], row["reward_model"]["ground_truth"]) for row in rows]
    assert found == [("sums", "test", solution["answer"]) for solution in SUMS[::3]]


def test_build_graph_verifies_what_has_no_signal_unless_told_not_to(pprmctl):
    [chained] = pprmctl("build-graph --method chain --no-verify --limit 1 sums.jsonl").records
    assert chained["parents"] == [[], [0], [1], [2]] and "step_checks" not in chained
    assert summary_counts(pprmctl("build-graph --limit 5 sums.jsonl").stderr)["verified"] == 5


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("graphs.jsonl", {"alpha": 0.1, "n": 40, "method": "chain", "truth": "step_labels"}),
        (
            "--method cascade --beta 0.5 --ancestor-mean geometric graphs.jsonl",
            {"method": "cascade", "beta": 0.5, "ancestor_mean": "geometric"},
        ),
        ("--alpha 0.3 --signal step_scores --truth step_values rated.jsonl", {"n": 6, "truth": "step_values"}),
    ],
)
def test_a_calibration_takes_the_conformal_rank_of_its_problems(pprmctl, flags, expected):
    calibration = pprmctl(f"calibrate {flags}").result
    assert {name: calibration[name] for name in expected} == expected
    assert calibration["rank"] == math.floor(calibration["alpha"] * (calibration["n"] + 1))


def test_the_filter_keeps_no_step_without_its_parents_and_masks_numbers(pprmctl):
    records = pprmctl("filter --calibration calibration.json --abstract --method graph graphs.jsonl").records
    assert all(set(record["parents"][step]) <= set(record["kept"]) for record in records for step in record["kept"])
    assert records[3]["filtered"] == ["The boxes hold [A] * [B] = [C] eggs."]


def test_processbench_predicts_the_first_step_under_the_tuned_threshold(pprmctl, tmp_path):
    result = pprmctl("eval processbench --threshold tune --tune-on shop stories.jsonl --predictions each.jsonl").result
    expected = [first_below(story["step_scores"], result["threshold"]) for story in STORIES]
    assert column(read_jsonl(tmp_path / "each.jsonl"), "prediction") == expected and result["tuned_on"] == "shop"
    found = [
        step == story["label"] for story, step in zip(STORIES[::2], expected[::2], strict=True) if story["label"] >= 0
    ]
    assert result["subsets"]["shop"]["error_accuracy"] == pytest.approx(sum(found) / len(found))


@pytest.mark.parametrize(
    "runs", ["--compare stories.jsonl rival.jsonl", "--signal step_scores --signal step_values rated.jsonl"]
)
def test_a_comparison_gives_the_difference_of_its_runs(pprmctl, runs):
    result = pprmctl(f"eval processbench {runs}").result
    (first, second), [comparison] = column(result["runs"], "mean_f1"), result["comparisons"]
    low, high = comparison["difference_interval"]
    assert comparison["difference"] == pytest.approx(second - first) and low <= comparison["difference"] <= high
    assert 0 < comparison["p_value"] <= 1


@pytest.mark.parametrize(
    ("flags", "rater"), [(f"{PRM} --threshold 0.4", "prm"), ("--judge critic SERVER --votes 3", "critic")]
)
def test_processbench_runs_a_model_and_names_it(pprmctl, flags, rater):
    result = pprmctl(f"eval processbench {flags} sums.jsonl").result
    assert (result["model"], result["by_vote"], result["counts"]["evaluated"]) == (rater, rater == "critic", 18)


def test_best_of_n_picks_the_solution_with_the_highest_mean(pprmctl, tmp_path):
    result = pprmctl("eval bon --signal step_scores --aggregate mean rated.jsonl --predictions each.jsonl").result
    best = [max(RATED[start : start + 3], key=lambda each: sum(each["step_scores"])) for start in range(0, 18, 3)]
    assert column(read_jsonl(tmp_path / "each.jsonl"), "best_id") == column(best, "id")
    assert result["results"][-1]["best"] == pytest.approx(column(best, "label").count(-1) / 6)


def test_best_of_n_without_a_signal_gives_the_baselines(pprmctl):
    most = pprmctl("eval bon --grouped --json sums.jsonl").result["results"][-1]
    assert (most["n"], most["pass_at_1"], most["pass_at_n"]) == pytest.approx((3, 0.5, 1))


def test_accuracy_is_the_share_of_right_samples(pprmctl, tmp_path):
    result = pprmctl(f"eval accuracy {POLICY} -n 4 --temperature 1 problems.jsonl --predictions each.jsonl").result
    verdicts = column(read_jsonl(tmp_path / "each.jsonl"), "verdicts")
    assert result["accuracy"] == pytest.approx(sum(map(sum, verdicts)) / 24)
    assert result["pass_at_k"][-1]["accuracy"] == pytest.approx(sum(map(any, verdicts)) / 6)


def test_coverage_has_a_row_for_each_method_and_mean(pprmctl):
    methods = "--method graph --method chain --method cascade"
    means = "--beta 0.5 --ancestor-mean arithmetic --ancestor-mean weighted"
    result = pprmctl(f"eval coverage --alpha 0.2 {methods} {means} --splits 10 --seed 1 graphs.jsonl").result
    rows = {(row["method"], row["ancestor_mean"]) for row in result["results"]}
    assert rows == {(method, mean) for method in ("graph", "chain", "cascade") for mean in ("arithmetic", "weighted")}
    assert (result["splits"], result["seed"], result["n"]) == (10, 1, 20)


def test_graphs_are_cross_validated_beside_the_chain(pprmctl):
    """A chain of five steps has ten ancestor pairs, and each story's graph has nine of them."""
    result = pprmctl("eval graph --folds 2 --seed 1 stories.jsonl").result
    assert (result["chain"]["recall"], result["chain"]["precision"]) == pytest.approx((1, 0.9))
    assert (result["folds"], result["seed"], result["n"]) == (2, 1, 40) and result["precision"] > 0.9


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("processbench stories.jsonl", "First wrong step"),
        ("accuracy stories.jsonl", "Accuracy"),
        ("graph graphs.jsonl", "Ancestor pairs"),
    ],
)
def test_an_evaluation_s_table_has_a_row_for_each_subset(pprmctl, line, title):
    table = pprmctl(f"eval {line} --markdown").stdout
    assert table.startswith(f"**{title}, in percent with 95% intervals**")
    assert "\n| farm " in table and "\n| shop " in table


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ("--graph gold_parents --color always stories.jsonl", "←0,1\x1b[0m"),
        ("--tree --signal step_values rated.jsonl", "└── "),
        ("--format dot graphs.jsonl", "digraph {"),
        ("--format mermaid graphs.jsonl", "flowchart TD"),
        ("kept.jsonl", "kept 2 of 4 steps; gold 23; labelled wrong at step 2"),
    ],
)
def test_show_draws_what_it_is_asked_for(pprmctl, flags, part):
    assert part in pprmctl(f"show --limit 6 {flags}").stdout


def test_the_doctor_gives_each_check_a_name_a_status_a_finding_and_a_cure():
    checks = run("doctor").result["checks"]
    assert {"pprmctl", "torch", "transformers", "sandbox"} <= {check["name"] for check in checks}
    assert all(check.keys() >= {"name", "status", "found", "cure"} for check in checks)
    assert {check["status"] for check in checks} <= {"ok", "missing", "clash"}
