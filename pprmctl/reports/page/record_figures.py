"""Works out the figures that a file of records allows, from all of its records."""

import contextlib
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.best_of_n import BestOfN
from pprmctl.evaluation.contents import Statistics, signals_of
from pprmctl.evaluation.paired_tests import Evaluation, side_by_side
from pprmctl.evaluation.processbench import ProcessBench
from pprmctl.evaluation.reliability import Reliability
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.signals import Signal, first_error
from pprmctl.reports import evaluation_tables, plots
from pprmctl.reports.contents_tables import contents_reports
from pprmctl.reports.page.sections import Plot, Section, result_plots, sweep_plot
from pprmctl.tasks.grading import RunGrader

# Gives each problem's records, and can be called again.
Problems = Callable[[], Iterable[list[Record]]]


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
            runs[signal.field] = ProcessBench().evaluate(_labelled(problems, signal), signal)
            reliabilities[signal.field] = Reliability.of(_labelled(problems, signal), signal)
    if runs:
        section.commands.append(_command("eval processbench", runs, file))
        section.reports += evaluation_tables.processbench_reports(side_by_side(runs))
        caption = "Reliability: how often steps with each value are labelled right. The diagonal is exact calibration."
        section.plots += [*sweep_plot(runs), Plot.drawn_by(partial(plots.plot_reliability, reliabilities), caption)]


def _add_best_of_n(section: Section, problems: Problems, signals: list[Signal], file: str, grader: RunGrader) -> None:
    """Rollouts' values end in the grade itself, so they cannot be used to pick a solution."""
    runs: dict[str, Evaluation] = {}
    rankers: list[Signal | None] = [each for each in signals if not each.monte_carlo]
    for signal in rankers or [None]:
        ranking = BestOfN(signal, "min", "correct", grader)
        for records in problems():
            ranking.add([r for r in records if r.get("correct") is not None and (signal is None or _has(r, signal))])
        with contextlib.suppress(PprmctlError):  # no graded solution has it
            runs[signal.field if signal else ""] = ranking.evaluation()
    if runs:
        section.commands.append(_command("eval bon", filter(None, runs), file))
        section.reports += evaluation_tables.best_of_n_reports(result := side_by_side(runs))
        section.plots += result_plots(result)


def records_section(title: str, file: str, problems: Problems, grader: RunGrader) -> Section:
    """Measures one input's records. It grades nothing, and takes `correct` as the records give it."""
    contents, signals, has_several = Statistics(), dict[str, Signal](), False
    for records in problems():
        has_several |= sum(each.get("correct") is not None and is_independent(each) for each in records) > 1
        for record in records:
            contents.add(record)
            signals |= {each.field: each for each in signals_of(record) if each.field not in signals}
    section, summary = Section(title, [], []), contents.summary()
    with counting():  # the tables' notes say what each figure leaves out
        _add_first_errors(section, problems, list(signals.values()), file)
        if has_several:
            _add_best_of_n(section, problems, list(signals.values()), file, grader)
    section.commands.append(_command("stats", (), file))
    if section.reports:
        section.folded["What the file holds"] = contents_reports(summary)
    else:
        section.reports = contents_reports(summary)
    return section
