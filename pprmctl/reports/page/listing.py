"""The records that a page lists: a sample of whole problems, in the form that the page's script reads."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from pprmctl.filtering.graph.parents import checked_parents
from pprmctl.hashing import digest
from pprmctl.records.fields import OBSERVATIONS, Record, is_pair, problem_key
from pprmctl.records.images import image_references, inline_image
from pprmctl.records.observations import is_run
from pprmctl.records.provenance import holds_checks, related_field
from pprmctl.records.signals import LABELS, Signal, first_error, has_opinion, signals_of

MOST_RECORDS, MOST_BYTES = 5000, 32 << 20
_SCALARS = ("answer", "final_answer", "correct", "grade", "grade_reason", "finish", "subset")
_PICTURES = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))


def _texts(found: Any) -> list[str | None]:
    return [None if item is None else str(item) for item in found] if isinstance(found, list) else []


def _opinion(record: Record, signal: Signal) -> Record:
    """`first` is the predicted first error: -1 for none, and null where a judge gave no verdict."""
    values = signal.values(record)
    vote = record.get(related_field(signal.field, "label"), signal.first_bad(values))
    reasons = [
        _texts(record.get(related_field(signal.field, kind))) for kind in ("failures", "explanations", "critiques")
    ]
    return {
        "values": [None if value is None else round(value, 4) for value in signal.soft_values(record)],
        "bad": [index for index, is_good in enumerate(signal.marks(record)) if is_good is False],
        "first": vote
        if type(vote) is int and (vote >= 0 or has_opinion(values) or signal.field == "step_checks")
        else None,
        "reasons": next(filter(any, reasons), []),
        "replies": _texts(record.get(related_field(signal.field, "replies"))),
    }


def _listed_signals(record: Record) -> list[Signal]:
    """Returns the signals to show. The checks are left out beside the signal that `verify` makes of them."""
    signals = signals_of(record)
    checks = {related_field(signal.field, "checks") for signal in signals}
    return [signal for signal in signals if not (signal.field in checks and holds_checks(record, signal.field))]


def _entry(record: Record) -> Record:
    entry = {"id": str(record["id"]), **{name: record[name] for name in _SCALARS if record.get(name) is not None}}
    entry = {name: value if isinstance(value, bool) else str(value) for name, value in entry.items()}
    entry |= {name: record[name] for name in OBSERVATIONS.values() if record.get(name) is not None}
    if is_pair(record):
        return entry | {name: record.get(name) for name in ("chosen", "rejected", "chosen_value", "rejected_value")}
    entry |= {"steps": record.get("steps") or [], "label": first_error(record)}
    entry["wrong"] = [step for step, label in enumerate(record.get(LABELS) or ()) if label == 0]
    entry["signals"] = {signal.field: _opinion(record, signal) for signal in _listed_signals(record)}
    return entry | {"parents": checked_parents(record), "kept": record.get("kept")}


@dataclass
class RecordListing:
    """Keeps the problems with the lowest hashes that fit the limits, so the sample does not depend on the order."""

    most_records: int = MOST_RECORDS
    # How many records were offered, and how many are listed.
    total: int = 0
    shown: int = 0
    _kept: list[tuple[int, int, int, int, Record]] = field(default_factory=list)
    _bytes: int = 0
    # Nothing with a higher hash than a problem that was dropped may come in after it.
    _bound: float = float("inf")

    def add(self, source: str, records: list[Record]) -> None:
        """Offers one problem's records."""
        self.total += len(records)
        if (rank := int(digest(problem_key(records[0])), 16)) > self._bound:
            return
        urls = (inline_image(reference) or "" for reference in image_references(records[0]))
        entries = list(map(_entry, records[: self.most_records]))
        problem = {
            "source": source,
            "text": records[0].get("problem") or "",
            "is_code": records[0].get("task") in ("code", "lean", "isabelle"),
            "is_run": is_run(records[0]),
            "images": [url for url in urls if url.startswith(_PICTURES)],
            "entries": entries,
        }
        size = len(orjson.dumps(problem))
        heapq.heappush(self._kept, (-rank, self.total, len(entries), size, problem))
        self.shown, self._bytes = self.shown + len(entries), self._bytes + size
        while len(self._kept) > 1 and (self.shown > self.most_records or self._bytes > MOST_BYTES):
            negated, _, records_in_it, size, _ = heapq.heappop(self._kept)
            self.shown, self._bytes, self._bound = self.shown - records_in_it, self._bytes - size, -negated

    def problems(self) -> list[Record]:
        """Returns the problems that were kept, in the order of the input."""
        return [kept[-1] for kept in sorted(self._kept, key=lambda kept: kept[1])]

    def prose(self) -> Iterator[str]:
        """Yields the listed texts that may hold formulas, which are all but those of code, proofs and agents."""
        for problem in self.problems():
            if not (is_literal := problem["is_code"] or problem["is_run"]):
                yield problem["text"]
            for entry in problem["entries"]:
                for name in () if is_literal else ("steps", "chosen", "rejected"):
                    yield from entry.get(name) or ()
                for opinion in entry.get("signals", {}).values():
                    yield from filter(None, opinion["reasons"] + opinion["replies"])
