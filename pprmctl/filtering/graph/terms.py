"""What a step mentions and what it works out: the variables and operations of CCPO's Algorithm 3.

In maths prose most quantities have no symbol, so a number stands for the quantity that has it as its value.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise

# These patterns define the signals that stored weights were fitted to, so they are not shared, and must not change.
NUMBER = re.compile(r"\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+")
_STEP_NUMBER = re.compile(r"\A[\s#*]{0,12}(?:step ?\d{1,4} ?[:.)]|\d{1,3}[.)](?= ))\s*", re.IGNORECASE)
_GREEK = "alpha|beta|gamma|delta|theta|lambda|mu|phi|omega|sigma|rho|tau"
_SYMBOL = re.compile(rf"\\(?:{_GREEK})\b|(?<![A-Za-z\\'’])(?:[A-Z]{{2,3}}|[A-Za-z])(?![A-Za-z'’])(?:_\{{?\w\}}?)?")
_LETTER_IN_PROSE = re.compile(r"\b[aAI](?= [a-z]{2})|\b[ie]\.[eg]\.")
_WORD = re.compile(r"(?<![\\A-Za-z])[^\W\d_]{3,}")
_TOKEN = re.compile(r"\\[a-z]+|\d+(?:\.\d+)?|[A-Za-z]+|[-+*/^=<>]")
_OPERATOR = re.compile(r"[-+*/×÷^·]|x |\\(?:times|cdot|div|d?frac)")
_OPERAND_FOLLOWS = re.compile(rf"\s*(?:{_OPERATOR.pattern}) ?[\d$(\\]")
_EQUALS_BEFORE = re.compile(r"(?:=|≈|\\approx)[\s$\\(-]*$")
_CONTINUATION = re.compile(
    r"\W*(?:(?:so|thus|therefore|hence|this|these|then|since|add|adding|the final)\b"
    r"|substitut|simplif|solv|combin|plug|divid|multipl|subtract|factor|expand)",
    re.IGNORECASE,
)
_STOP_WORD = re.compile(
    "the|and|for|that|this|with|are|was|were|has|have|had|can|will|its|from|into|than|then|thus|hence|therefore|since|"
    "because|which|what|how|let|need|now|next|first|step|find|get|use|using|know|given|each|all|our|they|their|there|"
    "these|those|not|but|also|calculate|determine"
)
_STEM_LENGTH = 6
# The words and numbers whose readings are cached; a solution repeats most of them.
_REMEMBERED = 4096
# How far back from a number to look for its equals sign, and for the operation before that.
_SIGN_LOOKBACK, _OPERATION_LOOKBACK = 14, 120


@dataclass(frozen=True, slots=True)
class Terms:
    """The numbers, symbols and word stems of one step, from which its dependencies are inferred."""

    # In order, with repeats.
    numbers: list[str]
    symbols: set[str]
    # The numbers that first appear as the value of an operation.
    results: set[str]
    words: list[str]
    # Runs of two or three tokens of maths, which match where a step copies an expression.
    fragments: list[str]
    # Whether it opens as "Therefore" or "Simplifying" does.
    carries_on: bool


def without_step_number(step: str) -> str:
    """Returns the step without a leading label such as `Step 3:` or `3.`."""
    return _STEP_NUMBER.sub("", step)


@lru_cache(_REMEMBERED)
def number_value(text: str) -> str:
    """Returns a number's canonical spelling, which is the same for 1,200, 1200 and 1200.00."""
    whole, _, fraction = re.sub(r"[^\d.]", "", text).partition(".")
    return f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").rstrip(".")


@lru_cache(_REMEMBERED)
def _stem(word: str) -> str | None:
    word = word.lower()
    return None if _STOP_WORD.fullmatch(word) else word.rstrip("s")[:_STEM_LENGTH]


def word_stems(text: str) -> list[str]:
    """Returns the stems of the words that carry meaning, in order."""
    return [stem for stem in map(_stem, _WORD.findall(text)) if stem is not None]


def _is_result(text: str, number: re.Match[str]) -> bool:
    start = number.start()
    if not _EQUALS_BEFORE.search(text[max(0, start - _SIGN_LOOKBACK) : start]):
        return False
    before = text[max(0, start - _OPERATION_LOOKBACK) : start]
    return bool(_OPERATOR.search(before) and NUMBER.search(before) and not _OPERAND_FOLLOWS.match(text, number.end()))


def _fragments(text: str) -> list[str]:
    tokens = ["" if token.isalpha() and len(token) > 2 else token for token in _TOKEN.findall(text)]
    runs = chain(pairwise(tokens), zip(tokens, tokens[1:], tokens[2:], strict=False))
    return list(map(" ".join, filter(all, runs)))


def read_terms(step: str) -> Terms:
    """Extracts a step's numbers, symbols, computed results, word stems and maths n-grams."""
    text = without_step_number(step)
    numbers: list[str] = []
    first_as_result: dict[str, bool] = {}
    for match in NUMBER.finditer(text):
        numbers.append(value := number_value(match[0]))
        if value not in first_as_result:
            first_as_result[value] = _is_result(text, match)
    return Terms(
        numbers=numbers,
        symbols=set(_SYMBOL.findall(_LETTER_IN_PROSE.sub("", text))),
        results={value for value, is_result in first_as_result.items() if is_result},
        words=word_stems(text),
        fragments=_fragments(text),
        carries_on=bool(_CONTINUATION.match(text)),
    )
