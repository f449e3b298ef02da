"""The classes that evaluations derive from, and the ways in which a result is put out."""

import copy
import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import orjson

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.evaluation.paired_tests import Evaluation, side_by_side
from pprmctl.files.atomic import whole_file
from pprmctl.files.reading import STDIN, Check, NamedRecords, Reader, Source, source_name
from pprmctl.files.settings import InputSettings
from pprmctl.files.writing import encode
from pprmctl.pipeline.runner import Run
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, problem_key
from pprmctl.records.groups import group_of, in_natural_order
from pprmctl.reports.saved_results import with_groups
from pprmctl.reports.tables import Report, as_markdown, for_terminal
from pprmctl.reports.terminal import console_on
from pprmctl.settings import Settings, option
from pprmctl.stages.stage import ReadingStage, Stage

_log = logging.getLogger(__name__)
Result = dict[str, Any]


@dataclass(frozen=True)
class ResultSettings(Settings):
    """Where a result goes, and in which form."""

    title = "Input and output"

    json: bool = option("Print one JSON object, as when piped, instead of a table.", default=False, command_only=True)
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


def _page(command: str, reports: list[Report], result: Result, runs: Mapping[str, Evaluation]) -> bytes:
    from pprmctl.reports.page.listing import Listing
    from pprmctl.reports.page.rendering import render_page
    from pprmctl.reports.page.sections import Section, result_plots, sweep_plot

    listing = Listing()
    for name, run in runs.items():
        problems: dict[str, list[Record]] = {}
        for record in run.predictions:
            problems.setdefault(problem_key(record), []).append(record)
        for records in problems.values():
            listing.add(name, records)
    section = Section("Result", [command], reports, [*sweep_plot(dict(runs)), *result_plots(result)])
    return render_page(command.partition(" -")[0], [section], listing)


def publish(
    run: Run,
    result: Result,
    reports: Callable[[Result], list[Report]],
    stage: Stage,
    runs: Mapping[str, Evaluation] | None = None,
) -> Result:
    """Writes a result as JSON, Markdown or HTML, prints its tables on a terminal, and returns it with the counts.

    `runs` holds the curves and the predictions for a page.
    """
    settings: ResultSettings = vars(stage)["shown"]
    run.progress.close()
    stdout, as_json = run.outputs.stdout, encode([{**result, "counts": dict(sorted((+run.counts).items()))}])
    markdown = settings.markdown or (settings.output is not None and settings.output.suffix == ".md")
    terminal = stdout if stdout and stdout.isatty() and not (settings.json or settings.markdown) else None
    if settings.is_a_page:
        page = _page(stage.command_line(), reports(result), result, runs or {})
        with run.outputs.open_whole(settings.output) as stream:
            stream.write(page)
    elif settings.output or not terminal:
        with run.outputs.open_whole(settings.output) as stream:
            stream.write("\n".join(map(as_markdown, reports(result))).encode() if markdown else as_json)
    for index, report in enumerate(reports(result) if terminal else ()):
        console_on(terminal).print(*([""] if index else []), for_terminal(report))  # type: ignore[arg-type]
    return dict(orjson.loads(as_json))


def check_plot_name(path: Path | None) -> None:
    """Refuses a plot's file whose format cannot be told from its name."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("the name in `plot=` must end in .png, .svg or .pdf")


@dataclass(kw_only=True)
class EvaluationStage(ReadingStage):
    """A stage that turns the whole input into one result."""

    plot = None  # type: Path | None
    # The runs behind the result, if it is made of any.
    runs = None  # type: dict[str, Evaluation] | None

    # Whether its result has a part for each `subset`, which `by` then stands in for.
    has_subsets: ClassVar[bool] = True

    shown: ResultSettings
    by: str | None = option(
        "Also give the figures for each value of this field, such as level or generator.", default=None, metavar="FIELD"
    )

    def reader(self, run: Run, sources: Sequence[Source], check: Check | None = None) -> Reader:
        own = check or self.check

        def with_subset(record: Record) -> None:
            own(record)
            record["subset"] = group_of(record, str(self.by))

        return super().reader(run, sources, with_subset if self.by and self.has_subsets else own)

    def _with_groups(self, run: Run, sources: Sequence[Source], field: str) -> Result:
        """Evaluates the whole, and then each group as if it were the only input."""
        inputs = [
            NamedRecords(
                source_name(each), [row.record for row in self.reader(run, [each], partial(group_of, field=field))]
            )
            for each in sources or ([STDIN] if run.outputs.stdout else [])
        ]
        whole = copy.copy(self)
        whole.reading = replace(InputSettings(), on_error=self.reading.on_error)
        result, groups, part = whole.evaluate(run, inputs), {}, copy.copy(whole)
        vars(part).update(plot=None, predictions=None)
        for name in sorted({group_of(record, field) for each in inputs for record in each}, key=in_natural_order):
            own = [NamedRecords(each.name, [r for r in each if group_of(r, field) == name]) for each in inputs]
            with counting():
                try:
                    groups[name] = part.evaluate(run, own)
                except PprmctlError as error:
                    _log.warning("no figures for %s = %s: %s", field, name, error)
        self.runs = whole.runs
        return {**result, "groups": groups}

    @abstractmethod
    def evaluate(self, run: Run, sources: Sequence[Source]) -> Result:
        """Computes the result, and draws its plot if one was asked for."""

    @abstractmethod
    def reports(self, result: Result) -> list[Report]:
        """Lays the result out as tables."""

    def execute(self, run: Run, sources: Sequence[Source]) -> Result:
        check_plot_name(self.plot)
        run.outputs.claim(self.shown.output, self.plot)
        in_groups = self.by and not self.has_subsets
        result = self._with_groups(run, sources, str(self.by)) if in_groups else self.evaluate(run, sources)
        result |= {"by": self.by} if self.by else {}
        return publish(run, result, partial(with_groups, reports=self.reports), self, self.runs)


@dataclass(kw_only=True)
class ComparingStage(EvaluationStage):
    """An evaluation that can put several runs side by side, and test each against the first."""

    compare: bool = option("Make each FILE a run of its own, and test the others against the first.", default=False)
    predictions: Path | None = option(
        "Also write each item's prediction here, with its text, for `show` and `report`.", default=None, metavar="FILE"
    )

    @abstractmethod
    def evaluations(self, run: Run, sources: Sequence[Source]) -> Sequence[tuple[str, Evaluation]]:
        """Evaluates one input, and returns a named run for each model or signal."""

    @property
    def predicts(self) -> bool:
        """Whether each item's prediction is wanted, for a file or a page."""
        return bool(self.predictions) or self.shown.is_a_page

    def draw(self, runs: dict[str, Evaluation], path: Path) -> None:
        """Draws the runs, for a stage that declares `plot`."""

    def _inputs(self, sources: Sequence[Source]) -> dict[str, Sequence[Source]]:
        if not self.compare:
            return {"": sources}
        if not sources:
            raise UsageError("`compare=True` makes a run of each FILE; name some")
        files = list(map(source_name, sources))
        stems = [Path(file).name.removesuffix(".gz").rsplit(".", 1)[0] for file in files]
        names = stems if len(set(stems)) == len(stems) else distinct(files)
        return {name: [source] for name, source in zip(names, sources, strict=True)}

    def evaluate(self, run: Run, sources: Sequence[Source]) -> Result:
        run.outputs.claim(self.predictions)
        found = []
        for label, group in self._inputs(sources).items():
            own = self.evaluations(run, group)
            found += [(f"{label} {name}".strip() if len(own) > 1 or not label else label, each) for name, each in own]
        self.runs = runs = dict(zip(distinct(name for name, _ in found), (each for _, each in found), strict=True))
        if self.plot:
            self.draw(runs, self.plot)
        if self.predictions:
            with whole_file(self.predictions) as file:
                for name, each in runs.items():
                    file.write(encode({"run": name, **item} if len(runs) > 1 else item for item in each.predictions))
        return side_by_side(runs)


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, as in `prm (2)`."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered
