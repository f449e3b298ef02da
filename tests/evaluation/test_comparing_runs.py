"""Several runs, paired tests, predictions, Markdown and plots; and `eval accuracy`."""

import math
import os
import pty
import subprocess
import sys

import pytest

from pprmctl.evaluation.resampling import Evaluation, paired_test
from tests.support.helpers import CPU, PPRMCTL, data_file, read_jsonl, run, write_jsonl


def _run(successes):
    return Evaluation({}, {str(index): ("all", float(value)) for index, value in enumerate(successes)})


def test_the_paired_test_is_mcnemar_s_and_sees_what_separate_intervals_hide():
    first, second = [1] * 100 + [0] * 86 + [1] * 11 + [0] * 3, [1] * 100 + [0] * 86 + [0] * 11 + [1] * 3
    result = paired_test(_run(first), _run([*second, 1]))
    exact = 2 * sum(math.comb(14, wins) for wins in range(4)) / 2**14
    assert (result["items"], result["difference"]) == (200, pytest.approx(0.04))
    assert result["p_value"] == pytest.approx(exact, abs=0.015)
    half_width = 1.96 * math.sqrt((14 / 200 - 0.04**2) / 200)
    assert result["difference_interval"] == pytest.approx([0.04 - half_width, 0.04 + half_width], abs=0.006)
    assert paired_test(_run(first), _run(first))["p_value"] == 1
    assert paired_test(_run(first), _run([]))["difference"] is None


def test_two_published_models_in_one_table_with_their_predictions(tmp_path):
    files = [data_file(f"prm-scores/{name}-prm-7b.jsonl") for name in ("qwen", "skywork")]
    result = run("eval", "processbench", "--compare", *files, "--predictions", tmp_path / "p").result
    assert [(r["name"], round(r["mean_f1"], 4)) for r in result["runs"]] == [
        ("qwen-prm-7b", 0.7309),
        ("skywork-prm-7b", 0.3904),
    ]
    [test] = result["comparisons"]
    assert (test["items"], test["difference"]) == (1000, pytest.approx(0.3904 - 0.7309, abs=1e-4)) and test[
        "p_value"
    ] < 0.001
    rows = [row for row in read_jsonl(tmp_path / "p") if (row["run"], row["subset"]) == ("qwen-prm-7b", "math")]
    hits = [row["prediction"] == row["label"] for row in rows if row["label"] >= 0]
    assert sum(hits) / len(hits) == result["runs"][0]["subsets"]["math"]["error_accuracy"]


HOSTILE = "a|b [red]<img> $\\x$ \x1b[2J"
LABELLED = [
    {
        "subset": HOSTILE,
        "problem": "p",
        "steps": [str(n)],
        "label": -(n % 2),
        "one": [n % 2],
        "two": [0.5],
        "correct": n % 2 == 1,
    }
    for n in range(8)
]


def test_markdown_keeps_names_as_text_and_agreement_is_no_certainty():
    table = run("eval", "processbench", "--signal", "one", "--markdown", feed=LABELLED).stdout.splitlines()
    assert table[2:4] == ["| subset | n | error accuracy | correct accuracy | F1 |", "|---|--:|--:|--:|--:|"]
    # Four hits of four: the exact lower bound is 0.025 ** (1 / 4).
    assert table[4].startswith(
        r"| a\|b \[red\]\<img\> \$\\x\$ \\x1b\[2J | 8 | 100.0 (40-100) | 100.0 (40-100) | 100.0 ("
    )
    assert "100.0 (100-100)" not in table[4]


@pytest.mark.parametrize("command", ["processbench", "bon"])
def test_a_terminal_gets_tables_and_a_plot_is_drawn(tmp_path, command):
    ours, theirs = pty.openpty()
    arguments = ["eval", command, "--signal", "one", "--signal", "two", "--plot", tmp_path / "plot.svg"]
    subprocess.run([*PPRMCTL, *arguments, write_jsonl(tmp_path / "in", LABELLED)], stdout=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert (
        "against one" in shown
        and "\x1b[2J" not in shown
        and "-" + {"bon": "50.0", "processbench": "100.0"}[command] in shown
    )
    assert "<!-- two -->" in (tmp_path / "plot.svg").read_text()


def test_no_output_may_be_an_input_or_another_output(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", LABELLED)
    command = ("eval", "processbench", "--signal", "one", path)
    assert "both input and output" in run(*command, "--predictions", path, status=2).stderr
    assert "two outputs" in run(*command, "--predictions", tmp_path / "o", "-o", tmp_path / "o", status=2).stderr
    assert ".png" in run(*command, "--plot", "figure.txt", status=2).stderr


def test_best_of_n_reports_its_cost_overflow_and_a_taste_for_length():
    feed = [
        {
            "problem": "p",
            "steps": ["x" * n, "y"],
            "step_scores": [0.5 + n / 10, None if n == 4 else 1],
            "tokens": 10 * n,
        }
        | {"correct": False, "sources": {"step_scores": "score m"}}
        for n in (1, 2, 3, 4)
    ]
    result = run("eval", "bon", feed=feed).result
    assert (result["length_correlation"], result["truncated"]) == (1, 1)
    assert [row["tokens_per_problem"] for row in result["results"]] == [25, 50, 100]


def test_accuracy_by_hand():
    answers = {("a", "p1"): ["1", "1", "2", "2"], ("a", "p2"): ["2"] * 4, ("b", "p3"): ["1", "1", "1", "Hmm."]}
    feed = [
        {"subset": s, "problem": p, "answer": 1, "steps": [text]} for (s, p), texts in answers.items() for text in texts
    ]
    feed += [
        {"problem": "p4", "answer": "", "steps": ["1"], "finish": "length"},
        {**feed[4], "steps": ["1"], "branch": 1},
    ]
    result = run("eval", "accuracy", feed=feed).result
    assert [result[key] for key in ("n", "unreadable", "ungraded", "truncated")] == [3, 1, 1, 1]
    assert [row["accuracy"] for row in result["pass_at_k"]] == pytest.approx([1.25 / 3, (5 / 6 + 1) / 3, 2 / 3])
    assert {name: subset["accuracy"] for name, subset in result["subsets"].items()} == {"a": 0.25, "b": 0.75}
    assert "with -m" in run("eval", "accuracy", feed=[{"problem": "p", "answer": "1"}], status=1).stderr


def test_a_policy_s_accuracy_is_that_of_its_greedy_samples(policy, tiny_qwen, problems):
    """The limit cuts off the solutions of the longest problems, so that some are wrong."""
    flags = (*CPU, "--backend", "transformers", "--max-tokens", 30, problems)
    result = run("eval", "accuracy", "-m", policy, "-m", tiny_qwen, *flags).result
    greedy = run("sample", "-m", policy, "--temperature", 0, *flags).records
    assert 0 < result["runs"][0]["accuracy"] < 1
    assert result["runs"][0]["accuracy"] == pytest.approx(sum(record["correct"] for record in greedy) / 60)
    assert result["comparisons"][0]["difference"] == pytest.approx(
        result["runs"][1]["accuracy"] - result["runs"][0]["accuracy"]
    )


def test_an_evaluation_of_stored_records_imports_no_stage_that_runs_a_model():
    stages = ", ".join(
        f"pprmctl.stages.evaluate.eval_{name}" for name in ("accuracy", "bon", "prmbench", "processbench")
    )
    imported = subprocess.check_output([sys.executable, "-c", f"import sys, {stages}; print(*sys.modules)"], text=True)
    assert "pprmctl.stages.evaluate.rated_runs" in imported.split()
    assert {f"pprmctl.stages.{name}" for name in ("solve.sample", "rate.score", "rate.judge")}.isdisjoint(
        imported.split()
    )
