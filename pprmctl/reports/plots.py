"""Figures of results, drawn without a screen."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pprmctl.evaluation.paired_tests import Evaluation
from pprmctl.files.atomic import whole_file
from pprmctl.reports.evaluation_tables import SELECTORS
from pprmctl.reports.terminal import printable

# Names come from users' files, so a dollar sign in one must not start a formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
_REFERENCE_LINES = {"pass_at_n": ":", "majority": "--", "pass_at_1": "-."}


@contextlib.contextmanager
def drawing(path: Path, panels: int = 1) -> Iterator[list[Any]]:
    """Yields side-by-side axes with y in percent, then saves the figure in the format of `path`'s suffix."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(2.2 + 4.6 * panels, 4.2), layout="constrained")
        axes = list(figure.subplots(1, panels, squeeze=False)[0])
        for panel in axes:
            panel.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
            panel.grid(alpha=0.25)
        yield axes
        with whole_file(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _label(name: str) -> str:
    return printable(name).lstrip("_")[-48:]  # matplotlib hides a label that starts with an underscore


def plot_threshold_sweep(runs: dict[str, Evaluation], path: Path) -> None:
    """Saves a plot of first-error F1 against the score threshold, marking the threshold in use."""
    with drawing(path) as [axes]:
        for index, (name, run) in enumerate(runs.items()):
            *subsets, (last, headline) = run.curves.items() or [("", ([], []))]
            for subset, curve in subsets if len(runs) == 1 else ():
                axes.plot(*curve, linewidth=1, label=_label(subset))
            colour = "black" if len(runs) == 1 else f"C{index}"
            axes.plot(*headline, linewidth=2, color=colour, label=_label(last if len(runs) == 1 else name))
            if run.result["mean_f1"] is not None and not run.result["by_vote"]:
                low, high = run.result["mean_f1_interval"]
                axes.plot([run.result["threshold"]] * 2, [low, high], color=colour)
                axes.plot(run.result["threshold"], run.result["mean_f1"], "o", color=colour)
        axes.set(xlabel="threshold (the dot is the one in use)", ylabel="F1 (%)", title="First wrong step", ylim=(0, 1))
        axes.legend()


def plot_best_of_n(runs: dict[str, Evaluation], path: Path) -> None:
    """Saves a plot of best-of-n accuracy against n, with pass@1, majority voting and pass@n for reference."""
    with drawing(path) as [axes]:
        for index, (name, run) in enumerate(runs.items()):
            rows = run.result["results"]
            sizes = [row["n"] for row in rows]
            selectors = ("best", "weighted") if len(runs) == 1 else ("best",)
            for key in (key for key in selectors if rows[0][key] is not None):
                label = SELECTORS[key] if len(runs) == 1 else _label(name)
                [line] = axes.plot(sizes, [row[key] for row in rows], "o-", label=label)
                bounds = zip(*(row[f"{key}_interval"] for row in rows), strict=True)
                axes.fill_between(sizes, *bounds, color=line.get_color(), alpha=0.1, linewidth=0)
            if index == 0:
                for key, style in _REFERENCE_LINES.items():
                    axes.plot(sizes, [row[key] for row in rows], style, color="dimgrey", label=SELECTORS[key])
                axes.set_xscale("log", base=2)
                axes.set_xticks(sizes, map(str, sizes))
        axes.set(xlabel="solutions sampled, n", ylabel="accuracy (%), with 95% intervals", title="Best of n")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_harness(result: dict[str, Any], path: Path) -> None:
    """Saves a bar chart of each policy's figures on the harness's tasks."""
    runs = result.get("runs", [result])
    names, width = [name for name, task in runs[0]["tasks"].items() if task["is_share"]], 0.8 / len(runs)
    with drawing(path) as [axes]:
        for index, run in enumerate(runs):
            tasks = [run["tasks"][name] for name in names]
            places = [place - 0.4 + (index + 0.5) * width for place in range(len(names))]
            axes.bar(places, [task["value"] for task in tasks], width, label=_label(run["model"]))
            for place, task in zip(places, tasks, strict=True):
                axes.plot([place] * 2, task["value_interval"] or [task["value"]] * 2, color="black", linewidth=1)
        axes.set_xticks(range(len(names)), map(_label, names), rotation=30, ha="right")
        axes.set(ylabel="score (%), with 95% intervals", title="lm-evaluation-harness")
        axes.figure.legend(loc="outside lower center", fontsize="small")
