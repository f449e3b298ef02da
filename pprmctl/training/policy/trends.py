"""Sums up an update's solutions, and notices when a policy learns to please its reward instead of solving."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from pprmctl.records.fields import Record
from pprmctl.records.signals import is_cut_short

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
