"""`stats`, `--by` on the evaluations, and `eval seeds`."""

from functools import partial

import pytest

import pprmctl
from tests.support.helpers import data_file, run

RECORDS = [
    {"problem": "a", "answer": "1", "level": 10},
    {"problem": "a", "steps": ["x", "y"], "step_scores": [0.9, 0.1], "label": 1, "tokens": 10, "correct": False},
    {"problem": "a", "steps": ["x", "y"], "step_scores": [0.9, None], "label": -1, "tokens": 30, "correct": True},
    {"problem": "b", "steps": ["x", "y", "z", "w"], "mine": [0, 1, 1, 1], "sources": {"mine": "judge m"}, "level": 2},
    {"problem": "b", "chosen": ["x", "y"], "rejected": ["x", "z"], "level": 2, "note": None},
]


def test_stats_counts_what_a_mixed_file_holds():
    found = pprmctl.stats(RECORDS, by="level")
    assert [found[name] for name in ("records", "solutions", "pairs", "duplicates", "accuracy")] == [5, 3, 1, 1, 0.5]
    assert found["problems"] == 2
    assert found["steps"] == {"n": 3, "total": 8, "mean": 8 / 3, "min": 2, "median": 2, "p95": 4, "max": 4}
    assert (found["tokens"]["mean"], found["error_steps"], found["pair_steps"]) == (20, {"1": 1}, {"1": 1})
    scores, mine = found["signals"]["step_scores"], found["signals"]["mine"]
    assert (scores["values"], scores["nulls"], scores["flagged_share"]) == (3, 1, None)  # one is partly unread
    assert scores["mean"] == pytest.approx(1.9 / 3) and mine["sources"] == {"judge m": 1}
    assert found["nulls"] == {"note": 1}
    assert {name: part["records"] for name, part in found["groups"].items()} == {"null": 2, "2": 2, "10": 1}
    assert list(found["groups"])[-2:] == ["2", "10"]


def test_stats_prints_tables_and_refuses_a_field_that_no_record_has():
    text = run("stats", "--markdown", "--by", "level", feed=RECORDS).stdout
    assert "| steps in a solution | 2.7 | 2 | 2 | 4 | 4 | 8 |" in text and "**By level**" in text
    assert "no record has `levl`" in run("stats", "--by", "levl", feed=RECORDS, status=2).stderr
    assert run("stats").result["records"] == 0


def test_stats_gives_processbench_s_published_sizes():
    found = pprmctl.stats(data_file("processbench/gsm8k.json"))
    assert (found["solutions"], found["labels"]) == (400, {"sound": 193, "with_error": 207, "incomplete": 0})


def labelled(count=24):
    return [
        {
            "problem": f"p{index}",
            "steps": ["a", "b"],
            "label": 1 if index % 2 else -1,
            "correct": not index % 2,
            "step_scores": [1, 0.1 if index % 2 and index < count / 2 else 0.9],
            "meta": {"late": index >= count / 2},
            "parents": [[], [0]],
            "gold_parents": [[], [0]],
        }
        for index in range(count)
    ]


@pytest.mark.parametrize(
    ("name", "parts", "figure"),
    [
        ("processbench", "subsets", "f1"),
        ("prmbench", "categories", "prm_score"),
        ("accuracy", "subsets", "accuracy"),
        ("graph", "subsets", "recall"),
        ("bon", "groups", "results"),
        ("coverage", "groups", "results"),
    ],
)
def test_by_gives_each_group_the_figure_that_it_has_alone(name, parts, figure):
    evaluate = partial(getattr(pprmctl, f"eval_{name}"), **({"alpha": 0.2} if name == "coverage" else {}))
    records = labelled()
    result = evaluate(records, by="meta.late")
    for group, own in {"false": records[:12], "true": records[12:]}.items():
        alone = evaluate(own)
        assert result[parts][group][figure] == alone.get(figure, alone.get("mean_f1"))
    with pytest.raises(pprmctl.PprmctlError, match="`by=` names the field `level`"):
        evaluate(records, by="level")


def test_the_groups_are_printed_after_the_whole():
    text = run("eval", "bon", "--by", "meta.late", "--markdown", feed=labelled()).stdout
    assert text.index("**Best of n") < text.index("**meta.late = false.") < text.index("**meta.late = true.")


def test_seeds_gives_the_mean_and_the_sample_standard_deviation():
    results = [
        pprmctl.eval_accuracy([{"problem": f"p{i}", "correct": i < right} for i in range(10)]) for right in (2, 4, 9)
    ]
    [row] = pprmctl.eval_seeds(results)["rows"]
    assert row["figures"]["accuracy"] == pytest.approx({"mean": 0.5, "sd": 0.13**0.5})
    assert "| all | 10 | 50.00 ± 36.06 |" in run("eval", "seeds", "--markdown", feed=results).stdout
    with pytest.raises(pprmctl.PprmctlError, match="differ in their evaluation"):
        pprmctl.eval_seeds([results[0], pprmctl.eval_bon(labelled())])
    assert "is no evaluation's result" in run("eval", "seeds", feed=RECORDS, status=1).stderr


def test_filtered_steps_can_be_read_as_a_solution_of_their_own():
    record = {"id": "s", "problem": "p", "steps": ["a", "b"], "step_scores": [1, 0], "kept": [0], "filtered": ["a"]}
    [found] = pprmctl.data([record], map="steps=filtered")
    assert (found["id"], found["steps"], found["original"]["step_scores"]) == ("s", ["a"], [1, 0])
    assert "step_scores" not in found
