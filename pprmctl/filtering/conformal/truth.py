"""What a record says about the soundness of its steps, and which signals may be measured against that."""

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.records.fields import Record
from pprmctl.records.provenance import GRADE, Provenance, named_source, provenance_of, related_field, sourced_fields
from pprmctl.records.signals import LABELS, PROVED, SIGNALS, SOUNDNESS, Signal, refuse_if_told_the_labels


def _verdicts(record: Record, truth: str | None) -> list[bool | None] | int | None:
    """Whether each step is good, or the index of the first error; None if the record lacks the truth's field."""
    field = truth if truth and truth != LABELS else LABELS if record.get(LABELS) is not None else "label"
    found = record.get(field)
    if found is None or (type(found) is int and found >= -1):
        return found
    if not isinstance(found, list):
        raise RecordError(f"field `{field}` is {found!r:.60}; `truth=` takes a signal, or the index of a first error")
    signal = Signal.of(record, field)
    return [None if value is None else signal.is_good(value) for value in signal.values(record)]


def known_sound(record: Record, truth: str | None, count: int) -> list[bool]:
    """Says of each step whether it is known to be sound. Unlabelled steps, and those after an error, are not."""
    found = _verdicts(record, truth)
    if found is None:
        raise RecordError(
            f"field `{'label' if truth in (None, LABELS) else truth}` is missing; give the first wrong step as `label` "
            "(from 0, or -1 for none), or name a judge's or a check's field with `truth=`"
        )
    if isinstance(found, int):
        return [found < 0 or step < found for step in range(count)]
    return ([bool(good) for good in found] + [False] * count)[:count]


def known_errors(record: Record, truth: str | None) -> tuple[int, ...] | None:
    """Returns the steps that the truth or people's labels call wrong; None if the record has neither."""
    given = [found for field in {truth or LABELS, LABELS} if (found := _verdicts(record, field)) is not None]
    errors: set[int] = set()
    for found in given:
        errors.update([found] if isinstance(found, int) else (step for step, good in enumerate(found) if good is False))
    return tuple(errors - {-1}) if given else None


def ends_wrong(record: Record) -> bool | None:
    """Says whether the grade shows that some step is unsound; None without a grade.

    A solution that was cut off, or gives no answer, is graded wrong although all its steps may be sound.
    """
    if record.get("correct") is None:
        return None
    return not record["correct"] and record.get("finish") in (None, "stop") and record.get("grade") != "no_answer"


def _leaves(source: Provenance) -> set[Provenance]:
    if source.parts:
        return {leaf for part in source.parts for leaf in _leaves(part)}
    saw_gold = source.kind in ("rollout", "grade") or source.model in ("step_values", PROVED)
    return {GRADE if saw_gold else source.without_peers()}


def _evidence(record: Record, field: str) -> set[Provenance]:
    """The sources that went into a field. All those that saw the gold answer count as one, the grade."""
    signals = (*SIGNALS, SOUNDNESS, *sourced_fields(record))
    field = next((name for name in signals if related_field(name, "label") == field), field)
    return _leaves(provenance_of(record, field) or named_source(field))


def refuse_if_told_the_truth(record: Record, field: str, truth: str | None) -> None:
    """Refuses a signal that shares its evidence with the truth, since it would be measured against itself."""
    refuse_if_told_the_labels(record, field)
    if truth in (None, LABELS) and field != LABELS:
        return
    if shared := _evidence(record, field) & _evidence(record, truth := truth or LABELS):
        origin = "the gold answer" if GRADE in shared else repr(min(map(str, shared)))
        raise PprmctlError(
            f"`{field}` and the truth `{truth}` both rest on {origin}, so their agreement would guarantee nothing; "
            "name another `signal=`, or a `truth=` that was made without it"
        )
