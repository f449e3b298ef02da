"""The results of `eval coverage` and `eval graph` as reports."""

from pprmctl.reports.evaluation_tables import fitted_note
from pprmctl.reports.tables import Cell, Figure, Report, Result, rate


def setting_names(results: list[Result]) -> list[str]:
    """Returns a name for each row of `eval coverage`, made of the settings that vary between rows."""
    templates = {"method": "{}", "beta": "beta {:g}", "ancestor_mean": "{}"}
    varied = [key for key in templates if len({row[key] for row in results}) > 1]
    return [", ".join(templates[key].format(row[key]) for key in varied) for row in results]


def _gain(row: Result) -> Figure:
    if row["retention_gain"] is None:
        return Figure("-")
    low, high = (round(100 * bound) for bound in row["retention_gain_interval"])
    return Figure(f"{100 * row['retention_gain']:+.1f}", f"({low:+} to {high:+})")


def coverage_reports(result: Result) -> list[Report]:
    """Builds the table of `eval coverage`: coverage and retention for each setting and alpha."""
    results, names = result["results"], setting_names(result["results"])
    first, compared = results[0], any(names)
    rows: list[list[Cell]] = []
    for name, row in zip(names, results, strict=True):
        cells: list[Cell] = [
            f"{row['alpha']:g}",
            *(rate(row, key) for key in ("coverage", "coverage_of_wrong", "retention")),
        ]
        rows.append([name, *cells, "" if name == names[0] else _gain(row)] if compared else cells)
    columns = ["alpha", "coverage", "if wrong", "retention"]
    graphs = "; ".join(dict.fromkeys(row["graph"] for row in results))
    refined = f", refined by {result['refined_by']}," if result["refined_by"] else ""
    notes: list[str | None] = [
        "coverage: solutions that keep no unsound step; the guarantee is for all of them, not for wrong ones alone",
        "retention: steps known to be sound that are kept" + (f"; gain: over {names[0]}" if compared else ""),
        "if you choose a setting by this table, calibrate on other problems" if compared else None,
        fitted_note(result),
        f"{result['signal']}{refined} against {result['truth']}"
        + ("" if compared else f", method {first['method']}, beta {first['beta']:g}")
        + f"; graph: {graphs}",
        "; ".join([f"{result['problems']:,} problems", *result["sources"], f"data {result['data_hash']}"]),
    ]
    title = f"The filter over {result['splits']:,} random halves, in percent with the range of 95% of them"
    return [Report(title, ["", *columns, "gain"] if compared else columns, rows, notes)]


def graph_reports(result: Result) -> list[Report]:
    """Builds the table of `eval graph`: the recall and precision of ancestor pairs, by subset."""

    def row(name: str, rates: Result, count: int, chain: Result | None = None) -> list[Cell]:
        return [name, f"{count:,}", rate(rates, "recall"), rate(rates, "precision"), rate(chain, "precision")]

    subsets = result["subsets"] if len(result["subsets"]) > 1 else {}
    rows = [row(name, rates, rates["n"], rates["chain"]) for name, rates in {**subsets, "all": result}.items()]
    if result["paper_signals"]:
        rows.append(row("all, by Eq. 21 alone", result["paper_signals"], result["n"], result["chain"]))
    notes: list[str | None] = [
        f"cross-validated by problem in {result['folds']} folds"
        if result["folds"]
        else "the records' own parents; too hopeful if their weights were fitted on these problems",
        "the chain's recall is always 100",
        "; ".join([*result["sources"], f"data {result['data_hash']}"]),
    ]
    columns = ["subset", "n", "recall", "precision", "chain's precision"]
    return [Report("Ancestor pairs, in percent with 95% intervals", columns, rows, notes)]
