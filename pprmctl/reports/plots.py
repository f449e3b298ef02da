"""Figures of results, drawn without a screen."""

import contextlib
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pprmctl.evaluation.best_of_n import whole_rows
from pprmctl.evaluation.contents import Reliability
from pprmctl.evaluation.resampling import Evaluation
from pprmctl.files.atomic import whole_file
from pprmctl.reports.evaluation_tables import SELECTORS, setting_names
from pprmctl.reports.local_paths import LocalPaths
from pprmctl.reports.tables import Result, runs_of
from pprmctl.reports.terminal import printable

# Names come from users' files, so a dollar sign in one must not start a formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
# The same plot always gives the same file.
_STYLE["svg.hashsalt"] = "pprmctl"
# Curves differ in these as well as in colour.
_MARKERS, _DASHES = "os^Dv", ("-", "--", "-.", ":")
# Two columns of labels with more characters than this would run into the next panel.
_WIDE_LABEL = 24
_REFERENCE_LINES = {"pass_at_n": ":", "majority": "--", "pass_at_1": "-."}


@contextlib.contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        kind = path.suffix[1:].lower()
        with whole_file(path) as file:
            figure.savefig(file, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)


@contextlib.contextmanager
def _panels(path: Path, count: int = 1) -> Iterator[list[Any]]:
    """Yields side-by-side axes with y in percent, then saves the figure in the format of `path`'s suffix."""
    with _figure(path, 2.2 + 4.6 * count, 4.2) as figure:
        axes = list(figure.subplots(1, count, squeeze=False)[0])
        for panel in axes:
            panel.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
            panel.grid(alpha=0.25)
        yield axes


def _label(name: str) -> str:
    # matplotlib hides a label that starts with an underscore.
    return printable(LocalPaths().shortened(name)).lstrip("_")[-48:]


def plot_threshold_sweep(runs: dict[str, Evaluation], path: Path) -> None:
    """Saves a plot of first-error F1 against the score threshold, marking the threshold in use."""
    with _panels(path) as [axes]:
        for index, (name, run) in enumerate(runs.items()):
            *subsets, (last, headline) = run.curves.items() or [("", ([], []))]
            for (subset, curve), dashes in zip(subsets if len(runs) == 1 else (), cycle(_DASHES)):
                axes.plot(*curve, dashes, linewidth=1, label=_label(subset))
            colour = "black" if len(runs) == 1 else f"C{index}"
            label = _label(last if len(runs) == 1 else name)
            axes.plot(*headline, _DASHES[index % len(_DASHES)], linewidth=2, color=colour, label=label)
            if run.result["mean_f1"] is not None and not run.result["by_vote"]:
                low, high = run.result["mean_f1_interval"]
                axes.plot([run.result["threshold"]] * 2, [low, high], color=colour)
                axes.plot(run.result["threshold"], run.result["mean_f1"], "o", color=colour)
        axes.set(xlabel="threshold (the dot is the one in use)", ylabel="F1 (%)", title="First wrong step", ylim=(0, 1))
        axes.legend()


def _plot_by_size(axes: Any, runs: list[Result]) -> None:
    markers = cycle(_MARKERS)
    for run in runs:
        rows = whole_rows(run)
        sizes = [row["n"] for row in rows]
        selectors = ("likeliest", "best", "weighted") if len(runs) == 1 else ("best",)
        for key in (key for key in selectors if rows[0].get(key) is not None):
            label = SELECTORS[key] if len(runs) == 1 else _label(run["name"])
            [line] = axes.plot(sizes, [row[key] for row in rows], marker=next(markers), label=label)
            if len(axes.lines) == 1 or len(runs) == 2:  # more bands than that cannot be told apart
                bounds = zip(*(row[f"{key}_interval"] for row in rows), strict=True)
                axes.fill_between(sizes, *bounds, color=line.get_color(), alpha=0.1, linewidth=0)
    rows = whole_rows(runs[0])
    sizes = [row["n"] for row in rows]
    for key, style in _REFERENCE_LINES.items():
        axes.plot(sizes, [row[key] for row in rows], style, color="dimgrey", label=SELECTORS[key])
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(xlabel="solutions sampled, n", ylabel="accuracy (%); a band is a 95% interval", title="Best of n")


def _plot_by_cost(axes: Any, runs: list[Result]) -> None:
    """Each curve is `pick` on a fixed number of solutions, and the star of its colour is the same until sure."""
    unit = "tokens" if all(run["until_sure"]["tokens_per_problem"] is not None for run in runs) else "characters"
    cost = f"{unit}_per_problem"
    curves = [(runs[0], "majority", "until_sure_by_votes", "pick by votes", "dimgrey")]
    for index, run in enumerate(run for run in runs if run["signal"]):
        curves.append(
            (run, "likeliest", "until_sure", f"pick by {_label(run.get('name') or run['signal'])}", f"C{index}")
        )
    for run, key, replay, name, colour in curves:
        rows, style = whole_rows(run), _REFERENCE_LINES.get(key, "-")
        axes.plot([row[cost] for row in rows], [row[key] for row in rows], f".{style}", color=colour, label=name)
        axes.plot(run[replay][cost], run[replay]["accuracy"], "*", markersize=13, color=colour)
    axes.plot([], [], "*", markersize=13, color="black", label="the same, until sure")
    axes.set(xlabel=f"{unit} for each problem", ylabel="accuracy (%)", title="What it costs")


def plot_best_of_n(result: Result, path: Path) -> None:
    """Saves plots of accuracy against n, and against the tokens of a fixed n and of sampling until sure."""
    runs = runs_of(result)
    drawings = [_plot_by_size, _plot_by_cost] if all(run.get("until_sure") for run in runs) else [_plot_by_size]
    with _panels(path, len(drawings)) as panels:
        for draw, axes in zip(drawings, panels, strict=True):
            draw(axes, runs)
            is_wide = any(len(label) > _WIDE_LABEL for label in axes.get_legend_handles_labels()[1])
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=1 if is_wide else 2)
        panels[0].figure.set_figheight(4.2 + 0.2 * len(runs))


def plot_harness(result: Result, path: Path) -> None:
    """Saves a bar chart of each policy's figures on the harness's tasks."""
    runs = runs_of(result)
    names, width = [name for name, task in runs[0]["tasks"].items() if task["is_share"]], 0.8 / len(runs)
    with _panels(path) as [axes]:
        for index, run in enumerate(runs):
            tasks = [run["tasks"][name] for name in names]
            places = [place - 0.4 + (index + 0.5) * width for place in range(len(names))]
            axes.bar(places, [task["value"] for task in tasks], width, label=_label(run["model"]))
            for place, task in zip(places, tasks, strict=True):
                axes.plot([place] * 2, task["value_interval"] or [task["value"]] * 2, color="black", linewidth=1)
        axes.set_xticks(range(len(names)), map(_label, names), rotation=30, ha="right")
        axes.set(ylabel="score (%), with 95% intervals", title="lm-evaluation-harness")
        axes.figure.legend(loc="outside lower center", fontsize="small")


def plot_reliability(signals: dict[str, Reliability], path: Path) -> None:
    """Saves a plot of the share of steps that are right against a signal's value. Larger marks have more steps."""
    with _panels(path) as [axes]:
        axes.plot([0, 1], [0, 1], ":", color="dimgrey")
        for (name, found), marker in zip(signals.items(), cycle(_MARKERS)):
            [line] = axes.plot(found.values, found.right, marker=marker, markersize=4, linewidth=1, label=_label(name))
            sizes = [200 * (steps / max(found.steps)) ** 0.5 for steps in found.steps]
            axes.scatter(found.values, found.right, sizes, color=line.get_color(), marker=marker, alpha=0.4)
        axes.set(xlabel="the signal's value (larger marks have more steps)", ylabel="steps labelled right (%)")
        axes.set(title="Reliability")
        axes.legend()


def plot_training(curves: dict[str, list[tuple[float, float]]], path: Path) -> None:
    """Saves a small plot of each metric against the update."""
    columns = min(len(curves), 3)
    rows = -(-len(curves) // columns)
    with _figure(path, 3.4 * columns, 2.4 * rows) as figure:
        for place, (name, points) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=_label(name), xlabel="update")
            axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "", markersize=3)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.grid(alpha=0.25)


def _curve(axes: Any, rows: list[Result], key: str, colour: str, label: str) -> None:
    rows = sorted((row for row in rows if row[key] is not None), key=lambda row: row["alpha"])
    if rows:
        alphas = [row["alpha"] for row in rows]
        axes.plot(alphas, [row[key] for row in rows], "o-", color=colour, label=label)
        bounds = zip(*(row[f"{key}_interval"] for row in rows), strict=True)
        axes.fill_between(alphas, *bounds, color=colour, alpha=0.1, linewidth=0)


def plot_coverage(result: Result, path: Path) -> None:
    """Saves a plot of coverage and retention against alpha, with one curve per filter setting."""
    settings: dict[str, list[Result]] = {}
    for name, row in zip(setting_names(result["results"]), result["results"], strict=True):
        settings.setdefault(name or "measured", []).append(row)
    with _panels(path, 2) as [coverage, retention]:
        for index, (name, rows) in enumerate(settings.items()):
            _curve(coverage, rows, "coverage", f"C{index}", name)
            _curve(retention, rows, "retention", f"C{index}", name)
        largest = max(row["alpha"] for row in result["results"])
        coverage.plot([0, largest], [1, 1 - largest], "--", color="black", linewidth=1, label="guaranteed: 1 - alpha")
        coverage.set(xlabel="alpha", ylabel="solutions that keep no unsound step (%)", title="Coverage")
        retention.set(xlabel="alpha (bands hold 95% of the halves)", ylabel="sound steps kept (%)", title="Retention")
        retention.set(xlim=coverage.get_xlim(), ylim=(0, 1.02))
        coverage.legend()


def plot_graphs(result: Result, path: Path) -> None:
    """Saves a plot of the precision and recall of predicted ancestor pairs, beside those of the baselines."""
    with _panels(path) as [axes]:
        for name, rates in (("graph", result), ("Eq. 21 alone", result["paper_signals"]), ("chain", result["chain"])):
            if rates and rates["recall"] is not None and rates["precision"] is not None:
                [point] = axes.plot(rates["recall"], rates["precision"], "o", label=_label(name))
                axes.plot(rates["recall_interval"], [rates["precision"]] * 2, color=point.get_color())
                axes.plot([rates["recall"]] * 2, rates["precision_interval"], color=point.get_color())
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        axes.set(xlabel="recall (%)", ylabel="precision (%)", title="Ancestor pairs, with 95% intervals")
