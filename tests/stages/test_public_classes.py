"""The public classes and functions that are no commands give what the commands give."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest

from pprmctl import api
from tests.support.helpers import read_jsonl
from tests.support.stored_inputs import differences, furnish


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("text", "gold", "final_answer", "verdict", "correct"),
    [
        (r"So it is \boxed{0.5}.", r"\frac{1}{2}", "0.5", "match", True),
        (r"We get \boxed{x^2+2x+1}.", "(x+1)^2", "x^2+2x+1", "match", True),
        ("The answer is 13.", "12", "13", "mismatch", False),
        ("I cannot tell.", "7", None, "no_answer", False),
        (r"\boxed{3}", None, "3", "no_gold", None),
    ],
)
def test_a_grade_has_an_answer_a_verdict_and_a_truth(text, gold, final_answer, verdict, correct):
    with api.Grader() as grader:
        grade = grader.grade(text, gold)
        assert grader.grade(text=text, gold=gold, problem="", cut_off=False) == grade
        assert grader.compare(gold=gold, answer=final_answer).result() == verdict
    assert (grade.final_answer, grade.verdict, grade.correct) == (final_answer, verdict, correct)
    assert differences({"final_answer": final_answer, "correct": correct, "grade": verdict}, grade.as_fields()) == []


def test_a_grader_works_outside_a_with_block_and_takes_no_answer_from_a_cut_off_text():
    grader = api.Grader(settings=None)
    verdicts = [grader.grade("So far we have 12", "12", cut_off=cut_off).verdict for cut_off in (False, True)]
    grader.close()
    assert verdicts == ["match", "no_answer"]


def test_a_verdict_can_be_awaited():
    with api.Grader() as grader:
        assert asyncio.run(grader.compare("(x+1)^2", "x^2+2x+1").wait()) == "match"


def test_records_are_read_lazily_from_names_and_paths_in_any_layout(folder):
    records = api.read_records("gsm8k-layout.jsonl", folder / "sheet.csv")
    found = [next(records), *records]
    assert found == [*api.data("gsm8k-layout.jsonl"), *api.data("sheet.csv")]
    assert [record["answer"] for record in found] == ["8", "6"] and all(type(record) is dict for record in found)


def test_a_reward_model_scores_copies_in_order_as_the_command_does(folder):
    solutions, expected = read_jsonl("sums.jsonl"), list(api.score("sums.jsonl", model="prm", device="cpu"))
    with api.RewardModel("prm", device="cpu") as model:
        assert differences(expected, model.score(api.read_records("sums.jsonl"))) == []
        assert model.score([]) == []
        with pytest.raises(api.PprmctlError):
            model.score([{"problem": "1+1"}])
    with api.RewardModel(model=folder / "prm", device="cpu", format="pprmctl", base_url=None) as model:
        [scored] = model.score(solutions=solutions[:1])
    assert differences(expected[0]["step_scores"], scored["step_scores"]) == []
    assert solutions == read_jsonl("sums.jsonl")


def test_one_problem_s_solutions_are_verified_as_by_the_command():
    sums = read_jsonl("sums.jsonl")[:3]
    assert api.verify_solutions(solutions=sums, peers=1, field="mine") == list(api.verify(sums, peers=1, field="mine"))
    assert api.verify_solutions(sums) == list(api.verify(sums))
    assert sums == read_jsonl("sums.jsonl")[:3]


def test_weights_build_the_graphs_of_the_command(folder):
    stories = list(api.read_records("stories.jsonl"))[:6]
    shipped, expected = api.GraphBuilder(api.read_weights()), list(api.build_graph(stories))
    assert [shipped.add_parents(story) for story in stories] == expected
    assert expected[0]["sources"]["parents"].endswith(shipped.name)
    assert api.read_weights(edition=2) == api.read_weights()
    own = api.GraphBuilder(weights=api.read_weights(path=folder / "weights.json", model=None), embedder=None)
    assert [own.add_parents(record=story) for story in stories] == list(
        api.build_graph(stories, weights="weights.json")
    )
    assert api.GraphBuilder(None).add_parents(stories[0])["parents"] == [[], [0], [1], [2], [3]]
    assert "parents" not in stories[0]


def test_a_graph_builder_takes_any_embedder():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    embedder = SimpleNamespace(model=name, revision="abc", embed=lambda texts: np.eye(len(texts)))
    builder = api.GraphBuilder(api.read_weights(model=name), embedder)
    assert builder.name.startswith(f"{name} abc, weights ")
    assert builder.add_parents(next(api.read_records("stories.jsonl")))["parents"] == [[], [], [0, 1], [2], [3]]


def test_a_calibration_filters_as_the_command_does():
    calibration, graphs = api.read_calibration("calibration.json"), read_jsonl("graphs.jsonl")[:10]
    plain, masked = (list(api.filter(graphs, calibration="calibration.json", abstract=on)) for on in (False, True))
    assert [calibration.apply(record) for record in graphs] == plain
    assert [calibration.apply(record=record, abstract=True) for record in graphs] == masked != plain
    assert [calibration.kept(record=record) for record in graphs] == [record["kept"] for record in plain]
    checked = calibration.check(record=graphs[0])
    assert (checked.values, checked.parents) == (graphs[0]["step_scores"], graphs[0]["parents"])
    assert "kept" not in graphs[0]


@pytest.mark.parametrize("keywords", [{"signal": "step_scores", "threshold": 0.35}, {"signal": "step_values"}])
def test_processbench_is_evaluated_as_by_the_command(keywords):
    found = json.loads(json.dumps(api.evaluate_processbench(api.read_records("rated.jsonl"), **keywords)))
    expected = api.eval_processbench("rated.jsonl", **keywords)
    assert found == {key: expected[key] for key in expected.keys() - {"counts", "model", "revision", "reduced"}}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: list(api.read_records("absent.jsonl")),
        lambda: list(api.read_records("broken.jsonl")),
        lambda: api.read_calibration("weights.json"),
        lambda: api.read_calibration("calibration.json").apply({"problem": "1+1", "steps": ["2"]}),
        lambda: api.read_weights("calibration.json"),
        lambda: api.read_weights("weights.json", "an-embedding-model"),
        lambda: api.evaluate_processbench(api.read_records("sums.jsonl")),
    ],
)
def test_what_the_user_can_mend_raises_the_public_error(mistake):
    assert issubclass(api.PprmctlError, Exception)
    with pytest.raises(api.PprmctlError):
        mistake()
