"""Puts a result out: as JSON, as Markdown, as a page, or as tables on a terminal."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import orjson

from pprmctl.errors import UsageError
from pprmctl.evaluation.reduction import reductions
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.json_text import encode
from pprmctl.files.settings import InputSettings
from pprmctl.pipeline.runner import Run
from pprmctl.records.fields import Record, problem_key, without_fields
from pprmctl.reports.saved_results import reports_of
from pprmctl.reports.tables import Tables, as_markdown, for_terminal, runs_of
from pprmctl.reports.terminal import console_on
from pprmctl.settings import Settings, group_in, option
from pprmctl.stages.command_lines import command_line, flags_of
from pprmctl.stages.stage import Stage

Result = dict[str, Any]


@dataclass(frozen=True)
class ResultSettings(Settings):
    """Where a result goes, and in which form."""

    title = "Input and output"

    json: bool = option("Print one JSON object, as when piped, instead of a table.", default=False)
    markdown: bool = option("Print the table as Markdown.", default=False)
    output: Path | None = option(
        "Write the JSON object to FILE; Markdown if it ends in .md, and a page as `report`'s if in .html.",
        "-o",
        "--output",
        default=None,
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.json and self.markdown:
            raise UsageError("`json=True` and `markdown=True` both go to standard output; choose one")

    @property
    def is_a_page(self) -> bool:
        """Whether the output is to be HTML."""
        return self.output is not None and self.output.suffix.lower() in (".html", ".htm")


def _page(run: Run, stage: Stage[Any], reports: Tables, result: Result, runs: dict[str, Evaluation]) -> bytes:
    from pprmctl.reports.page.listing import RecordListing
    from pprmctl.reports.page.rendering import render_page
    from pprmctl.reports.page.sections import section_of

    listing, problems = RecordListing(), defaultdict(list)
    for record in named_predictions(runs):
        # With one run, a field of that name is the user's own.
        problems[problem_key(record)].append(record if len(runs) > 1 else without_fields(record, "run"))
    for records in problems.values():
        listing.add("", records)
    section = section_of(stage.name, result, list(runs.values()), reports)
    section.command = command_line(stage.name, flags_of(stage), run.inputs)
    return render_page(f"pprmctl {stage.name}", [section], listing)


def named_predictions(runs: dict[str, Evaluation]) -> Iterator[Record]:
    """Yields the predictions of all the runs. If there are several, each has its run's name in `run`."""
    for name, each in runs.items():
        yield from (item | {"run": name} if len(runs) > 1 else item for item in each.predictions)


def _note_reductions(run: Run, stage: Stage[Any], result: Result) -> None:
    reading = group_in(stage, InputSettings) or InputSettings()
    for each in runs_of(result):
        # An evaluation that takes a sample has noted it, unless the limit was above the size of the input.
        limit = None if stage.samples_at_limit else each.get("limit", reading.limit)
        each["reduced"] = reductions(each, run.counts, limit, reading.shard)


def _terminal(run: Run, settings: ResultSettings) -> IO[bytes] | None:
    stdout = run.outputs.stdout
    return stdout if stdout and stdout.isatty() and not (settings.json or settings.markdown) else None


def show_on_a_terminal(run: Run, settings: ResultSettings, result: Result, reports: Tables = reports_of) -> None:
    """Prints a result's tables, if standard output is a terminal and no other form was asked for."""
    if terminal := _terminal(run, settings):
        for index, report in enumerate(reports(result)):
            console_on(terminal).print(*([""] if index else []), for_terminal(report))


def publish(
    run: Run,
    stage: Stage[Any],
    settings: ResultSettings,
    result: Result,
    reports: Tables = reports_of,
    runs: dict[str, Evaluation] | None = None,
    describe: Callable[[Result], Record | None] | None = None,
) -> Result:
    """Writes a result as JSON, Markdown or HTML, prints its tables on a terminal, and returns it with the counts.

    `reports` builds the tables, which are an evaluation's by default. `runs` holds a page's curves and predictions.
    `describe` gives what goes into FILE.run.json.
    """
    run.progress.close()
    if reports is reports_of:
        _note_reductions(run, stage, result)
    as_json = encode([{**result, "counts": dict(sorted((+run.counts).items()))}])
    markdown = settings.markdown or (settings.output is not None and settings.output.suffix == ".md")
    if settings.output or not _terminal(run, settings):
        content = as_json
        if settings.is_a_page:
            content = _page(run, stage, reports, result, runs or {})
        elif markdown:
            content = "\n".join(map(as_markdown, reports(result))).encode()
        with run.outputs.open_whole(settings.output, describe(orjson.loads(as_json)) if describe else None) as stream:
            stream.write(content)
    show_on_a_terminal(run, settings, result, reports)
    return dict(orjson.loads(as_json))


def claim_outputs(run: Run, plot: Path | None, *others: Path | None) -> None:
    """Claims an evaluation's files, and refuses a plot whose format cannot be told from its name."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("the name in `plot=` must end in .png, .svg or .pdf")
    run.outputs.claim(plot, *others)
