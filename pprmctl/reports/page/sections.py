"""The parts at the top of a page: tables and plots, with what made them."""

import base64
import json
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.files.formats import read_values
from pprmctl.reports import filter_plots, plots
from pprmctl.reports.saved_results import command_behind, refusing_damage, reports_of
from pprmctl.reports.tables import Cell, Report, Result

# The files that describe a finished run, and the commands that write them.
_RUNS = {"pprmctl.json": "train-rm", "pprmctl-policy.json": "train-policy"}
# Those that say least about how training went come last, and are left out if there are many.
_DULL_METRICS = ("learning_rate", "epoch", "round", "pairs", "gradient_norm")
_MOST_CURVES = 9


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


@dataclass
class Section:
    """Tables and plots under one heading, with the commands that give their figures."""

    title: str
    commands: list[str]
    reports: list[Report]
    plots: list[Plot] = field(default_factory=list)
    # Tables that are shown only on request, under this heading.
    folded: dict[str, list[Report]] = field(default_factory=dict)


def sweep_plot(runs: dict[str, Evaluation]) -> list[Plot]:
    """Returns the plot of F1 against the threshold, if any run has solutions both with and without an error."""
    drawn = {name: run for name, run in runs.items() if run.curves}
    caption = "F1 for finding the first wrong step, at each threshold."
    return [Plot.drawn_by(partial(plots.plot_threshold_sweep, drawn), caption)] if drawn else []


def result_plots(result: Result) -> list[Plot]:
    """Returns the plots that a saved result holds the data for."""
    command = command_behind(result)
    if command == "eval bon":
        runs = {each.get("name", ""): Evaluation(each, {}) for each in result.get("runs", [result])}
        return [Plot.drawn_by(partial(plots.plot_best_of_n, runs), "Accuracy against the number of solutions.")]
    drawings: dict[str | None, tuple[Callable[[Result, Path], None], str]] = {
        "eval coverage": (filter_plots.plot_coverage, "Coverage and retention against alpha."),
        "eval graph": (filter_plots.plot_graphs, "Precision against recall, over pairs of a step and an ancestor."),
        "eval harness": (plots.plot_harness, "Each policy's figure on each task."),
    }
    return [Plot.drawn_by(partial(found[0], result), found[1])] if (found := drawings.get(command)) else []


def result_section(name: str, result: Result) -> Section:
    """Lays out a result that an evaluation saved."""
    with refusing_damage(f"{name}: the result"):
        return Section(name, [f"pprmctl {command_behind(result)}"], reports_of(result), result_plots(result))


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
