"""An evaluation pools only what belongs together, names its figures rightly, and says what it has left out."""

import json
import shutil

import pytest

import pprmctl
from pprmctl.files.overlap import problem_digest
from pprmctl.models.reward.seen import SeenProblems
from tests.support.helpers import data_file, read_jsonl, run, write_jsonl


def _labelled(subset, number, label, scores=None, **more):
    """Its scores find the label, unless others are given."""
    scores = scores or [0.1 if step == label else 0.9 for step in range(2)]
    solution = {"id": f"{subset}-{number}", "problem": f"{subset} {number}", "steps": ["a", "b"], "label": label}
    return solution | {"step_scores": scores, "correct": label < 0, **more}


# Sorted as ProcessBench is: by subset, with the wrong solutions first.
SORTED = [_labelled(name, n, 1 if n < 30 else -1) for name in ("gsm8k", "math") for n in range(50)]


def _from(source, records=SORTED):
    return [each | ({"sources": {"step_scores": source}} if source else {}) for each in records]


@pytest.mark.parametrize("evaluate", [pprmctl.eval_processbench, pprmctl.eval_prmbench, pprmctl.eval_bon])
def test_two_raters_are_refused_and_one_rater_on_two_engines_is_not(evaluate):
    first, second = _from("score prm qwen vllm bfloat16", SORTED[:50]), SORTED[50:]
    assert len(evaluate(first + _from("score prm qwen transformers float32", second))["sources"]) == 2
    rescored = [each | {"step_scores": [0.5, 0.5]} for each in SORTED]
    for mixed in (first + _from("score other qwen vllm bfloat16", second), first + second, SORTED + rescored):
        with pytest.raises(pprmctl.PprmctlError, match="would describe neither"):
            evaluate(mixed)


def test_the_published_scores_of_two_models_are_not_pooled():
    files = [data_file(f"prm-scores/{name}-prm-7b.jsonl") for name in ("qwen", "skywork")]
    assert "--compare" in run("eval", "processbench", *files, status=1).stderr
    assert pprmctl.eval_processbench([files[0], files[0]])["mean_f1"] == pytest.approx(0.7309, abs=1e-4)


@pytest.mark.parametrize("named", [lambda name: {"generator": name, "branch": 0}, lambda name: {"model": name}])
def test_two_policies_are_refused_or_kept_apart(named):
    solutions = [{"problem": "p", "steps": ["x"], "correct": name == "good", **named(name)} for name in ("good", "bad")]
    for evaluate in (pprmctl.eval_accuracy, pprmctl.eval_bon):
        with pytest.raises(pprmctl.PprmctlError, match="by good and by bad"):
            evaluate(solutions)
    subsets = pprmctl.eval_accuracy(solutions, by=next(iter(named(""))))["subsets"]
    assert {name: each["accuracy"] for name, each in subsets.items()} == {"good": 1, "bad": 0}


@pytest.mark.parametrize("model", [None, "verify"])
def test_a_limit_takes_a_sample_with_every_subset_and_label_in_any_order(model):
    first, second = (pprmctl.eval_processbench(each, limit=20, model=model) for each in (SORTED, SORTED[::-1]))
    assert [(each["n_error"], each["n_correct"]) for each in first["subsets"].values()] == [(6, 4), (6, 4)]
    assert first == second and first["mean_f1"] is not None
    assert first["reduced"] == ["20 of ProcessBench's 3,400 solutions", "a random sample of 20 of 100"]


def test_a_reduced_benchmark_says_so_and_a_whole_input_does_not():
    own = [each | {"subset": "mine"} for each in SORTED]
    assert pprmctl.eval_processbench(own, limit=100)["reduced"] == []
    seen = [own[0] | {"step_scores_fitted": True}, *own[1:], {}]
    table = run("eval", "processbench", "--markdown", "--on-error", "skip", feed=seen).stdout
    assert "(reduced)" in table and "1 left out as seen in training; 1 skipped as bad" in table
    graded = [{"problem": str(n), "subset": "amc23", "correct": True} for n in range(40)]
    assert [pprmctl.eval_accuracy(graded[n:])["reduced"] for n in (0, 1)] == [[], ["39 of the 40 problems of amc23"]]


def test_scalar_rewards_get_the_benchmark_s_tuned_threshold_by_default():
    scores = read_jsonl(data_file("prm-scores/skywork-prm-7b.jsonl"))
    named = _from("score Skywork/Skywork-o1-Open-PRM-Qwen-2.5-7B skywork vllm bfloat16", scores)
    result = pprmctl.eval_processbench(named)
    assert (result["tuned_on"], round(result["subsets"]["gsm8k"]["f1"], 4)) == ("gsm8k", 0.7534)
    assert round(result["mean_f1"], 2) == 0.44
    assert pprmctl.eval_processbench([each for each in named if each["subset"] == "math"])["threshold"] == 0.5


def test_the_mean_f1_is_null_if_a_subset_has_none():
    assert pprmctl.eval_processbench(SORTED[:80])["mean_f1"] is None
    seen = [each | {"step_scores_fitted": "math" in each["id"]} for each in SORTED]
    result = pprmctl.eval_processbench(seen)
    assert (result["mean_f1"], result["subsets"]["gsm8k"]["f1"]) == (None, 1)


def test_there_is_no_figure_for_more_solutions_than_some_problem_has(tmp_path):
    sizes = {"a": 4, "b": 2}
    solutions = [{"problem": name, "steps": ["x"], "correct": n == 0} for name in sizes for n in range(sizes[name])]
    assert [each["accuracy"] for each in pprmctl.eval_accuracy(solutions)["pass_at_k"]] == [0.375, 0.75, None]
    result = pprmctl.eval_bon(solutions, plot=tmp_path / "plot.svg", output=tmp_path / "table.md")
    assert [each["pass_at_n"] for each in result["results"]] == [0.375, 0.75, None]


def test_the_share_flagged_is_of_all_solutions_or_null():
    def share(field, *values, sources=(None, None, None)):
        pairs = zip(values, sources, strict=True)
        records = [{"steps": ["a"], field: [v], "sources": {field: s}, "problem": str(v)} for v, s in pairs]
        return pprmctl.stats(records)["signals"][field]["flagged_share"]

    assert share("step_checks", 0, 1, None) == pytest.approx(1 / 3)
    assert share("step_scores", 0, 1, None) is None
    assert share("step_scores", 0, 1, 0.9, sources=("score a", "score a", "score b")) is None


def test_a_policy_is_not_measured_on_the_problems_that_it_was_trained_on(tmp_path, policy):
    folder, problems = (
        shutil.copytree(policy, tmp_path / "policy"),
        [{"problem": f"{n}+1", "answer": "3"} for n in (1, 2)],
    )
    SeenProblems(trained_on={problem_digest("1 + 1")}).write(folder)
    keywords = {"model": folder, "device": "cpu", "max_tokens": 4}
    samples = list(pprmctl.sample(problems, **keywords))
    for result in (
        pprmctl.eval_accuracy(problems, **keywords),
        pprmctl.eval_accuracy(samples),
        pprmctl.eval_bon(samples),
    ):
        assert result["counts"]["evaluated"] == 1 and result["reduced"] == ["1 left out as seen in training"]
    with pytest.raises(pprmctl.PprmctlError, match="trained or chosen on"):
        pprmctl.eval_accuracy(problems[:1], **keywords)


def test_seeds_takes_only_whole_runs_of_one_evaluation(tmp_path):
    def saved(name, records, **keywords):
        (path := tmp_path / name).write_text(json.dumps(pprmctl.eval_processbench(records, **keywords)))
        return path

    usual = saved("usual", SORTED)
    assert pprmctl.eval_seeds([usual, saved("other seed", _from("score seed-1"))])["seeds"] == 2
    for other, message in [
        (write_jsonl(tmp_path / "empty", []), "holds no result"),
        (usual, "named twice"),
        (saved("fewer", SORTED[1:]), "differ in their data"),
        (saved("given", SORTED, threshold=0.3), "differ in their threshold"),
    ]:
        with pytest.raises(pprmctl.PprmctlError, match=message):
            pprmctl.eval_seeds([usual, other])


def test_an_empty_pipe_is_not_taken_for_a_wish_to_fetch_the_benchmark():
    assert "standard input is empty" in run("eval", "processbench", "-m", "verify", status=1).stderr
