"""`calibrate`, `filter` and `eval coverage`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pprmctl
from pprmctl.errors import PprmctlError, RecordError
from pprmctl.filtering.conformal.calibration import fit_calibration, read_calibration
from pprmctl.filtering.conformal.calibration_set import CalibrationSet
from pprmctl.filtering.settings import RiskSettings
from pprmctl.records.fields import without_fields
from pprmctl.records.signals import Signal
from pprmctl.reports.evaluation_tables import coverage_reports
from pprmctl.reports.tables import as_markdown
from tests.support.calibration_records import NINE
from tests.support.helpers import as_lines, data_file, read_jsonl, run, write_jsonl

STORED = Path(__file__).parents[1] / "stored" / "calibration-1.json"
NEW = {"id": "new", "steps": ["2 + 3 = 5", "4 x 4 = 15", "5 + 15 = 20", "5 + 1 = 6"], "step_scores": [0.9, 0.6, 1, 0.8]}
FORK = [[], [], [0, 1], [0]]
GRAPH = ("--alpha", 0.3, "--method", "graph")


def calibrated(folder, records, *flags):
    run("calibrate", "-o", folder / "calibration.json", *flags, feed=records)
    return folder / "calibration.json"


def in_process(records, alpha=0.3, truth=None, method="graph"):
    return fit_calibration(CalibrationSet(records, Signal("step_scores"), truth), alpha, RiskSettings(method))


def test_a_worked_calibration_filters_a_chain(tmp_path):
    path = calibrated(tmp_path, NINE, "--alpha", 0.3)
    stored = json.loads(path.read_text())
    assert stored["threshold"] == pytest.approx(0.3)
    assert [stored[key] for key in ("n", "rank", "signal", "graph", "beta")] == [9, 3, "step_scores", "chain", 0]
    outcome = run("filter", "--calibration", path, feed=[NEW, {"id": "bare", "step_scores": [0.8, None, 1]}])
    assert [without_fields(record, "drop_reasons", "filter_rule") for record in outcome.records] == [
        {**NEW, "kept": [0], "filtered": ["2 + 3 = 5"]},
        {"id": "bare", "step_scores": [0.8, None, 1], "kept": [0]},
    ]
    assert "2 steps kept, 5 steps dropped" in outcome.stderr
    assert run("filter", "--calibration", path).stdout == ""


def test_a_graph_keeps_what_does_not_need_the_bad_step_and_masks_numbers_on_request(tmp_path):
    path = calibrated(tmp_path, [{**record, "parents": [[], []]} for record in NINE], *GRAPH)
    [record] = run("filter", "--calibration", path, "--abstract", feed=[{**NEW, "parents": FORK}]).records
    assert (record["kept"], record["steps"]) == ([0, 3], NEW["steps"])
    assert record["filtered"] == ["[A] + [B] = [C]", "[C] + [D] = [E]"]


def test_the_cascade_calibrates_on_steps_alone_and_then_drops_orphans(tmp_path):
    doubtful_start = [{**record, "step_scores": [0.5, record["step_scores"][1]]} for record in NINE]
    assert in_process(doubtful_start).threshold == 0.5
    path = calibrated(tmp_path, doubtful_start, "--alpha", 0.3, "--method", "cascade")
    assert read_calibration(path).threshold == pytest.approx(0.3)
    assert read_calibration(path).kept(NEW) == [0]
    assert "is for --method cascade" in run("filter", "--calibration", path, "--method", "graph", status=2).stderr


def test_an_infinite_threshold_is_stored_as_such_and_still_drops_zeros(tmp_path):
    path = calibrated(tmp_path, [{**record, "label": -1} for record in NINE])
    assert json.loads(path.read_text())["threshold"] == "infinity"
    assert read_calibration(path).kept({"step_scores": [0.01, 1, 0, 1]}) == [0, 1]


def test_a_signal_that_is_sure_of_wrong_steps_gets_a_warning():
    outcome = run("calibrate", feed=[{**record, "step_scores": [1, 1]} for record in NINE])
    assert outcome.result["threshold"] == 0 and "picked by id" in outcome.stderr


def test_too_few_problems_say_how_many_and_leave_the_old_file(tmp_path):
    (path := tmp_path / "calibration.json").write_text("old")
    repeats = [{**record, "id": f"{record['id']}-{copy}"} for record in NINE for copy in range(5)]
    failed = run("calibrate", "--alpha", 0.05, "-o", path, feed=repeats, status=1)
    assert "at least 19 different problems, and there are 9" in failed.stderr
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    assert "38 in all" in run("eval", "coverage", feed=repeats, status=1).stderr
    assert "no labelled" in run("calibrate", status=1).stderr


def test_one_independent_solution_a_problem_counts_in_any_order():
    others = [{**record, "id": f"other {record['id']}", "step_scores": [1, 0.55]} for record in NINE]
    records = [*NINE, *others, {"problem": "searched", "steps": ["a"], "branch": 1}]
    forward, backward = (run("calibrate", "--alpha", 0.5, feed=each) for each in (records, records[::-1]))
    assert forward.result == backward.result and forward.result["n"] == 9
    assert "1 left out as not independent" in forward.stderr and "of wrong ones alone, fewer" in forward.stderr


@pytest.mark.parametrize(
    ("truth", "flags"),
    [
        ({"step_labels": [1, None]}, []),
        ({"step_verdicts": [0.5, 0.4]}, ["--truth", "step_verdicts"]),
        ({"judged_label": 1}, ["--truth", "judged_label"]),
    ],
)
def test_other_truths_and_steps_not_known_to_be_sound(truth, flags):
    result = run(
        "calibrate", "--alpha", 0.3, *flags, feed=[{**record, "label": None, **truth} for record in NINE]
    ).result
    assert (result["threshold"], result["truth"]) == (pytest.approx(0.3), next(iter(truth)))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"label": None}, "field `label` is missing"),
        ({"parents": [[1], []]}, "earlier steps only"),
        ({"parents": [[], []]}, "made in different ways"),
        ({"sources": {"step_scores": "score b"}}, "several sources (score a; score b)"),
    ],
)
def test_calibration_refuses(change, complaint):
    records = [{**record, "sources": {"step_scores": "score a"}} for record in NINE]
    with pytest.raises(PprmctlError) as error:
        in_process([*records, {**records[0], **change}])
    assert complaint in str(error.value)


def test_scores_that_stop_at_the_true_error_serve_over_a_chain_only():
    cut = [{**record, "steps": ["a", "b", "c"], "parents": [[], [0], []]} for record in NINE]
    assert "valid over a chain only" in run("eval", "coverage", *GRAPH, feed=cut, status=1).stderr
    assert in_process(cut, method="chain").kept({**NEW, "parents": FORK}) == [0]
    # A judge stops where it finds fault, rightly or not, and does the same in use.
    verdicts = [[1, 0], [1, 0], [0], [1, 1, 1]] * 3
    assert (
        in_process([{**record, "step_scores": own} for record, own in zip(cut, verdicts, strict=False)]).graph
        == "given"
    )


def test_solutions_that_were_cut_at_their_error_serve_over_a_chain_only():
    cut = [{**NINE[index % 9], "id": index, "parents": [[], []]} for index in range(20)]
    assert "all 20 wrong solutions end at their error" in run("calibrate", *GRAPH, feed=cut, status=1).stderr
    assert pprmctl.calibrate(cut)["method"] == "chain"


@pytest.mark.parametrize(
    ("labels", "method"),
    [({"label": 0}, "chain"), ({"step_labels": [0, None]}, "chain"), ({"step_labels": [0, 1]}, "graph")],
)
def test_the_graph_is_the_default_only_if_a_step_after_an_error_can_be_sound(labels, method):
    records = [record | {"label": None, "parents": [[], []]} | labels for record in NINE]
    assert pprmctl.calibrate(records, alpha=0.3)["method"] == method
    assert pprmctl.eval_coverage(records, alpha=0.3)["results"][0]["method"] == method


LABEL = {"step_soundness": [1, 0], "first_error": 1}


@pytest.mark.parametrize(
    ("signal", "truth", "fields", "sources", "shared"),
    [
        ("step_labels", None, {"step_labels": [1, 0]}, {}, "step_labels"),
        ("step_scores", "step_scores", {}, {}, "field step_scores"),
        ("step_verdicts", "judged_label", {"step_verdicts": [1, 0], "judged_label": 1}, {}, "field step_verdicts"),
        ("step_scores", "first_error", LABEL, {"step_soundness": "label v1: grade + score a"}, "score a"),
        ("step_values", "first_error", LABEL | {"step_values": [1, 0]}, {"step_soundness": "label v1: grade"}, "gold"),
        ("step_proved", "step_values", {"step_proved": [1, 0], "step_values": [1, 0]}, {}, "the gold answer"),
        (
            "step_combined",
            "step_verdicts",
            {"step_combined": [1, 0.2], "step_verdicts": [1, 0]},
            {"step_combined": "combine min: score a + judge b", "step_verdicts": "judge b"},
            "judge b",
        ),
    ],
)
def test_a_signal_is_not_calibrated_against_its_own_evidence(signal, truth, fields, sources, shared):
    known = {} if truth == "step_scores" else {"step_scores": "score a"}
    records = [record | fields | {"sources": known | sources} for record in NINE]
    for measure in (pprmctl.calibrate, pprmctl.eval_coverage):
        with pytest.raises(PprmctlError, match=f"{shared}|people's labels"):
            measure(records, alpha=0.3, signal=signal, truth=truth)


def test_hindsight_on_one_side_alone_is_no_leak():
    records = [record | {"step_values": [1, 0]} for record in NINE]
    assert pprmctl.calibrate(records, signal="step_values")["n"] == 9
    assert pprmctl.calibrate(records, signal="step_scores", truth="step_values")["n"] == 9


@pytest.mark.parametrize("field", ["step_scores", "step_verdicts"])
def test_steps_that_a_model_never_read_are_not_kept_on_the_word_of_the_checks(field):
    def solutions(values):
        base = {"steps": ["a", "b", "c"], "step_checks": [1, 1, None], "parents": [[], [], []], field: values}
        return [base | {"problem": f"p{index}", "step_labels": [1, 1, 1]} for index in range(9)]

    both = [field, "step_checks"]
    for signal, add in (
        (field, list),
        ("step_combined", lambda records: pprmctl.combine(records, signal=both)),
        ("step_soundness", lambda records: pprmctl.label(records, signal=both)),
    ):
        stored = pprmctl.calibrate(add(solutions([0.9] * 3)), signal=signal, method="graph")
        read = [] if signal == "step_soundness" else [0]  # `label` says nothing of a solution that was partly read
        for values, kept in ([0.9] * 3, [0, 1, 2]), ([0.9, None, None], read), ([0.9], read):
            assert pprmctl.read_calibration(stored).kept(next(iter(add(solutions(values))))) == kept


def test_a_stored_calibration_opens_and_refuses_records_that_do_not_fit():
    calibration = read_calibration(STORED)
    fitting = {
        **NEW,
        "parents": FORK,
        "sources": {"step_scores": "score a", "parents": "build-graph lexical, weights 0"},
    }
    # At beta 0.5 the steps enter at 0.1, 0.4, 0.4 and 0.15, and the threshold is 0.25.
    assert calibration.apply(fitting)["kept"] == [0, 3]
    misfits = {
        "field `step_scores` (from score a) is missing": {"step_scores": None, "step_values": [1]},
        "comes from 'score b'": {"sources": {**fitting["sources"], "step_scores": "score b"}},
        "graph is 'chain'": {"parents": None},
        "graph is 'lexical, weights 1'": {"sources": {"parents": "build-graph lexical, weights 1"}},
        "has 2 lists for 4 steps": {"parents": [[], []]},
    }
    for complaint, change in misfits.items():
        with pytest.raises(RecordError) as error:
            calibration.apply({**fitting, **change})
        assert complaint in str(error.value)
    failed = run("filter", "--calibration", STORED, feed=[fitting, NEW], status=1)
    assert "<stdin>:2: the record's graph is 'chain'" in failed.stderr


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format_version":1', '"format_version":4', "newer pprmctl"),
        ('"threshold":0.25', '"threshold":NaN', "damaged .`threshold`"),
        ("pprmctl calibration", "other", "is no pprmctl calibration file"),
        ("}", "", "not one JSON object"),
    ],
)
def test_an_unusable_calibration_file_is_explained(tmp_path, old, new, complaint):
    (path := tmp_path / "calibration.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(PprmctlError, match=complaint):
        read_calibration(path)


def test_the_pipe_needs_no_model_and_imports_none(tmp_path):
    solutions = [
        {"problem": f"What is {n} + 2?", "steps": [f"{n} + 2 = {n + 2}", "7 * 8 = 54"], "label": 1} for n in range(9)
    ]
    graphs, calibration, kept = (tmp_path / name for name in ("graphs.jsonl", "calibration.json", "kept.jsonl"))
    for arguments in (
        ["build-graph", "-o", graphs],
        ["calibrate", graphs, "-o", calibration],
        ["filter", graphs, "--calibration", calibration, "-o", kept],
    ):
        command = [sys.executable, "-X", "importtime", "-m", "pprmctl", *arguments]
        log = subprocess.run(command, input=as_lines(solutions), capture_output=True, text=True, check=True).stderr
        assert not {line.rpartition("|")[2].strip() for line in log.splitlines()} & {"torch", "transformers"}
    assert [record["kept"] for record in read_jsonl(kept)] == [[0]] * 9


def test_coverage_compares_settings_in_a_table_and_a_plot(tmp_path):
    """Every error scores 0, so the threshold is infinite. The chain loses the last of the two sound steps."""
    record = {"step_scores": [1, 0, 1], "step_labels": [1, 0, 1], "parents": [[], [], [0]]}
    path = write_jsonl(tmp_path / "in.jsonl", [{"id": index, **record} for index in range(20)])
    flags = ("eval", "coverage", path, "--alpha", 0.1, "--method", "chain", "--method", "graph")
    result = run(*flags, "--plot", tmp_path / "plot.svg").result
    results = result["results"]
    assert [(row["coverage"], row["retention"], row["retention_gain"]) for row in results] == [(1, 0.5, 0), (1, 1, 0.5)]
    assert "Retention" in (tmp_path / "plot.svg").read_text()
    assert "| 100.0 (100-100) | +50.0 (+50 to +50) |" in as_markdown(*coverage_reports(result))
    assert "must be 'graph', 'chain' or 'cascade'" in run(*flags, "--method", "tree", status=2).stderr


@pytest.mark.parametrize(
    ("model", "coverage", "retention"),
    [
        ("qwen", [0.950, 0.900, 0.796, 0.950, 0.900, 0.797], [0.730, 0.861, 0.945, 0.706, 0.825, 0.921]),
        ("skywork", [0.952, 0.901, 0.802, 0.952, 0.904, 0.802], [0.450, 0.556, 0.684, 0.321, 0.418, 0.545]),
    ],
)
def test_known_coverage_and_retention_of_public_reward_models(model, coverage, retention):
    scores = data_file(f"prm-scores/{model}-prm-7b.jsonl")
    results = run("eval", "coverage", scores, "--beta", 0, "--beta", 0.7).result["results"]
    assert [row["coverage"] for row in results] == pytest.approx(coverage, abs=0.02)
    assert [row["retention"] for row in results] == pytest.approx(retention, abs=0.02)
    assert all(row["coverage_of_wrong"] < row["coverage"] for row in results)
    stars = [{**record, "parents": [[]] + [[0]] * (len(record["step_scores"]) - 1)} for record in read_jsonl(scores)]
    with pytest.raises(PprmctlError, match="valid over a chain only"):
        in_process(stars)


@pytest.mark.parametrize("command", [["calibrate"], ["eval", "coverage", "--beta", 0]])
def test_a_mean_of_ancestors_that_weigh_nothing_is_refused(command):
    refused = run(*command, "--ancestor-mean", "geometric", feed=[NEW], status=2)
    assert "--ancestor-mean has no effect without a --beta above 0" in refused.stderr
