"""The parts at the top of a page, and how an evaluation's result becomes one."""

import base64
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pprmctl.evaluation.resampling import Evaluation
from pprmctl.records.provenance import Provenance
from pprmctl.reports import plots
from pprmctl.reports.contents_tables import contents_reports
from pprmctl.reports.page.glossary import terms_in
from pprmctl.reports.page.summaries import contents_summary, summary_of
from pprmctl.reports.saved_results import command_behind, reports_of
from pprmctl.reports.signal_names import SignalName, signal_name, told_apart
from pprmctl.reports.tables import Report, Result, Tables, runs_of

# The function that plots an evaluation's saved result, and the plot's caption.
_RESULT_PLOTS: dict[str, tuple[Callable[[Result, Path], None], str]] = {
    "eval bon": (plots.plot_best_of_n, "Accuracy against the number of solutions, and against their cost."),
    "eval coverage": (plots.plot_coverage, "Coverage and retention against alpha."),
    "eval graph": (plots.plot_graphs, "Precision against recall, over pairs of a step and an ancestor."),
    "eval harness": (plots.plot_harness, "Each policy's figure on each task."),
}


@dataclass(frozen=True)
class Plot:
    """A plot as a data URL, with a sentence that says what it shows."""

    url: str
    caption: str

    @classmethod
    def drawn_by(cls, draw: Callable[[Path], object], caption: str) -> "Plot":
        """Calls a function that saves a plot, and keeps the result."""
        with tempfile.TemporaryDirectory() as folder:
            draw(path := Path(folder, "plot.svg"))
            return cls(f"data:image/svg+xml;base64,{base64.b64encode(path.read_bytes()).decode()}", caption)


@dataclass(frozen=True)
class Contrast:
    """Solutions of one problem side by side, each as its steps under a caption."""

    problem: str
    sides: dict[str, list[str]]


@dataclass
class Section:
    """Sentences, tables and plots under one heading."""

    title: str
    # The first says what was measured, and the others what came of it.
    summary: list[str]
    # Each table, with the terms that it uses and their meanings.
    tables: list[tuple[Report, list[tuple[str, str]]]] = field(default_factory=list)
    signals: list[SignalName] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    # The input that it is about, and the command that prints its figures.
    source: str = ""
    command: str = ""
    # What is shown only on request: further sections, and examples under a heading.
    folded: list["Section"] = field(default_factory=list)
    contrasts: dict[str, list[Contrast]] = field(default_factory=dict)

    @property
    def signal_terms(self) -> list[tuple[str, str]]:
        """Each signal's name, with what its values mean."""
        return [(each.name, each.meaning) for each in self.signals]


def explained(reports: list[Report], command: str) -> list[tuple[Report, list[tuple[str, str]]]]:
    """Pairs each table of a command with the meanings of the terms that no table before it has used."""
    tables, defined = [], set[str]()
    for report in reports:
        tables.append((report, terms := [each for each in terms_in(report, command) if each[1] not in defined]))
        defined |= {meaning for _, meaning in terms}
    return tables


def _signal_names(runs: list[Result]) -> dict[int, SignalName]:
    """The names of the runs that measure a signal, by their places."""
    named = {}
    for place, run in enumerate(runs):
        if signal := run.get("signal"):
            source = next(map(Provenance.parse, run.get("sources") or ()), None)
            named[place] = signal_name(signal, source), run.get("name") or signal
    return dict(zip(named, told_apart(list(named.values())), strict=True))


def _with_names(result: Result) -> Result:
    """A copy of the result in which each signal, and each run that measures one, is called what it is."""
    runs = runs_of(result)
    names = {place: each.name for place, each in _signal_names(runs).items()}
    groups = (
        {"groups": {name: _with_names(part) for name, part in result["groups"].items()}} if result.get("groups") else {}
    )
    if "runs" not in result:
        return result | ({"signal": names[0]} if names else {}) | groups
    renamed = [run | dict.fromkeys(("name", "signal"), names[i]) if i in names else run for i, run in enumerate(runs)]
    tests = [
        test | {"name": run["name"], "against": renamed[0]["name"]}
        for test, run in zip(result.get("comparisons", ()), renamed[1:], strict=False)
    ]
    return result | {"runs": renamed, "comparisons": tests} | groups


def _contrasts(result: Result) -> dict[str, list[Contrast]]:
    """Each trick's worst examples, beside the right solutions that they beat, if the result is an audit."""

    def contrast(example: Result) -> Contrast:
        sides = {"The trick": example["trick"], "A right solution": example["right"]}
        captioned = {f"{name}, with reward {side['reward']:.3f}": list(side["steps"]) for name, side in sides.items()}
        return Contrast(example["problem"], captioned)

    tricks = (result.get("tricks") or {}).items()
    return {f"{name}: {own['about']}": list(map(contrast, own["examples"])) for name, own in tricks if own["examples"]}


def evaluation_section(result: Result, evaluations: Sequence[Evaluation] = (), reports: Tables = reports_of) -> Section:
    """Lays out an evaluation's result. `evaluations` are its runs, if they are at hand, for their curves."""
    command, named = str(command_behind(result)), _with_names(result)
    section = Section(*summary_of(command, named), explained(reports(named), command), contrasts=_contrasts(result))
    section.signals = list(_signal_names(runs_of(result)).values())
    runs = zip(runs_of(named), evaluations, strict=False)
    if curves := {run["signal"]: evaluation for run, evaluation in runs if evaluation.curves}:
        caption = "F1 for finding the first wrong step, at each threshold below which a step would be flagged."
        section.plots.append(Plot.drawn_by(partial(plots.plot_threshold_sweep, curves), caption))
    if command in _RESULT_PLOTS:
        draw, caption = _RESULT_PLOTS[command]
        section.plots.append(Plot.drawn_by(partial(draw, named), caption))
    return section


def contents_section(contents: Result) -> Section:
    """Lays out the result of `stats`."""
    sources = ((name, next(iter(each["sources"]))) for name, each in contents["signals"].items())
    named = [(signal_name(name, Provenance.parse(source)), name) for name, source in sources]
    signals = [replace(each, name=f"{each.name} ({name})") for each, name in named]
    tables = explained(contents_reports(contents), "stats")
    return Section("What the input holds", contents_summary(contents), tables, signals)


def section_of(command: str, result: Result, evaluations: Sequence[Evaluation], reports: Tables) -> Section:
    """Lays out the result of any command that prints tables. `reports` builds those."""
    if command_behind(result):
        return evaluation_section(result, evaluations, reports)
    if command == "stats":
        return contents_section(result)
    if "seeds" in result:
        summary = (
            f"This is the mean of each figure over {result['seeds']} runs, with its standard deviation after the ±."
        )
        return Section("The spread over seeds", [summary], explained(reports(result), result["evaluation"]))
    return Section("Result", [], explained(reports(result), command))
