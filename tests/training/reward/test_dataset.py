"""How records become examples, a held-out part and batches."""

import math
from collections import Counter

import pytest

from pprmctl.files.reading import Reader
from pprmctl.models.reward.packing.encoding import InputFormat, StepEncoder
from pprmctl.pipeline.grouping import by_problem
from pprmctl.records.counts import counting
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.reward.dataset import Dataset
from pprmctl.training.reward.examples import ExampleMaker
from pprmctl.training.reward.settings import OptimiserSettings
from pprmctl.training.reward.validation import paths_through, solution_windows
from tests.support.helpers import write_jsonl
from tests.support.policy import make_tokenizer

ENCODER = StepEncoder(make_tokenizer(), InputFormat("", ":", "\n\n"), 20)
SOLUTIONS = [
    {"id": 0, "problem": "9", "steps": ["1", "2", "3"], "step_values": [0.25, None, 1], "correct": True},
    {"id": 1, "problem": "9", "steps": ["1", "4", "5"], "step_values": [0.25, 0, 0], "correct": False},
    {"id": 2, "problem": "9", "steps": ["1", "6" * 30], "step_values": [0.25, 0], "correct": None},
]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("hard", {("1",): 1, ("123",): 1, ("14",): 0, ("145",): 0}),
        ("soft", {("1",): 0.25, ("123",): 1, ("14",): 0, ("145",): 0}),
        ("outcome", {("123",): 1, ("145",): 0}),
        ("bt", {("123", "145"): 1}),
    ],
)
def test_each_state_counts_once(loss, expected):
    maker = ExampleMaker(loss, None, None)
    maker.check(SOLUTIONS[0])
    with counting() as tally:
        made = maker.make(SOLUTIONS * 2, ENCODER)

    def text(node):
        return "".join(str(made.tree.tokens[step][0] - 3) for step in made.tree.paths[node][1:])

    assert [(tuple(map(text, example.nodes)), example.target) for example in made.examples] == list(expected.items())
    assert tally["examples dropped as too long"] == (loss in ("hard", "soft"))
    truth = {"123": True, "145": False} if loss == "outcome" else {"1": True, "12": True, "123": True, "14": False}
    assert {text(node): good for node, good in made.truth.items()} == truth


def test_calibration_sees_only_located_errors_each_with_its_sound_prefix():
    rated = {"14": [0.5, 0], "15": [0.5, 0], "123": [None, None, 1], "678": [None, None, 0]}
    solutions = [{"id": 0, "problem": "9", "steps": list(steps), "step_values": v} for steps, v in rated.items()]
    maker = ExampleMaker("hard", None, None)
    maker.check(solutions[0])
    made = maker.make(solutions, ENCODER)
    # States 1, 12, 123, 14 and 15: three solutions pass through the first, and where 678 went wrong is unknown.
    assert (list(made.truth.values()), paths_through(made)) == ([True, True, True, False, False], [3, 1, 1, 1, 1])


def test_the_split_is_by_problem_text_and_an_epoch_holds_each_example_once(tmp_path):
    pairs = [
        {"problem_id": f"{copy}{number}", "problem": str(number), "chosen": [str(side)], "rejected": ["0"]}
        for copy in "ab"
        for number in range(20)
        for side in (1, 2, 3)
    ]
    with Reader([write_jsonl(tmp_path / "pairs", pairs)], chosen_task(TaskSettings())) as reader:
        dataset = Dataset(by_problem(reader), ExampleMaker("bt", None, None), ENCODER, 0.25, 0)
    epoch = list(dataset.batches(8, 4, 0, 12))
    assert [sum(len(examples) for _, examples in batch) for batch in epoch] == [8] * 11 + [2]
    trained = Counter(
        (tuple(tree.tokens[0]), example) for batch in epoch for tree, examples in batch for example in examples
    )
    held_out = {tuple(problem.tree.tokens[0]) for problem in dataset.validation()}
    assert (len(trained), set(trained.values()), len(held_out)) == (45, {2}, 5)
    assert not held_out & {problem for problem, _ in trained}


def test_a_default_batch_spans_many_problems_unless_told_to_keep_each_together(tmp_path):
    pairs = [
        {"problem": str(number), "chosen": [str(side)], "rejected": ["0"]}
        for number in range(40)
        for side in range(1, 65)
    ]
    with Reader([write_jsonl(tmp_path / "pairs", pairs)], chosen_task(TaskSettings())) as reader:
        dataset = Dataset(by_problem(reader), ExampleMaker("bt", None, None), ENCODER, 0, 0)

    def problems_in_batches(wanted):
        return [len({tuple(tree.tokens[0]) for tree, _ in batch}) for batch in dataset.batches(128, wanted, 0, 20)]

    assert min(problems_in_batches(OptimiserSettings().batch_problems)) >= 10
    assert set(problems_in_batches(1)) == {2}


def test_each_path_to_a_first_error_or_to_a_sound_end_bounds_the_threshold():
    rated = {"14": [0.5, 0], "123": [None, None, 1], "5": [0], "678": [None, None, 0]}
    solutions = [{"id": 0, "problem": "9", "steps": list(steps), "step_values": v} for steps, v in rated.items()]
    maker = ExampleMaker("hard", None, None)
    maker.check(solutions[0])
    made = maker.make(solutions, ENCODER)
    rewards = dict(zip(made.truth, [3.0, 2.0, 5.0, -1.0, 0.5], strict=True))  # states 1, 12, 123, 14 and 5
    assert sorted(solution_windows(made, rewards)) == [(-math.inf, 2.0), (-1.0, 3.0), (0.5, math.inf)]
