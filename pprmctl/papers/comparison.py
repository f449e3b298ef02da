"""Puts a paper's figures beside ours where the two measure the same thing, and says why not where they don't."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pprmctl.papers.figures import PaperTable, paper_table
from pprmctl.reports.saved_results import seeds_reports
from pprmctl.reports.tables import Cell, Report, Result, runs_of

_SCALES = {
    "SCALE=tiny": "This run is at SCALE=tiny, whose stand-in models and data give figures that mean nothing.",
    "SCALE=day": "This run is at SCALE=day, with smaller models and less training than the paper's.",
}


def _counterparts(table: PaperTable, ours: Report) -> dict[str, dict[str, Cell]]:
    """Our cells, for each of the paper's rows that we have. The harness names a policy by a path."""
    rows = {str(row[0]).rpartition("/")[2]: dict(zip(ours.columns, row, strict=True)) for row in ours.rows}
    return {name: rows[name] for name in table.rows if name in rows}


def _why_not_comparable(table: PaperTable, result: Result, changes: Sequence[str]) -> str | None:
    if table.unlike:
        return table.unlike
    if scale := next((_SCALES[change] for change in changes if change in _SCALES), None):
        return scale
    patterns = [*table.rests_on, *(f"FILE_{name}" for name in (*table.columns.values(), *table.rows))]
    if changed := sorted({name for name in changes if any(fnmatchcase(name, each) for each in patterns)}):
        return f"A run in this folder has changed {', '.join(changed)} from the paper's settings, as changes.txt lists."
    if any(run.get("reduced") for run in runs_of(result)):
        return "This run covers less than the whole benchmarks."
    rows, figures = _counterparts(table, seeds_reports(result)[0]), table.shared_figures()
    if not rows or any(figures[name].keys() - cells.keys() for name, cells in rows.items()):
        return "This result does not have that table's rows and columns."
    return None


def standing(table: PaperTable, result: Result, changes: Sequence[str]) -> Result:
    """Says whether a result may be compared with a paper's table, given the Make variables that its run changed."""
    reason = _why_not_comparable(table, result, changes)
    return {"table": table.name, "source": table.source, "comparable": reason is None, "why_not": reason}


def _side_by_side(table: PaperTable, ours: Report) -> Report:
    figures, shared = table.shared_figures(), [name for name in table.columns.values() if name]
    rows: list[list[Cell]] = [
        [f"{name} ({table.rows[name][0]})", *(each for at in shared for each in (cells[at], figures[name][at]))]
        for name, cells in _counterparts(table, ours).items()
    ]
    columns = ["ours (the paper's)", *(f"{name}, {whose}" for name in shared for whose in ("ours", "paper"))]
    return Report(f"Beside {table.source}, in percent", columns, rows, [*table.notes])


def _alone(table: PaperTable, reason: str) -> Report:
    title = f"For reference only, and not comparable with ours: {table.source}, in percent"
    return Report(title, ["", *table.columns], [[*row] for row in table.rows.values()], [reason])


def paper_reports(result: Result) -> list[Report]:
    """Builds the tables of `eval seeds`, followed by the paper's figures if the result has a `standing`."""
    ours, *others = seeds_reports(result)
    if (found := result.get("paper")) is None:
        return [ours, *others]
    table = paper_table(found["table"])
    if found["comparable"]:
        return [ours, *others, _side_by_side(table, ours)]
    if table.rows:
        return [ours, *others, _alone(table, found["why_not"])]
    ours.notes.insert(0, f"Not comparable with {table.source}. {found['why_not']}")
    return [ours, *others]
