"""Checks what a step says about whole numbers in words: remainders, common divisors, primes and multiples."""

import math
import re
from collections.abc import Callable, Iterator

from pprmctl.signals.checks.claims.arithmetic import HOLDS, Verdict
from pprmctl.signals.checks.claims.budget import spend
from pprmctl.signals.checks.claims.context import Context

_MARKUP = re.compile(r"\\[()\[\]]|\$|\*\*")
# A number that is no part of a longer expression.
_N = r"([1-9][0-9]{0,8})(?![0-9]|[.,][0-9])"
_ALONE = r"(?! *[-+*/^!_\\({×·=]|[A-Za-z%]| (?:times|plus|minus|more|less|or|x)\b)"
_OPENS = r"(?:(?<=[.:;(] )|(?<=\()|^|\b(?:[Ss]ince|[Bb]ecause|[Bb]ut|that|[Ss]o|[Aa]s|[Tt]herefore,|[Hh]owever,) ) *"


def _is_prime(value: int) -> bool:
    spend(math.isqrt(value) // 8)
    return value > 1 and all(value % divisor for divisor in range(2, math.isqrt(value) + 1))


def _remainder(match: re.Match[str]) -> str | None:
    dividend, divisor, quotient, rest = map(int, match.groups())
    if dividend == divisor * quotient + rest:
        return None
    whole, left = divmod(dividend, divisor)
    return f"{dividend}/{divisor} is {whole} remainder {left}, not {quotient} remainder {rest}"


def _remainder_alone(match: re.Match[str]) -> str | None:
    dividend, divisor, rest = map(int, match.groups())
    return None if (dividend - rest) % divisor == 0 else f"{dividend}/{divisor} leaves {dividend % divisor}, not {rest}"


def _common(match: re.Match[str]) -> str | None:
    name, function = ("gcd", math.gcd) if match[1].lower().startswith("g") else ("lcm", math.lcm)
    numbers = [int(digits) for digits in re.findall("[0-9]+", match[2])]
    actual = function(*numbers)
    return None if actual == int(match[3]) else f"{name}({', '.join(map(str, numbers))}) is {actual}, not {match[3]}"


def _property(match: re.Match[str]) -> str | None:
    value, denied, quality = int(match[1]), bool(match[2]), match[3]
    if match[4]:
        holds = value % int(match[4]) == 0
    else:
        holds = _is_prime(value) if "prime" in quality else math.isqrt(value) ** 2 == value
    return None if holds != denied else f"{value} is {'' if holds else 'not '}{quality}"


_LIST = r"((?:[1-9][0-9]{0,8}(?:, +| +and +|, +and +)){1,40}[1-9][0-9]{0,8})(?![0-9]|[.,] *[0-9]|, *(?:and|\\|\.))"
_PATTERNS: list[tuple[str, str, Callable[[re.Match[str]], str | None]]] = [
    (
        "remainder| R",
        rf"(?<![0-9.,^_*+-])(?<![-+*] ){_N} *(?:÷|\\div|/|divided by) *{_N} *"
        r"(?:=|is|equals|gives(?: a quotient of)?) *"
        r"([0-9]{1,9}),? *(?:\\text\{ *)?(?:with |and )?(?:a )?(?:remainder|R)(?: of)? *\}? *"
        r"([0-9]{1,9})(?![0-9./][0-9])",
        _remainder,
    ),
    ("remainder", rf"remainder when +{_N} +is divided by +{_N} +is +([0-9]{{1,9}})(?![0-9]){_ALONE}", _remainder_alone),
    (
        "GC|gc|LCM|lcm|common",
        r"\b((?i:gc[df]|lcm|greatest common (?:divisor|factor)|least common multiple))(?: \([A-Za-z]{3}\))? of +"
        rf"{_LIST},? +(?:which )?is +{_N}{_ALONE}",
        _common,
    ),
    (
        "prime|divisible|multiple of|perfect square",
        rf"{_OPENS}{_N}(?: +|, +which )is (not )?(?:also |indeed )?"
        rf"((?:a )?prime(?! (?:to|factor|power|div))|a perfect square|(?:divisible by|a multiple of) +{_N}{_ALONE})",
        _property,
    ),
]
_COMPILED = [(hint.split("|"), re.compile(pattern, re.MULTILINE), check) for hint, pattern, check in _PATTERNS]


def check_prose(step: str, context: Context, offset: int) -> Iterator[Verdict]:
    """Yields verdicts on a step's worded claims about integers; `offset` is where the step starts in `context`."""
    wanted = [(pattern, check) for hints, pattern, check in _COMPILED if any(map(step.__contains__, hints))]
    text = _MARKUP.sub(lambda match: " " * len(match.group()), step) if wanted else ""
    for pattern, check in wanted:
        for match in pattern.finditer(text):
            if (reason := check(match)) is None:
                yield HOLDS
            elif not context.is_supposed(offset + match.start(1)) and not context.has_other_bases:
                yield Verdict(False, " ".join(reason.split()))
