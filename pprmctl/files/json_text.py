"""Parses JSON values from text: one a line, or in arrays and over many lines."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import orjson

from pprmctl.errors import PprmctlError, first_line
from pprmctl.records import limits
from pprmctl.records.counts import Count, count

CHUNK = 1 << 16
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_NOT_UTF_8 = "the text is not UTF-8; save the file as UTF-8"
# A fault this near the end of a buffer may be only a token that goes on in the next one.
_LONGEST_TOKEN = 16
# EvalPlus's inputs hold infinities and huge integers. They are kept as JSON text, which no reader rounds.
_TEST_INPUTS = ("base_input", "plus_input")
# Unlike orjson, it takes NaN and integers of any size.
LENIENT = json.JSONDecoder()


@dataclass(frozen=True)
class Unreadable:
    """A line that holds no value. Reading can go on after it."""

    text: str
    reason: str


def _without_nan(value: Any, *, in_list: bool = False) -> Any:
    """pandas writes NaN for a missing field. In a list it is a value that went wrong, and is counted."""
    if type(value) is list:
        return [_without_nan(item, in_list=True) for item in value]
    if type(value) is dict:
        return {key: _without_nan(item) for key, item in value.items()}
    if type(value) is float and not math.isfinite(value):
        count(Count.NOT_NUMBERS, in_list)
        return None
    return value


def _has_test_inputs(value: Any) -> bool:
    return type(value) is dict and type(value.get(_TEST_INPUTS[0])) is list


def checked(value: Any, text: str) -> Any:
    """Returns `value` with null for NaN, or `Unreadable` if it cannot be written back as UTF-8."""
    try:
        if _has_test_inputs(value):
            value = value | {name: json.dumps(value[name]) for name in _TEST_INPUTS if type(value.get(name)) is list}
        written = json.dumps(value, ensure_ascii=False).encode()
        return _without_nan(value) if b"NaN" in written or b"Infinity" in written else value
    except UnicodeEncodeError:
        return Unreadable(text, _NOT_UTF_8 if _UNDECODED.search(text) else "the text is half of a \\u surrogate pair")
    except RecursionError:
        return Unreadable(text, limits.TOO_DEEP)


def _was_rounded(value: Any) -> bool:
    """orjson reads an integer beyond 64 bits as a float."""
    return (
        type(value) is dict
        and float in map(type, value.values())
        and any(type(item) is float and abs(item) >= 2**63 for item in value.values())
    )


def parse_line(line: str) -> Any:
    """Parses one line of JSON Lines into its value, or an `Unreadable`."""
    try:
        if not (_was_rounded(value := orjson.loads(line)) or _has_test_inputs(value)):
            return value
    except orjson.JSONDecodeError:
        pass
    try:
        return checked(LENIENT.decode(line.lstrip("\ufeff")), line)
    except json.JSONDecodeError as error:
        reason = f"not JSON ({error.msg}: column {error.colno}); each line must be one JSON object"
        return Unreadable(line, _NOT_UTF_8 if _UNDECODED.search(line) else reason)
    except RecursionError:
        return Unreadable(line, limits.TOO_DEEP)
    except ValueError as error:
        return Unreadable(line, f"not JSON that can be read ({first_line(error):.60})")


def json_lines(lines: Iterable[str], start: int) -> Iterator[tuple[int, Any]]:
    """Yields the number and value of each line that is not blank."""
    for number, line in enumerate(lines, start):
        if not line.isspace():
            yield number, parse_line(line)


def _may_go_on(error: ValueError, buffer: str) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated string") or error.pos > len(buffer) - _LONGEST_TOKEN
    )


def json_values(buffer: str, stream: IO[str], name: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yields the items of arrays, or objects that span lines, one at a time, each with its line number."""
    # Not ijson (3.6): it refuses NaN, and gives no line number for an item or an error. Its C parser also stops at an
    # integer beyond 64 bits, and silently turns half of a surrogate pair into "?".
    position, skipped, in_array, ended = 0, 0, False, False
    while True:
        gap = _BETWEEN_VALUES.match(buffer, position)
        assert gap is not None
        line, position, skipped = line + gap.group().count("\n"), gap.end(), skipped + len(gap.group())
        if buffer.startswith("]" if in_array else "[", position):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, end = LENIENT.raw_decode(buffer, position)
        except RecursionError:
            raise PprmctlError(f"{name}:{line}: {limits.TOO_DEEP}") from None
        except ValueError as error:
            unfinished, held = _may_go_on(error, buffer), len(buffer) - position
            if unfinished and not ended:
                if (room := limits.RECORD_CHARACTERS - skipped - held) <= 0:
                    raise limits.too_long(f"{name}:{line}") from None
                more = stream.read(min(max(CHUNK, held), room))
                buffer, position, ended = buffer[position:] + more, 0, not more
                continue
            if not held and not in_array:
                return
            line += buffer.count("\n", position, getattr(error, "pos", position))
            remedy = "is the file cut short?" if unfinished else "mend that line"
            raise PprmctlError(f"{name}:{line}: not JSON ({getattr(error, 'msg', error)!s:.60}); {remedy}") from None
        yield line, checked(value, buffer[position:end])
        line, position, skipped = line + buffer.count("\n", position, end), end, 0
