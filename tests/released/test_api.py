"""`pprmctl.api` keeps its names and signatures, and gives what the commands gave."""

import asyncio
import inspect
import json
from types import SimpleNamespace

import numpy as np
import pytest

from pprmctl import api
from tests.helpers import read_jsonl
from tests.released.observing import RELEASED, differences, furnish, intervals, read_json, without_intervals

# Parameters may be added, with defaults and without moving these.
SIGNATURES = {
    "Grader": "settings=None",
    "Grader.grade": "text, gold, problem='', *cut_off=False",
    "Grader.compare": "gold, answer",
    "Grader.close": "",
    "GraphBuilder": "weights, embedder=None",
    "GraphBuilder.add_parents": "record",
    "RewardModel": "model, *device=None, *format='auto', *base_url=None",
    "RewardModel.score": "solutions",
    "evaluate_processbench": "solutions, signal='step_scores', threshold=None",
    "read_calibration": "path",
    "read_records": "files...",
    "read_weights": "path=None, model=None",
    "verify_solutions": "solutions, peers=5, field='step_consistency'",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path))
    return tmp_path


def printed(case):
    """What the released command printed."""
    return read_json(RELEASED / "expected" / f"{case}.json")["stdout"]


def as_json(value):
    return json.loads(json.dumps(value))


def _spelt(parameter):
    """A star marks what is keyword-only, and dots what takes any number."""
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    form = {parameter.KEYWORD_ONLY: "*{}", parameter.VAR_POSITIONAL: "{}...", parameter.POSITIONAL_ONLY: "{}/"}
    form[parameter.VAR_KEYWORD] = "**{}"
    return form.get(parameter.kind, "{}").format(parameter.name) + default


def test_every_name_is_still_exported():
    names = {name.partition(".")[0] for name in SIGNATURES} | {"PprmctlError"}
    assert names <= set(api.__all__) and all(hasattr(api, name) for name in api.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_keeps_its_parameters_their_order_and_their_defaults(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(api, owner), method) if method else getattr(api, owner)
    today = list(map(_spelt, inspect.signature(function).parameters.values()))[bool(method) :]
    released = list(filter(None, SIGNATURES[name].split(", ")))
    positional = [parameter for parameter in released if not parameter.startswith("*")]
    assert today[: len(positional)] == positional and set(released) <= set(today)
    assert all("=" in parameter or parameter.startswith("**") for parameter in set(today) - set(released))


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
    assert differences(printed("data-layouts"), found) == []
    assert all(type(record) is dict for record in found)


def test_a_reward_model_scores_copies_in_order_as_the_command_does(folder):
    solutions = read_jsonl(folder / "sums.jsonl")
    with api.RewardModel("prm", device="cpu") as model:
        assert differences(printed("score"), model.score(api.read_records("sums.jsonl"))) == []
        assert model.score([]) == []
        with pytest.raises(api.PprmctlError):
            model.score([{"problem": "1+1"}])
    with api.RewardModel(model=folder / "prm", device="cpu", format="pprmctl", base_url=None) as model:
        [scored] = model.score(solutions=solutions[:1])
    assert differences(printed("score")[0]["step_scores"], scored["step_scores"]) == []
    assert solutions == read_jsonl(folder / "sums.jsonl")


def test_one_problem_s_solutions_are_verified_as_by_the_command(folder):
    story, sums = read_jsonl(folder / "stories.jsonl")[:1], list(api.read_records("sums.jsonl"))[:3]
    assert differences(printed("verify-as")[:3], api.verify_solutions(solutions=sums, peers=1, field="mine")) == []
    [verified] = api.verify_solutions(story)
    fields = ("step_checks", "step_failures", "step_support", "step_consistency", "sources")
    assert differences({name: printed("verify")[0][name] for name in fields}, verified) == []
    assert "step_checks" not in story[0]


def test_weights_build_the_graphs_of_the_command(folder):
    stories = list(api.read_records("stories.jsonl"))
    shipped = api.GraphBuilder(api.read_weights())
    assert differences(printed("build-graph"), [shipped.add_parents(story) for story in stories[:6]]) == []
    assert printed("build-graph")[0]["sources"]["parents"].endswith(shipped.name)
    own = api.GraphBuilder(weights=api.read_weights(path=folder / "weights.json", model=None), embedder=None)
    assert differences(printed("build-graph-weights"), [own.add_parents(record=story) for story in stories[:4]]) == []
    assert api.GraphBuilder(None).add_parents(stories[0])["parents"] == [[], [0], [1], [2], [3]]
    assert "parents" not in stories[0]


def test_weights_have_their_file_s_fields_as_attributes(folder):
    weights = api.read_weights("weights.json")
    stored = {**read_json(folder / "weights.json"), "solutions": 0, "data_hash": None}
    assert {name: getattr(weights, name) for name in stored} == stored
    assert weights.parents(signals=np.ones((3, 3, 9))) == [[], [0], [0, 1]]
    assert api.read_weights().similarity == "lexical"


def test_a_graph_builder_takes_any_embedder():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    embedder = SimpleNamespace(model=name, revision="abc", embed=lambda texts: np.eye(len(texts)))
    builder = api.GraphBuilder(api.read_weights(model=name), embedder)
    assert builder.name.startswith(f"{name} abc, weights ")
    assert builder.add_parents(next(api.read_records("stories.jsonl")))["parents"] == [[], [], [0, 1], [2], [3]]


def test_a_calibration_filters_as_the_command_does(folder):
    calibration, graphs = api.read_calibration("calibration.json"), list(api.read_records("graphs.jsonl"))
    assert differences(printed("filter"), [calibration.apply(record) for record in graphs[:10]]) == []
    masked = [calibration.apply(record=record, abstract=True) for record in graphs[:4]]
    assert differences(printed("filter-abstract"), masked) == []
    assert [calibration.kept(record=record) for record in graphs[:10]] == [r["kept"] for r in printed("filter")]
    checked = calibration.check(record=graphs[0])
    assert (checked.values, checked.parents) == (graphs[0]["step_scores"], graphs[0]["parents"])
    assert "kept" not in graphs[0]


def test_a_calibration_has_its_file_s_fields_as_attributes(folder):
    calibration, stored = api.read_calibration(path=folder / "calibration.json"), read_json(folder / "calibration.json")
    assert {name: getattr(calibration, name) for name in stored} == stored


def _evaluations():
    """What the command printed, less what only a command knows; and what the function gives."""
    stories = list(api.read_records("stories.jsonl"))
    [moved] = read_json(RELEASED / "expected" / "processbench-threshold.json")["files"]["out.json"]
    results = [printed("processbench")[0], moved, printed("processbench-signals")[0]["runs"][1]]
    found = [
        api.evaluate_processbench(iter(stories)),
        api.evaluate_processbench(solutions=stories, signal="step_scores", threshold=0.35),
        api.evaluate_processbench(api.read_records("rated.jsonl"), "step_values"),
    ]
    others = ("counts", "model", "revision", "name")
    return [{key: value for key, value in result.items() if key not in others} for result in results], as_json(found)


def test_processbench_is_evaluated_as_by_the_command():
    assert differences(*map(without_intervals, _evaluations())) == []


def test_processbench_has_its_released_intervals():
    assert differences(*map(intervals, _evaluations())) == []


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
