"""Evaluation results as tables for a terminal."""

from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pprmctl.display.text import printable

_SELECTORS = {
    "pass_at_1": "pass@1",
    "majority": "majority",
    "best": "best",
    "weighted": "weighted",
    "pass_at_n": "pass@n",
}


def _rate(result: dict[str, Any], key: str) -> Text:
    if result[key] is None:
        return Text("-")
    low, high = result[f"{key}_interval"]
    return Text.assemble(f"{100 * result[key]:.1f} ", (f"({100 * low:.0f}-{100 * high:.0f})", "dim"))


def _table(first: str, *others: str) -> Table:
    table = Table(
        first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1)
    )
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _framed(title: str, table: Table, result: dict[str, Any], *notes: str | None) -> RenderableType:
    provenance = [*result["sources"], f"data {result['data_hash']}"]
    footer = "\n".join([*filter(None, notes), "; ".join(provenance)])
    return Group(Text(f"{title}, in percent with 95% intervals", "bold"), table, Text(printable(footer), "dim"))


def processbench_table(result: dict[str, Any]) -> RenderableType:
    table = _table("subset", "n", "error accuracy", "correct accuracy", "F1")
    for name, subset in result["subsets"].items():
        rates = (_rate(subset, key) for key in ("error_accuracy", "correct_accuracy", "f1"))
        table.add_row(Text(printable(name)), f"{subset['n']:,}", *rates)
    if len(result["subsets"]) > 1:
        table.add_row("mean", "", "", "", _rate(result, "mean_f1"), style="bold")
    tuned = f", tuned on {result['tuned_on']}" if result["tuned_on"] else ""
    unscored = result["last_step_unscored"]
    return _framed(
        "First wrong step",
        table,
        result,
        f"{result['signal']} at threshold {result['threshold']:.4g}{tuned}",
        f"{unscored:,} solutions have no score for their last step" if unscored else None,
    )


def best_of_n_table(result: dict[str, Any]) -> RenderableType:
    table = _table("n", *_SELECTORS.values())
    for row in result["results"]:
        table.add_row(str(row["n"]), *(_rate(row, key) for key in _SELECTORS))
    last = result["results"][-1]
    ranking = (
        f"ranked by the {result['aggregate']} of {result['signal']}" if result["signal"] else "no signal to rank by"
    )
    return _framed(
        "Best of n",
        table,
        result,
        f"{result['problems']:,} problems; {ranking}",
        f"{last['problems_with_fewer']:,} have fewer than {last['n']} solutions"
        if last["problems_with_fewer"]
        else None,
    )
