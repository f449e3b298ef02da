"""Ids and seeds that depend on content alone, so that order, sharding and resuming cannot change them."""

import json
from hashlib import blake2b

import orjson


def json_bytes(value: object, *, sort_keys: bool = False) -> bytes:
    """Returns a value as JSON on one line. Stored digests rest on these exact bytes where the keys are sorted."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except TypeError:  # an integer beyond 64 bits
        return json.dumps(value, sort_keys=sort_keys, separators=None if sort_keys else (",", ":")).encode()


def digest(*parts: object) -> str:
    """Hashes any JSON values to sixteen hex digits."""
    return blake2b(json_bytes(parts, sort_keys=True), digest_size=8).hexdigest()


def derive_seed(*parts: object) -> int:
    """Hashes any JSON values to a 30-bit seed, so that adding a sample's index still fits some servers' 32 bits."""
    return int(digest(*parts), 16) >> 34


class SetDigest:
    """A running digest of many values that ignores their order."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, *parts: object) -> None:
        """Takes in one more value."""
        self._sum = (self._sum + int(digest(*parts), 16)) % 2**64

    def __str__(self) -> str:
        return f"{self._sum:016x}"
