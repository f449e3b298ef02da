"""Records, models, weights and results that earlier releases wrote, which every later release must open."""

import pytest

import pprmctl
from tests.support import samples
from tests.support.helpers import read_jsonl, run
from tests.support.stored_inputs import SAMPLES, STORED, differences, furnish, read_json, run_line, summary_counts
from tests.support.unfinished_runs import KILLED, KILLED_PLAYING, KILLED_TRAINING, KILLED_WAITING

_KINDS = ("1", "combined", "fitted", "labelled", "picked", "read", "recoveries", "resumed", "tasks", "thinking")
_KINDS += ("thresholds", "agents", "predicted")
RECORDS = [f"records-{kind}.jsonl" for kind in _KINDS]
CALIBRATIONS = [
    "calibration-1.json",
    "calibration-2.json",
    "calibration-3.json",
    *(f"2c50dd3/finished/calibration-{kind}.json" for kind in ("refined", "strict", "unrefined")),
]
GRAPH_WEIGHTS = [
    "graph-weights-1.json",
    "graph-weights-2.json",
    "graph-weights-2-problems.json",
    "2c50dd3/finished/graph-weights.json",
    "2c50dd3/finished/graph-weights-edition-1.json",
]
COMBINATION_WEIGHTS = ["combination-weights-1.json", "2c50dd3/finished/combination.json"]
RESULTS = [f"2c50dd3/finished/{name}" for name, line in samples.FINISHED.items() if line.startswith("eval ")]
# Each lies beside the records that it scored.
REWARD_MODELS = ["models-1/prm", "models-2/prm", "probe-1/probe", "probe-2/probe"]
TRAINED = ["2c50dd3/finished/policy", "2c50dd3/finished/reward-model"]


def test_every_sample_has_a_test():
    """A new sample joins one of these lists, or the list of folders whose own tests read all of them."""
    files = [*RECORDS, *CALIBRATIONS, *GRAPH_WEIGHTS, *COMBINATION_WEIGHTS, *RESULTS, *REWARD_MODELS, *TRAINED]
    files += [f"2c50dd3/applied/{name}.jsonl" for name in samples.APPLIED]
    runs = KILLED | KILLED_WAITING | KILLED_TRAINING
    runs |= KILLED_PLAYING
    folders = ["unfinished-1", "models-1", "models-2", "probe-1", "probe-2", "finished-1", "2c50dd3/features"]
    inputs = ["released-1/inputs", "2c50dd3/inputs", "2c50dd3/finished/graphs-edition-2.jsonl"]
    tested = {STORED / name for name in (*files, *runs, *folders, *inputs)}
    assert [path for path in STORED.rglob("*") if path.is_file() and tested.isdisjoint([path, *path.parents])] == []


def test_records_of_every_kind_come_back_byte_for_byte():
    assert run("data", STORED / RECORDS[0]).stdout == (STORED / RECORDS[0]).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", RECORDS)
def test_records_keep_every_field(name):
    for stored, found in zip(read_jsonl(STORED / name), pprmctl.read_records(STORED / name), strict=True):
        assert {field: found[field] for field in stored} == stored


def test_signals_and_pairs_keep_their_meaning():
    _, solution, _, pair = read_jsonl(STORED / "records-1.jsonl")
    (made,) = pprmctl.select_pairs([solution], signal="step_labels")
    assert (made["chosen"], made["rejected"]) == (pair["chosen"], pair["rejected"])
    (row,) = pprmctl.export([solution], to="trl-stepwise", signal="step_values")
    assert row["labels"] == [True, False, False]


def test_records_of_the_other_tasks_keep_their_meaning():
    path = STORED / "records-tasks.jsonl"
    assert run("data", path).records == read_jsonl(path)
    assert run("stats", path).result["signals"]["step_proved"]["sources"] == {"grade lean": 1}


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_keeps_every_field(name):
    stored, calibration = read_json(STORED / name), pprmctl.read_calibration(STORED / name)
    assert differences(stored, calibration.model_dump(mode="json")) == []


@pytest.mark.parametrize("name", GRAPH_WEIGHTS)
def test_graph_weights_keep_every_field(name):
    stored, weights = read_json(STORED / name), pprmctl.read_weights(STORED / name)
    assert {field: getattr(weights, field) for field in stored} == stored


@pytest.mark.parametrize("name", COMBINATION_WEIGHTS)
def test_combination_weights_give_their_signals_and_threshold_to_the_records(name):
    stored = read_json(STORED / name)
    fields = [signal["field"] for signal in stored["signals"]]
    [record] = pprmctl.combine([{"steps": ["1+2=3"], **{field: [1] for field in fields}}], weights=STORED / name)
    assert (record["step_combined_parts"], record["step_combined_threshold"]) == (fields, stored["threshold"])


@pytest.mark.parametrize("name", samples.APPLIED)
def test_a_finished_file_gives_the_records_that_it_gave(tmp_path, name):
    found = run_line(samples.APPLIED[name], furnish(tmp_path)).records
    assert differences(read_jsonl(SAMPLES / "applied" / f"{name}.jsonl"), found) == []


@pytest.mark.parametrize("name", REWARD_MODELS)
def test_a_reward_model_gives_its_stored_scores(name):
    for expected in read_jsonl((STORED / name).with_name("scored.jsonl")):
        solution = {field: expected[field] for field in ("problem", "steps")}
        [found] = pprmctl.score([solution], model=STORED / name, device="cpu")
        for field in ("step_scores", "step_rewards"):
            assert found[field] == pytest.approx(expected[field], abs=1e-5 if name == "models-1/prm" else 1e-4)
        for field in ("step_scores_threshold", "step_scores_fitted"):
            assert found.get(field) == expected.get(field)


def test_a_policy_samples_and_is_known_as_ours(tmp_path):
    sampled = run_line("sample -m policy --device cpu --max-tokens 4 problems.jsonl", furnish(tmp_path))
    assert summary_counts(sampled.stderr)["sampled"] == 6
    refused = run_line("train-policy -m base --device cpu --algo dpo pairs.jsonl -o policy", tmp_path, status=1)
    assert "policy already holds a model" in refused.stderr


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_read_whole_and_averaged_over_seeds(name):
    assert pprmctl.eval_seeds(STORED / name) == read_json(STORED / name)
    figures = pprmctl.eval_seeds([read_json(STORED / name)] * 2)["rows"][0]["figures"]
    assert figures and all(0 <= figure["mean"] <= 1 for figure in figures.values())


def test_results_and_trainers_folders_go_into_a_report(tmp_path):
    run("report", *RESULTS, *TRAINED, "-o", tmp_path / "report.html", cwd=STORED)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [name for name in (*RESULTS, *TRAINED) if name not in page] == []
