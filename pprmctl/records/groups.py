"""Groups records by the value of a field, for `by`."""

import json
import re

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record

_LONGEST_NAME = 200


def group_of(record: Record, field: str, *, required: bool = True) -> str:
    """Returns a record's value of a field as text. A dot reaches into an object, as in `meta.difficulty`."""
    value: object = record
    for name in [field] if field in record else field.split("."):
        if not isinstance(value, dict) or name not in value:
            if required:
                raise RecordError(f"`by=` names the field `{field}`, and the record has only: {', '.join(record):.200}")
            return "null"
        value = value[name]
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_LONGEST_NAME]


def in_natural_order(name: str) -> list[tuple[int, str]]:
    """Returns a key by which "Level 2" sorts before "Level 10"."""
    parts = re.findall(r"[0-9]+|[^0-9]+", name)
    return [(int(part), "") if part[0] in "0123456789" else (-1, part) for part in parts]
