"""`train-rm` on several kinds of label at once."""

import json
import logging

import pytest

import pprmctl
from pprmctl.training.reward.examples import ExampleMaker
from tests.support.helpers import read_jsonl, write_jsonl
from tests.support.packed_rows import ENCODER

SMALL = {"device": "cpu", "max_steps": 2, "batch_size": 8}


def _solutions(numbers, sound, wrong):
    return [
        {"problem": f"{number}+1", "steps": ["1", last], **fields}
        for number in numbers
        for last, fields in (("2", sound), ("3", wrong))
    ]


def _scored(numbers, threshold):
    """Each rater's threshold lies between its two scores, and would call both of the other's good, or both bad."""
    sound, wrong = ({"step_scores": [1, threshold + gap], "step_scores_threshold": threshold} for gap in (0.1, -0.1))
    return _solutions(numbers, sound, wrong)


KINDS = {
    "step_labels": _solutions(range(40), {"label": -1}, {"step_labels": [1, 0]}),
    "step_values": _solutions(range(38, 44), {"step_values": [0.25, 0.25]}, {"step_values": [0.25, 0]}),
    "step_scores": _scored([50, 51], 0.2) + _scored([52, 53], 0.8),
    "step_soundness": _solutions(
        [60, 61], {"step_soundness": [0.9, 0.4], "first_error": -1}, {"step_soundness": [0.9, 0.6], "first_error": 1}
    ),
    "pairs": [{"problem": f"{number}+1", "chosen": ["2"], "rejected": ["3"]} for number in (0, 70, 71)],
}


def _run(folder):
    return json.loads((folder / "pprmctl.json").read_text())["run"]


@pytest.mark.parametrize("how", [SMALL, {"device": "cpu", "probe": True}], ids=["updates", "probe"])
def test_kinds_train_together_in_any_order_and_each_is_validated(tmp_path, policy, caplog, how):
    files = [write_jsonl(tmp_path / f"{kind}.jsonl", records) for kind, records in KINDS.items()]
    with caplog.at_level(logging.INFO, "pprmctl"):
        folder = pprmctl.train_rm(files, model=policy, output=tmp_path / "m", validation=0.4, **how)
    backwards = [record for records in KINDS.values() for record in records][::-1]
    other = pprmctl.train_rm(backwards, model=policy, output=tmp_path / "other", validation=0.4, **how)
    run, last = _run(folder), read_jsonl(folder / "metrics.jsonl")[-1]
    assert run["settings"] == _run(other)["settings"] and run["settings"]["--loss"] == "hard"
    assert (folder / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()
    for kind, records in KINDS.items():
        figures = run["kinds"][kind]
        assert figures["records"] == len(records) and figures["training_problems"] and figures["validation_problems"]
        assert last[f"{kind}/validation_auc"] == figures["validation_auc"]
        assert f"validation on {kind}: auc" in caplog.text


def _targets(records, loss, **more):
    maker = ExampleMaker(loss, None, None, **more)
    made = (maker.make(group, ENCODER) for group in maker.read_alike(records).values())
    return [[example.target for example in each.examples] for each in made]


def test_each_record_is_read_by_its_own_signal_and_threshold():
    records = [*_scored([1], 0.2), *_scored([1], 0.8), *KINDS["step_values"][:2], *KINDS["step_soundness"][:2]]
    assert _targets(records, "hard") == [[1, 1, 0]] * 4


@pytest.mark.parametrize("probe", [False, True])
def test_soft_targets_from_label_are_the_chances_given_a_sound_start(probe):
    records = [{"problem": "1", "steps": ["1", "2", "3"], "step_soundness": [0.8, 0.2, 0.1], "first_error": 1}]
    assert _targets(records, "soft", up_to_first_error=probe) == [[0.8, 0.25]]


def test_soft_targets_follow_the_error_that_the_search_named():
    measured = {"problem": "1", "steps": ["1", "2", "3", "4"], "step_values": [None, 0.5, 0, 0], "root_value": 0.75}
    assert _targets([measured], "soft") == [[0.5, 0, 0]]
    assert _targets([{**measured, "step_values_label": 2}], "soft") == [[0.75, 0.5, 0]]


def test_pairs_alone_keep_the_bradley_terry_loss(prm):
    assert _run(prm)["settings"].items() >= {"--loss": "bt", "--center": 0.01}.items()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loss": "bt"}, "the 40 records with `step_labels` give no usable example"),
        ({"threshold": 0}, "one `threshold=` cannot suit all of step_labels, step_values"),
        ({"center": 0.5}, "`center=` has no effect"),
    ],
)
def test_a_kind_is_never_lost_or_misread_silently(tmp_path, policy, keywords, message):
    records = KINDS["step_labels"][::2] + KINDS["step_values"]
    with pytest.raises(pprmctl.PprmctlError, match=message):
        pprmctl.train_rm(records, model=policy, output=tmp_path / "m", **SMALL, **keywords)
    assert not list(tmp_path.iterdir())


def test_a_kind_that_locates_no_error_is_validated_by_its_loss_alone(tmp_path, policy):
    unsearched = [{"problem": f"{number}+2", "steps": ["1", "3"], "step_values": [None, 0]} for number in range(4)]
    run = _run(pprmctl.train_rm(unsearched + KINDS["step_labels"], model=policy, output=tmp_path / "m", **SMALL))
    assert "validation_loss" in run["kinds"]["step_values"] and "validation_auc" not in run["kinds"]["step_values"]
