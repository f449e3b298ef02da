"""Writes records as JSON Lines."""

from collections.abc import Iterable

from pprmctl.hashing import json_bytes
from pprmctl.records.fields import Record


def encode(records: Iterable[Record]) -> bytes:
    """Returns the records as UTF-8, one a line."""
    return b"".join(json_bytes(record) + b"\n" for record in records)
