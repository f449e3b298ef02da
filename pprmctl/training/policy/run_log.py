"""What a person watching a run sees: metrics.jsonl, samples.jsonl, and warnings of reward hacking."""

import contextlib
import logging
import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import orjson

from pprmctl.files.json_text import encode
from pprmctl.records.fields import Record
from pprmctl.records.signals import is_cut_short
from pprmctl.training.metrics import Log, drop_lines_after
from pprmctl.training.run_folder import RunFolder
from pprmctl.training.world import World

_log = logging.getLogger(__name__)
_UPDATES_BETWEEN_WARNINGS = 50
Metrics = dict[str, float]

# Updates are pooled until they hold this many problems, so that one hard batch is no trend.
_PROBLEMS_IN_A_WINDOW = 640
_STANDARD_ERRORS = 3
_STEP_GROWTH = 1.5


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def summarise(solutions: Sequence[Record], rewards: str | None = None) -> Metrics:
    """Averages figures over solutions. `reward` is of the step values in the field `rewards`, else of `correct`."""
    accuracy = _mean(solution["correct"] for solution in solutions)
    metrics = {
        "reward": _mean(_mean(solution[rewards]) for solution in solutions) if rewards else accuracy,
        "accuracy": accuracy,
        "steps": _mean(len(solution["steps"]) for solution in solutions),
        "tokens": _mean(solution["tokens"] for solution in solutions),
        "cut_off": _mean(solution["finish"] == "length" for solution in solutions),
        "no_answer": _mean(solution["final_answer"] is None for solution in solutions),
        "problems": len({solution["problem_id"] for solution in solutions}),
    }
    if rewards:
        metrics["unscored"] = _mean(is_cut_short(solution[rewards]) for solution in solutions)
    return {name: value for name, value in metrics.items() if value is not None}


def _pooled(lines: Sequence[Metrics]) -> Metrics:
    means = {name: _mean(line.get(name) for line in lines) for name in ("reward", "accuracy", "steps")}
    return {"step": lines[-1]["step"], "problems": sum(line["problems"] for line in lines)} | {
        name: value for name, value in means.items() if value is not None
    }


def _accuracy_change(before: Metrics, now: Metrics) -> float:
    """In standard errors, counting a problem's solutions as one draw. 0 without gold answers."""
    if "accuracy" not in before or "accuracy" not in now:
        return 0.0
    share = (before["accuracy"] + now["accuracy"]) / 2
    error = math.sqrt(share * (1 - share) * (1 / before["problems"] + 1 / now["problems"]))
    return (now["accuracy"] - before["accuracy"]) / error if error else 0.0


def reward_hacking_warnings(history: Sequence[Metrics]) -> dict[str, str]:
    """Compares the latest updates with earlier stretches of as many, and returns any warnings by their kinds."""
    lines = [line for line in history if "reward" in line]
    if len(lines) < 2:
        return {}
    width = min(math.ceil(_PROBLEMS_IN_A_WINDOW / lines[-1]["problems"]), len(lines) // 2)
    earlier = [_pooled(lines[start : start + width]) for start in range(0, len(lines) - 2 * width + 1, width)]
    first, now, found = earlier[0], _pooled(lines[-width:]), {}
    for before in earlier:
        if now["reward"] > before["reward"] and _accuracy_change(before, now) < -_STANDARD_ERRORS:
            found["accuracy"] = (
                f"since update {before['step']:.0f} the reward rose from {before['reward']:.2f} to {now['reward']:.2f} "
                f"while accuracy fell from {before['accuracy']:.2f} to {now['accuracy']:.2f}"
            )
    if now["steps"] > _STEP_GROWTH * max(first["steps"], 1) and _accuracy_change(first, now) < _STANDARD_ERRORS:
        found["steps"] = (
            f"solutions grew from {first['steps']:.1f} to {now['steps']:.1f} steps with no sure gain in accuracy"
        )
    return found


class RunLog(contextlib.ExitStack):
    """Writes a run's metrics, samples and warnings, in the first process only.

    `flags` go to the tracker, and `remedy` ends each warning of reward hacking.
    """

    def __init__(self, folder: RunFolder, flags: dict[str, Any], remedy: str, world: World) -> None:
        super().__init__()
        self._folder, self._flags, self._remedy, self._world = folder, flags, remedy, world
        self._samples = folder.path / "samples.jsonl"
        self._write: Log | None = None
        self._warned_at: dict[str, int] = {}

    def read_history(self) -> list[Metrics]:
        """Reads the metrics of all updates so far."""
        return [orjson.loads(line) for line in (self._folder.path / "metrics.jsonl").read_bytes().splitlines()]

    def begin(self, step: int) -> None:
        """Opens the logs. What an earlier run wrote after update `step` is dropped, to be made again."""
        if self._world.is_first and self._write is None:
            self._write = self.enter_context(self._folder.open_metrics(step, self._flags))
            self._history = self.read_history()
            if self._samples.exists():
                with self._samples.open("r+b") as file:
                    drop_lines_after(file, "update", step)

    def save_samples(self, step: int, solutions: Sequence[Record]) -> None:
        """Appends some of an update's solutions to samples.jsonl."""
        if self._world.is_first and solutions:
            with self._samples.open("ab") as file:
                file.write(encode({**s, "id": f"{s['id']}@{step}", "update": step} for s in solutions))

    def record(self, step: int, metrics: Metrics) -> None:
        """Logs an update's metrics, and warns of signs of reward hacking."""
        if self._write is None or (self._history and self._history[-1]["step"] == step):
            return
        self._write(step, metrics)
        self._history.append({"step": step, **metrics})
        if "held_out_accuracy" in metrics:
            _log.info("held-out accuracy %.3f after %d updates", metrics["held_out_accuracy"], step)
        for kind, warning in reward_hacking_warnings(self._history).items() if "reward" in metrics else ():
            if step >= self._warned_at.get(kind, -_UPDATES_BETWEEN_WARNINGS) + _UPDATES_BETWEEN_WARNINGS:
                _log.warning("%s. The policy may be gaming its reward: read its samples, and %s", warning, self._remedy)
                self._warned_at[kind] = step
