"""Gold answers that a spreadsheet or pandas has changed, and numbers that are none."""

import math

import numpy as np
import pandas as pd
import pytest

import pprmctl
from tests.support import hub
from tests.support.helpers import run, write_jsonl

SUM = "What is 1/4 + 1/4?"


def _gold(tmp_path, answer, problem=SUM, separator=",", column="answer", **settings):
    pd.DataFrame([{"problem": problem, column: answer}]).to_csv(tmp_path / "in.csv", sep=separator, index=False)
    return next(pprmctl.data(tmp_path / "in.csv", **settings))["answer"]


DATES = ["1/2/2026", "01/02/26", "02.01.2026", "2026-01-02", "2026-01-02 00:00:00", "1932-01-01T00:00:00.000"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        *((date, "made a date") for date in (*DATES, "Jan-32", "2-Jan", "02. Jan", "1/1/1932", "1月2日")),
        ("3:04:00 AM", "made a time"),
        ("1.23457E+11", "rounded"),
        ("#NAME?", "spreadsheet's error"),
    ],
)
def test_a_damaged_answer_is_refused_by_its_cause_in_any_format(tmp_path, answer, cause):
    with pytest.raises(pprmctl.PprmctlError, match=f"in.csv:2: the answer .*{cause}"):
        _gold(tmp_path, answer)
    with pytest.raises(pprmctl.PprmctlError, match=cause):
        next(pprmctl.data([{"problem": SUM, "answer": answer}]))


@pytest.mark.parametrize(
    ("answer", "problem", "separator"),
    [
        *((date, "What is the date of the second day of 2026?", ",") for date in DATES),
        *((answer, SUM, ",") for answer in ("7/20/1969", "May 12", "2,5", "6.02E+23", "3E+08", "3:4", "0.3333333333")),
        *((answer, SUM, "\t") for answer in ("1,000", "2, 5", "1,2,3", "(2,5)", "2.5", "0.0009765625")),
        ("2,5", "Find all x with (x-2)(x-5) = 0.", "\t"),
        ("1.23457E+11", "Give it in scientific notation.", ","),
        ("05:00:00", "What time will the clock show?", ","),
    ],
)
def test_an_honest_answer_is_read_as_it_stands(tmp_path, answer, problem, separator):
    assert _gold(tmp_path, answer, problem, separator) == answer


def test_a_decimal_comma_is_found_in_any_column_and_in_a_joined_table(tmp_path):
    for settings in ({}, {"column": "gold", "map": "answer=gold"}):
        with pytest.raises(pprmctl.PprmctlError, match="2,5 may have a decimal comma"):
            _gold(tmp_path, "2,5", separator="\t", **settings)
    (tmp_path / "gold.tsv").write_text("id\tanswer\na\t2,5\nb\t1/2/2026\n")
    with pytest.raises(pprmctl.PprmctlError, match="decimal comma"):
        next(pprmctl.data([{"id": "a", "problem": SUM}], join=tmp_path / "gold.tsv"))
    assert next(pprmctl.data([{"id": "b", "problem": "On what date?"}], join=tmp_path / "gold.tsv"))["answer"]


@pytest.mark.parametrize("cell", ['="1/2"', "'1/2"])
def test_a_cell_that_was_kept_as_text_gives_that_text(tmp_path, cell):
    assert _gold(tmp_path, cell) == "1/2"


def test_single_precision_reads_as_the_number_that_was_typed(tmp_path):
    typed = ["2.7", "-0.1", "1234.56", "0.000123", "12.5"]
    table = pd.DataFrame({"problem": typed, "answer": np.array(typed, np.float32)})
    table.to_parquet(tmp_path / "parquet")
    table.to_json(tmp_path / "json", orient="records", lines=True)
    table.astype({"answer": float}).to_csv(tmp_path / "csv", index=False)
    for source in (tmp_path / "parquet", tmp_path / "json", tmp_path / "csv", table.to_dict("records")):
        assert [each["answer"] for each in pprmctl.data(source)] == typed
    exact = [2.0**-15, 1234567.875, 2.0**32, 1 / 3, 6.02e23, 123456789.123456]
    assert [float(each["answer"]) for each in pprmctl.data({"problem": "p", "answer": x} for x in exact)] == exact
    assert next(pprmctl.data([{"problem": "p", "answer": 0.1 + 0.2}]))["answer"] == "0.3"
    with pytest.raises(pprmctl.PprmctlError, match="lost its last digits"):
        next(pprmctl.data([{"problem": "p", "answer": float(3**40)}]))


def test_a_model_s_answer_beside_a_gold_column_is_not_taken_for_gold():
    row = {"problem": "p", "response": "It is 5.", "answer": "5", "ground_truth": 4}
    with pytest.raises(pprmctl.PprmctlError, match="map='answer=ground_truth'"):
        next(pprmctl.data([row]))
    assert next(pprmctl.data([row], map="answer=ground_truth"))["answer"] == "4"
    assert next(pprmctl.data([{**row, "answer": "$4.0$"}]))["answer"] == "$4.0$"


SAVERS = {
    "objects": lambda path, rows: rows,
    "json": write_jsonl,
    "csv": lambda path, rows: pd.DataFrame(rows).to_csv(path, index=False) or path,
    "parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path) or path,
}
SOLUTION = {"problem": "p", "steps": ["a", "b"]}


@pytest.mark.parametrize("saved", SAVERS)
@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("field", ["step_scores", "step_rewards", "step_labels", "step_mine"])
def test_nan_or_infinity_among_a_signal_s_values_makes_a_bad_record(tmp_path, saved, number, field):
    rows = [{**SOLUTION, field: [1.0, number]}]
    if saved == "parquet":  # pandas would save NaN as null
        (tmp_path / "in").write_bytes(hub.parquet(rows))
    with pytest.raises(
        pprmctl.PprmctlError, match=f"1: field `{field}`.*NaN and infinity" if saved != "csv" else "NaN"
    ):
        next(pprmctl.data(tmp_path / "in" if saved == "parquet" else SAVERS[saved](tmp_path / "in", rows)))


@pytest.mark.parametrize("saved", SAVERS)
def test_a_missing_cell_of_pandas_is_null(tmp_path, saved):
    rows = pd.DataFrame([{**SOLUTION, "step_scores": [1, 0.5], "label": 1, "answer": 2}, SOLUTION]).to_dict("records")
    _, bare = pprmctl.data(SAVERS[saved](tmp_path / "in", rows))
    assert [bare[name] for name in ("step_scores", "label", "answer")] == [None] * 3


def test_nan_in_a_field_of_the_user_s_own_passes_through_and_never_becomes_no_opinion():
    [record] = run("data", feed=[{**SOLUTION, "correct": True, "mine": [0.5, math.nan], "ratio": math.inf}]).records
    assert (record["mine"], record["ratio"]) == ([0.5, "NaN"], None)
    assert "`mine` is no signal" in run("eval", "bon", "--signal", "mine", feed=[record], status=1).stderr
