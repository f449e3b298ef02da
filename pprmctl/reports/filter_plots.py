"""Figures for `eval coverage` and `eval graph`."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import PercentFormatter

from pprmctl.reports.filter_tables import setting_names
from pprmctl.reports.plots import drawing
from pprmctl.reports.tables import Result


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
    with drawing(path, panels=2) as [coverage, retention]:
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
    with drawing(path) as [axes]:
        for name, rates in (("graph", result), ("Eq. 21 alone", result["paper_signals"]), ("chain", result["chain"])):
            if rates and rates["recall"] is not None and rates["precision"] is not None:
                [point] = axes.plot(rates["recall"], rates["precision"], "o", label=name)
                axes.plot(rates["recall_interval"], [rates["precision"]] * 2, color=point.get_color())
                axes.plot([rates["recall"]] * 2, rates["precision_interval"], color=point.get_color())
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        axes.set(xlabel="recall (%)", ylabel="precision (%)", title="Ancestor pairs, with 95% intervals")
