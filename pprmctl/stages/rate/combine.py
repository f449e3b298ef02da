import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.reading import Reader, Source
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, check_signal_name, require
from pprmctl.records.provenance import Provenance, provenance_of, related_field, with_field
from pprmctl.records.signals import COMBINED, Signal, is_truncated, was_fitted_on
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.combining.combination import Part, check_weight_count, rescaled, usual_parts, with_combination
from pprmctl.signals.combining.weights import CombinationWeights, problem_keys
from pprmctl.signals.rater_settings import WeightsSettings
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import field_option
from pprmctl.stages.stage import RecordStage

if TYPE_CHECKING:
    from pprmctl.training.combination_fitting import LabelledSolution

_log = logging.getLogger(__name__)


def combine(
    records: Input,
    *,
    signal: str | Sequence[str] | None = None,
    fit: bool | None = None,
    weights: StrPath | Record | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Combine several signals into one; adds step_combined, which later commands then use by default.

    A step gets the lowest opinion of it, and null is no opinion. Signals with different thresholds are first rescaled
    to one. The checks can overrule a doubt, which is a bad value of at least 0.5. Where a reward model was cut short,
    so is the combination.

    --fit learns weights from labelled solutions, and --weights applies them. To measure such weights on the solutions
    that they are fitted on, use --folds.

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl verify | pprmctl combine | pprmctl eval bon

    `settings` takes the other flags of `pprmctl combine --help` as keywords. With `fit=True`, the result is the
    dictionary that the command prints.

    >>> solution = {"steps": ["a", "b", "c"], "step_scores": [0.9, 0.8, 0.7], "step_checks": [1, 0, None]}
    >>> next(pprmctl.combine([solution], signal=["step_scores", "step_checks"]))["step_combined"]
    [0.9, 0.0, 0.7]
    """
    return run_stage(CombineStage, records, signal=signal, fit=fit, weights=weights, output=output, **settings)


@dataclass(kw_only=True)
class CombineStage(RecordStage):
    """Combines signals, or fits weights for them."""

    name = "combine"

    rule: WeightsSettings
    signal: tuple[str, ...] = option(
        "A signal to combine. May repeat. Default: those that --weights names; else all the usual ones present, with "
        "step_checks for verify's.",
        default=(),
        metavar="FIELD",
    )
    threshold: tuple[float, ...] = option(
        "Where a signal turns good; give one for each --signal. Default: each one's stored or usual threshold.",
        default=(),
    )
    fit: bool = option("Write weights fitted to the records' labels, instead of records.", default=False)
    folds: int | None = option(
        "Cross-validate: deal the problems into this many folds, and combine each by weights fitted to the others.",
        default=None,
        at_least=2,
    )
    text_features: bool = option(
        "Also fit weights to each step's position, length, digits and other measures of its text.", default=False
    )
    field: str = field_option(COMBINED)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_signal_name(self.field, COMBINED)
        self._fits = self.fit or self.folds is not None
        rules = [self.fit, self.folds is not None, self.rule.weights is not None, bool(self.threshold)]
        if sum(rules) > 1:
            raise UsageError("`fit=True`, `folds=`, `weights=` and `threshold=` exclude each other; give one")
        if self.threshold and (len(self.threshold) != len(self.signal) or not all(0 <= t <= 1 for t in self.threshold)):
            raise UsageError("give one `threshold=` from 0 to 1 for each `signal=`, in their order")
        self._weights = self.rule.read()
        self._fields = list(self.signal) or [each.field for each in (self._weights.signals if self._weights else ())]
        check_weight_count(self._weights, len(self._fields))
        if self.field in self._fields:
            raise UsageError(f"`{self.field}` is one of the signals to combine; name the result with `field=`")
        self._sources: dict[str, Provenance] = {}
        self._held_out: dict[str, CombinationWeights] = {}

    def unused(self) -> Unused:
        yield from super().unused()
        if not self._fits:
            yield from needing("`fit=True` or `folds=`", "text_features")
        if self.fit:
            yield from needing("`fit=False`", "field", "restart", "allow_empty")

    def _parts(self, record: Record) -> list[Part]:
        thresholds = self.threshold or [None] * len(self._fields)
        return [Part.of(record, *each) for each in zip(self._fields, thresholds, strict=True)]

    def check(self, record: Record) -> None:
        if not self._fields:
            if len(found := usual_parts(record)) < (1 if self._fits else 2):
                has = f"only `{found[0]}`" if found else "none of the usual signals"
                raise RecordError(f"the record has {has}; add another, as with `verify`, or name them with `signal=`")
            self._fields = found
        if self._fits:
            self._check_fittable(record)

    def _check_fittable(self, record: Record) -> None:
        if record.get("label") is None and record.get("step_labels") is None:
            raise RecordError("field `label` is missing; give the first wrong step, from 0, or -1 for a sound solution")
        require(record, *(["steps"] if self.text_features else []))
        for part in self._parts(record):
            part.signal.values(record)
            if part.source and not part.source.matches(
                first := self._sources.setdefault(part.signal.field, part.source)
            ):
                raise RecordError(
                    f"`{part.signal.field}` comes from {str(part.source)!r} here, and from {str(first)!r} in the "
                    "records before; a weight suits only one source"
                )

    def _examples(self, rows: list[Row]) -> tuple[list["LabelledSolution"], list[Part]]:
        """The labelled solutions, and their signals."""
        from pprmctl.training.combination_fitting import LabelledSolution

        found = [LabelledSolution.of(row.record, self._parts(row.record), text=self.text_features) for row in rows]
        count(Count.INCOMPLETE_LABELS, found.count(None))
        if not (examples := list(filter(None, found))):
            raise PprmctlError("there is no labelled solution to fit weights to")
        return examples, [Part(Signal(field), self._sources.get(field)) for field in self._fields]

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        if self.folds is None:
            return super().units(reader)
        from pprmctl.training.combination_fitting import fit_combination, folds_of

        examples, parts = self._examples(rows := list(reader))
        for others, held in folds_of(examples, self.folds):
            self._weights = fit_combination(others, parts, text=self.text_features)
            self._held_out |= dict.fromkeys((example.problem for example in held), self._weights)
        return ([row] for row in rows)

    def _cross_validated(self, record: Record) -> Record:
        """Each fold has a threshold of its own, so all are rescaled to 0.5. Any fold suits an unlabelled problem."""
        weights = self._held_out.get(problem_keys(record)[0], self._weights)
        combined = with_combination(record, self._parts(record), weights, self.field)
        source = provenance_of(combined, self.field)
        assert weights is not None and source is not None
        values = [value and rescaled(value, weights.threshold, 0.5) for value in combined[self.field]]
        record = with_field(record, self.field, values, replace(source, details=f"weights in {self.folds} folds"))
        if any(was_fitted_on(record, field) for field in self._fields):
            record[related_field(self.field, "fitted")] = True
        return record | {related_field(self.field, "parts"): self._fields}

    def _combined(self, solution: list[Record]) -> list[Record]:
        [record] = solution
        if self.folds is None:
            record = with_combination(record, self._parts(record), self._weights, self.field)
        else:
            record = self._cross_validated(record)
        count(Count.CUT_SHORT, record[self.field][-1:] == [None] and is_truncated(record, Signal(self.field)))
        count(Count.FITTED_ON, was_fitted_on(record, self.field))
        return [record]

    def run(self, units: Iterable[Unit]) -> Finished:
        return one_by_one(units, self._combined)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.fit:
            return super().execute(run, sources)
        from pprmctl.training.combination_fitting import fit_combination

        run.outputs.claim(self.output.output)
        count(Count.READ, len(rows := list(self.reader(run, sources))))
        weights = fit_combination(*self._examples(rows), text=self.text_features)
        if weights.f1 is None:
            _log.warning("choosing a threshold takes solutions both with and without an error, so it stays at 0.5")
        else:
            _log.info("the threshold %.3g has the best F1 in cross-validation, %.3f", weights.threshold, weights.f1)
        return run.outputs.write_object(self.output.output, weights.model_dump())
