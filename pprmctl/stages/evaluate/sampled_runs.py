"""Runs an evaluation's models within one budget. If that does not cover the input, it covers a random sample of it.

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
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.cut import Cut
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row
from pprmctl.settings import Settings
from pprmctl.stages.evaluate.comparing import ComparisonSettings
from pprmctl.stages.stage import RecordStage, Stage, run_inner_stage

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

    def __init__(self, rows: Sequence[Row], budget: int | None, generating: int, stratum: Stratum = by_subset) -> None:
        self._rows, self._budget, self._generating, self._spent = rows, budget, generating, 0
        # The indices of the rows that every model so far has covered, in the order in which they are taken.
        self._covered = list(range(len(rows)))
        strata: dict[Hashable, list[int]] = defaultdict(list)
        if budget is not None:
            self._covered.sort(key=lambda index: digest("sample", rows[index].record["id"]))
            for index in self._covered:
                strata[stratum(rows[index].record)].append(index)
            place = {index: rank / len(own) for own in strata.values() for rank, index in enumerate(own)}
            self._covered.sort(key=place.__getitem__)
        self._strata = len(strata)

    @property
    def indices(self) -> list[int]:
        """The indices of the rows that every model has covered, in the order of the input."""
        return sorted(self._covered)

    def run(
        self, kind: type[RecordStage], run: Run, *groups: Settings, generates: bool = True, **keywords: Any
    ) -> tuple[dict[int, list[Record]], str | None]:
        """Runs one model, and returns its records by the rows' indices, and its revision."""
        cut = None
        if self._budget is not None and generates:
            cut = Cut(Budget((self._budget - self._spent) // self._generating))
        units = [[self._rows[index]] for index in self._covered]
        records, revision = run_inner_stage(kind, run, units, *groups, cut=cut, **keywords)
        if cut:
            self._spent, self._generating = self._spent + cut.budget.spent, self._generating - 1
            if len(records) < self._strata:
                raise cut.too_small("to give each model a sample of every subset")
            del self._covered[len(records) :]
        return dict(zip(self._covered, records, strict=True)), revision

    def settled(self, runs: Iterable[Ran]) -> Iterable[Ran]:
        """Passes on the results of `run`; under a budget only after the last, since each may shrink the sample."""
        return runs if self._budget is None else list(runs)

    def report(self, evaluations: Sequence[tuple[str, Evaluation]], unit_name: str) -> None:
        """Makes each result say so, in its keys and below its table, if it is of a sample."""
        size, whole = len(self._covered), len(self._rows)
        if size < whole:
            note = f"a random sample of {size:,} of the {whole:,} {unit_name}"
            count(Count.LEFT_AT_BUDGET, whole - size)
            _log.warning("the budget is spent, so the figures are those of %s", note)
            for result in (evaluation.result for _, evaluation in evaluations):
                result |= {"sample": {"size": size, "of": whole}, "sources": [*result.get("sources", ()), note]}
