"""Finds problems that are in another set, however they are spaced and their LaTeX is spelt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from pprmctl.hashing import digest

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–—", "-"),
        **dict.fromkeys("×·⋅", "*"),
        "÷": "/",
        "⁄": "/",
        "≤": "<=",
        "≥": ">=",
        "≠": "!=",
        "π": "pi",
        "√": "sqrt",
        "°": "circ",
        "∞": "infty",
    }
)
_SAME_AS = {"times": "*", "cdot": "*", "div": "/", "lt": "<", "gt": ">", "degree": "circ", "rightarrow": "to"}
_SAME_AS |= {"le": "<=", "leq": "<=", "ge": ">=", "geq": ">=", "ne": "!=", "neq": "!=", "dbinom": "binom"}
_COMMAND = re.compile(r"\\([a-z]+)")
_LAYOUT = re.compile(
    r"\\(?:begin|end)\{[a-z*]+\}|\\(?:left|right|bigg?[lr]?|displaystyle|q?quad|[lc]?dots[bc]?|emph|mbox|operatorname"
    r"|text(?:bf|it|rm|normal)?|math(?:bf|it|rm))(?![a-z])|\\[!,;: ]"
)
_FRACTION = re.compile(r"\\[dtc]?frac\s*(\{[^{}]*\}|\w)\s*(\{[^{}]*\}|\w)|\\[dtc]?frac")
# Brackets, dollars and punctuation go; what decides a problem's meaning stays.
_NOT_CONTENT = re.compile(r"[^\w+\-*/=<>!.]|_|\.(?!\d)|(?<=[^\W\d]{2})-(?=[^\W\d]{2})")
# A problem at least this long also counts where it stands inside a longer text, as under an added instruction.
_PREFIX_LENGTH = 48


def fingerprint(problem: str) -> str:
    """Returns a problem's text without case, spacing, punctuation or LaTeX variants, for matching duplicates."""
    text = unicodedata.normalize("NFKC", problem).translate(_SYMBOLS).casefold()
    text = _FRACTION.sub(lambda match: f"{match[1]}/{match[2]}" if match[1] else "frac", _LAYOUT.sub(" ", text))
    return _NOT_CONTENT.sub("", _COMMAND.sub(lambda match: _SAME_AS.get(match[1], match[1]), text))


def problem_digest(problem: str) -> str:
    """Returns the hash by which a model's folder remembers a problem. Changing `fingerprint` makes it forget them."""
    return digest(fingerprint(problem))


class ProblemSet:
    """A set of problems for decontamination; `holds(text)` tells whether a text is one, or contains a long one."""

    def __init__(self, problems: Iterable[str]) -> None:
        self._whole = set(map(fingerprint, problems))
        self._by_prefix: dict[str, list[str]] = defaultdict(list)
        for text in self._whole:
            if len(text) >= _PREFIX_LENGTH:
                self._by_prefix[text[:_PREFIX_LENGTH]].append(text)
        self.holds = lru_cache(4096)(self._holds)

    def _holds(self, problem: str) -> bool:
        text = fingerprint(problem)
        return text in self._whole or any(
            text.startswith(known, start)
            for start in range(len(text) - _PREFIX_LENGTH + 1)
            for known in self._by_prefix.get(text[start : start + _PREFIX_LENGTH], ())
        )
