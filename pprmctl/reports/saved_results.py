"""Lays out a result that an evaluation saved as JSON, and the mean and spread of several."""

import contextlib
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

from pprmctl.errors import PprmctlError
from pprmctl.records.provenance import Provenance
from pprmctl.reports import evaluation_tables
from pprmctl.reports.published_figures import published_reports, whole_runs_over_seeds
from pprmctl.reports.tables import Cell, Figure, Report, Result, Tables, runs_of

# Each evaluation, with a key that only its results have.
_KINDS: dict[str, tuple[str, Tables]] = {
    "eval processbench": ("mean_f1", evaluation_tables.processbench_reports),
    "eval prmbench": ("prm_score", evaluation_tables.prmbench_reports),
    "eval bon": ("length_correlation", evaluation_tables.best_of_n_reports),
    "eval robustness": ("not_applied", evaluation_tables.robustness_reports),
    "eval accuracy": ("pass_at_k", evaluation_tables.accuracy_reports),
    "eval harness": ("harness", evaluation_tables.harness_reports),
    "eval coverage": ("splits", evaluation_tables.coverage_reports),
    "eval graph": ("paper_signals", evaluation_tables.graph_reports),
}


def command_behind(result: Any) -> str | None:
    """Names the evaluation that made a result, or returns None if the value is no result."""
    runs = result.get("runs", [result]) if isinstance(result, dict) else None
    first = runs[0] if isinstance(runs, list) and runs and isinstance(runs[0], dict) else {}
    is_result = "data_hash" in first or "tasks" in first
    return next((command for command, (key, _) in _KINDS.items() if is_result and key in first), None)


@contextlib.contextmanager
def refusing_damage(subject: str) -> Iterator[None]:
    """Gives a clear error if the block cannot lay out a saved result. The message begins with `subject`."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise PprmctlError(f"{subject} is not whole ({error!r:.60}); run its evaluation again") from None


def _reductions(*results: Result) -> list[str]:
    return list(dict.fromkeys(each for result in results for run in runs_of(result) for each in run.get("reduced", ())))


def _mark_if_reduced(report: Report, reductions: list[str]) -> None:
    if reductions:
        report.title += " (reduced)"
        report.notes.append(f"reduced, and so not to be compared with published figures: {'; '.join(reductions)}")


def reports_of(result: Result) -> list[Report]:
    """Returns the tables of an evaluation's result, and then those of each group that `by` split it into."""
    _, reports = _KINDS[str(command_behind(result))]
    found = [*reports(result), *published_reports(result)]
    _mark_if_reduced(found[0], _reductions(result))
    for name, part in (result.get("groups") or {}).items():
        for report in reports(part):
            found.append(Report(f"{result['by']} = {name}. {report.title}", report.columns, report.rows, []))
    return found


def _spread(cells: Sequence[Cell]) -> dict[str, Any] | None:
    numbers = [cell.number for cell in cells if isinstance(cell, Figure) and cell.number is not None]
    return {"mean": fmean(numbers), "sd": stdev(numbers)} if len(numbers) == len(cells) else None


def _protocol(run: Result) -> dict[str, Any]:
    """What a seed cannot change. It may change the model, its threshold, and the solutions that were sampled."""
    sources = [Provenance.parse(text) for text in run.get("sources", ())]
    found = {key: run.get(key) for key in ("signal", "aggregate", "truth", "threshold_from", "tuned_on", "by_vote")}
    if "length_correlation" in run or "problems_hash" in run:
        data = run.get("problems_hash"), run["problems"]
    else:
        data = run.get("data_hash"), [(task["n"], task["shots"]) for task in run.get("tasks", {}).values()]
    return found | {
        "data": data,
        "threshold": run.get("threshold") if run.get("threshold_from") == "given" else None,
        "way of sampling or judging": {(s.kind, s.details) for s in sources if s.kind in ("sample", "judge")},
    }


def _refuse_unlike_runs(results: Sequence[Result]) -> None:
    for alike in zip(*map(runs_of, results), strict=True):
        first, *others = map(_protocol, alike)
        if differing := [key for key in first if any(other[key] != first[key] for other in others)]:
            raise PprmctlError(
                f"the results differ in their {' and '.join(differing)}, so their spread is not that of a seed; give "
                "runs of one command on the same data"
            )


def over_seeds(results: Sequence[Result]) -> Result:
    """Returns the mean and the sample standard deviation of each figure in the first table of several results."""
    tables = [reports_of(result)[0] for result in results]
    layouts = [(command_behind(r), t.columns, [row[0] for row in t.rows]) for r, t in zip(results, tables, strict=True)]
    if any(layout != layouts[0] for layout in layouts):
        raise PprmctlError("the results differ in their evaluation, rows or columns; give runs of one command")
    _refuse_unlike_runs(results)
    rows = []
    for alike in zip(*(table.rows for table in tables), strict=True):
        columns = list(zip(tables[0].columns, zip(*alike, strict=True), strict=True))
        labels = {name: cells[0] for name, cells in columns if isinstance(cells[0], str) and len(set(cells)) == 1}
        figures = {name: spread for name, cells in columns if (spread := _spread(cells))}
        rows.append({"name": alike[0][0], "labels": labels, "figures": figures})
    about = {"evaluation": command_behind(results[0]), "seeds": len(results), "reduced": _reductions(*results)}
    return about | {"columns": tables[0].columns, "rows": rows} | whole_runs_over_seeds(results)


def seeds_reports(result: Result) -> list[Report]:
    """Builds the table of `eval seeds`."""
    if "seeds" not in result:
        return reports_of(result)

    def cell(row: Result, column: str) -> Cell:
        if (found := row["figures"].get(column)) is None:
            return str(row["labels"].get(column, "-"))
        return Figure(f"{100 * found['mean']:.2f}", f"± {100 * found['sd']:.2f}")

    columns = [name for name in result["columns"] if any(cell(row, name) != "-" for row in result["rows"])]
    title = f"{result['evaluation']}: the mean and standard deviation over {result['seeds']} runs, in percent"
    report = Report(title, columns, [[cell(row, name) for name in columns] for row in result["rows"]])
    _mark_if_reduced(report, _reductions(result))
    return [report, *published_reports(result)]
