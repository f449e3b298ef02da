import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.evaluation import robustness
from pprmctl.files.formats import read_values
from pprmctl.files.reading import STDIN, Source, source_name
from pprmctl.filtering.graph.parents import checked_parents
from pprmctl.pipeline.grouping import ProblemIndex
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record
from pprmctl.reports.page.entries import listed_signals
from pprmctl.reports.page.listing import MOST_BYTES, MOST_RECORDS, RecordListing
from pprmctl.reports.saved_results import command_behind, refusing_damage
from pprmctl.settings import option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.command_lines import command_line, flags_of
from pprmctl.stages.stage import ReadingStage
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.reports.page.sections import Section

# A file with more runs than this is taken to use the field for something else.
_MOST_RUNS = 20
# A record has at least one of these, or a signal.
_OF_A_RECORD = ("problem", "steps", "chosen", "correct", "label", "step_labels", "parents", "kept", "answer")


def report(records: Input, *, output: StrPath, title: str | None = None, **settings: Any) -> Path:
    """Write one HTML page to read and share: figures, plots, and each solution with its signals.

    It takes records, evaluations' results, calibrations and trainers' folders, in any mix. The page needs no network.
    A reader can mark first errors in it, and download them for `label --corrections`.

    Example: pprmctl report scored.jsonl best-of-n.json prm/ -o report.html

    `settings` takes the other flags of `pprmctl report --help` as keywords.

    >>> solution = {"problem": "1+2", "steps": ["1+2=4"], "label": 0, "step_scores": [0.1]}
    >>> pprmctl.report([solution], output="report.html").name
    'report.html'
    """
    return run_stage(ReportStage, records, output=output, title=title, **settings)


def _stored_objects(source: Source) -> list[Record]:
    """The evaluations' results and other JSON files of pprmctl's that a file or a list holds, if any."""
    values: list[object] = list(source[:_MOST_RUNS]) if isinstance(source, list) else []
    if isinstance(source, str | os.PathLike) and source != STDIN and Path(source).is_file():
        with Path(source).open("rb") as file:
            values = [value for _, value in islice(read_values(file, source_name(source)), _MOST_RUNS)]
    objects = (dict(value) for value in values if isinstance(value, Mapping))
    return [each for each in objects if command_behind(each) or str(each.get("format")).startswith("pprmctl ")]


def _section_of(name: str, stored: Record) -> "Section":
    from pprmctl.filtering.conformal.calibration import read_calibration
    from pprmctl.reports.page.filter_sections import calibration_section
    from pprmctl.reports.page.sections import evaluation_section

    if command_behind(stored):
        with refusing_damage(f"{name}: the result"):
            return replace(evaluation_section(stored), source=name, command=command_line("eval seeds", [], [name]))
    if stored["format"] != "pprmctl calibration":
        raise PprmctlError(f"{name} is a {stored['format']:.60} file, which a report cannot show; leave it out")
    return replace(calibration_section(read_calibration(Path(name) if Path(name).is_file() else stored)), source=name)


def _of_run(index: ProblemIndex, name: str | None) -> Iterator[list[Record]]:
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
        signals = listed_signals(record)
        for signal in signals:
            signal.values(record)
        if not signals and all(record.get(name) is None for name in _OF_A_RECORD):
            raise RecordError("this is no problem, solution or pair, nor an evaluation's result or a calibration")

    def _command(self, file: str, run: str | None, name: str, signals: list[str], skips: bool) -> str:
        """The command that gives a section's figures, from a file or from one run's records in it."""
        flags = [*(word for each in signals for word in ("--signal", each)), *flags_of(self.task_choice)]
        # An evaluation's own --limit would take a random sample.
        if run is None and self.reading.limit is None:
            reading = replace(self.reading, on_error="skip") if skips else self.reading
            return command_line(name, [*flags, *flags_of(reading)], [file])
        pipe = [command_line("data", [*flags_of(self.task_choice), *flags_of(self.reading)], [file])]
        pipe += [shlex.join(["jq", "-c", f"select((.run | tostring) == {json.dumps(run)})"])] if run else []
        return " | ".join([*pipe, command_line(name, [*flags, *(("--on-error", "skip") if skips else ())], [])])

    def _measured(
        self, name: str, index: ProblemIndex, grader: RunGrader, listing: RecordListing
    ) -> Iterator["Section"]:
        """Yields the sections of one input's records, and offers those to the listing."""
        from pprmctl.reports.page.record_sections import Measured, record_sections

        # An evaluation's predictions for several runs share one file.
        runs = dict.fromkeys(str(row.record.get("run") or "") for rows in index for row in rows)
        has_runs, tuned = len(runs) <= _MOST_RUNS and all(runs), dict[str | None, Record]()
        for run in runs if has_runs else [None]:
            measured = Measured(partial(_of_run, index, run), self.reading, partial(self._command, name, run))
            sections, tuned[run] = record_sections(measured, grader)
            yield from (replace(each, source=f"{name}: {run}" if run else name) for each in sections)
        for records in _of_run(index, None):
            own_runs = (str(record["run"]) if has_runs else None for record in records)
            listing.add(
                name, [record | tuned[run] | {"run": run} for record, run in zip(records, own_runs, strict=True)]
            )

    def execute(self, run: Run, sources: Sequence[Source]) -> Path:
        from pprmctl.reports.page.rendering import render_page
        from pprmctl.reports.page.training_section import training_section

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
                sections += (_section_of(str(audit), each) for each in _stored_objects(audit))
            elif stored := _stored_objects(source):
                run.outputs.protect_file(Path(name))
                sections += (_section_of(name, each) for each in stored)
            elif index := ProblemIndex(self.reader(run, [source])):
                sections += self._measured(name, index, grader, listing)
        if not sections:
            raise PprmctlError("there is nothing to report; did the command before this one fail?")
        count(Count.READ, listing.total)
        count(Count.NOT_LISTED, listing.total - listing.shown)
        with run.outputs.open_whole(self.output) as file:
            file.write(render_page(self.heading, sections, listing))
        return self.output
