import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.reading import Reader, Source
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, check_signal_name, require
from pprmctl.records.hindsight import saw_the_labels
from pprmctl.records.provenance import Provenance
from pprmctl.records.signals import COMBINED, Signal, first_error, was_fitted_on
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.combining.agreement import Agreement
from pprmctl.signals.combining.combination import Part, check_weight_count, usual_parts, with_combination
from pprmctl.signals.rater_settings import WeightsSettings
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import field_option
from pprmctl.stages.stage import RecordStage

if TYPE_CHECKING:
    from pprmctl.training.combination_fitting import CrossValidation, LabelledSolution

_log = logging.getLogger(__name__)
# More would hardly change the choice of a rule, and would all be held in memory.
_ROWS_TO_CHOOSE_BY = 20_000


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

    A step gets the lowest opinion of it. Signals with different thresholds are first rescaled to one. The checks can
    overrule a doubt, which is a bad value of at least 0.5. What a rater did not read stays null.

    If the records' labels show the lowest opinion to be worse than the best signal alone, weights are fitted to them,
    as with --folds 5. Without labels, raters that often name different errors are refused, and need --weights.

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
        "Take the lowest opinion, with each signal turning good here; give one for each --signal. Default: each one's "
        "stored or usual threshold.",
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
        self._folds: CrossValidation | None = None
        self._agreement = None if any(rules) or self.rule.lowest else Agreement()

    def unused(self) -> Unused:
        yield from super().unused()
        if not self._fits:
            yield from needing("`fit=True` or `folds=`", "text_features")
        else:
            yield from needing("the rule that `fit=True` and `folds=` replace", "lowest")
        if self.fit:
            yield from needing("`fit=False`", "field", "restart", "allow_empty")

    def _parts(self, record: Record) -> list[Part]:
        thresholds = self.threshold or [None] * len(self._fields)
        return [Part.of(record, *each) for each in zip(self._fields, thresholds, strict=True)]

    def check(self, record: Record) -> None:
        if not (self.signal or self._weights):
            self._check_usual_parts(usual_parts(record))
        if self._fits:
            self._check_fittable(record)

    def _check_usual_parts(self, found: list[str]) -> None:
        if not self._fields and len(found) < (1 if self._fits else 2):
            has = f"only `{found[0]}`" if found else "none of the usual signals"
            raise RecordError(f"the record has {has}; add another, as with `verify`, or name them with `signal=`")
        self._fields = self._fields or found
        if further := [name for name in found if name not in (*self._fields, self.field)]:
            raise RecordError(
                f"the record has `{further[0]}`, but those before it do not; add it to all, or name the signals with "
                "`signal=`"
            )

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
        return examples, [replace(p, source=self._sources.get(p.signal.field)) for p in self._parts(rows[0].record)]

    def _choose_rule(self, rows: list[Row]) -> None:
        """Where the labels can tell, they decide between the lowest opinion and weights."""
        from pprmctl.training.combination_fitting import CrossValidation, LabelledSolution, needs_weights

        examples: list[LabelledSolution] = []
        parts: list[Part] = []
        for record in (row.record for row in rows):
            if not any(saw_the_labels(record, field) for field in self._fields):
                with contextlib.suppress(RecordError):  # it is rejected when its turn comes
                    examples += filter(None, [LabelledSolution.of(record, parts := self._parts(record))])
        if (is_worse := needs_weights(examples, parts, len(rows))) is not None:
            self._agreement = None
        if is_worse:
            _log.info("by the labels, the lowest opinion is worse than one signal alone, so fitting as with `folds=5`")
            self._folds = CrossValidation(examples, parts)

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        if self.folds is not None:
            reader.drop_copies()
        rows: Iterator[Row] = iter(reader)
        held: list[Row] = []
        if self.folds is not None:
            from pprmctl.training.combination_fitting import CrossValidation

            self._folds = CrossValidation(*self._examples(held := list(rows)), self.folds, text=self.text_features)
        elif self._agreement:
            first, rows = peek(rows)
            if first and first_error(first.record) is not None:
                self._choose_rule(held := list(islice(rows, _ROWS_TO_CHOOSE_BY)))
        return ([row] for row in chain(held, rows))

    def _combined(self, solution: list[Record]) -> list[Record]:
        [record] = solution
        parts = self._parts(record)
        if self._agreement:
            self._agreement.check(parts, [part.signal.values(record) for part in parts])
        if self._folds:
            record = self._folds.combined(record, parts, self.field)
        else:
            record = with_combination(record, parts, self._weights, self.field)
        count(Count.CUT_SHORT, Signal.of(record, self.field).first_missed(record[self.field]) >= 0)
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
        if weights.f1 is not None:
            _log.info("the threshold %.3g has the best F1 in cross-validation, %.3f", weights.threshold, weights.f1)
        return run.outputs.write_object(self.output.output, weights.model_dump())
