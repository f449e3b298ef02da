"""The sections about the filter: a calibration, and what it kept of some solutions."""

from collections.abc import Iterable

from pprmctl.filtering.conformal.calibration import Calibration
from pprmctl.records.provenance import Provenance
from pprmctl.reports.filter_rules import FilterRule
from pprmctl.reports.page.sections import Section
from pprmctl.reports.page.summaries import counted, percent
from pprmctl.reports.signal_names import signal_name
from pprmctl.reports.tables import Result


def calibration_section(calibration: Calibration) -> Section:
    """Says what a calibration is for, and what it promises."""
    signal = signal_name(calibration.signal, Provenance.parse(calibration.source) if calibration.source else None)
    summary = [
        "This calibration sets the filter that drops doubtful steps. "
        f"It was made on {counted(calibration.n, 'labelled problem')}.",
        *FilterRule(signal, calibration.alpha, calibration.threshold).in_words(),
    ]
    if calibration.retention is not None:
        summary.append(f"On those problems it keeps {percent(calibration.retention)} of the sound steps.")
    return Section("The filter's calibration", summary, signals=[signal])


def filtering_section(contents: Result, rules: Iterable[FilterRule]) -> Section:
    """Says what the filter kept, from the result of `stats` and the rules that the records name."""
    kept, steps, rules = contents["kept"], contents["steps"], list(rules)
    of_all = f" of {steps['total']:,}" if steps and steps["n"] == kept["n"] else ""
    summary = [
        "The filter drops doubtful steps. "
        f"In {counted(kept['n'], 'solution')} it kept {counted(kept['total'], 'step')}{of_all}.",
        *(sentence for rule in rules for sentence in rule.in_words()),
        "There is no baseline here. pprmctl eval coverage tests whether the kept steps are right.",
    ]
    return Section("Filtering steps", summary, signals=list(dict.fromkeys(rule.signal for rule in rules)))
