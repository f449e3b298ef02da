"""Checks what a step says about whole numbers in words: remainders, divisibility, primes and counts."""

import math
import re
from collections.abc import Callable, Iterator

from pprmctl.checks.algebra.work_limit import spend
from pprmctl.checks.reading.context import Context
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict

_MARKUP = re.compile(r"\\[()\[\]]|\\?\$|\*\*|\\quad|(?<=\\text)\{|\\text(?=\{)")
_LONG_BLANK = re.compile(r"\s{30,}")
_REFUTES = re.compile(r".{0,50}(?:contradict|impossible|absurd|false|not true|not possible)", re.DOTALL)
# A number that is no part of a longer expression.
_N = r"([1-9][0-9]{0,8})(?![0-9]|[.,][0-9])"
_ALONE = (
    r"(?! *(?:[+*/^!_{×·=]|-[ 0-9a-z]{1,3}\b|\\(?!Rightarrow|implies|end|\\)|\([0-9a-z]\b))"
    r"(?![A-Za-z%(]| +(?:times|plus|minus|more|less|or|[b-z])\b)"
)
_STARTS = (
    r"(?:[.:;] |\(|^(?: *+[-*] )?|\b(?i:since|because|but|that|so|as|(?<![0-9] )(?<!  )and|number"
    r"|(?:therefore|however|thus|now|clearly|here),) ) *+"
)
# A number that a sentence is about: it opens a clause, or it ends a calculation.
_SUBJECT = rf"(?:{_STARTS}|(?<=[0-9)}}! ])= *){_N}"
_NUMBERS = r"(?:[1-9][0-9]{0,8}(?: *+, ++(?:and +)?| +and +)){1,40}+[1-9][0-9]{0,8}+"
_LIST = rf"({_NUMBERS})(?! *[.,] *[0-9]| *, *(?:and|\\|\.|etc|…)){_ALONE}"


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", text)]


def _divisors(value: int) -> list[int]:
    spend(math.isqrt(value) // 8)
    small = [divisor for divisor in range(1, math.isqrt(value) + 1) if value % divisor == 0]
    return sorted({*small, *(value // divisor for divisor in small)})


def _is_prime(value: int) -> bool:
    return len(_divisors(value)) == 2


def _remainder(match: re.Match[str]) -> str | None:
    dividend, divisor, quotient, rest = map(int, match.groups())
    if dividend == divisor * quotient + rest:
        return None
    whole, left = divmod(dividend, divisor)
    return f"{dividend}/{divisor} is {whole} remainder {left}, not {quotient} remainder {rest}"


def _leaves(dividend: int, divisor: int, rest: int) -> str | None:
    return None if (dividend - rest) % divisor == 0 else f"{dividend}/{divisor} leaves {dividend % divisor}, not {rest}"


def _common(match: re.Match[str]) -> str | None:
    name, function = ("gcd", math.gcd) if match[1].lower().startswith("g") else ("lcm", math.lcm)
    numbers = _integers(match[2])
    actual = function(*numbers)
    return None if actual == int(match[3]) else f"{name}({', '.join(map(str, numbers))}) is {actual}, not {match[3]}"


def _has_quality(value: int, quality: str) -> bool:
    if others := _integers(quality):
        if "power" in quality:
            return any(others[0] ** exponent == value for exponent in range(31))
        return (value % others[0] if "divisible" in quality or "multiple" in quality else others[0] % value) == 0
    if "square" in quality or "cube" in quality:
        power = 2 if "square" in quality else 3
        return bool(round(value ** (1 / power)) ** power == value)
    if quality.endswith(("even", "odd")):
        return value % 2 == quality.endswith("odd")
    return _is_prime(value) if "prime" in quality else len(_divisors(value)) > 2


def _property(match: re.Match[str]) -> str | None:
    value, denied, quality = int(match[1]), bool(match[2]), match[3]
    holds = _has_quality(value, quality)
    return None if holds != denied else f"{value} is {'' if holds else 'not '}{quality}"


def _shared_property(match: re.Match[str]) -> str | None:
    lacking = [value for value in _integers(match[1]) if not _has_quality(value, match[2])]
    return f"{lacking[0]} is not {match[2]}" if lacking else None


def _divides(match: re.Match[str]) -> str | None:
    holds = int(match[3]) % int(match[1]) == 0
    is_claimed = not re.search("not|nmid", match[2])
    return None if holds == is_claimed else f"{match[1]} {'divides' if holds else 'does not divide'} {match[3]}"


def _coprime(match: re.Match[str]) -> str | None:
    divisor = math.gcd(int(match[1]), int(match[2]))
    return None if (divisor == 1) != bool(match[3]) else f"gcd({match[1]}, {match[2]}) is {divisor}"


def _prime_list(match: re.Match[str]) -> str | None:
    return next((f"{value} is not prime" for value in _integers(match[1]) if not _is_prime(value)), None)


def _factorisation(match: re.Match[str]) -> str | None:
    powers = [(*_integers(factor), 1)[:2] for factor in re.split(r"\\times|\\cdot|[×*·x]", match[2])]
    product = math.prod(base**exponent for base, exponent in powers)
    return None if product == int(match[1]) else f"the factors multiply to {product}, not {match[1]}"


def _count(match: re.Match[str]) -> str | None:
    listed = _integers(match[2])
    if len(listed) == int(match[1]) or sum(listed) == int(match[1]):
        return None
    return f"{len(listed)} are listed, not {match[1]}"


_QUALITY = (
    r"(?:a )?prime(?! (?:to|factor|power|div))|composite|a perfect (?:square|cube)|(?:even|odd)(?= *[.,)]| and\b)"
    rf"|(?:divisible by|a multiple of|a (?:factor|divisor|power) of) +{_N}{_ALONE}(?!,? +and +[0-9]|, *[0-9])"
)
_POWER = r"[0-9]{1,9}+(?:\^(?:[0-9]|\{[0-9]{1,2}\}))?+"
_PATTERNS: list[tuple[str, str, Callable[[re.Match[str]], str | None]]] = [
    (
        "remainder| R",
        rf"(?<![0-9.,^_*+-])(?<![-+*] ){_N} *(?:÷|\\div|/|divided by) *{_N} *"
        r"(?:=|is|equals|gives(?: a quotient of)?) *"
        r"([0-9]{1,9}),? *(?:with |and )?(?:a )?(?:remainder|R)(?: of)? *\}? *"
        r"([0-9]{1,9})(?![0-9./][0-9])",
        _remainder,
    ),
    (
        "remainder",
        rf"{_SUBJECT} *,? +(?:which )?(?:leaves|has|gives) a remainder of +([0-9]{{1,9}})"
        rf" +when divided by +{_N}{_ALONE}",
        lambda match: _leaves(int(match[1]), int(match[3]), int(match[2])),
    ),
    (
        "GC|gc|LCM|lcm|common",
        r"\b((?i:gc[df]|lcm|greatest common (?:divisor|factor)|least common multiple))(?: \([A-Za-z]{3}\))? of +"
        rf"({_NUMBERS}),? +(?:which )?is +{_N}{_ALONE}",
        _common,
    ),
    (
        "prime|composite|divisible|multiple of|perfect|factor of|divisor of|power of|even|odd",
        rf"{_SUBJECT}(?: +is | *,? +which is |(?<=[0-9]{{2}}) +\((?:which is )?)"
        rf"(?:also |indeed )?(not )?({_QUALITY})",
        _property,
    ),
    (
        "prime|divisible",
        rf"(?:{_STARTS}|\b[Bb]oth +)({_NUMBERS}) +are (?:both |all )?"
        rf"(prime(?= *[.,]| numbers)|divisible by +{_N}{_ALONE})",
        _shared_property,
    ),
    (
        "divide|mid",
        rf"{_STARTS}{_N} +(divides|does not divide|\\mid|\\nmid) +{_N}{_ALONE}(?! +(?:in|with|exactly|[0-9]))",
        _divides,
    ),
    (
        "prime|common",
        rf"{_STARTS}{_N} +and +{_N} +(?:are (not )?(?:coprime|relatively prime)(?! (?:to|with))"
        r"|(?:have no|share no|do not (?:have|share) any)(?: other)? common (?:factor|divisor)s?"
        r"(?: other than +1)?[.,])",
        _coprime,
    ),
    (
        "prime",
        r"\b[Tt]he prime(?:s| numbers) (?:less than|up to|between|from|below)[ 0-9]++(?:(?:and|to)[ 0-9]++)?"
        rf"(?:are|is):?\s*{_LIST}",
        _prime_list,
    ),
    (
        "factorization of|factorisation of",
        rf"factori[sz]ation of +{_N} +is:?\s*({_POWER}(?: *(?:\\times|\\cdot|[×*·x]) *{_POWER}){{1,9}}+){_ALONE}",
        _factorisation,
    ),
    (
        "inverse of",
        rf"inverse of +{_N} +(?:modulo|\\?mod) +{_N},? +(?:which )?is +{_N}{_ALONE}",
        lambda match: _leaves(int(match[1]) * int(match[3]), int(match[2]), 1),
    ),
    (
        "choices|possib|options|values|such",
        rf"\b(?:are|have|has|us) +{_N} +(?:possible |such )?(?:choices|possibilities|options|values|numbers|integers)"
        r"(?: for [a-z ]{1,30}+[0-9]?)? *+[(:] *+((?:[0-9]{1,9}, +(?:and |or )?){2,40}+[0-9]{1,9})"
        r" *+(?:\) *+(?![a-z])|\.(?![.0-9]))",
        _count,
    ),
]
_COMPILED = [(hint.split("|"), re.compile(pattern, re.MULTILINE), check) for hint, pattern, check in _PATTERNS]
_HINTS = re.compile("|".join(sorted({hint for hints, _, _ in _COMPILED for hint in hints})))


def check_worded_claims(step: int, context: Context) -> Iterator[Verdict]:
    """Yields verdicts on a step's worded claims about integers."""
    text, offset = context.steps[step], context.offsets[step]
    found = set(_HINTS.findall(text))
    wanted = [(pattern, check) for hints, pattern, check in _COMPILED if not found.isdisjoint(hints)] if found else []
    text = _MARKUP.sub(lambda match: " " * len(match.group()), text) if wanted else ""
    text = _LONG_BLANK.sub(lambda match: "#" * len(match.group()), text)  # the patterns would backtrack over it
    for pattern, check in wanted:
        for match in pattern.finditer(text):
            start = offset + max(match.start(), match.start(1))
            if (reason := check(match)) is None:
                yield HOLDS
            elif not (
                context.is_conditional(start)
                or _REFUTES.match(context.text, offset + match.end())
                or (context.has_other_bases and check is not _remainder)
            ):
                yield Verdict(False, " ".join(reason.split()))
