"""`filter` refuses solutions for which its guarantee clearly fails, and no others."""

import itertools
import json
import random

import pytest

import pprmctl
from pprmctl.filtering.conformal import guarantee
from pprmctl.filtering.conformal.two_samples import chance_of_misses, differ, widest_gap
from tests.support.calibration_records import check_guarantee
from tests.support.helpers import data_file, read_jsonl, run, write_jsonl

REFUSAL = "coverage cannot be promised"


def solutions(problems, seed, *, wrong=0.3, words=12, flattery=0.0, each=1):
    """A problem's solutions are all alike, which is the worst case for a test that takes them as independent."""
    generator, found = random.Random(seed), []
    for problem in range(problems):
        steps = ["word " * generator.randint(words, 2 * words) for _ in range(generator.randint(2, 6))]
        label = generator.randrange(len(steps)) if generator.random() < wrong else -1
        scores = [generator.betavariate(*((2, 2) if step == label else (6, 1))) for step in range(len(steps))]
        record = {"problem": f"Problem {seed}/{problem}", "steps": steps, "label": label}
        record["step_scores"] = [min(1, score + flattery) for score in scores]
        found += [{"id": f"{seed}/{problem}/{copy}", **record} for copy in range(each)]
    return found


def unlabelled(records):
    return [record | {"label": None} for record in records]


def refusal(calibration, records):
    try:
        check_guarantee(pprmctl.read_calibration(calibration), records)
    except pprmctl.PprmctlError as error:
        return str(error)
    return ""


@pytest.fixture(scope="module")
def calibration():
    return pprmctl.calibrate(solutions(300, "calibration"))


@pytest.fixture
def stored(calibration, tmp_path):
    (tmp_path / "calibration.json").write_text(json.dumps(calibration))
    return "--calibration", tmp_path / "calibration.json"


def test_other_solutions_are_refused_with_the_evidence_before_anything_is_written(stored, tmp_path):
    others = unlabelled(solutions(100, 1) + solutions(100, 2, words=3))  # the first hundred would pass
    piped = run("filter", *stored, feed=others, status=1)
    assert '"kept"' not in piped.stdout and "calibrated for" not in piped.stderr
    assert "characters a step, against" in piped.stderr and "--no-guarantee" in piped.stderr
    (output := tmp_path / "out.jsonl").write_text("old")
    run("filter", *stored, "--on-error", "skip", "-o", output, feed=others, status=1)
    assert output.read_text() == "old" and not list(tmp_path.glob("out.jsonl.*"))
    anyway = run("filter", *stored, "--no-guarantee", feed=others)
    assert len(anyway.records) == 200 and "coverage" not in anyway.stderr


def test_python_is_refused_at_the_first_record_and_streams_without_the_guarantee(calibration):
    others = unlabelled(solutions(20, 1, flattery=0.3))
    with pytest.raises(pprmctl.PprmctlError, match=REFUSAL):
        next(pprmctl.filter(iter(others), calibration=calibration))
    assert "kept" in next(pprmctl.filter(itertools.cycle(others), calibration=calibration, guarantee=False))


def test_a_shard_is_judged_by_the_whole_input(stored, tmp_path):
    others = write_jsonl(tmp_path / "others.jsonl", unlabelled(solutions(60, 1, words=3)))
    assert REFUSAL in run("filter", *stored, others, "--shard", "0/60", status=1).stderr
    alike = write_jsonl(tmp_path / "alike.jsonl", solutions(60, 1))
    assert sum(len(run("filter", *stored, alike, "--shard", f"{index}/2").records) for index in range(2)) == 60


@pytest.mark.parametrize(
    ("calibrating", "filtering", "each"), [(100, 100, 1), (100, 20, 8), (100, 1, 1), (9, 150, 1), (30, 5, 1)]
)
def test_fresh_solutions_are_seldom_refused(calibrating, filtering, each):
    calibrations = [pprmctl.calibrate(solutions(calibrating, f"c{seed}")) for seed in range(25)]
    draws = [unlabelled(solutions(filtering, seed, each=each)) for seed in range(50)]
    assert sum(bool(refusal(*pair)) for pair in zip(calibrations * 2, draws, strict=True)) <= 1


def test_a_harmless_difference_passes_however_many_solutions_show_it():
    calibration = pprmctl.calibrate(solutions(2000, 0))
    longer = [each | {"steps": [f"{step} ." for step in each["steps"]]} for each in solutions(4000, 1, flattery=0.005)]
    assert refusal(calibration, longer) == ""
    assert len(json.dumps(calibration["traits"])) < 15_000


def test_the_sample_of_a_long_input_does_not_depend_on_its_order(calibration, monkeypatch):
    monkeypatch.setattr(guarantee, "_MOST_PROBLEMS", 100)
    mixed = solutions(300, 1) + solutions(300, 2, words=3)
    assert REFUSAL in refusal(calibration, mixed) == refusal(calibration, mixed[::-1])
    assert refusal(calibration, sorted(solutions(600, 1), key=lambda each: min(each["step_scores"]))) == ""


def test_solutions_without_ids_or_text_each_count_as_a_problem(calibration):
    assert REFUSAL in refusal(calibration, [{"step_scores": [1, 1, 1]}] * 30)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("evidence", [{"label": 0}, {"step_labels": [0]}, {"correct": False}])
def test_labels_or_grades_that_contradict_alpha_are_refused_by_any_calibration(calibration, version, evidence):
    if version < 3:
        calibration = calibration | dict.fromkeys(("misses", "traits", "problems")) | {"format_version": version}
    fresh = unlabelled(solutions(100, 1))
    assert len(list(pprmctl.filter(fresh, calibration=calibration))) == 100
    with pytest.raises(pprmctl.PprmctlError, match=r"of 100 \(\d+%\) would keep an unsound step, where alpha is 0.1"):
        list(pprmctl.filter([each | evidence for each in fresh], calibration=calibration))


@pytest.mark.parametrize(
    "excuse", [{"finish": "length"}, {"grade": "no_answer"}, {"step_labels": [1], "correct": None}]
)
def test_unfinished_solutions_and_unlabelled_steps_contradict_nothing(calibration, excuse):
    assert refusal(calibration, [each | {"correct": False} | excuse for each in unlabelled(solutions(100, 1))]) == ""


def test_a_calibration_without_traits_refuses_solutions_of_which_it_would_keep_far_more():
    strict = pprmctl.calibrate(solutions(300, 0, wrong=0.9), alpha=0.02) | {"format_version": 2, "traits": None}
    assert refusal(strict, unlabelled(solutions(300, 1, wrong=0))) == ""
    assert "of all steps would be kept" in refusal(strict, unlabelled(solutions(300, 1, flattery=0.5)))


def test_grades_may_be_as_wrong_as_the_calibration_s_were():
    def misgraded(seed):
        return [each | {"correct": index % 3 > 0} for index, each in enumerate(solutions(300, seed))]

    assert refusal(pprmctl.calibrate(misgraded(0)), misgraded(1)) == ""


def test_more_wrong_solutions_are_refused_where_the_signal_cannot_tell_and_fewer_are_not():
    def blind(seed, wrong):
        found = solutions(200, seed, wrong=wrong)
        return [each | {"step_scores": [0.5] * len(each["steps"]), "correct": each["label"] < 0} for each in found]

    calibration = pprmctl.calibrate(blind(0, 0.3))
    assert "are not known to be wrong" in refusal(calibration, unlabelled(blind(1, 0.9)))
    assert refusal(calibration, unlabelled(blind(1, 0))) == ""


def test_a_solution_that_a_search_began_is_outside_the_guarantee(stored):
    records = [each | {"branch": index} for index, each in enumerate(solutions(2, 1))]
    assert "<stdin>:2: the solution has a `branch`" in run("filter", *stored, feed=records, status=1).stderr
    assert len(run("filter", *stored, "--on-error", "skip", feed=records).records) == 1
    assert len(run("filter", *stored, "--no-guarantee", feed=records).records) == 2


def test_the_tests_on_worked_samples():
    assert widest_gap({1: 3, 2: 1}, {2: 4}) == (0.75, 1, (0.75, 0))
    assert widest_gap({1: 3, 2: 1}, {2: 4}, slack=1).size == 0
    # One rare value among 100 is drawn once in 100 times, and a normal approximation would call that impossible.
    assert differ({0: 99}, {1: 1}, 0.02) and not differ({0: 99}, {1: 1}, 0.005)
    assert differ({1: 100}, {0: 50, 2: 50}, 0.001) and not differ({1: 100}, {1: 100}, 0.5)
    # Two new scores are both the lowest of eleven in 1 of 55 orders.
    assert chance_of_misses(2, 2, rank=1, n=9, worst_rate=1) == pytest.approx(1 / 55)
    assert chance_of_misses(300, 1000, rank=1, n=9, worst_rate=0.2) < 1e-9


@pytest.mark.parametrize("model", ["qwen", "skywork"])
def test_a_calibration_on_one_subset_of_processbench_covers_another_or_is_refused(model):
    subsets = {}
    for record in read_jsonl(data_file(f"prm-scores/{model}-prm-7b.jsonl")):
        subsets.setdefault(record["subset"], []).append(record)
    for first, second in itertools.permutations(subsets.values(), 2):
        calibration = pprmctl.read_calibration(pprmctl.calibrate(first, alpha=0.2))
        covered = sum(each["label"] not in calibration.kept(each) for each in second)
        assert covered >= 0.7 * len(second) or refusal(calibration, unlabelled(second))
    for records in subsets.values():
        random.Random(0).shuffle(records)
        assert refusal(pprmctl.calibrate(records[::2]), records[1::2]) == ""
