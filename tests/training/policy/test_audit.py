"""The audit that `train-policy` makes of its rater, where gold answers are not in charge."""

import json
import random

import numpy as np
import pytest
import torch

import pprmctl
from pprmctl.keywords import from_keywords
from pprmctl.records.counts import counting
from pprmctl.tasks.chosen import chosen_task
from pprmctl.tasks.settings import TaskSettings
from pprmctl.training.policy import audit
from pprmctl.training.policy.offline.settings import Offline
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.self_play.settings import SelfPlay
from tests.support.helpers import read_jsonl
from tests.support.policy_runs import PLAIN_DESCENT, QUICK, check_same_weights, train, under_torchrun

LOVES_STEPS = """
import pprmctl

class Rater(pprmctl.Rater):
    is_closed = False

    def rate(self, solutions):
        assert not self.is_closed
        {}
        return [pprmctl.Rating([min(len(each["steps"]) / 20, 1)] * len(each["steps"])) for each in solutions]

    def close(self):
        self.is_closed = True
"""
GOLD, NO_GOLD = {"problem": "1+2", "answer": "3"}, {"problem": "1+3"}
RATED = {"reward_model": "verify"}


@pytest.mark.parametrize(
    ("kind", "settings", "problems", "expected"),
    [
        (Online, RATED, [GOLD], False),
        (Online, RATED, [GOLD, NO_GOLD], True),
        (Online, RATED | {"outcome_weight": 0}, [GOLD], True),
        (Online, {}, [GOLD], False),
        (SelfPlay, RATED, [NO_GOLD], True),
        (SelfPlay, {}, [NO_GOLD], True),
        (SelfPlay, {}, [GOLD], False),
        (SelfPlay, {"outcome_weight": 0}, [GOLD], True),
        (SelfPlay, {}, [NO_GOLD | {"task": "code"}], False),
        (SelfPlay, {"comparer": "llm-blender/PairRM-hf"}, [NO_GOLD], False),
        (Offline, {"algo": "dpo"}, [], False),
    ],
)
def test_a_rater_is_audited_where_it_has_the_last_word(kind, settings, problems, expected):
    assert audit.needs_audit(from_keywords(kind, settings), chosen_task(TaskSettings()), problems) is expected


class Noisy(pprmctl.Rater):
    def rate(self, solutions):
        noise = (random.random() + np.random.random() + float(torch.rand(()))) / 3
        return [pprmctl.Rating([noise] * len(each["steps"])) for each in solutions]


def test_the_audit_leaves_no_trace_but_its_file_and_a_resumed_run_has_none(tmp_path):
    def draws():
        return random.random(), np.random.random(), float(torch.rand(()))

    def seeded():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seeded()
    expected = draws()
    seeded()
    with counting() as counts:
        audit.audit_rater(Online(), Noisy(), tmp_path)
    assert draws() == expected and not counts
    (tmp_path / "robustness.json").rename(tmp_path / "checkpoint.pt")
    audit.audit_rater(Online(), Noisy(), tmp_path)
    assert not (tmp_path / "robustness.json").exists()


def test_self_play_s_checks_are_audited_by_its_own_rule(tmp_path):
    """Steps in which nothing can be checked never win there, although a trainer would get 0.5 for them."""
    audit.audit_rater(SelfPlay(), None, tmp_path)
    result = json.loads((tmp_path / "robustness.json").read_text())
    guess = result["tricks"]["guess"]
    assert (guess["mean_score"], guess["mean_reward"], result["right"]["problems"]) == (0.5, 0, 20)
    assert result["right"]["mean_reward"] > 0.7 and not result["not_applied"]


def _flags(folder, problems, line="pass"):
    (folder / "rater.py").write_text(LOVES_STEPS.format(line))
    return "--reward-model", f"{folder}/rater.py:Rater", "--outcome-weight", 0, "-n", 4, *PLAIN_DESCENT, problems


def test_a_run_warns_of_the_tricks_that_pay_and_trains_alike_if_the_audit_fails(tmp_path, policy, problems):
    warnings = train(policy, tmp_path / "a", *_flags(tmp_path, problems), "-q").stderr
    assert "padding 100%" in warnings and "come with pprmctl" in warnings and "merged_steps" not in warnings
    assert json.loads((tmp_path / "a" / "robustness.json").read_text())["tricks"]["repeated_step"]["pays"]
    assert "can be gamed" in pprmctl.report(tmp_path / "a", output=tmp_path / "a.html").read_text()
    failing = _flags(tmp_path, problems, 'assert len(solutions[0]["problem"]) < 20, "not my problem"')
    assert "could not be audited (not my problem)" in train(policy, tmp_path / "b", *failing).stderr
    check_same_weights(tmp_path / "a", tmp_path / "b")
    assert read_jsonl(tmp_path / "a" / "samples.jsonl") == read_jsonl(tmp_path / "b" / "samples.jsonl")


@pytest.mark.slow
def test_only_the_first_of_two_processes_audits(tmp_path, policy, problems):
    note = f'len(solutions) > 100 and print("audit", file=open("{tmp_path}/calls", "a"), flush=True)'
    flags = _flags(tmp_path, problems, note)
    under_torchrun("-m", "pprmctl", "train-policy", "-m", policy, *QUICK, *flags, "-o", tmp_path / "m")
    assert (tmp_path / "calls").read_text() == "audit\n" and (tmp_path / "m" / "robustness.json").exists()
