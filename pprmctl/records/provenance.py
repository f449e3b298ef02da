"""Where a field's values came from. This module alone writes and reads the texts in a record's `sources`, and alone
knows how the fields that accompany a signal are named."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pprmctl.masking import masked_urls
from pprmctl.records.fields import Record
from pprmctl.settings import is_weights_hash, same_model, same_revision

COMBINE, LABEL, FIELD = "combine", "label", "field"
_KINDS_WITH_HINDSIGHT = ("rollout", "grade", "people", LABEL)
# What a field's name tells where its source is unknown. `label` takes in people's labels unless it is told not to.
_FROM_PEOPLE = ("step_labels", "step_soundness")
_FROM_HINDSIGHT = (*_FROM_PEOPLE, "step_values", "step_proved")
_VERDICTS = ("step_verdicts", "step_consistency")
# A model's name may hold spaces, so each kind's text is read from the words that end it.
_MODEL = r"(?P<model>.*?)(?:@(?P<revision>[\w.-]{1,12}))?"
_PATTERNS = {
    "score": re.compile(_MODEL + r"(?: (?P<family>\S+) (?P<details>(?:transformers|vllm|server)(?: \w+)?|votes=\d+))?"),
    "judge": re.compile(_MODEL + r"(?: (?P<details>[\w-]+ votes=\d+))?"),
    "build-graph": re.compile(r"(?P<model>.*?)(?:[ @](?P<revision>[0-9a-f]{12,40}))?(?:, (?P<details>weights \w+))?"),
}
_USUAL_PATTERN = re.compile(_MODEL + r"(?:(?:^| )(?P<details>\w+=\S+))?")
_HOW_IT_RAN = re.compile(r" (?:transformers|vllm|server)(?: b?float\d+)?(?= \+ |$)|with=\S+,(?=k=)")
# The fields beside the usual signals have names of their own. Those of any other signal are FIELD_WHAT.
_RELATED_FIELDS = {
    "step_labels": {"recoveries": "step_recoveries"},
    "step_scores": {"rewards": "step_rewards"},
    "step_values": {
        **{what: f"step_{what}" for what in ("rollouts", "successes")},
        "root": "root_value",
        "root_rollouts": "root_rollouts",
    },
    "step_soundness": {"label": "first_error", "probability": "first_error_probability"},
    "step_verdicts": {"label": "judged_label", "replies": "judge_replies"},
    "step_consistency": {what: f"step_{what}" for what in ("checks", "failures", "support", "code")},
}
# The related fields that would mislead if they outlived the values that they were written with.
_ABOUT_THE_VALUES = ("threshold", "parts", "fitted", "recoveries", "critiques", "uncertainty")


@dataclass(frozen=True)
class Provenance:
    """What made a signal: the kind (the command, such as `score` or `judge`), the model, its revision and its family.

    `details` holds whatever else changes the values, such as `k=16`. A combination has the provenance of its signals
    in `parts`, and a label that of its evidence. `str()` gives the text that records store.
    """

    kind: str
    model: str = ""
    revision: str | None = None
    family: str = ""
    details: str = ""
    parts: tuple["Provenance", ...] = ()

    def __str__(self) -> str:
        if self.parts:
            return f"{self.kind} {self.details}: {' + '.join(map(str, self.parts))}"
        model = masked_urls(self.model) + (f"@{self.revision[:12]}" if self.revision else "")
        made_by = " ".join(filter(None, (self.kind, model, self.family)))
        return (", " if self.kind == "build-graph" else " ").join(filter(None, (made_by, self.details)))

    @staticmethod
    @lru_cache(256)
    def parse(text: str) -> "Provenance":
        """Reads a text from `sources`. One that pprmctl did not write has its first word as its kind."""
        kind, _, rest = text.partition(" ")
        if kind in (COMBINE, LABEL) and ": " in rest:
            rule, _, listed = rest.partition(": ")
            return Provenance(kind, details=rule, parts=tuple(map(Provenance.parse, listed.split(" + "))))
        match = _PATTERNS.get(kind, _USUAL_PATTERN).fullmatch(rest)
        parts = match.groupdict() if match else {"model": rest}
        found: dict[str, Any] = {name: part for name, part in parts.items() if part}
        return Provenance(kind, **found)

    @property
    def saw_people(self) -> bool:
        """Whether people's labels went into the signal, so that comparing it with them would prove nothing."""
        is_named_so = self.kind == FIELD and self.model in _FROM_PEOPLE
        return self == PEOPLE or is_named_so or any(part.saw_people for part in self.parts)

    @property
    def has_hindsight(self) -> bool:
        """Whether the gold answer or people's labels went into the signal, so that it must not rank solutions."""
        is_named_so = self.kind == FIELD and self.model in _FROM_HINDSIGHT
        return self.kind in _KINDS_WITH_HINDSIGHT or is_named_so or any(part.has_hindsight for part in self.parts)

    @property
    def gives_verdicts(self) -> bool:
        """Whether the signal says only if an error was found, as checks and judges do, and not how likely one is."""
        if self.parts:
            return all(part.gives_verdicts for part in self.parts)
        is_named_so = self.kind == FIELD and (self.model in _VERDICTS or is_of_checks(self.model))
        return is_named_so or self.kind in ("verify", "judge") or self.family in ("thinkprm", "genprm", "yes-no")

    def without_peers(self) -> "Provenance":
        """Returns the provenance of `verify`'s checks alone, which do not depend on the number of peers."""
        return Provenance.parse(re.sub(r"[ ,]peers=\d+", "", str(self)))

    def matches(self, other: "Provenance") -> bool:
        """Says whether two signals were made alike, however the model's path was spelt or wherever its weights lay."""
        if self == other or self.kind == other.kind == LABEL:  # labels are probabilities, whatever their evidence
            return True
        own, theirs = (Provenance.parse(str(each)) for each in (self, other))
        if own.parts or theirs.parts:
            alike = (own.details, len(own.parts)) == (theirs.details, len(theirs.parts))
            return alike and all(map(Provenance.matches, own.parts, theirs.parts))
        both_hashed = is_weights_hash(own.revision) and is_weights_hash(theirs.revision)
        same_weights = same_revision(own.revision, theirs.revision) and (
            both_hashed or same_model(own.model, theirs.model)
        )
        return same_weights and (own.kind, own.family, own.details) == (theirs.kind, theirs.family, theirs.details)

    def is_same_rater(self, other: "Provenance") -> bool:
        """Says whether two signals match, apart from the engine that ran a model and what steered a search."""
        own, theirs = (Provenance.parse(_HOW_IT_RAN.sub("", str(each))) for each in (self, other))
        return own.matches(theirs)


# The two kinds of a label's evidence that are no signal.
PEOPLE, GRADE = Provenance("people"), Provenance("grade")


def provenance_of(record: Record, field: str) -> Provenance | None:
    """Returns what made a field of the record, if the record says."""
    text = (record.get("sources") or {}).get(field)
    return Provenance.parse(str(text)) if text else None


def named_source(field: str) -> Provenance:
    """Returns the provenance of values about which only the name of their field is known."""
    return Provenance(FIELD, field)


def made_by(record: Record, field: str, kind: str) -> bool:
    """Says whether the record names this kind of source for the field."""
    return (found := provenance_of(record, field)) is not None and found.kind == kind


def with_field(record: Record, field: str, values: object, provenance: Provenance) -> Record:
    """Returns a copy of the record with the field set, and its provenance noted in `sources`.

    What the record said about the field's earlier values, such as their threshold, is removed.
    """
    copy = {**record, field: values, "sources": {**(record.get("sources") or {}), field: str(provenance)}}
    for what in _ABOUT_THE_VALUES:
        copy.pop(related_field(field, what), None)
    return copy


def sourced_fields(record: Record) -> list[str]:
    """Lists the fields whose provenance the record gives."""
    return list(record.get("sources") or ())


def related_field(field: str, what: str) -> str:
    """Names the field for a signal's by-product, such as its `rewards` or a judge's `label`."""
    return _RELATED_FIELDS.get(field, {}).get(what) or f"{field}_{what}"


def parts_of(record: Record, field: str) -> list[str]:
    """Lists the fields that were combined into a signal."""
    names = record.get(related_field(field, "parts"))
    return list(map(str, names)) if isinstance(names, list) else []


def has_outlived_a_part(record: Record, field: str) -> bool:
    """Says whether one of the signals in a combination has since been written again by another source."""
    names, source = parts_of(record, field), provenance_of(record, field)
    if source is None or len(names) != len(source.parts):
        return False
    now = (provenance_of(record, name) for name in names)
    return any(
        new is not None and not new.without_peers().matches(old.without_peers())
        for new, old in zip(now, source.parts, strict=True)
    )


def holds_checks(record: Record, field: str) -> bool:
    """Says whether a field holds the checks that `verify` wrote beside a signal."""
    signals = ("step_consistency", *(name for name in sourced_fields(record) if made_by(record, name, "verify")))
    return any(related_field(signal, "checks") == field for signal in signals)


def is_of_checks(field: str) -> bool:
    """Says whether a field's name is that of the checks or the support that `verify` writes beside its signal."""
    return field.endswith(("_checks", "_support"))


def holds_consistency(record: Record, field: str) -> bool:
    """Says whether a field holds the signal of `verify`, which joins its checks with support from other solutions."""
    return field == "step_consistency" or (made_by(record, field, "verify") and not is_of_checks(field))


def holds_verdicts(record: Record, field: str) -> bool:
    """Says whether a field holds the verdicts of the checks or of a judge, by its source or else by its name."""
    return (provenance_of(record, field) or named_source(field)).gives_verdicts


def holds_raw_rewards(record: Record, field: str) -> bool:
    """Says whether a field holds unbounded rewards rather than a signal from 0 to 1.

    Raw rewards are named FIELD_rewards, but so may a signal be, which the record's provenance then shows.
    """
    if not field.endswith("_rewards"):
        return False
    found, sourced = provenance_of(record, field), sourced_fields(record)
    if any(related_field(signal, "rewards") == field for signal in sourced):
        return True
    is_signal = related_field(field, "rewards") in sourced or (
        found and found.kind in ("judge", "rollout", "verify", "rater", COMBINE)
    )
    return not is_signal
