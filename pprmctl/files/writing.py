"""Writes records as JSON Lines."""

import json
from collections.abc import Iterable

import orjson

from pprmctl.records.fields import Record


def encode(records: Iterable[Record]) -> bytes:
    """Returns the records as UTF-8, one a line."""
    lines = []
    for record in records:
        try:
            lines.append(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        except TypeError:  # an integer beyond 64 bits
            lines.append(json.dumps(record, separators=(",", ":")).encode() + b"\n")
    return b"".join(lines)
