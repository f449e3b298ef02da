"""The ways in which an evaluation is broken down: into runs side by side, and by the values of a field."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.resampling import Evaluation, side_by_side
from pprmctl.files.json_text import encode
from pprmctl.files.reading import STDIN, Check, NamedRecords, Source, source_name
from pprmctl.files.settings import InputSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, group_of, in_natural_order
from pprmctl.settings import option
from pprmctl.stages.evaluate.kept_work import KeptWork
from pprmctl.stages.results import Result, ResultSettings, named_predictions, publish
from pprmctl.stages.stage import ReadingStage, Stage

_log = logging.getLogger(__name__)
Evaluating = TypeVar("Evaluating", bound=ReadingStage[Result])
Figures = TypeVar("Figures")


@dataclass(frozen=True)
class ComparisonSettings(ResultSettings):
    """Where the result and the predictions of several runs go."""

    compare: bool = option("Make each FILE a run of its own, and test the others against the first.", default=False)
    predictions: Path | None = option(
        "Also write each item's prediction here, with its text, for `show` and `report`.", default=None, metavar="FILE"
    )

    @property
    def predicts(self) -> bool:
        """Whether each item's prediction is wanted, for a file or a page."""
        return bool(self.predictions) or self.is_a_page


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, as in `prm (2)`."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered


def _file_names(sources: Sequence[Source]) -> list[str]:
    """Names each file of a comparison by its stem, or by its path if two stems are alike."""
    if not sources:
        raise UsageError("`compare=True` makes a run of each FILE; name some")
    files = list(map(source_name, sources))
    stems = [Path(file).name.removesuffix(".gz").rsplit(".", 1)[0] for file in files]
    return stems if len(set(stems)) == len(stems) else distinct(files)


def named_runs(
    sources: Sequence[Source],
    settings: ComparisonSettings,
    evaluate: Callable[[Sequence[Source]], Sequence[tuple[str, Evaluation]]],
) -> dict[str, Evaluation]:
    """Evaluates the input, or each file of a comparison. `evaluate` gives a named run for each model or signal."""
    if settings.compare:
        found = []
        for file, source in zip(_file_names(sources), sources, strict=True):
            runs = evaluate([source])
            found += [(f"{file} {name}".strip() if len(runs) > 1 else file, each) for name, each in runs]
    else:
        found = list(evaluate(sources))
    return dict(zip(distinct(name for name, _ in found), (each for _, each in found), strict=True))


def publish_runs(
    run: Run,
    stage: Stage[Result],
    settings: ComparisonSettings,
    runs: dict[str, Evaluation],
    breakdown: Result,
    work: KeptWork | None = None,
) -> Result:
    """Writes the runs' predictions, and publishes the runs side by side, followed by the `breakdown`."""
    if settings.predictions:
        with run.outputs.open_whole(settings.predictions) as file:
            file.write(encode(named_predictions(runs)))
    return publish(
        run, stage, settings, side_by_side(runs) | breakdown, runs=runs, describe=work.described if work else None
    )


def with_subset(check: Check, field: str | None) -> Check:
    """Returns a check that also makes `field` each record's `subset`, for a result that has a part for each subset."""

    def checked(record: Record) -> None:
        check(record)
        record["subset"] = group_of(record, str(field))

    return checked if field else check


def breakdown(field: str | None, groups: Mapping[str, Result] | None = None) -> Result:
    """Returns the keys that say by which field a result is broken down, with its groups unless it has subsets."""
    if field is None:
        return {}
    return {"by": field} if groups is None else {"groups": groups, "by": field}


def whole_and_groups(
    stage: Evaluating,
    run: Run,
    sources: Sequence[Source],
    field: str | None,
    evaluate: Callable[[Evaluating, Run, Sequence[Source]], Figures],
    *,
    compare: bool = False,
) -> tuple[Figures, dict[str, Figures]]:
    """Evaluates the whole input, and then the records with each value of `field` as if they were the only input."""
    if field is None:
        return evaluate(stage, run, sources), {}
    has_field = partial(group_of, field=field)
    # The files of one run are read together, so that a copy in another of them shows.
    inputs = [
        NamedRecords(source_name(own[0] if own else STDIN), [row.record for row in stage.reader(run, own, has_field)])
        for own in ([[each] for each in sources] if compare else [sources])
    ]
    stage = copy.copy(stage)
    stage.reading = InputSettings(on_error=stage.reading.on_error)  # limits, joins and maps have been applied
    whole, groups = evaluate(stage, run, inputs), {}
    for name in sorted({group_of(record, field) for each in inputs for record in each}, key=in_natural_order):
        own = [NamedRecords(each.name, [r for r in each if group_of(r, field) == name]) for each in inputs]
        with counting():
            try:
                groups[name] = evaluate(stage, run, own)
            except PprmctlError as error:
                _log.warning("no figures for %s = %s: %s", field, name, error)
    return whole, groups
