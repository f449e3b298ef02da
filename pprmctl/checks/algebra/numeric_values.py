"""The value of an expression: exact while it is rational, in floating point, or modulo a number."""

import cmath
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pprmctl.checks.algebra.expression_trees import AbstainError, Node
from pprmctl.checks.algebra.work_limit import spend

Value = Fraction | float | complex

_MAX_BITS = 4096
_MAX_DIGITS = 200
_MAX_FACTORS = 400
_MAX_OPERATIONS = 3000
_DECIMAL = re.compile(r"([0-9]*)\.?([0-9]*)(?:\\[a-z]+\{([0-9]+)\})?")
_RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin"}
TRIGONOMETRIC = frozenset({"sin", "cos", "tan", *_RECIPROCALS})
INVERSES = frozenset({"arcsin", "arccos", "arctan"})


_AMBIGUOUS = TRIGONOMETRIC | INVERSES | {"°", "log", "mixed", "±"}


class Reading(NamedTuple):
    """One interpretation of ambiguous notation, such as degrees or radians, or the base of `log`."""

    degrees: bool = False
    log_base: float = 10
    mixed_is_product: bool = False
    lower_sign: bool = False


_USUAL = Reading()


def readings(found: set[str]) -> list[Reading]:
    """Returns every interpretation that could change an expression with these node kinds, the likeliest first."""
    if found.isdisjoint(_AMBIGUOUS):
        return [_USUAL]
    angles = (True, False) if "°" in found else (False, True) if found & (TRIGONOMETRIC | INVERSES) else (False,)
    return [
        Reading(degrees, base, product, lower)
        for degrees in angles
        for base in ((10, math.e, 2) if "log" in found else (10,))
        for product in ((False, True) if "mixed" in found else (False,))
        for lower in ((False, True) if "±" in found else (False,))
    ]


@lru_cache(maxsize=4096)
def _decimal_value(text: str) -> Fraction:
    """Parses a decimal, which may have repeating digits, as an exact fraction; raises `AbstainError` if too long."""
    match = _DECIMAL.match(text)
    if match is None or len(text) > _MAX_DIGITS:
        raise AbstainError
    whole, places, repeating = match.groups()
    value = Fraction(int(whole + places or 0), 10 ** len(places))
    if repeating:
        value += Fraction(int(repeating), 10 ** len(places) * (10 ** len(repeating) - 1))
    return value


def as_integer(value: Any) -> int:
    """Returns an exact integer value as an int; raises `AbstainError` for any other value."""
    if isinstance(value, Fraction) and value.denominator == 1:
        return value.numerator
    raise AbstainError


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


@cache
def _precise_library() -> Any:
    import mpmath

    library = mpmath.mp.clone()
    library.dps = 50
    return library


class _Evaluator:
    """`library` is cmath or an mpmath context, and supplies whatever is not rational."""

    def __init__(self, values: Mapping[str, Value], reading: Reading, library: Any) -> None:
        self._values, self._reading, self._library = dict(values), reading, library
        self.operations = 0

    def value(self, node: Node) -> Any:
        """Evaluates a node recursively; raises `AbstainError` past the limits on size and work."""
        self.operations += 1
        if self.operations > _MAX_OPERATIONS:
            raise AbstainError
        if node.kind == "number":
            return _decimal_value(node.text)
        if node.kind == "symbol":
            return self._values[node.text]
        if node.kind == "constant":
            return 1j if node.text == "i" else +getattr(self._library, node.text)
        if node.kind == "base":
            return Fraction(int(node.parts[0].text[:_MAX_DIGITS], as_integer(self.value(node.parts[1])) or 1))
        if node.kind in ("sum", "prod"):
            return self._series(node)
        return self._bounded(self._apply(node.kind, list(map(self.value, node.parts))))

    def _bounded(self, value: Any) -> Any:
        if type(value) is Fraction:
            if _bits(value) > _MAX_BITS:
                raise AbstainError
            return value
        if not abs(value) < 1e200:
            raise AbstainError
        return value.real if abs(value.imag) <= 1e-14 * abs(value.real) else value

    def _inexact(self, value: Any) -> Any:
        if self._library is not cmath and isinstance(value, Fraction):
            return self._library.mpf(value.numerator) / value.denominator
        return value

    def _series(self, node: Node) -> Any:
        index, first, last, body = node.parts
        outer, total = dict(self._values), Fraction(1 if node.kind == "prod" else 0)
        for count in range(as_integer(self.value(first)), as_integer(self.value(last)) + 1):
            self._values[index.text] = Fraction(count)
            total = self._bounded(self._apply("+" if node.kind == "sum" else "*", [total, self.value(body)]))
        self._values = outer
        return total

    def _apply(self, kind: str, values: list[Any]) -> Any:
        first = values[0]
        if kind == "mixed":
            kind = "*" if self._reading.mixed_is_product else "+"
        if kind in ("+", "*", "/"):
            if self._library is not cmath and not all(isinstance(value, Fraction) for value in values):
                values = [self._inexact(value) for value in values]
            total = values[0]
            for value in values[1:]:
                total = total + value if kind == "+" else total * value if kind == "*" else total / value
                if len(values) > 8:
                    total = self._bounded(total)
            return total
        match kind:
            case "negative":
                return -first
            case "±":
                return -first if self._reading.lower_sign else first
            case "%":
                return first / 100
            case "°":
                return first if self._reading.degrees else self._inexact(first) * self._library.pi / 180
            case "abs":
                return abs(first)
            case "max" | "min" if len(values) > 1:
                return (max if kind == "max" else min)(values)
            case "^":
                return self._power(first, values[1])
            case "sqrt" | "root":
                return self._power(first, Fraction(1, as_integer(values[1]) if values[1:] else 2))
            case "floor" | "ceil":
                if not isinstance(first, Fraction) and abs(first - round(float(first))) < 1e-9 * max(1, abs(first)):
                    raise AbstainError
                exact = first if isinstance(first, Fraction) else float(first)
                return Fraction(math.floor(exact) if kind == "floor" else math.ceil(exact))
            case "!" | "binom" | "perm" | "gcd" | "lcm" | "mod":
                return Fraction(_of_integers(kind, [as_integer(value) for value in values]))
        return self._transcendental(kind, [self._inexact(value) for value in values])

    def _power(self, base: Any, exponent: Any) -> Any:
        if isinstance(base, Fraction) and isinstance(exponent, Fraction):
            if abs(exponent.numerator) * (_bits(base) - 1) > _MAX_BITS * exponent.denominator or _bits(exponent) > 64:
                raise AbstainError
            if exponent.denominator == 1:
                return base**exponent.numerator
            if exponent.denominator == 2 and base >= 0:
                root = Fraction(math.isqrt(base.numerator), math.isqrt(base.denominator))
                if root * root == base:
                    return root**exponent.numerator
        if abs(exponent) > _MAX_BITS:
            raise AbstainError
        if isinstance(exponent, Fraction) and exponent.denominator % 2 and not base.imag and base.real < 0:
            return (-1) ** (exponent.numerator % 2) * self._inexact(-base) ** self._inexact(exponent)  # the real root
        return self._inexact(base) ** self._inexact(exponent)

    def _transcendental(self, name: str, values: list[Any]) -> Any:
        library, argument = self._library, values[0]
        unit = library.pi / 180 if self._reading.degrees else 1
        if name in ("log", "ln"):
            if argument.imag or argument.real <= 0:
                raise AbstainError
            base = library.e if name == "ln" else values[1] if values[1:] else self._reading.log_base
            return library.log(argument) / library.log(base)
        if len(values) > 1 or abs(argument) > 1e6:
            raise AbstainError
        if name in INVERSES:
            return getattr(library, "a" + name[3:])(argument) / unit
        if name in TRIGONOMETRIC:
            value = getattr(library, _RECIPROCALS.get(name, name))(argument * unit)
            value = 1 / value if name in _RECIPROCALS else value
            if abs(value) < 1e12:  # beyond is a pole
                return value
        if name == "exp":
            return library.exp(argument)
        raise AbstainError


def _of_integers(name: str, values: list[int]) -> int:
    if name in ("gcd", "lcm") and len(values) > 1:
        return math.gcd(*values) if name == "gcd" else math.lcm(*values)
    if name == "mod":
        return values[0] % values[1]
    if values[-1] > _MAX_FACTORS or values[0] > 10**9:
        raise AbstainError
    if name == "!":
        return math.factorial(values[0])
    total, chosen = values
    return math.comb(total, chosen) if name == "binom" else math.perm(total, chosen)


def _integer(node: Node, values: Mapping[str, Value]) -> int | None:
    """A short cut for the commonest expressions: sums and products of small whole numbers. None for any other."""
    kind = node.kind
    if kind == "number":
        return int(node.text) if len(node.text) < 20 and node.text.isdigit() else None
    if kind == "symbol":
        value = values.get(node.text)
        return value.numerator if type(value) is Fraction and value.denominator == 1 and _bits(value) < 256 else None
    if kind not in ("+", "*", "negative"):
        return None
    total = int(kind == "*")
    for part in node.parts:
        if (term := _integer(part, values)) is None:
            return None
        total = total * term if kind == "*" else total + term
        if total.bit_length() > 256:
            return None
    return -total if kind == "negative" else total


def evaluate(
    node: Node, values: Mapping[str, Value] | None = None, reading: Reading = _USUAL, *, precise: bool = False
) -> Value:
    """Evaluates an expression, exactly while it is rational; raises `AbstainError` if undefined or too costly.

    With `precise`, irrational values come from mpmath at 50 digits, as an independent check on cmath.
    """
    evaluator = _Evaluator(values or {}, reading, _precise_library() if precise else cmath)
    try:
        value = evaluator.value(node)
        if isinstance(value, Fraction):
            return value
        return complex(value) if value.imag else float(value.real)
    except (ArithmeticError, ValueError, TypeError, KeyError) as error:
        raise AbstainError from error
    finally:
        spend(evaluator.operations * (30 if precise else 10))


def value_of(node: Node, values: Mapping[str, Value] | None = None, reading: Reading = _USUAL) -> Value | None:
    """Evaluates an expression; returns None if it is undefined or too large to mix with floating point."""
    if (integer := _integer(node, values or {})) is not None:
        spend(10 * node.size)
        return Fraction(integer)
    try:
        value = evaluate(node, values, reading)
    except AbstainError:
        return None
    return None if type(value) is Fraction and _bits(value) > 600 else value


def magnitude(value: Value) -> float:
    """Returns the absolute value as a float."""
    return abs(complex(value))


def close(first: Value, second: Value, tolerance: float = 1e-9) -> bool:
    """Returns whether two values agree within a relative `tolerance`; at 1e-9 or less, fractions must be equal."""
    if type(first) is Fraction and type(second) is Fraction and tolerance <= 1e-9:
        return first == second
    return magnitude(first - second) <= tolerance * max(magnitude(first), magnitude(second)) + 1e-11


def describe(value: Value) -> str:
    """Formats a value for a failure message, as an integer, a short fraction or a decimal."""
    if isinstance(value, complex):
        return f"{value.real:.6g} {'-' if value.imag < 0 else '+'} {abs(value.imag):.6g}i"
    if isinstance(value, Fraction) and _bits(value) < 100:
        if value.denominator == 1 or (value.denominator < 10**4 and 10**6 % value.denominator):
            return str(value)
        return f"{float(value):.12g}"
    return f"{float(value):.8g}"


def _approximate(node: Node, values: Mapping[str, Value], reading: Reading) -> Any:
    kind, parts = node.kind, node.parts
    if kind == "symbol":
        return values[node.text]
    if kind == "number":
        return float(node.text if node.text.isdigit() else _decimal_value(node.text))
    if kind in ("+", "*"):
        total = _approximate(parts[0], values, reading)
        for part in parts[1:]:
            value = values[part.text] if part.kind == "symbol" else _approximate(part, values, reading)
            total = total + value if kind == "+" else total * value
        return total
    if kind == "negative":
        return -_approximate(parts[0], values, reading)
    if kind == "/":
        return _approximate(parts[0], values, reading) / _approximate(parts[1], values, reading)
    if kind == "^" and len(parts[1].text) < 3 and parts[1].text.isdigit():
        return (1.0 * _approximate(parts[0], values, reading)) ** int(parts[1].text)
    if kind == "sqrt":
        root = cmath.sqrt(_approximate(parts[0], values, reading))
        return root if root.imag else root.real
    if kind == "constant" and node.text != "i":
        return getattr(math, node.text)
    return 1.0 * evaluate(node, values, reading)


def approximate(node: Node, values: Mapping[str, Value], reading: Reading = _USUAL) -> float | complex | None:
    """Evaluates in floating point, many times quicker than `evaluate`; returns None if undefined, or 1e150 in size."""
    spend(node.size)
    try:
        value = 1.0 * _approximate(node, values, reading)
        return value if abs(value) < 1e150 else None
    except (AbstainError, ArithmeticError, KeyError):
        return None


def residue(node: Node, modulus: int) -> int:
    """Returns the expression's value modulo `modulus`; raises `AbstainError` if it has none."""
    try:
        match node.kind:
            case "+":
                return sum(residue(part, modulus) for part in node.parts) % modulus
            case "negative":
                return -residue(node.parts[0], modulus) % modulus
            case "*":
                product = 1
                for part in node.parts:
                    product = product * residue(part, modulus) % modulus
                return product
            case "^":
                spend(200)
                return pow(residue(node.parts[0], modulus), as_integer(evaluate(node.parts[1])), modulus)
        value = evaluate(node)
        if not isinstance(value, Fraction) or "." in node.text:
            raise AbstainError
        return value.numerator * pow(value.denominator, -1, modulus) % modulus
    except ValueError as error:  # no inverse
        raise AbstainError from error
