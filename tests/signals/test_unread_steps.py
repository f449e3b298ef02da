"""A step that was not read is a miss, and a step of which the checks have no opinion is not."""

import random

import pytest

import pprmctl
from pprmctl import Rating
from pprmctl.rewards import RewardFunction
from tests.support.helpers import run
from tests.support.stand_ins import Scripted

AGGREGATES = ("min", "prod", "last", "mean")
SOURCES = [{}, {"step_scores": "score prm qwen transformers float32"}, {"step_scores": "their model, v2"}]


def solution(scores, steps=3, **fields):
    return {"problem": "p", "steps": [f"step {index}" for index in range(steps)], "step_scores": scores, **fields}


def rivals(generator, problem, sources):
    """The first solution is the only right one, so the accuracy of a pick is its chance of being picked."""
    found = []
    for index in range(3):
        size = generator.randint(2, 4)
        scores = [generator.choice([0.0, generator.random(), generator.uniform(0.5, 1), 1.0]) for _ in range(size)]
        found.append(
            solution(scores, size, problem=f"p{problem}", correct=not index, final_answer=str(min(index, 1)))
            | {"step_rewards": [8 * score - 4 for score in scores], "sources": sources}
            | {"step_checks": [generator.choice([None, None, 1, 1, 0]) for _ in scores]}
            | {"step_scores_recoveries": [generator.random() < 0.1 for _ in scores]}
        )
    return found


def spoilt(generator, record):
    size = len(record["steps"])
    lost = generator.sample(range(size), generator.randint(1, size))
    end = generator.choice([size, size, generator.randrange(size)])
    names = ("step_scores", "step_rewards")
    return record | {name: [None if i in lost else v for i, v in enumerate(record[name])][:end] for name in names}


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("rule", ["step_scores", "step_rewards", "lowest", "weights"])
def test_losing_scores_never_raises_a_solution_s_rank(tmp_path, aggregate, rule):
    generator = random.Random(f"{aggregate} {rule}")
    sources = SOURCES[AGGREGATES.index(aggregate) % 3]
    whole = [rivals(generator, problem, sources) for problem in range(60)]
    signals = [{"field": name, "weight": 1, "missing": 3} for name in ("step_scores", "step_checks")]
    weights = {"format": "pprmctl combination weights", "format_version": 1, "signals": signals, "bias": 0}

    def chances(problems):
        records = [record for each in problems for record in each]
        if rule in ("lowest", "weights"):
            records = pprmctl.combine(records, weights=weights if rule == "weights" else None)
        signal = rule if rule.startswith("step_") else "step_combined"
        pprmctl.eval_bon(records, signal=signal, aggregate=aggregate, predictions=tmp_path / "each.jsonl")
        return [(each["best"], each["weighted"]) for each in pprmctl.read_records(tmp_path / "each.jsonl")]

    before, after = chances(whole), chances([[spoilt(generator, first), *others] for first, *others in whole])
    assert all(new <= old + 1e-9 for pair in zip(after, before, strict=True) for new, old in zip(*pair, strict=True))
    assert after != before


@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize("command", [pprmctl.eval_bon, lambda records: list(pprmctl.combine(records))])
def test_a_record_without_the_model_s_field_is_refused_wherever_it_stands(command, lacking):
    others = {"step_rewards": [1] * 3} if command is pprmctl.eval_bon else {"step_verdicts": [1] * 3}
    records = [solution([0.9] * 3, correct=True, step_checks=[1] * 3, **others) for _ in range(2)]
    del records[lacking]["step_scores"]
    with pytest.raises(pprmctl.PprmctlError, match="step_scores"):
        command(records)


def best(right, wrong, field="step_scores"):
    records = [solution(None, correct=True) | {field: right}, solution(None, correct=False) | {field: wrong}]
    return pprmctl.eval_bon(records, signal=field)["results"][-1]["best"]


def test_valid_nulls_rank_as_they_should():
    assert best([None, None, 0.8], [None, None, 0.3]) == 1  # an outcome model
    assert best([None] * 3, [1, 0, None], "step_checks") == best([1, None, None], [None] * 3, "step_checks") == 1
    assert best([0.6] * 3, [0.9]) == best([0.6] * 3, [None, None, 0.9]) == 1
    with pytest.raises(pprmctl.PprmctlError, match="last step of no solution"):
        best([0.9], [0.8])


@pytest.mark.parametrize("sources", SOURCES)
def test_processbench_counts_an_unread_solution_as_a_miss(sources):
    rows = [(-1, [0.9] * 3), (-1, [0.9]), (-1, [0.9, 0.9, None]), (-1, []), (1, [0.9, 0.1]), (2, [0.9, 0.9])]
    records = [solution(scores, label=label, sources=sources) for label, scores in rows]
    for flags in ([], ["--threshold", "tune", "--tune-on", "all"]):
        result = run("eval", "processbench", *flags, feed=records).result
        found = result["subsets"]["all"]
        assert (found["correct_accuracy"], found["error_accuracy"], result["truncated"]) == (0.25, 0.5, 4)


def test_a_gap_is_a_miss_for_a_reward_model_and_no_null_is_one_for_the_checks():
    def accuracy(record, field):
        return pprmctl.eval_processbench([record], signal=field)["subsets"]["all"]["correct_accuracy"]

    record = solution([0.9, None, 0.9], label=-1, sources=SOURCES[1], step_checks=[None] * 3, own_checks=[1])
    assert [accuracy(record, field) for field in ("step_scores", "step_checks", "own_checks")] == [0, 1, 1]


@pytest.mark.parametrize("sources", SOURCES)
def test_prmbench_gives_no_credit_for_what_was_not_read(sources):
    def result(scores):
        rated = [solution([1, 0, 1] if i < 2 else scores, step_labels=[1, 0, 1], sources=sources) for i in range(100)]
        return pprmctl.eval_prmbench(rated)

    assert result([None] * 3)["prm_score"] < 0.05
    assert result([1])["step_accuracy"] == pytest.approx(104 / 300)
    assert result([1, 0])["prm_score"] == 1


def test_no_command_takes_an_unread_solution_for_sound():
    unread, wrong = solution([0.99], step_checks=[1] * 3), solution([0.9, 0.1], 2)
    assert next(pprmctl.combine([unread]))["step_combined"] == [0.99, None, None]
    assert not list(pprmctl.select_pairs([unread, wrong], level="trajectory"))
    assert next(pprmctl.export([unread], to="trl-stepwise"))["labels"] == [True]
    assert next(pprmctl.select_uncertain([unread]))["uncertainty"] == 1
    assert next(pprmctl.label([unread], allow_empty=True))["first_error"] is None
    [repaired] = pprmctl.repair([unread], model=Scripted(r"So \boxed{1}"))
    assert (repaired["repairs"], repaired["steps"][0]) == (1, "step 0")


class Giving(pprmctl.Rater):
    def __init__(self, values, source="rater Giving"):
        self._values, self._source = values, source

    @property
    def provenance(self):
        return pprmctl.Provenance.parse(self._source)

    def rate(self, solutions):
        return [Rating(self._values) for _ in solutions]


@pytest.mark.parametrize(
    ("rater", "expected"),
    [
        (Giving([0.9, 0.8, None]), 0),
        (Giving([0.9, None, 0.8]), 0.8),
        (Giving([0.9, None, 0.8], "score m genprm votes=1"), 0),
        (Giving([None, None, 0.8], "score m outcome vllm"), 0.8),
    ],
)
def test_a_trainer_s_reward_pays_nothing_for_an_unread_step(rater, expected):
    with RewardFunction(rater) as reward:
        assert reward(["p"], ["First.\n\nSecond.\n\nIt is 3."]) == pytest.approx([expected], abs=1e-5)
