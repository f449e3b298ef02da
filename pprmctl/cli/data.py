from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.session import Session
from pprmctl.errors import UsageError
from pprmctl.files.catalogue import NAMES, DataSet, any_set
from pprmctl.files.settings import InputSettings, OutputSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Record

_FILE_ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".gz")


def _source(text: str) -> str | DataSet:
    return text if text == "-" or Path(text).exists() or text.lower().endswith(_FILE_ENDINGS) else any_set(text)


def data(
    session: Session,
    reading: InputSettings,
    output: OutputSettings,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME|FILE]...",
            help=f"A file, a hub id, or one of: {', '.join(NAMES)}. NAME:SPLIT picks a split.",
            show_default=False,
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split; + joins several. Default: test, where there is one.")
    ] = None,
    config: Annotated[str | None, typer.Option(metavar="NAME", help="The hub set's configuration or subject.")] = None,
    revision: Annotated[str | None, typer.Option(help="The hub branch, tag or commit.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NAME|FILE", help="Drop the problems that are in this set. May repeat.")
    ] = None,
) -> None:
    """Write a data set as records, without the problems that overlap a benchmark.

    Example: pprmctl data math --split train --exclude math500 -o problems.jsonl
    """
    from pprmctl.files.overlap import ProblemSet
    from pprmctl.files.reading import Reader
    from pprmctl.records.fields import require

    def check(record: "Record") -> None:
        require(record, "problem")

    given = [_source(text) for text in sources or ()]
    if (split or config or revision) and not any(isinstance(source, DataSet) for source in given):
        raise UsageError("--split, --config and --revision are for a set on the hub, and only files were named")
    chosen = [s.narrowed(split, config, revision) if isinstance(s, DataSet) else s for s in given]
    reader, overlaps = session.reader(chosen, check, reading), {}
    for name in exclude or ():
        with Reader([_source(name)], check) as other:
            other.protect_from(output.output)
            session.protect(other)
            overlaps[name] = ProblemSet(row.record["problem"] for row in other)
    with session.stage(reader, output, exclude=exclude) as stage:
        for task in stage.record_tasks() or ():
            records = task.records
            for name, known in overlaps.items():
                if known.holds(records[0]["problem"]):
                    session.tally[f"excluded as in {name}"] += 1
                    records = []
                    break
            stage.finish(task, records)
