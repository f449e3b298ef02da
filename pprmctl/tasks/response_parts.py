"""Chooses which part of a response becomes `steps`: its answer, its thinking, or all of it.

What is left out stays in the record, with its marks: in `thinking` before the steps, and `after_thinking` after them.
"""

from collections.abc import Callable
from typing import Literal

from pprmctl.errors import RecordError
from pprmctl.records.fields import SEPARATOR, Record, has_step_fields
from pprmctl.records.observations import is_run
from pprmctl.tasks.thinking import after_thinking, opens_thinking, thinking_length

StepsFrom = Literal["answer", "thinking", "all"]


def _text_of(record: Record, name: str) -> str:
    return text if isinstance(text := record.get(name), str) else ""


def _is_closed(thinking: str) -> bool:
    return (rest := after_thinking(thinking)) is not None and not rest.strip()


def whole_solution(record: Record) -> Record:
    """Returns the solution with the parts that `with_steps_from` set aside back in its steps, for grading."""
    if not (record.get("thinking") or record.get("after_thinking")) or record.get("steps") is None:
        return record
    thinking = _text_of(record, "thinking")
    steps = [thinking if _is_closed(thinking) else "", *record["steps"], _text_of(record, "after_thinking")]
    return {**record, "steps": list(filter(None, steps))}


def _parts(record: Record) -> tuple[str, str]:
    """The thinking with its marks, and the rest. Thinking that a server gave apart has no marks yet, and gets them."""
    text = SEPARATOR.join(filter(None, [*record["steps"], _text_of(record, "after_thinking")]))
    if not (apart := _text_of(record, "thinking").strip()):
        end = thinking_length(text, starts_in_thinking=bool(record.get("starts_in_thinking")))
        return text[:end].strip(), text[end:].strip()
    if not _is_closed(apart):
        apart = apart if opens_thinking(apart) else f"<think>\n{apart}"
        # A reply that was cut off counts after a closing mark, and moving its parts must not change its grade.
        apart += "\n</think>" if text and record.get("finish") != "length" else ""
    return apart, text


def with_steps_from(record: Record, part: StepsFrom | None, split: Callable[[str], list[str]]) -> Record:
    """Returns the solution with the steps of that part of its response. One without thinking is left as it is."""
    if part is None or not isinstance(record.get("steps"), list) or not all(type(s) is str for s in record["steps"]):
        return record
    if is_run(record):
        raise RecordError("the steps of an agent's run are its whole turns; leave out `steps_from=`")
    is_apart, has_rest = bool(record.get("thinking")), record.get("after_thinking") is not None
    if (is_apart, has_rest) == (part == "answer", part == "thinking"):
        return record
    thinking, reply = _parts(record)
    if not thinking:
        return record
    if has_step_fields(record):
        raise RecordError(f"its labels or signals count its present steps, which `steps_from={part!r}` would change")
    others = {name: value for name, value in record.items() if name not in ("thinking", "after_thinking")}
    if part == "answer":
        return {**others, "steps": split(reply), "thinking": thinking}
    if part == "thinking":
        return {**others, "steps": split(thinking), "after_thinking": reply}
    return {**others, "steps": split(thinking + SEPARATOR + reply)}
