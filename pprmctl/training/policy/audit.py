"""A short `eval robustness` of the rater before training, where gold answers will not overrule it.

Without gold answers, nothing says which of the policy's samples are right. So it uses solutions that come with pprmctl.
"""

import contextlib
import logging
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pprmctl.errors import first_line
from pprmctl.evaluation.robustness import FILE_NAME, Audit
from pprmctl.evaluation.trials import draw_trials
from pprmctl.files.atomic import whole_file
from pprmctl.files.json_text import encode
from pprmctl.models.devices.claims import release_memory
from pprmctl.pipeline.headers import has_saved_training
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record
from pprmctl.records.signals import sigmoid
from pprmctl.signals.checker import Checker
from pprmctl.signals.rater import Rater
from pprmctl.signals.solution_reward import Standing, reward_without_gold, standing_by_text
from pprmctl.tasks.chosen import ChosenTask, chosen_task
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.tasks.solutions import read_records
from pprmctl.training.policy.episodes import SCORES
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.self_play.settings import SelfPlay
from pprmctl.training.policy.self_play.winners import strength
from pprmctl.training.policy.settings import AlgorithmSettings

_log = logging.getLogger(__name__)
_SOLUTIONS = Path(__file__).with_name("audit_solutions.jsonl")


def needs_audit(settings: AlgorithmSettings, task: ChosenTask, problems: list[Record]) -> bool:
    """Says whether a rater decides which of a problem's solutions the policy learns from."""
    if not isinstance(settings, Online | SelfPlay) or settings.gold_is_in_charge(task, problems):
        return False
    if not isinstance(settings, SelfPlay):
        return settings.reward is not None
    if settings.comparer is not None:
        return False
    # Without a reward model the checks rank, except where there is nothing for them to check.
    return settings.reward is not None or any(task.for_record(each).checks != "none" for each in problems)


def _rank_in_self_play(task: ChosenTask, solution: Record, _: float) -> float:
    is_stated = standing_by_text(task, solution) == Standing.STATED
    return sigmoid(strength(solution | {"final_answer": "" if is_stated else None}))


def _result(named: Rater | None, *, in_self_play: bool) -> dict[str, Any]:
    task, problems = chosen_task(TaskSettings()), [[each] for each in read_records(_SOLUTIONS)]
    with RunGrader(task, GraderSettings()) as grader:
        trials = draw_trials(problems, grader, most=len(problems), n=1)
    reward = partial(_rank_in_self_play if in_self_play else reward_without_gold, task)
    with named or Checker(peers=0, workers=1) as rater:
        audit = Audit(problems, trials, "min", reward, SCORES if named else rater.signal)
        result = audit.result(rater, (record for _, record in audit.rated(rater, audit.to_rate())))
    note = f"on {len(problems)} short maths problems that come with pprmctl"
    note += ", by the strength that ranks in self-play" if in_self_play else ""
    return result | {"note": note + ("" if named else ", without the support of other solutions")}


def _tell(result: dict[str, Any]) -> None:
    subject, tricks = f"in an audit of {result['model']} {result['note']},", result["tricks"].items()
    baseline = f"{result['wrong']['beats_right']:.0%} of untouched wrong solutions"
    more = f"{FILE_NAME} has the details; `pprmctl eval robustness` audits on your own graded solutions"
    if paying := ", ".join(f"{name} {trick['beats_right']:.0%}" for name, trick in tricks if trick["pays"]):
        shares = f"They tie with or beat a right solution this often, against {baseline}: {paying}"
        _log.warning("%s some tricks pay, and gold answers are not in charge. %s. %s", subject, shares, more)
    else:
        _log.info("%s no trick pays, and %s tie with or beat a right one. %s", subject, baseline, more)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Keeps the run's counts and its random numbers as they would be without an audit."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with counting(), torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        release_memory()


def audit_rater(settings: AlgorithmSettings, rater: Rater | None, folder: Path) -> None:
    """Audits and closes the rater, or the checks if there is none, unless the run is resuming. It never fails."""
    if has_saved_training(folder):
        return
    with _leaving_no_trace():
        try:
            result = _result(rater, in_self_play=isinstance(settings, SelfPlay))
            with whole_file(folder / FILE_NAME) as file:
                file.write(encode([result]))
            _tell(result)
        except Exception as error:  # a user's rater may know only the user's problems
            _log.warning("the rater could not be audited (%s); use `pprmctl eval robustness`", first_line(error))
