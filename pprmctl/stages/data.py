import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.catalogue import NAMES, DataSet, any_set
from pprmctl.files.overlap import ProblemSet
from pprmctl.files.reading import Reader, Source, source_name
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.settings import option
from pprmctl.stages.stage import RecordStage

_FILE_ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".gz")


def _source(given: Source) -> Source:
    is_file = (
        not isinstance(given, str) or given == "-" or Path(given).exists() or given.lower().endswith(_FILE_ENDINGS)
    )
    return given if is_file else any_set(str(given))


@dataclass(kw_only=True)
class DataStage(RecordStage):
    """Write a data set as records, and leave out any problems that overlap a benchmark.

    Example: pprmctl data math --split train --exclude math500 -o problems.jsonl

    >>> problems = [{"question": "What is 1 + 1?"}, {"question": "What is 2 + 3?"}]
    >>> [record["problem"] for record in pprmctl.data(problems, exclude=[[{"problem": "what is 1+1"}]])]
    ['What is 2 + 3?']
    """

    main_flags = ("--split", "--exclude", "--limit", "--output")
    image_use = "carried"
    argument = ("[NAME|FILE]...", f"A file, a hub id, or one of: {', '.join(NAMES)}. NAME:SPLIT picks a split.")
    needs = ("problem",)

    split: str | None = option(
        "The split; + joins several. Default: test, where there is one.",
        default=None,
        metavar="NAME",
        affects_result=False,
    )
    config: str | None = option(
        "The hub set's configuration or subject.", default=None, metavar="NAME", affects_result=False
    )
    revision: str | None = option("The hub branch, tag or commit.", default=None, affects_result=False)
    exclude: tuple[Any, ...] = option(
        "Drop the problems that are in this set. May repeat.", default=(), metavar="NAME|FILE", accepts="Input"
    )

    def reader(self, run: Run, sources: Sequence[Source], check: Any = None) -> Reader:
        given, narrowing = list(map(_source, sources)), (self.split, self.config, self.revision)
        if any(narrowing) and not any(isinstance(source, DataSet) for source in given):
            raise UsageError("`split=`, `config=` and `revision=` are for a set on the hub, and only files were named")
        return super().reader(run, [each.narrowed(*narrowing) if isinstance(each, DataSet) else each for each in given])

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self._excluded: list[tuple[str, ProblemSet]] = []
        # A list of records is one set, and not a set for each record.
        for given in [self.exclude] if any(isinstance(each, dict) for each in self.exclude) else self.exclude:
            with Reader([_source(given)], self.task, self.check) as other:
                run.outputs.protect(other)
                self._excluded.append((source_name(given), ProblemSet(row.record["problem"] for row in other)))

    def recorded_settings(self) -> dict[str, Any]:
        return super().recorded_settings() | {"exclude": [name for name, _ in self._excluded] or None}

    def _unless_excluded(self, records: list[Record]) -> list[Record]:
        for name, known in self._excluded:
            if known.holds(records[0]["problem"]):
                count(Count.EXCLUDED, detail=name)
                return []
        return records

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        yield one_by_one(self._unless_excluded)
