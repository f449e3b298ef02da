"""One record as the page's script reads it: its text, its labels, and what each signal and the filter make of it."""

from collections.abc import Sequence
from typing import Any

from pprmctl.filtering.graph.parents import checked_parents
from pprmctl.hashing import digest
from pprmctl.records.fields import OBSERVATIONS, Record, is_pair
from pprmctl.records.provenance import holds_checks, related_field
from pprmctl.records.signals import LABELS, SOUNDNESS, Signal, Values, first_error, has_opinion, signals_of
from pprmctl.reports.filter_rules import filter_rule

_SCALARS = (
    *("problem_id", "answer", "final_answer", "correct", "grade", "grade_reason"),
    *("finish", "subset", "generator", "model", "run"),
)


def _texts(found: Any) -> list[str | None]:
    return [None if item is None else str(item) for item in found] if isinstance(found, list) else []


def _number(found: Any) -> float | None:
    return found if type(found) in (int, float) else None


def evaluated_field(record: Record) -> str | None:
    """Returns the signal of which the record is an evaluation's prediction, if it is one."""
    field = record.get("prediction_of")
    return field if isinstance(field, str) and record.get(field) is not None else None


def listed_signals(record: Record) -> list[Signal]:
    """Returns the signals to show. The checks are left out beside the signal that `verify` makes of them."""
    signals, evaluated = {each.field: each for each in signals_of(record)}, evaluated_field(record)
    checks = {name for field in signals if holds_checks(record, name := related_field(field, "checks"))}
    shown = {field: signal for field, signal in signals.items() if field not in checks}
    return list((shown | ({evaluated: Signal.of(record, evaluated)} if evaluated else {})).values())


def _first_flagged(record: Record, signal: Signal) -> int | None:
    """The first error as an evaluation counts it: -1 for none, and None if the signal gave no verdict."""
    if signal.field == evaluated_field(record) and "values" in record and type(record.get("prediction")) is int:
        return int(record["prediction"])
    values, label_field = signal.values(record), related_field(signal.field, "label")
    if label_field in record:
        vote = record[label_field]
        return vote if type(vote) is int and has_opinion(values) else None
    return signal.first_bad(values) if signal.first_missed(values) < 0 else None


def ratings(values: Values, marks: Sequence[bool | None]) -> Record:
    """Returns each step's value, with the steps that count as bad, and those whose value decides nothing."""
    return {
        "values": [None if value is None else round(value, 4) for value in values],
        "bad": [step for step, is_good in enumerate(marks) if is_good is False],
        "open": [step for step, is_good in enumerate(marks) if is_good is None and values[step] is not None],
    }


def opinion(record: Record, signal: Signal) -> Record:
    """Returns what a signal makes of a solution: its values, the steps that it faults, and any reasons."""
    kinds = ("failures", "explanations", "critiques")
    reasons = (_texts(record.get(related_field(signal.field, kind))) for kind in kinds)
    return {
        **ratings(signal.soft_values(record), signal.marks(record)),
        "first": _first_flagged(record, signal),
        "reasons": next(filter(any, reasons), []),
        "replies": _texts(record.get(related_field(signal.field, "replies"))),
    }


def _failed_checks(record: Record) -> list[int]:
    checks = (each.soft_values(record) for each in signals_of(record) if holds_checks(record, each.field))
    return sorted({step for values in checks for step, value in enumerate(values) if value == 0})


def _filtering(record: Record) -> Record:
    if record.get("kept") is None:
        return {}
    filtering = {"kept": record["kept"], "drop_reasons": _texts(record.get("drop_reasons"))}
    if rule := filter_rule(record):
        filtering |= {"filtered_by": rule.signal.name, "risk_threshold": _number(rule.threshold)}
    return filtering


def entry_of(record: Record) -> Record:
    """Returns a record's entry, without its signals. `digest` is the name under which a reader's mark is kept."""
    entry = {"id": str(record["id"]), **{name: record[name] for name in _SCALARS if record.get(name) is not None}}
    entry = {name: value if isinstance(value, bool) else str(value) for name, value in entry.items()}
    entry["digest"] = digest(entry["id"], *map(record.get, ("problem", *OBSERVATIONS, *OBSERVATIONS.values())))
    entry |= {name: record[name] for name in OBSERVATIONS.values() if record.get(name) is not None}
    entry |= {"signals": {}, "mistakes": []}
    if is_pair(record):
        return entry | {name: record.get(name) for name in ("chosen", "rejected", "chosen_value", "rejected_value")}
    return entry | {
        "steps": record.get("steps") or [],
        "label": first_error(record),
        "wrong": [step for step, label in enumerate(record.get(LABELS) or ()) if label == 0],
        "failed": _failed_checks(record),
        "sureness": _number(record.get(related_field(SOUNDNESS, "probability"))),
        "parents": checked_parents(record),
        **_filtering(record),
    }
