"""The risk, the threshold and the guarantee, as pure functions."""

import math
import random
from statistics import fmean

import pytest

from pprmctl.evaluation.coverage import evaluate_coverage
from pprmctl.filtering.conformal.calibration import fit_calibration, mask_numbers
from pprmctl.filtering.conformal.calibration_set import CalibrationSet
from pprmctl.filtering.conformal.risk import (
    Level,
    blended_scores,
    entry_levels,
    kept_steps,
    min_calibration_size,
    nonconformity_score,
    step_risks,
    threshold_rank,
)
from pprmctl.filtering.graph.parents import chain
from pprmctl.filtering.settings import RiskSettings
from pprmctl.records.signals import Signal

SCORES = Signal("step_scores")


def random_graph(generator, count):
    density = generator.random()
    return [[parent for parent in range(step) if generator.random() < density] for step in range(count)]


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        ("harmonic", 0.494),  # 0.3 x 0.9 + 0.7 x 2 / (1 / 0.8 + 1 / 0.2)
        ("arithmetic", 0.62),  # ... + 0.7 x 0.5
        ("geometric", 0.55),  # ... + 0.7 x 0.4
        ("weighted", 0.55),  # ... + 0.7 x (0.8 / 2 + 0.2) / 1.5
    ],
)
def test_worked_scores(mean, expected):
    scores = blended_scores([0.8, 0.2, 0.9], chain(3), 0.7, mean)
    assert scores == pytest.approx([0.8, 0.3 * 0.2 + 0.7 * 0.8, expected])
    assert step_risks([0.8, 0.2, 0.9], chain(3), 0.7, mean)[2] == pytest.approx(1 - expected)


def test_an_ancestor_counts_once_however_many_paths_lead_from_it():
    diamond = [[], [0], [0], [1, 2]]
    assert blended_scores([0.25, 1, 1, 1], diamond, 1)[3] == pytest.approx(3 / (4 + 1 + 1))
    assert blended_scores([0.25, 1, 1, 1], diamond, 1, "weighted")[3] == pytest.approx((0.125 + 2) / 2.5)


@pytest.mark.parametrize("hopeless", [0, None])
def test_a_zero_or_null_step_and_its_descendants_pass_no_threshold(hopeless):
    values, parents = [1, hopeless, 1, 1], [[], [0], [1], [0]]
    assert blended_scores(values, parents, 0.7)[2] == pytest.approx(0.3)
    levels = entry_levels(step_risks(values, parents, 0.7), parents)
    assert kept_steps(levels, "0" * 16, Level(math.inf, "f" * 16)) == [0, 3]


def algorithm_1(parents, risks):
    """Line by line from the paper: a subgraph for each threshold."""
    subgraphs = []
    for threshold in sorted({-math.inf, *risks}):
        members = {step for step, risk in enumerate(risks) if risk <= threshold}
        for step in sorted(members):
            if any(parent not in members for parent in parents[step]):
                members.remove(step)
        subgraphs.append((members, threshold))
    return subgraphs


def test_the_fast_filter_equals_algorithm_1_on_random_graphs():
    generator = random.Random(0)
    for _ in range(1500):
        count = generator.randrange(9)
        parents, sound = random_graph(generator, count), [generator.random() < 0.8 for _ in range(count)]
        values = [generator.choice([None, 0, 0.5, 0.5, 1, 1, *(generator.random() for _ in "abcd")]) for _ in parents]
        risks = step_risks(values, parents, generator.choice([0, 0.7]))
        subgraphs, levels = algorithm_1(parents, risks), entry_levels(risks, parents)
        unsound = [threshold for members, threshold in subgraphs if not all(sound[step] for step in members)]
        assert nonconformity_score(levels, sound) == min(unsound, default=math.inf)  # Definition 4
        for limit in (*risks, generator.random(), math.inf):
            largest = [members for members, threshold in subgraphs if threshold < limit][-1]  # Eq. 6
            assert kept_steps(levels, "same", Level(limit, "same")) == sorted(largest)


@pytest.mark.parametrize(("alpha", "n", "rank"), [(0.1, 8, 0), (0.1, 9, 1), (0.1, 99, 10), (0.29, 99, 29), (0.3, 3, 1)])
def test_the_rank_is_exact(alpha, n, rank):
    assert threshold_rank(alpha, n) == rank
    assert (
        threshold_rank(alpha, min_calibration_size(alpha)) == 1 > threshold_rank(alpha, min_calibration_size(alpha) - 1)
    )


def simulated(generator, name, draw, always_wrong):
    count = generator.randint(1, 6)
    labels = [int(generator.random() < 0.85) for _ in range(count)]
    if always_wrong:
        labels[generator.randrange(count)] = 0
    values = [draw(generator) for _ in labels]
    return {"id": name, "step_labels": labels, "step_scores": values, "parents": random_graph(generator, count)}


def keeps_only_sound_steps(calibration, record):
    return all(record["step_labels"][step] for step in calibration.kept(record))


@pytest.mark.parametrize(
    ("draw", "finite", "settings"),
    [
        (lambda generator: generator.uniform(0.01, 1), True, RiskSettings(beta=0.7)),
        (lambda generator: generator.choice([0.5, 1]), True, RiskSettings()),
        (lambda generator: 0.5, True, RiskSettings(method="chain")),
        (lambda generator: generator.choice([None, 0, 0.5, 1]), False, RiskSettings(beta=0.7)),
        (lambda generator: generator.choice([0] * 9 + [1]), False, RiskSettings()),
        (lambda generator: generator.choice([0.2, 0.5, 1]), False, RiskSettings(method="cascade")),
    ],
    ids=["continuous", "ties", "all tied", "ties and infinities", "infinite threshold", "cascade"],
)
def test_coverage_lies_within_the_theorems_bounds(draw, finite, settings):
    """Holding out each of n + 1 solutions in turn makes them exactly exchangeable, so the bounds hold without slack."""
    generator, n = random.Random(1), 41
    for trial in range(2):
        records = [simulated(generator, f"{trial}-{index}", draw, finite) for index in range(n + 1)]
        sets = [CalibrationSet([other for other in records if other is not held], SCORES) for held in records]
        for alpha in (0.1, 0.25):
            calibrations = [fit_calibration(data, alpha, settings) for data in sets]
            coverage = fmean(map(keeps_only_sound_steps, calibrations, records))
            assert 1 - alpha <= coverage <= (1 - alpha + 1 / (n + 1) if finite else 1)


def test_coverage_of_fresh_solutions_when_every_score_ties_and_problems_have_many():
    """Picking a problem's solution by the hash that also breaks ties would bring this near 0.96."""
    covered = []
    for trial in range(150):
        wrong = {"step_scores": [0.5], "label": 0}
        records = [{"id": f"{trial}/{p}/{s}", "problem_id": p, **wrong} for p in range(19) for s in range(5)]
        calibration = fit_calibration(CalibrationSet(records, SCORES), 0.2, RiskSettings())
        covered += [not calibration.kept({"id": f"new {trial}/{index}", **wrong}) for index in range(30)]
    assert fmean(covered) == pytest.approx(0.8, abs=0.03)


def test_the_evaluation_counts_each_problem_once():
    """Ten problems have forty solutions each, all wrong and confident. Counting solutions would halve the coverage."""
    generator = random.Random(2)
    records = [
        {"id": f"{p}/{s}", "problem_id": p, "label": 0, "step_scores": [1 if p < 10 else generator.uniform(0.1, 0.9)]}
        for p in range(198)
        for s in range(40 if p < 10 else 1)
    ]
    [result] = evaluate_coverage(CalibrationSet(records, SCORES), [0.2], [RiskSettings()], splits=600)["results"]
    assert result["coverage"] == pytest.approx(0.8, abs=0.01)
    assert (result["retention"], result["coverage_of_wrong"]) == (None, result["coverage"])


def test_masking_gives_equal_numbers_one_letter():
    steps = ["Step 1: 1,200 / 8 = 150.", "2. So $150.00 + .5 = 150.5$, of 1200."]
    assert mask_numbers(steps) == ["[A] / [B] = [C].", "So $[C] + [D] = [E]$, of [A]."]
    assert mask_numbers([" ".join(map(str, range(28)))])[0].endswith("[Z] [AA] [AB]")
