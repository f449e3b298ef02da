"""Ids and seeds that depend on content alone, so that order, sharding and resuming cannot change them."""

import json
from hashlib import blake2b

import orjson


def digest(*parts: object) -> str:
    """Hashes any JSON values to sixteen hex digits."""
    try:
        content = orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # an integer beyond 64 bits
        content = json.dumps(parts, sort_keys=True).encode()
    return blake2b(content, digest_size=8).hexdigest()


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
