"""Measures an input's records for a page. Each section has the command that gives the same figures."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.best_of_n import BestOfN
from pprmctl.evaluation.contents import Reliability, Statistics
from pprmctl.evaluation.processbench import evaluate_by_default
from pprmctl.evaluation.reduction import reductions
from pprmctl.evaluation.resampling import Evaluation, side_by_side
from pprmctl.files.settings import InputSettings
from pprmctl.hashing import SetDigest
from pprmctl.records.counts import counting
from pprmctl.records.fields import Record, is_independent
from pprmctl.records.hindsight import has_hindsight
from pprmctl.records.provenance import provenance_of
from pprmctl.records.signals import SOUNDNESS, Signal, first_error, signals_of
from pprmctl.reports import plots
from pprmctl.reports.filter_rules import FilterRule, filter_rule
from pprmctl.reports.page.entries import evaluated_field, listed_signals
from pprmctl.reports.page.filter_sections import filtering_section
from pprmctl.reports.page.sections import Plot, Section, contents_section, evaluation_section
from pprmctl.reports.page.summaries import counted, percent
from pprmctl.reports.signal_names import SignalName, listed, signal_name
from pprmctl.reports.tables import Result
from pprmctl.tasks.grading import RunGrader

_MOST_FILTER_RULES = 5
_RELIABILITY = "Reliability: how often steps with each value are labelled right. The diagonal is exact calibration."


@dataclass(frozen=True)
class Measured:
    """An input of records, and how a command would read it."""

    # Gives each problem's records, and can be called again.
    problems: Callable[[], Iterable[list[Record]]]
    reading: InputSettings
    # Writes the whole command, given its name, its signals, and whether it must skip records that lack them.
    command: Callable[[str, list[str], bool], str]


@dataclass
class _Survey:
    """What one pass over the records finds."""

    contents: Statistics = field(default_factory=Statistics)
    signals: dict[str, Signal] = field(default_factory=dict)
    # Which records have each signal. Those that the same records have can be measured by one command.
    holders: dict[str, SetDigest] = field(default_factory=lambda: defaultdict(SetDigest))
    # Rollouts and labels have seen the grade, so they cannot be used to pick a solution.
    unfit_to_rank: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    filter_rules: dict[FilterRule, None] = field(default_factory=dict)
    evidence: dict[SignalName, None] = field(default_factory=dict)

    def add(self, records: list[Record]) -> None:
        self.counts["with_several"] += sum(r.get("correct") is not None and is_independent(r) for r in records) > 1
        for record in records:
            self.contents.add(record)
            self.counts.update(records=1, ungraded="correct" not in record)
            for signal in signals_of(record):
                self.holders[signal.field].add(self.counts["records"])
            # Another signal beside an evaluation's prediction belongs to another of its runs.
            own = evaluated_field(record)
            for signal in (each for each in listed_signals(record) if not each.unbounded and own in (None, each.field)):
                self.signals.setdefault(signal.field, signal)
                self.unfit_to_rank |= {signal.field} if has_hindsight(record, signal.field) else set()
            if source := provenance_of(record, SOUNDNESS):
                self.evidence |= dict.fromkeys(signal_name(part.kind, part) for part in source.parts)
            if (rule := filter_rule(record)) and len(self.filter_rules) < _MOST_FILTER_RULES:
                self.filter_rules[rule] = None

    def alike(self, fields: Iterable[str]) -> list[list[Signal]]:
        groups = defaultdict(list)
        for name in fields:
            groups[str(self.holders[name])].append(self.signals[name])
        return list(groups.values())


def _having(records: Iterable[Record], signals: list[Signal]) -> Iterator[Record]:
    return (record for record in records if all(record.get(each.field) is not None for each in signals))


def _section(measured: Measured, name: str, runs: dict[str, Evaluation], survey: _Survey, left_out: int) -> Section:
    for run in runs.values():
        run.result["reduced"] = reductions(run.result, {}, measured.reading.limit, measured.reading.shard)
    section = evaluation_section(side_by_side(runs), list(runs.values()))
    section.command = measured.command(name, list(filter(None, runs)), left_out > 0)
    if left_out:
        section.summary.append(
            f"It leaves out {left_out:,} of the {survey.counts['records']:,} records, which lack what it needs. Unless "
            "the others were chosen at random, it says little about those."
        )
    return section


def _first_errors(measured: Measured, survey: _Survey, signals: list[Signal]) -> Iterator[Section]:
    def labelled() -> Iterator[Record]:
        return (
            each for each in _having(chain.from_iterable(measured.problems()), signals) if first_error(each) is not None
        )

    if (first := next(labelled(), None)) is None:
        return
    runs = {}
    for signal in signals:
        with contextlib.suppress(PprmctlError):  # it has seen the labels, or its thresholds differ
            runs[signal.field] = evaluate_by_default(first, labelled(), signal)
    if runs:
        left_out = survey.counts["records"] - sum(1 for _ in labelled())
        section = _section(measured, "eval processbench", runs, survey, left_out)
        named = zip(section.signals, runs, strict=True)
        found = {each.name: Reliability.of(labelled(), survey.signals[name]) for each, name in named}
        section.plots.append(Plot.drawn_by(partial(plots.plot_reliability, found), _RELIABILITY))
        for name, run in runs.items():
            survey.signals[name] = replace(
                survey.signals[name], threshold=run.result["threshold"], origin=run.result["threshold_from"]
            )
        yield section


def _best_of_n(measured: Measured, survey: _Survey, signals: list[Signal], grader: RunGrader) -> Iterator[Section]:
    if survey.counts["ungraded"]:  # `eval bon` would grade them, and so give other figures
        raise PprmctlError(f"{survey.counts['ungraded']:,} of the records have no grade, which pprmctl grade adds")
    rankings = {each.field: BestOfN(each, "min", "correct", grader) for each in signals}
    rankings, left_out = rankings or {"": BestOfN(None, "min", "correct", grader)}, survey.counts["records"]
    for records in measured.problems():
        left_out -= len(records := list(_having(records, signals)))
        for ranking in rankings.values():
            ranking.add(records)
    runs = {}
    for name, ranking in rankings.items():
        with contextlib.suppress(PprmctlError):  # no graded solution has it
            runs[name] = ranking.evaluation()
    if runs:
        yield _section(measured, "eval bon", runs, survey, left_out)


def _labels(contents: Result, evidence: list[SignalName]) -> Section:
    found, by = contents["signals"][SOUNDNESS], listed([each.name for each in evidence]) or "all the evidence"
    summary = [
        f"pprmctl label inferred the first wrong step of {counted(found['solutions'], 'solution')} from {by}.",
        f"It names an error in {found['flagged']:,} of them, or {percent(found['flagged'] / found['solutions'])}.",
        "These labels are meant for training. The counts have no baseline, and do not say whether the labels are "
        'right. To check and correct them, order the solutions by "least sure first".',
    ]
    return Section("Labelling steps", summary, signals=[signal_name(SOUNDNESS, None), *evidence])


def record_sections(measured: Measured, grader: RunGrader) -> tuple[list[Section], Record]:
    """Measures one input. It grades nothing, and takes `correct` as the records give it.

    It also returns the fields of any thresholds that were tuned, at which the solutions should be shown.
    """
    survey = _Survey()
    for records in measured.problems():
        survey.add(records)
    held = contents_section(contents := survey.contents.summary())
    held.command = measured.command("stats", [], False)
    sections = [_labels(contents, list(survey.evidence))] if SOUNDNESS in contents["signals"] else []
    # Labelled solutions are training data, of which the best of n says little.
    of_picking = sections[0].folded if sections else sections
    sections += [filtering_section(contents, survey.filter_rules)] if contents["kept"] else []
    with counting():  # the tables' notes say what each figure leaves out
        for signals in survey.alike(survey.signals):
            sections += _first_errors(measured, survey, signals)
        rankers = survey.alike(name for name in survey.signals if name not in survey.unfit_to_rank) or [[]]
        for signals in rankers if survey.counts["with_several"] else ():
            try:
                of_picking += _best_of_n(measured, survey, signals, grader)
            except PprmctlError as error:
                held.summary.append(f"The best of several solutions is not measured: {error}.")
    if sections:
        sections[-1].folded.append(held)
    tuned = (each.threshold_fields() for each in survey.signals.values() if each.origin == "tuned")
    return sections or [held], {name: value for fields in tuned for name, value in fields.items()}
