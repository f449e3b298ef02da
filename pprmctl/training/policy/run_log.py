"""What a person watching a run sees: metrics.jsonl and samples.jsonl."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, pstdev
from typing import Any

import orjson

from pprmctl.files.json_text import encode
from pprmctl.records.fields import Record
from pprmctl.records.signals import is_cut_short
from pprmctl.training.metrics import Log, drop_lines_after
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
Metrics = dict[str, float]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _equal_pairs(solutions: Sequence[Record]) -> int:
    answers = Counter(str(s["final_answer"]) for s in solutions if s["final_answer"] is not None)
    return sum(times * (times - 1) for times in answers.values())


def _agreement(groups: Sequence[list[Record]]) -> Metrics:
    """How much more often two solutions of one problem give the same answer than two of different problems do.

    Without the second term, a policy that gives every problem one answer would look perfect.
    """
    if not (within := [_equal_pairs(group) / (len(group) * (len(group) - 1)) for group in groups if len(group) > 1]):
        return {}
    every = [solution for group in groups for solution in group]
    pairs = len(every) ** 2 - sum(len(group) ** 2 for group in groups)
    between = (_equal_pairs(every) - sum(map(_equal_pairs, groups))) / max(pairs, 1)
    return {"agreement": max(fmean(within) - between, 0.0), "agreement_sd": pstdev(within)}


def summarise(solutions: Sequence[Record], rewards: str | None = None) -> Metrics:
    """Averages figures over solutions. `reward` is of the step values in the field `rewards`, else of `correct`.

    A masked solution counts in no figure of answers.
    """
    finished, groups = [solution for solution in solutions if not solution.get("masked")], defaultdict(list)
    for solution in finished:
        groups[solution["problem_id"]].append(solution)
    accuracy = _mean(solution["correct"] for solution in finished)
    shares = [share for group in groups.values() if (share := _mean(s["correct"] for s in group)) is not None]
    metrics = {
        "reward": _mean(_mean(solution[rewards]) for solution in finished) if rewards else accuracy,
        "accuracy": accuracy,
        "accuracy_sd": pstdev(shares) if shares else None,
        **_agreement(list(groups.values())),
        "steps": _mean(len(solution["steps"]) for solution in solutions),
        "tokens": _mean(solution["tokens"] for solution in solutions),
        "cut_off": _mean(solution["finish"] == "length" for solution in solutions),
        "masked": _mean(solution.get("masked") for solution in solutions),
        "no_answer": _mean(solution["final_answer"] is None for solution in finished),
        "problems": len({solution["problem_id"] for solution in solutions}),
        "graded_problems": len(shares),
    }
    if rewards:
        metrics["unscored"] = _mean(is_cut_short(solution[rewards]) for solution in solutions)
    return {name: value for name, value in metrics.items() if value is not None}


class RunLog(contextlib.ExitStack):
    """Writes a run's metrics and samples, in the first process only. `flags` go to the tracker."""

    def __init__(self, folder: RunFolder, flags: dict[str, Any], world: World) -> None:
        super().__init__()
        self._folder, self._flags, self._world = folder, flags, world
        self._samples = folder.path / "samples.jsonl"
        self._write: Log | None = None
        # The metrics of all updates so far, once the logs are open.
        self.history: list[Metrics] = []

    def read_history(self) -> list[Metrics]:
        """Reads the metrics that are on disk, without any line that a kill left unfinished."""
        return list(map(orjson.loads, (self._folder.path / "metrics.jsonl").read_bytes().split(b"\n")[:-1]))

    def begin(self, step: int) -> None:
        """Opens the logs. What an earlier run wrote after update `step` is dropped, to be made again."""
        if self._world.is_first and self._write is None:
            self._write = self.enter_context(self._folder.open_metrics(step, self._flags))
            self.history = self.read_history()
            if self._samples.exists():
                with self._samples.open("r+b") as file:
                    drop_lines_after(file, "update", step)

    def save_samples(self, step: int, solutions: Sequence[Record]) -> None:
        """Appends some of an update's solutions to samples.jsonl."""
        if self._world.is_first and solutions:
            with self._samples.open("ab") as file:
                file.write(encode({**s, "id": f"{s['id']}@{step}", "update": step} for s in solutions))

    def record(self, step: int, metrics: Metrics) -> None:
        """Logs an update's metrics."""
        if self._write is None or (self.history and self.history[-1]["step"] == step):
            return
        self._write(step, metrics)
        self.history.append({"step": step, **metrics})
        if "held_out_accuracy" in metrics:
            _log.info("held-out accuracy %.3f after %d updates", metrics["held_out_accuracy"], step)
