"""The result of `stats` as reports."""

from typing import Any

from pprmctl.reports.tables import Cell, Report, Result, rate

_SIZES = {
    "steps": "steps in a solution",
    "tokens": "tokens in a solution",
    "observations": "characters in an observation",
    "kept": "steps kept by the filter",
    "error_step": "index of the labelled first error",
    "pair_step": "index at which a pair's sides part",
}


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items() if number)


def _totals(result: Result) -> Report:
    solutions = f"{result['solutions']:,}, of which {result['independent']:,} are independent samples"
    lines = {
        "records": f"{result['records']:,}",
        "problems": result["problems"]
        and f"{result['problems']:,}, of which {result['problems_with_gold']:,} have a gold answer",
        "solutions": result["solutions"]
        and (solutions if result["independent"] < result["solutions"] else f"{result['solutions']:,}"),
        "pairs": result["pairs"] and f"{result['pairs']:,}",
        "final answers": result["accuracy"] is not None and _listed(result["correct"]),
        "grades": _listed(result["grades"]),
        "finishes": _listed(result["finishes"]),
        "labels": _listed(result["labels"]),
        "duplicates": f"{result['duplicates']:,} with the text of an earlier record",
        "nulls": ", ".join(f"{number:,} in {name}" for name, number in result["nulls"].items()) or "none",
        "fields": ", ".join(result["fields"]),
    }
    return Report("Contents", ["", ""], [[name, text] for name, text in lines.items() if text], numeric=False)


def _sizes(result: Result) -> Report:
    columns = ("min", "median", "p95", "max", "total")
    rows: list[list[Cell]] = [
        [title, f"{found['mean']:,.1f}", *(f"{found[key]:,}" for key in columns)]
        for name, title in _SIZES.items()
        if (found := result.get(name))
    ]
    for row in rows:  # a sum of indices means nothing
        row[-1] = "" if str(row[0]).startswith("index") else row[-1]
    return Report("Sizes and depths", ["", "mean", *columns], rows)


def _signals(result: Result) -> Report:
    rows: list[list[Cell]] = [
        [
            field,
            *(f"{found[key]:,}" for key in ("solutions", "values", "nulls")),
            "-" if found["mean"] is None else f"{found['mean']:.3f}",
            rate(found, "flagged_share"),
            str(found["first_flagged_step"]["median"]) if found["flagged"] else "-",
        ]
        for field, found in result["signals"].items()
    ]
    notes: list[str | None] = [
        f"{field}: threshold {', '.join(found['thresholds'])}; source: {'; '.join(found['sources'])}"
        for field, found in result["signals"].items()
    ]
    notes.insert(0, "flagged: the solutions with a step below the threshold, and the median index of the first")
    return Report("Signals", ["", "solutions", "values", "nulls", "mean", "flagged %", "at step"], rows, notes)


def _groups(result: Result) -> Report:
    def cells(part: Result) -> dict[str, Cell]:
        labelled = part["labels"]["sound"] + part["labels"]["with_error"]
        found: dict[str, Any] = {name: part[name] and f"{part[name]:,}" for name in ("problems", "solutions", "pairs")}
        found |= {f"mean {name}": part[name] and f"{part[name]['mean']:,.1f}" for name in ("steps", "tokens")}
        found["correct %"] = part["accuracy"] is not None and rate(part, "accuracy")
        found["with an error %"] = labelled and f"{100 * part['labels']['with_error'] / labelled:.1f}"
        found |= {f"{field} flagged %": rate(signal, "flagged_share") for field, signal in part["signals"].items()}
        return {"records": f"{part['records']:,}", **{name: cell for name, cell in found.items() if cell}}

    parts = [*((name, cells(part)) for name, part in result["groups"].items()), ("all", cells(result))]
    rows: list[list[Cell]] = [[name, *(own.get(column, "-") for column in parts[-1][1])] for name, own in parts]
    return Report(f"By {result['by']}", [result["by"], *parts[-1][1]], rows)


def contents_reports(result: Result) -> list[Report]:
    """Builds the tables of `stats`. One that would be empty is left out."""
    found = [_totals(result), _sizes(result), _signals(result), *([_groups(result)] if result.get("by") else [])]
    return [report for report in found if report.rows]
