"""The metrics of AgentProcessBench and of Who&When, beside baselines that read nothing.

Step accuracy is pooled over all labelled steps. AgentProcessBench compares three labels, so there a rater that knows
only right and wrong misses every neutral step.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pprmctl.evaluation.resampling import rate_interval, resampled_sums
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, Values, step_labels

_METRICS = ("step_accuracy", "lenient_step_accuracy", "first_error_accuracy", "blame_accuracy", "agent_accuracy")


@dataclass(frozen=True)
class _Opinion:
    # Whether each step is right; None where there is no telling.
    steps: Sequence[bool | None]
    finds_first_error: bool
    # The one step that it holds responsible, if it is told that the run has an error.
    blamed: int | None


def _plain_name(agent: object) -> str:
    """Who&When spells one agent as WebSurfer and Websurfer."""
    return re.sub(r"[\W_]", "", str(agent)).lower()


@dataclass(frozen=True)
class RatedRun:
    """What the metrics need of one labelled run."""

    label: int
    labels: Values
    neutral: list[bool]
    # Who took each step, and who is to blame, where there are several agents.
    agents: list[str]
    culprit: str | None
    # The signal's values, and those by which it names a first error. Both are empty if it gave no verdict.
    values: Values
    deciding: Values

    @classmethod
    def of(cls, record: Record, label: int, signal: Signal, deciding: Values | None) -> "RatedRun":
        """Reads a record whose first error is `label`."""

        def listed(name: str) -> list[Any]:
            return found if isinstance(found := record.get(name), list) else []

        agents = list(map(_plain_name, listed("step_agents")))
        culprit = _plain_name(record.get("mistake_agent") or agents[label]) if 0 <= label < len(agents) else None
        values = [] if deciding is None else signal.soft_values(record)
        return cls(label, step_labels(record) or [], listed("step_neutral"), agents, culprit, values, deciding or [])

    def opinion(self, signal: Signal, finds_first_error: bool) -> _Opinion:
        """A rater that stops at an error holds the later steps wrong, as the benchmark does until it is put right."""
        marks: list[bool | None] = []
        for value in self.values:
            marks.append(signal.is_good(value) if value is not None else False if False in marks else None)
        rated = {step: value for step, value in enumerate(self.values) if value is not None}
        lowest = min(rated, key=rated.__getitem__) if len(set(rated.values())) > 1 else None
        return _Opinion(marks, finds_first_error, first if (first := signal.first_bad(self.deciding)) >= 0 else lowest)

    def always(self, position: int) -> _Opinion:
        """The opinion that only the step at this position is wrong. For -1, or a shorter run, none is."""
        named = position if position < len(self.labels) else -1
        return _Opinion([step != named for step in range(len(self.labels))], named == self.label, named)

    def counts(self, opinion: _Opinion) -> list[tuple[int, int]]:
        """The hits and the tries of each metric."""
        labelled = sum(label is not None for label in self.labels)
        pairs = enumerate(zip(self.labels, opinion.steps, strict=False))
        agreed = [step for step, (label, mark) in pairs if label is not None and mark == bool(label)]
        exact = sum(not any(self.neutral[step : step + 1]) for step in agreed)
        blamed = opinion.blamed if opinion.blamed is not None and opinion.blamed >= 0 else len(self.labels)
        return [
            (exact, labelled),
            (len(agreed), labelled),
            (opinion.finds_first_error, 1),
            (blamed == self.label, self.label >= 0),
            (self.agents[blamed : blamed + 1] == [self.culprit], self.culprit is not None),
        ]


def _figures(runs: Sequence[RatedRun], opinions: Sequence[_Opinion]) -> dict[str, Any]:
    """The intervals resample whole runs, since the steps of one go together."""
    counts = np.array(sorted(run.counts(opinion) for run, opinion in zip(runs, opinions, strict=True)), dtype=float)
    draws = resampled_sums(counts.reshape(len(runs), -1)).reshape(-1, len(_METRICS), 2)
    figures: dict[str, Any] = {}
    for column, name in enumerate(_METRICS):
        (hits, tries), usable = counts[:, column].sum(0), draws[draws[:, column, 1] > 0, column]
        figures[name] = hits / tries if tries else None
        size = np.count_nonzero(counts[:, column, 1])
        figures[f"{name}_interval"] = rate_interval(usable[:, 0] / usable[:, 1], int(size)) if tries else None
    return figures


def measure_runs(rated: Sequence[tuple[RatedRun, bool]], signal: Signal) -> dict[str, Any]:
    """Measures a signal on runs, of each of which it is known whether the signal finds its first error.

    The position of the second baseline is the commonest one of a first error in these very runs, which flatters it.
    """
    runs = [run for run, _ in rated]
    errors = Counter(run.label for run in runs if run.label >= 0)
    baselines = {"every_step_right": _figures(runs, [run.always(-1) for run in runs])}
    if errors:
        position = min(errors, key=lambda step: (-errors[step], step))
        baselines["same_position"] = {"position": position, **_figures(runs, [run.always(position) for run in runs])}
    return {
        "n": len(runs),
        "steps": sum(label is not None for run in runs for label in run.labels),
        "neutral_steps": sum(sum(map(bool, run.neutral)) for run in runs),
        **_figures(runs, [run.opinion(signal, is_found) for run, is_found in rated]),
        "baselines": baselines,
    }
