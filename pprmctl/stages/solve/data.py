from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.catalogue import NAMES, DataSet, any_set
from pprmctl.files.overlap import ProblemSet
from pprmctl.files.reading import Reader, Source, source_name
from pprmctl.models.loadable import Loadable
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.stage import RecordStage

_FILE_ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".gz")


def data(
    records: Input,
    *,
    split: str | None = None,
    exclude: Input | None = None,
    limit: int | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Write a data set as records, and leave out any problems that overlap a benchmark.

    Example: pprmctl data math --split train --exclude math500 -o problems.jsonl

    `settings` takes the other flags of `pprmctl data --help` as keywords.

    >>> problems = [{"question": "What is 1 + 1?"}, {"question": "What is 2 + 3?"}]
    >>> [record["problem"] for record in pprmctl.data(problems, exclude=[[{"problem": "what is 1+1"}]])]
    ['What is 2 + 3?']
    """
    return run_stage(DataStage, records, split=split, exclude=exclude, limit=limit, output=output, **settings)


def _source(given: Source) -> Source:
    is_file = (
        not isinstance(given, str) or given == "-" or Path(given).exists() or given.lower().endswith(_FILE_ENDINGS)
    )
    return given if is_file else any_set(str(given))


@dataclass(kw_only=True)
class DataStage(RecordStage):
    """Reads records, and drops those whose problem is in another set."""

    name = "data"
    image_use = "carried"
    argument = ("[NAME|FILE]...", f"A file, a hub id, or one of: {', '.join(NAMES)}. NAME:SPLIT picks a split.")
    needs = ("problem",)

    split: str | None = option(
        "The split; + joins several. Default: test, where there is one, which training then refuses.",
        default=None,
        metavar="NAME",
        affects_result=False,
    )
    config: str | None = option(
        "The hub set's configuration or subject.", default=None, metavar="NAME", affects_result=False
    )
    revision: str | None = option("The hub branch, tag or commit.", default=None, affects_result=False)
    exclude: tuple[Any, ...] = option(
        "Drop the problems that are in this set. May repeat.", default=(), metavar="NAME|FILE"
    )

    def _excluded_sets(self) -> Sequence[Source]:
        """A list of records is one set, and not a set for each record."""
        return [self.exclude] if any(isinstance(each, dict) for each in self.exclude) else self.exclude

    def stored_settings(self) -> dict[str, Any]:
        return super().stored_settings() | {"--exclude": list(map(source_name, self._excluded_sets())) or None}

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        self._excluded: list[tuple[str, ProblemSet]] = []
        for given in self._excluded_sets():
            with Reader([_source(given)], self.task, self.check) as other:
                run.outputs.protect(other)
                self._excluded.append((source_name(given), ProblemSet(row.record["problem"] for row in other)))
        return []

    def _unless_excluded(self, records: list[Record]) -> list[Record]:
        for name, known in self._excluded:
            if known.holds(records[0]["problem"]):
                count(Count.EXCLUDED, detail=name)
                return []
        return records

    def run(self, units: Iterable[Unit]) -> Finished:
        return one_by_one(units, self._unless_excluded)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        given, narrowing = list(map(_source, sources)), (self.split, self.config, self.revision)
        if any(narrowing) and not any(isinstance(source, DataSet) for source in given):
            raise UsageError("`split=`, `config=` and `revision=` are for a set on the hub, and only files were named")
        narrowed = [each.narrowed(*narrowing) if isinstance(each, DataSet) else each for each in given]
        return super().execute(run, narrowed)
