"""The stored records hold a sample of every field that the code or the manual names."""

import re
from pathlib import Path

from pprmctl.records.fields import KNOWN
from pprmctl.records.observations import path_of
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import Signal
from tests.support.helpers import read_jsonl, run
from tests.support.report_data import entries, report

STORED = Path(__file__).parents[1] / "stored"


def test_the_stored_records_have_every_documented_field():
    manual = (STORED.parents[1] / "docs" / "records.md").read_text(encoding="utf-8").partition("## Signals")[0]
    documented = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (`[^|]*)", manual)))) - {"reject_reason"}
    stored = {name for path in STORED.glob("records-*.jsonl") for record in read_jsonl(path) for name in record}
    assert {*KNOWN, *documented} - stored == set()
    assert [name for name in stored if f"`{name}`" not in manual] == []


def test_stored_recoveries_and_thinking_keep_their_meaning():
    path = STORED / "records-recoveries.jsonl"
    assert run("data", path).records == read_jsonl(path)
    thought, criticised = run("grade", path).records
    assert (thought["correct"], Signal("step_verdicts").uncorrected_values(thought)) == (True, [None, 1])
    assert provenance_of(criticised, "step_scores").family == "thinkprm"


def test_stored_labels_keep_their_meaning():
    path = STORED / "records-labelled.jsonl"
    assert run("data", path).records == read_jsonl(path)
    for record in read_jsonl(path):
        signals = [Signal.of(record, field) for field in ("step_values", "step_soundness")]
        errors = [signal.first_bad(signal.values(record)) for signal in signals]
        assert errors == [record["step_values_label"], record["first_error"]] == [record["label"]] * 2


def test_stored_marks_of_fitting_keep_their_solutions_out_of_evaluations():
    path = STORED / "records-fitted.jsonl"
    assert run("data", path).records == read_jsonl(path)
    result = run("eval", "accuracy", path).result
    assert (result["accuracy"], result["fitted_on"]) == (0, 1)
    assert run("eval", "graph", path).result["fitted_on"] == 1


def test_stored_runs_keep_each_observation_before_the_next_step():
    path = STORED / "records-agents.jsonl"
    solution, pair = run("data", path).records
    assert [solution, pair] == read_jsonl(path)
    assert [turn.before for turn in path_of(solution)] == [None, '{"price": 12}']
    assert path_of(pair, "chosen") != path_of(pair, "rejected")


def test_stored_predictions_and_reasons_for_dropping_make_one_solution_on_a_page(tmp_path):
    [entry] = entries(report(tmp_path, STORED / "records-predicted.jsonl"))
    assert (entry["mistakes"], entry["risk_threshold"]) == ([1], 0.5)
    assert entry["drop_reasons"][2] == "it needs step 1, which was dropped"
