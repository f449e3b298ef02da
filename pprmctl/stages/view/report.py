import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation import robustness
from pprmctl.files.formats import read_values
from pprmctl.files.reading import STDIN, Source, source_name
from pprmctl.filtering.graph.parents import checked_parents
from pprmctl.pipeline.grouping import ProblemIndex
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.records.signals import signals_of
from pprmctl.reports.page.listing import MOST_BYTES, MOST_RECORDS, RecordListing
from pprmctl.reports.saved_results import command_behind
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.stage import ReadingStage
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings

# A file with more runs than this is taken to use the field for something else.
_MOST_RUNS = 20


def report(records: Input, *, output: StrPath, title: str | None = None, **settings: Any) -> Path:
    """Write one HTML page to read and share: figures, plots, and each solution with its signals.

    It takes records, evaluations' results and trainers' folders, in any mix. The page needs no network.

    Example: pprmctl report scored.jsonl best-of-n.json prm/ -o report.html

    `settings` takes the other flags of `pprmctl report --help` as keywords.

    >>> solution = {"problem": "1+2", "steps": ["1+2=4"], "label": 0, "step_scores": [0.1]}
    >>> pprmctl.report([solution], output="report.html").name
    'report.html'
    """
    return run_stage(ReportStage, records, output=output, title=title, **settings)


def _results_in(source: Source) -> list[Record]:
    """The evaluations' results that a file or a list holds; none if it holds records."""
    values: list[object] = list(source[:_MOST_RUNS]) if isinstance(source, list) else []
    if isinstance(source, str | os.PathLike) and source != STDIN and Path(source).is_file():
        with Path(source).open("rb") as file:
            values = [value for _, value in islice(read_values(file, source_name(source)), _MOST_RUNS)]
    return [dict(value) for value in values if isinstance(value, Mapping) and command_behind(value)]


def _of_run(index: ProblemIndex, name: object) -> Iterator[list[Record]]:
    chosen = ([row.record for row in rows if name is None or str(row.record.get("run")) == name] for rows in index)
    return filter(None, chosen)


@dataclass(kw_only=True)
class ReportStage(ReadingStage[Path]):
    """Makes a section of the page for each input."""

    name = "report"
    argument = ("[FILE|FOLDER]...", "Records, saved results or trainers' folders. None, or -, is standard input.")
    image_use = "carried"

    output: Path = option("Write the page to FILE.", "-o", "--output", metavar="FILE")
    heading: str = option("The page's title.", "--title", default="pprmctl report", metavar="TEXT")
    max_records: int = option(
        f"List at most N records, in at most {MOST_BYTES >> 20} MiB, as a random sample of whole problems. The figures "
        "come from all of them.",
        default=MOST_RECORDS,
        at_least=1,
    )

    def check(self, record: Record) -> None:
        checked_parents(record)
        for signal in signals_of(record):
            signal.values(record)

    def execute(self, run: Run, sources: Sequence[Source]) -> Path:
        from pprmctl.reports.page.rendering import render_page
        from pprmctl.reports.page.sections import records_section, result_section, training_section

        run.outputs.claim(self.output)
        if not (sources or run.outputs.stdout):
            raise UsageError("no input: give records, results or folders")
        sections, listing = [], RecordListing(self.max_records)
        grader = run.enter_context(RunGrader(self.task, GraderSettings()))
        for source in sources or [STDIN]:
            name = source_name(source)
            if isinstance(source, str | os.PathLike) and Path(source).is_dir():
                sections.append(training_section(Path(source)))
                audit = Path(source, robustness.FILE_NAME)
                sections += (result_section(str(audit), result) for result in _results_in(audit))
            elif results := _results_in(source):
                run.outputs.protect_file(Path(name))
                sections += (result_section(name, result) for result in results)
            elif index := ProblemIndex(self.reader(run, [source])):
                # An evaluation's predictions for several runs share one file.
                runs = dict.fromkeys(str(row.record.get("run") or "") for rows in index for row in rows)
                for each in runs if len(runs) <= _MOST_RUNS and all(runs) else [None]:
                    title, problems = f"{name}: {each}" if each else name, partial(_of_run, index, each)
                    sections.append(records_section(title, name, problems, grader))
                    for records in problems():
                        listing.add(title, records)
        if not sections:
            raise PprmctlError("there is nothing to report; did the command before this one fail?")
        count(Count.READ, listing.total)
        count(Count.NOT_LISTED, listing.total - listing.shown)
        with run.outputs.open_whole(self.output) as file:
            file.write(render_page(self.heading, sections, listing))
        return self.output
