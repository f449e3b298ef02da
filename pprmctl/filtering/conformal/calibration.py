"""A calibration: the conformal threshold, all that it depends on, and its use on a new solution.

calibration = read_calibration("calibration.json")
calibration.apply(record)["filtered"]
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from pprmctl.errors import RecordError
from pprmctl.files.versioned import read_stored
from pprmctl.filtering.conformal.calibration_set import CalibrationSet, ScoredSteps
from pprmctl.filtering.conformal.risk import Level, conformal_threshold, kept_steps, threshold_rank
from pprmctl.filtering.conformal.traits import histograms
from pprmctl.filtering.graph.edge_weights import shipped_builder, shipped_weights_of
from pprmctl.filtering.graph.parents import CHAIN, GIVEN, graph_name, is_chain, same_graph
from pprmctl.filtering.graph.terms import NUMBER, number_value, without_step_number
from pprmctl.filtering.settings import AncestorMean, FilterMethod, RiskSettings
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.provenance import Provenance, provenance_of
from pprmctl.records.signals import Signal
from pprmctl.signals.combining.weights import CombinationWeights, problem_keys
from pprmctl.tasks.solutions import as_solution

# Checking settings again for each record would take a fifth of filtering's time.
_risk_settings = lru_cache(16)(RiskSettings)
_Histogram = Annotated[
    dict[Annotated[float, Field(ge=0, allow_inf_nan=False)], Annotated[int, Field(ge=1, le=10**7)]], Field(min_length=1)
]


def _placeholder(index: int) -> str:
    """A to Z, then AA, AB..."""
    return (_placeholder(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def mask_numbers(steps: Sequence[str]) -> list[str]:
    """Replaces numbers by letters such as `[A]` (CCPO, A.1). Equal numbers share one, so results can be traced."""
    letters: dict[str, str] = {}

    def mask(number: re.Match[str]) -> str:
        return f"[{letters.setdefault(number_value(number[0]), _placeholder(len(letters)))}]"

    return [NUMBER.sub(mask, without_step_number(step)) for step in steps]


def _told_apart(*numbers: float) -> list[str]:
    """Two different numbers, with the fewest decimals from two on at which they differ."""
    rounded = ([f"{number:.{places}f}" for number in numbers] for places in range(2, 17))
    return next((texts for texts in rounded if texts[0] != texts[1]), list(map(str, numbers)))


def _is_none(value: object) -> bool:
    return value is None


class Calibration(BaseModel, frozen=True):
    """The conformal threshold, with the signal, graph and method that it holds for."""

    format: str = "pprmctl calibration"
    # Version 2 added `weights`, and version 3 `misses`, `traits` and `problems`.
    format_version: int = 3
    alpha: Annotated[float, Field(gt=0, lt=1)]
    # Problems calibrated on, and which of their scores, counting from the smallest, is the threshold.
    n: Annotated[int, Field(ge=1)]
    rank: Annotated[int, Field(ge=1)]
    # JSON has no infinity.
    threshold: Annotated[float, Field(allow_inf_nan=False)] | Literal["infinity"]
    tie_break: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    signal: str
    source: str | None
    graph: str
    method: FilterMethod
    beta: Annotated[float, Field(ge=0, le=1)]
    ancestor_mean: AncestorMean
    truth: str
    data_hash: str
    # The share of the sound steps that it keeps in the solutions that it was calibrated on.
    retention: Annotated[float | None, Field(exclude_if=_is_none)] = None
    # The weights that refine a signal of `verify`. They are stored whole, since those that ship may change.
    weights: Annotated[CombinationWeights | None, Field(exclude_if=_is_none)] = None
    # Of its n solutions: how many keep a step that labels or grades show to be unsound, and each trait's histogram.
    misses: Annotated[int | None, Field(ge=0, exclude_if=_is_none)] = None
    traits: Annotated[dict[str, _Histogram] | None, Field(exclude_if=_is_none)] = None
    # The first of `problem_keys` of each problem.
    problems: Annotated[list[str] | None, Field(exclude_if=_is_none)] = None

    @field_validator("weights")
    @classmethod
    def _for_checks_and_support(cls, weights: CombinationWeights | None) -> CombinationWeights | None:
        if weights is not None and len(weights.signals) != 2:
            raise ValueError("they must be for two signals, the checks and the support")
        return weights

    @cached_property
    def _problems(self) -> frozenset[str]:
        return frozenset(self.problems or ())

    def saw(self, record: Record) -> bool:
        """Says whether the record's problem is one of those that were calibrated on."""
        return bool(self._problems) and problem_keys(record)[0] in self._problems

    def rebuilds(self, record: Record) -> bool:
        """Says whether the record's graph must be built again, as other shipped weights made those calibrated on."""
        if self.method == "chain" or (graph := graph_name(record)) == self.graph or record.get("steps") is None:
            return False
        return shipped_builder(graph) is not None and shipped_builder(self.graph) is not None

    def _with_calibrated_graph(self, record: Record) -> Record:
        builder = shipped_builder(self.graph) if self.rebuilds(record) else None
        return builder.add_parents(record) if builder else record

    def check(self, record: Record) -> ScoredSteps:
        """Raises `RecordError` unless the record's signal and graph were made as those calibrated on."""
        record = self._with_calibrated_graph(as_solution(record))
        if record.get(self.signal) is None:
            maker = f" (from {self.source})" if self.source else ""
            raise RecordError(
                f"field `{self.signal}`{maker} is missing, and the calibration is for that signal; "
                "add it, or calibrate on the signal that these records have"
            )
        steps = ScoredSteps.of(record, Signal.of(record, self.signal), self.weights)
        source = provenance_of(record, self.signal)
        if self.source and source and not source.matches(Provenance.parse(self.source)):
            raise RecordError(
                f"`{self.signal}` comes from {str(source)!r}, but the calibration is for {self.source!r}; "
                "score both alike, or calibrate again"
            )
        graph = graph_name(record)
        if self.graph == CHAIN and graph == GIVEN and is_chain(steps.parents or ()):
            graph = CHAIN
        if not same_graph(graph, self.graph) and self.method != "chain":
            file = shipped_weights_of(self.graph)
            weights = f" (its weights are {file})" if file else ""
            raise RecordError(
                f"the record's graph is {graph!r}, but the calibration is for {self.graph!r}{weights}; "
                "run the same `pprmctl build-graph` on both, or calibrate again"
            )
        return steps

    @property
    def _settings(self) -> RiskSettings:
        return _risk_settings(self.method, self.beta, self.ancestor_mean)

    @property
    def _level(self) -> Level:
        return Level(float(self.threshold), self.tie_break)

    def kept_of(self, steps: ScoredSteps) -> list[int]:
        """Returns the indices of the steps to keep, given what `check` returned."""
        return steps.kept(self._settings, self._level)

    def _drop_reasons(self, steps: ScoredSteps, risks: list[float], kept: set[int]) -> list[str | None]:
        premises, limit = steps.premises(self._settings), float(self.threshold)

        def reason(step: int) -> str:
            if not steps.values[step]:
                return "it has no value" if steps.values[step] is None else "its value is 0, which is never kept"
            if risks[step] > limit:
                return "its risk, {}, is above the threshold, {}".format(*_told_apart(risks[step], limit))
            if dropped := [each for each in premises[step] if each not in kept]:
                return f"it needs step {max(dropped)}, which was dropped"
            return f"its risk equals the threshold, {limit:.2f}, and such ties are drawn by lot"

        return [None if step in kept else reason(step) for step in range(len(risks))]

    def kept(self, record: Record) -> list[int]:
        """Returns the indices of the steps to keep, in order."""
        return self.kept_of(self.check(record))

    def apply(self, record: Record, *, abstract: bool = False) -> Record:
        """Filters a solution, and returns a copy that says which steps are `kept`, and why the others are not.

        The copy has `drop_reasons` and `filter_rule`, and `filtered` if the solution has its steps' text.

        One solution cannot show whether the guarantee holds for its kind. `pprmctl.filter` tests its whole input.
        """
        count(Count.REBUILT_GRAPHS, self.rebuilds(record := as_solution(record)))
        steps = self.check(record := self._with_calibrated_graph(record))
        risks, levels = steps.risks_and_levels(self._settings)
        kept = kept_steps(levels, steps.tie, self._level)
        reasons = self._drop_reasons(steps, risks, set(kept))
        rule = {"signal": self.signal, "alpha": self.alpha, "threshold": self.threshold}
        record = {**record, "kept": kept, "drop_reasons": reasons, "filter_rule": rule}
        if record.get("steps") is None:
            return record
        texts = [record["steps"][step] for step in kept]
        return {**record, "filtered": mask_numbers(texts) if abstract else texts}


def fit_calibration(data: CalibrationSet, alpha: float, settings: RiskSettings) -> Calibration:
    """Finds the threshold at which at most a share `alpha` of new solutions keep an unsound step."""
    settings = replace(settings, method=(method := data.method(settings)))
    source, graph = data.source(), data.graph(settings)
    examples = data.one_per_problem()
    scores = [example.score(settings) for example in examples]
    threshold = conformal_threshold(scores, alpha)
    filtered = [(example, example.steps.kept(settings, threshold)) for example in examples]
    outcomes = [example.facts.outcome(example.steps.values, kept) for example, kept in filtered]
    sound_kept = sum(example.sound[step] for example, kept in filtered for step in kept)
    sound = sum(sum(example.sound) for example in examples)
    return Calibration(
        alpha=alpha,
        n=len(scores),
        rank=threshold_rank(alpha, len(scores)),
        threshold=threshold.risk if math.isfinite(threshold.risk) else "infinity",
        tie_break=threshold.tie_break,
        signal=data.signal.field,
        source=source,
        graph=graph,
        method=method,
        beta=settings.beta,
        ancestor_mean=settings.ancestor_mean,
        truth=data.truth,
        data_hash=data.data_hash,
        retention=sound_kept / sound if sound else None,
        weights=data.weights and data.weights.model_copy(update={"problems": []}),
        misses=sum(bool(outcome.missed) for outcome in outcomes),
        traits=histograms(outcomes),
        problems=sorted(data.problem_keys),
    )


def read_calibration(path: str | Path | dict[str, Any] | Calibration) -> Calibration:
    """Reads what `pprmctl calibrate` wrote."""
    return read_stored(path, Calibration, "make one with `pprmctl calibrate`")
