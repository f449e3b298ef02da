"""Runs an evaluation's models within one budget or limit. If that does not cover the input, it covers a random sample.

Benchmarks are sorted by subset, label or difficulty, so their first part would give a biased figure. The models take
the input in a shuffled order instead, in which each stratum has its share of any first part.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from pprmctl.errors import UsageError
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.hashing import digest
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.settings import Settings
from pprmctl.stages.evaluate.comparing import ComparisonSettings
from pprmctl.stages.evaluate.kept_work import KeptWork
from pprmctl.stages.run_identity import served_weights
from pprmctl.stages.stage import ReadingStage, RecordStage, Stage, inner_stage, unit_name

_log = logging.getLogger(__name__)
Ran = TypeVar("Ran")
Stratum = Callable[[Record], Hashable]


def by_subset(record: Record) -> Hashable:
    """Returns the stratum of a record in a result that has a figure for each subset."""
    return str(record.get("subset") or "all")


def refuse_budget_in_comparison(stage: Stage[Any], shown: ComparisonSettings) -> None:
    """Refuses a budget where each file is a run, since each would be cut to another sample."""
    if shown.compare and stage.token_budget is not None:
        raise UsageError("`budget=` would cut each file of `compare=True` differently; evaluate one file at a time")


class SampledRuns:
    """The rows that an evaluation covers. Each of its `generating` models gets an even share of what budget is left."""

    def __init__(
        self,
        stage: ReadingStage[Any],
        work: KeptWork,
        rows: Sequence[Row],
        generating: int,
        stratum: Stratum = by_subset,
    ) -> None:
        work.take_input(rows)
        self._rows, self._budget, self._generating, self._spent = rows, stage.token_budget, generating, 0
        self._work, self._limit = work, stage.reading.limit
        # The indices of the rows that every model so far has covered, in the order in which they are taken.
        self._covered = list(range(len(rows)))
        strata: dict[Hashable, list[int]] = defaultdict(list)
        if self._budget is not None or self._limit is not None:
            self._covered.sort(
                key=lambda index: digest("sample", *map(rows[index].record.get, ("id", "problem", "steps")))
            )
            for index in self._covered:
                strata[stratum(rows[index].record)].append(index)
            place = {index: rank / len(own) for own in strata.values() for rank, index in enumerate(own)}
            self._covered.sort(key=place.__getitem__)
            self._covered = self._covered[: self._limit]
        if rows and not self._covered:
            raise UsageError("`limit=0` leaves nothing to evaluate")
        self._strata = min(len(strata), len(self._covered))

    @property
    def indices(self) -> list[int]:
        """The indices of the rows that every model has covered, in the order of the input."""
        return sorted(self._covered)

    def run(
        self, kind: type[RecordStage], run: Run, *groups: Settings, generates: bool = True, **keywords: Any
    ) -> tuple[dict[int, list[Record]], str | None]:
        """Runs one model, and returns its records by the rows' indices, and its revision."""
        share = (self._budget - self._spent) // self._generating if self._budget is not None and generates else None
        stage, units = inner_stage(kind, *groups, **keywords), [[self._rows[index]] for index in self._covered]
        revision = next((model.revision for model in stage.prepare(run)), None)
        settings = stage.stored_settings() | {"weights": revision} | served_weights(stage)
        records, cut = self._work.results(settings, units, stage.run, unit_name(stage), share)
        if cut:
            self._spent, self._generating = self._spent + cut.budget.spent, self._generating - 1
            if len(records) < self._strata:
                raise cut.too_small("to give each model a sample of every subset")
            del self._covered[len(records) :]
        return dict(zip(self._covered, records, strict=True)), revision

    def settled(self, runs: Iterable[Ran]) -> Iterable[Ran]:
        """Passes on the results of `run`; under a budget only after the last, since each may shrink the sample."""
        return runs if self._budget is None else list(runs)

    def report(self, evaluations: Sequence[tuple[str, Evaluation]]) -> None:
        """Makes each result say so, if it is of a sample."""
        if (size := len(self._covered)) < (whole := len(self._rows)):
            count(Count.LEFT_AT_BUDGET, min(whole, self._limit or whole) - size)
            _log.info("the figures are those of a random sample of %s of %s", f"{size:,}", f"{whole:,}")
            for _, evaluation in evaluations:
                evaluation.result["sample"] = {"size": size, "of": whole}
