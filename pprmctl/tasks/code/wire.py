"""How values pass between a sample's process and its tests'. It runs in the sandbox, on both sides.

Data goes by value, as the plain type that it derives from, so no method of the sample's ever takes part in a
comparison. Any other object stays with the sample, and the tests get a handle for it.
"""

import collections
import contextlib
import io
import numbers
import pickle
import resource
import sys
from collections.abc import Callable
from typing import Any

_PLAIN = (int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset)
_TYPES = {kind.__name__: kind for kind in (*_PLAIN, bool, type(None))}
_COLLECTIONS = {"Counter": dict, "OrderedDict": dict, "deque": list}
# A linked list nests once for each of its nodes.
_DEEPEST, _STACK_BYTES = 200_000, 2**28


def deepen_stack() -> None:
    """Lets the stack grow, for deeply nested values and for solutions that recurse deeply."""
    with contextlib.suppress(ValueError):  # the hard limit is lower
        resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1]))


def rebuilt(kind: str, *parts: Any) -> Any:
    """Makes a value that pickle has no instruction for. It is the only name that a message may use."""
    if kind in _COLLECTIONS:
        return getattr(collections, kind)(*parts)
    makers: dict[str, Callable[..., Any]] = {
        "same": lambda value: value,
        "type": _TYPES.__getitem__,
        "complex": complex,
        "range": range,
        "Decimal": lambda text: __import__("decimal").Decimal(text),
        "Fraction": lambda text: __import__("fractions").Fraction(text),
        "ndarray": lambda items: __import__("numpy").array(items),
    }
    return makers[kind](*parts)


def _by_value(value: Any) -> tuple[Any, ...] | None:
    """The arguments for `rebuilt`, or None for an object that is no data."""
    name, package = type(value).__name__, type(value).__module__
    if package == "collections" and name in _COLLECTIONS:
        return name, _COLLECTIONS[name](value)
    if (package, name) in (("decimal", "Decimal"), ("fractions", "Fraction")):
        return name, str(value)
    if package == "numpy" and hasattr(value, "tolist"):
        return "ndarray" if name == "ndarray" else "same", value.tolist()
    if isinstance(value, type):
        return ("type", value.__name__) if value in _TYPES.values() else None
    if isinstance(value, complex):
        return "complex", value.real, value.imag
    if isinstance(value, range):
        return "range", value.start, value.stop, value.step
    kind = next((each for each in _PLAIN if isinstance(value, each)), None)
    kind = kind or (int if isinstance(value, numbers.Integral) else float if isinstance(value, numbers.Real) else None)
    return ("same", kind(value)) if kind else None


class Codec:
    """Turns values into bytes and back.

    `classes` are those that both sides define, such as a list's node; their instances go by value. `handle_of` numbers
    any other object, and `object_of` gives what such a number stands for on this side.
    """

    def __init__(self, handle_of: Callable[[Any], int], object_of: Callable[[int], Any]) -> None:
        self.classes: dict[str, type] = {}
        self._handle_of, self._object_of, codec = handle_of, object_of, self

        class Writer(pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                return NotImplemented if value is rebuilt else codec._reduced(value)

        class Reader(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if (module, name) != (__name__, rebuilt.__name__):
                    raise pickle.UnpicklingError(f"{module}.{name} is no data")
                return lambda *parts: codec._rebuilt(*parts)

        self._writer, self._reader = Writer, Reader

    def _reduced(self, value: Any) -> tuple[Any, ...]:
        if type(value).__name__ in self.classes:
            return rebuilt, ("instance", type(value).__name__), dict(vars(value))
        return rebuilt, _by_value(value) or ("handle", self._handle_of(value))

    def _rebuilt(self, kind: str, *parts: Any) -> Any:
        if kind == "instance":
            return object.__new__(self.classes[parts[0]])
        return self._object_of(*parts) if kind == "handle" else rebuilt(kind, *parts)

    def encode(self, value: Any) -> bytes:
        """Returns a value as bytes."""
        buffer, depth = io.BytesIO(), sys.getrecursionlimit()
        sys.setrecursionlimit(max(depth, _DEEPEST))
        try:
            self._writer(buffer, 5).dump(value)
        finally:
            sys.setrecursionlimit(depth)
        return buffer.getvalue()

    def decode(self, data: bytes) -> Any:
        """Returns the value that `encode` made these bytes of."""
        return self._reader(io.BytesIO(data)).load()


def framed(data: bytes) -> bytes:
    """Puts a message's length before it."""
    return len(data).to_bytes(8) + data


def next_frame(read: Callable[[int], bytes]) -> bytes:
    """Reads one message. It is empty at the end of the stream."""
    return read(int.from_bytes(read(8)))
