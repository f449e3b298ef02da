"""The parts at the top of a page: the tables and plots of records, results and training runs."""

import base64
import contextlib
import json
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.best_of_n import BestOfN
from pprmctl.evaluation.contents import Reliability, Statistics
from pprmctl.evaluation.processbench import evaluate_first_errors
from pprmctl.evaluation.resampling import Evaluation, side_by_side
from pprmctl.files.formats import read_values
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.hindsight import has_hindsight
from pprmctl.records.signals import Signal, first_error, signals_of
from pprmctl.reports import plots
from pprmctl.reports.contents_tables import contents_reports
from pprmctl.reports.saved_results import command_behind, refusing_damage, reports_of
from pprmctl.reports.tables import Cell, Report, Result
from pprmctl.tasks.grading import RunGrader

# The files that describe a finished run, and the commands that write them.
_RUNS = {"pprmctl.json": "train-rm", "pprmctl-policy.json": "train-policy"}
# Those that say least about how training went come last, and are left out if there are many.
_DULL_METRICS = (
    "learning_rate",
    "epoch",
    "round",
    "pairs",
    "gradient_norm",
    "accuracy_sd",
    "agreement_sd",
    "graded_problems",
    "anchors",
    "anchors_kept_sd",
)
_MOST_CURVES = 9
# The function that plots an evaluation's saved result, and the plot's caption.
_RESULT_PLOTS: dict[str | None, tuple[Callable[[Result, Path], None], str]] = {
    "eval bon": (plots.plot_best_of_n, "Accuracy against the number of solutions, and against their cost."),
    "eval coverage": (plots.plot_coverage, "Coverage and retention against alpha."),
    "eval graph": (plots.plot_graphs, "Precision against recall, over pairs of a step and an ancestor."),
    "eval harness": (plots.plot_harness, "Each policy's figure on each task."),
}
# Gives each problem's records, and can be called again.
Problems = Callable[[], Iterable[list[Record]]]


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
    """Tables and plots under one heading, with the commands that give their figures."""

    title: str
    commands: list[str]
    reports: list[Report]
    plots: list[Plot] = field(default_factory=list)
    # Tables that are shown only on request, under this heading.
    folded: dict[str, list[Report]] = field(default_factory=dict)
    # Likewise, examples.
    contrasts: dict[str, list[Contrast]] = field(default_factory=dict)


def sweep_plot(runs: dict[str, Evaluation]) -> list[Plot]:
    """Returns the plot of F1 against the threshold, if any run has solutions both with and without an error."""
    drawn = {name: run for name, run in runs.items() if run.curves}
    caption = "F1 for finding the first wrong step, at each threshold."
    return [Plot.drawn_by(partial(plots.plot_threshold_sweep, drawn), caption)] if drawn else []


def result_plots(result: Result) -> list[Plot]:
    """Returns the plots that a saved result holds the data for."""
    if (command := command_behind(result)) not in _RESULT_PLOTS:
        return []
    draw, caption = _RESULT_PLOTS[command]
    return [Plot.drawn_by(partial(draw, result), caption)]


def result_contrasts(result: Result) -> dict[str, list[Contrast]]:
    """Returns each trick's worst examples, beside the right solutions that they beat, if the result is an audit."""

    def contrast(example: Result) -> Contrast:
        sides = {"The trick": example["trick"], "A right solution": example["right"]}
        captioned = {f"{name}, with reward {side['reward']:.3f}": list(side["steps"]) for name, side in sides.items()}
        return Contrast(example["problem"], captioned)

    tricks = (result.get("tricks") or {}).items()
    return {f"{name}: {own['about']}": list(map(contrast, own["examples"])) for name, own in tricks if own["examples"]}


def result_section(name: str, result: Result) -> Section:
    """Lays out a result that an evaluation saved."""
    with refusing_damage(f"{name}: the result"):
        command = f"pprmctl {command_behind(result)}"
        return Section(name, [command], reports_of(result), result_plots(result), contrasts=result_contrasts(result))


def _flat(values: Result, prefix: str = "") -> Iterable[list[Cell]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if name == "settings" else f"{prefix}{name}.")
        elif value is not None:
            yield [prefix + name, f"{value:.4g}" if isinstance(value, float) else str(value)]


def _curves(path: Path) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = {}
    with path.open("rb") as file:
        for _, line in read_values(file, str(path)):
            for name, value in line.items() if isinstance(line, dict) and "step" in line else ():
                if name != "step" and type(value) in (int, float):
                    curves.setdefault(name, []).append((line["step"], value))
    return curves


def training_section(folder: Path) -> Section:
    """Lays out a trainer's folder, finished or not: its curves, their last values and its settings."""
    described = next((name for name in (*_RUNS, "run.json") if (folder / name).is_file()), None)
    if not (has_metrics := (folder / "metrics.jsonl").is_file()) and described is None:
        raise PprmctlError(f"{folder} is no folder of train-rm or train-policy; name the files in it instead")
    curves = _curves(folder / "metrics.jsonl") if has_metrics else {}
    rows: list[list[Cell]] = [[name, f"{c[0][1]:.4g}", f"{c[-1][1]:.4g}", str(c[-1][0])] for name, c in curves.items()]
    section = Section(str(folder), [f"pprmctl {_RUNS[described]}"] if described in _RUNS else [], [])
    # A probe is fitted in one go, so its metrics have one value each.
    columns = (
        ["metric", "first", "last", "at update"] if any(len(c) > 1 for c in curves.values()) else ["metric", "value"]
    )
    section.reports += [Report("Training", columns, [row[: len(columns)] for row in rows])] if rows else []
    varied = [name for name, points in curves.items() if len({value for _, value in points}) > 1]
    if shown := sorted(varied, key=_DULL_METRICS.__contains__)[:_MOST_CURVES]:
        draw = partial(plots.plot_training, {name: curves[name] for name in shown})
        section.plots.append(Plot.drawn_by(draw, "Training curves, against the number of updates."))
    if described:
        try:
            settings = list(_flat(json.loads((folder / described).read_bytes())))
        except (ValueError, AttributeError):
            raise PprmctlError(f"{folder / described} is damaged; it must hold one JSON object") from None
        section.folded["Settings"] = [Report(described, ["setting", "value"], settings, numeric=False)]
    return section


def _command(name: str, fields: Iterable[str], file: str) -> str:
    return shlex.join(["pprmctl", *name.split(), *(part for field in fields for part in ("--signal", field)), file])


def _has(record: Record, signal: Signal) -> bool:
    return record.get(signal.field) is not None


def _labelled(problems: Problems, signal: Signal) -> Iterator[Record]:
    records = (record for records in problems() for record in records)
    return (record for record in records if _has(record, signal) and first_error(record) is not None)


def _add_first_errors(section: Section, problems: Problems, signals: list[Signal], file: str) -> None:
    runs, reliabilities = {}, {}
    for signal in signals:
        with contextlib.suppress(PprmctlError):  # no labelled solution has it, or its thresholds differ
            runs[signal.field] = evaluate_first_errors(_labelled(problems, signal), signal)
            reliabilities[signal.field] = Reliability.of(_labelled(problems, signal), signal)
    if runs:
        section.commands.append(_command("eval processbench", runs, file))
        section.reports += reports_of(side_by_side(runs))
        caption = "Reliability: how often steps with each value are labelled right. The diagonal is exact calibration."
        section.plots += [*sweep_plot(runs), Plot.drawn_by(partial(plots.plot_reliability, reliabilities), caption)]


def _add_best_of_n(section: Section, problems: Problems, signals: list[Signal], file: str, grader: RunGrader) -> None:
    runs: dict[str, Evaluation] = {}
    rankers: list[Signal | None] = [*signals]
    for signal in rankers or [None]:
        ranking = BestOfN(signal, "min", "correct", grader)
        for records in problems():
            ranking.add([r for r in records if r.get("correct") is not None and (signal is None or _has(r, signal))])
        with contextlib.suppress(PprmctlError):  # no graded solution has it
            runs[signal.field if signal else ""] = ranking.evaluation()
    if runs:
        section.commands.append(_command("eval bon", filter(None, runs), file))
        section.reports += reports_of(result := side_by_side(runs))
        section.plots += result_plots(result)


def records_section(title: str, file: str, problems: Problems, grader: RunGrader) -> Section:
    """Measures one input's records. It grades nothing, and takes `correct` as the records give it."""
    contents, signals, has_several = Statistics(), dict[str, Signal](), False
    # Rollouts and labels have seen the grade, so they cannot be used to pick a solution.
    unfit_to_rank: set[str] = set()
    for records in problems():
        has_several |= sum(each.get("correct") is not None and is_independent(each) for each in records) > 1
        for record in records:
            contents.add(record)
            signals |= {each.field: each for each in signals_of(record) if each.field not in signals}
            unfit_to_rank |= {name for name in signals.keys() - unfit_to_rank if has_hindsight(record, name)}
    section, summary = Section(title, [], []), contents.summary()
    with counting():  # the tables' notes say what each figure leaves out
        _add_first_errors(section, problems, list(signals.values()), file)
        if has_several:
            rankers = [each for name, each in signals.items() if name not in unfit_to_rank]
            _add_best_of_n(section, problems, rankers, file, grader)
    section.commands.append(_command("stats", (), file))
    if section.reports:
        section.folded["What the file holds"] = contents_reports(summary)
    else:
        section.reports = contents_reports(summary)
    return section
