"""Whether a signal has seen the gold answer or people's labels. One that has makes training data, and never ranks."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from pprmctl.errors import PprmctlError
from pprmctl.records.fields import Record
from pprmctl.records.provenance import (
    FIELD,
    LABEL,
    Provenance,
    holds_checks,
    named_source,
    parts_of,
    provenance_of,
    related_field,
    sourced_fields,
)

_TRUTHS = ("label", "step_labels")
_USUAL_OWNERS = ("step_values", "step_verdicts", "step_scores", "step_consistency", "step_soundness")
_BY_PRODUCTS = ("label", "successes", "rollouts", "rewards", "checks", "support")


@lru_cache(256)
def _owners(field: str, sourced: tuple[str, ...]) -> list[str]:
    """The signals of which a field is a by-product."""
    signals = (*_USUAL_OWNERS, *sourced)
    return [each for each in signals if any(related_field(each, what) == field for what in _BY_PRODUCTS)]


def _made_from(record: Record, field: str) -> list[str]:
    """The field, and those behind it: the parts of a combination, and the signal that a by-product came with."""
    found, sourced = [field], tuple(sourced_fields(record))
    for name in found:
        found += (each for each in (*parts_of(record, name), *_owners(name, sourced)) if each not in found)
    return found


def _copies_a_prover(record: Record, field: str) -> bool:
    """The checks of a proof are the prover's verdicts, and so its grade."""
    if not record.get("step_proved"):
        return False
    checks = record.get(field if holds_checks(record, field) else related_field(field, "checks"))
    return isinstance(checks, list) and any(check is not None for check in checks)


def _sources(record: Record, field: str) -> Iterator[Provenance]:
    """A field's usual name counts beside its source, which in a foreign record may say anything."""
    for name in _made_from(record, field):
        if source := provenance_of(record, name):
            yield source
        if not (source and source.kind == LABEL):  # that one lists its evidence
            yield named_source("step_proved" if _copies_a_prover(record, name) else name)


def has_hindsight(record: Record, field: str) -> bool:
    """Says whether the gold answer or people's labels went into a field, by its source or by its usual name."""
    return any(source.has_hindsight for source in _sources(record, field))


def copied_sources(row: Record, copies: Iterable[tuple[str, str]]) -> Record:
    """Returns the `sources` of a row whose fields are copied from columns, so that a new name hides nothing.

    A signal keeps any hindsight. Labels keep whatever made them, which then cannot be measured against them.
    """
    if not isinstance(sources := row.get("sources") or {}, dict):
        return {}
    copied = {}
    for field, column in copies:
        if field in _TRUTHS:
            found = (source for source in _sources(row, column) if source.kind != FIELD)
        else:
            found = (
                source for source in _sources(row, column) if source.has_hindsight and type(row.get(column)) is list
            )
        if source := next(found, None):
            copied[field] = str(source)
    return {"sources": sources | copied} if copied else {}


def hindsight_error(name: str) -> PprmctlError:
    """Returns the error for a signal or a rater that has hindsight, and was to rank, search or reward."""
    return PprmctlError(
        f"`{name}` has seen the gold answer or people's labels, and so cannot rank, guide or reward solutions; "
        "use a reward model, a judge or the checks"
    )


def saw_the_labels(record: Record, field: str) -> bool:
    """Says whether people's labels went into a field, or the record's labels were copied from it or from its source."""
    sources = list(_sources(record, field))
    makers = {*sources, *(part for source in sources for part in source.parts)}
    return any(source.saw_people for source in sources) or any(
        provenance_of(record, each) in makers for each in _TRUTHS
    )
