"""A record that is given twice counts once, and samples that are merely equal all count."""

import random

import pytest

import pprmctl
from tests.support.helpers import CPU, as_lines, run, write_jsonl


def _solutions(generator, problems=12):
    """Short solutions, of which many are equal."""
    found = []
    for problem in range(problems):
        for _ in range(4):
            value = generator.randrange(3)
            scores = random.Random(f"{problem} {value}").choices([0.1, 0.4, 0.6, 0.9], k=2)
            own = {"steps": ["So", f"It is {value}."], "correct": value == 0, "label": 1 if value else -1}
            graph = {"parents": [[], [0]], "gold_parents": [[], [0][:value]]}
            about = {"problem": f"p{problem}", "answer": "0", "level": problem % 2}
            found.append({**about, **own, **graph, "step_scores": scores})
    return found


def _figures(result):
    if isinstance(result, dict):
        return {name: _figures(value) for name, value in result.items() if name != "counts"}
    return list(result) if isinstance(result, pprmctl.Records) else result


POOLING = {
    "eval accuracy": pprmctl.eval_accuracy,
    "eval bon": pprmctl.eval_bon,
    "eval bon by level": lambda records: pprmctl.eval_bon(records, by="level"),
    "eval processbench": pprmctl.eval_processbench,
    "eval prmbench": pprmctl.eval_prmbench,
    "eval coverage": lambda records: pprmctl.eval_coverage(records, alpha=0.3, splits=5),
    "eval graph": pprmctl.eval_graph,
    "stats": pprmctl.stats,
    "calibrate": lambda records: pprmctl.calibrate(records, alpha=0.3),
    "select-pairs": pprmctl.select_pairs,
    "select-uncertain": lambda records: pprmctl.select_uncertain(records, n=5),
    "export": lambda records: pprmctl.export(records, to="trl-stepwise"),
}


def _with_ids(generator, solutions):
    """The solutions with each kind of id, and each way in which those are given again."""
    given = [{"id": f"s{index}", **each} for index, each in enumerate(solutions)]
    yield given, [given + generator.choices(given, k=30)]
    derived = list(pprmctl.data(solutions))
    shared = [{"id": each["problem"], **each} for each in solutions]
    for once in (derived, shared):
        yield once, generator.choice([[once * 2], [once, once], [once * 3], [once[:20], once[20:], once[:20]]])


@pytest.mark.parametrize("command", POOLING)
def test_records_with_ids_that_come_again_change_nothing(command):
    generator = random.Random(command)
    for once, again in _with_ids(generator, _solutions(generator)):
        assert _figures(POOLING[command](again)) == _figures(POOLING[command](once))


@pytest.mark.parametrize("seed", range(4))
def test_equal_samples_all_count_without_ids_with_ours_and_in_two_runs(seed):
    generator = random.Random(seed)
    parts = [_solutions(generator), _solutions(generator)]
    ours = [list(pprmctl.data(part)) for part in parts]
    runs = [[{"id": f"{each['problem']}/{n % 4}", **each} for n, each in enumerate(part)] for part in parts]
    right = sum(each["correct"] for part in parts for each in part)
    for sources in (parts, ours, runs):
        for given in (sources, [sources[0] + sources[1]]):
            found = pprmctl.stats(given)
            assert (found["solutions"], found["correct"]["correct"]) == (96, right)
    assert pprmctl.stats([parts[0], parts[0]])["solutions"] == 96
    assert pprmctl.eval_bon(ours, by="level")["groups"]["0"]["results"][-1]["n"] == 8


def test_our_own_output_given_twice_is_counted_once_and_the_summary_says_so(tmp_path):
    graded = run("grade", feed=_solutions(random.Random(0), 3)).stdout
    once, twice = (run("eval", "accuracy", "--json", feed=graded * times) for times in (1, 2))
    assert _figures(twice.result) == _figures(once.result) and "12 copies of an earlier record" in twice.stderr


def test_equal_samples_keep_their_place_for_a_stage_that_streams():
    shared = [{"id": each["problem"], **each} for each in _solutions(random.Random(0))]
    assert pprmctl.eval_accuracy(shared, grouped=True)["pass_at_k"] == pprmctl.eval_accuracy(shared)["pass_at_k"]


def test_other_scores_or_sources_make_no_copy():
    record = {"id": "a", "problem": "p", "steps": ["a"], "step_scores": [0.5], "sources": {"step_scores": "score m"}}
    others = [{**record, "step_scores": [0.6]}, {**record, "sources": {"step_scores": "score n"}}]
    assert pprmctl.stats([record, *others, record])["solutions"] == 3


def test_a_reward_model_is_trained_alike_on_a_file_and_on_that_file_twice(tiny_qwen, tmp_path):
    lines = as_lines({"id": index, **each} for index, each in enumerate(_solutions(random.Random(0), 4)))
    for times in (1, 2):
        run("train-rm", "-m", tiny_qwen, *CPU, "--max-steps", 2, "-o", tmp_path / str(times), feed=lines * times)
    once, twice = ((tmp_path / times / "model.safetensors").read_bytes() for times in "12")
    assert once == twice


def test_solutions_that_share_an_id_tie_independently_and_are_matched_by_their_text(tmp_path):
    tied = [{"id": 0, "problem": f"p{n}", "steps": ["a"], "step_scores": [0.5], "label": 0} for n in range(400)]
    kept = [
        len(each["kept"]) for each in pprmctl.filter(tied[200:], calibration=pprmctl.calibrate(tied[:200], alpha=0.3))
    ]
    assert 0.15 < sum(kept) / len(kept) < 0.45
    rated = [{**each, "label": n % 2 - 1, "step_scores": [n % 3 / 2]} for n, each in enumerate(tied[:40])]
    files = [write_jsonl(tmp_path / name, each) for name, each in (("a", rated), ("b", rated[::-1]))]
    assert pprmctl.eval_processbench(files, compare=True)["comparisons"][0]["difference_interval"] == [0, 0]
