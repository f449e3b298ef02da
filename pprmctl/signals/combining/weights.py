"""Fitted weights for combining signals: a logistic model of whether a step is sound, if those before it are.

Its text features measure how much a step ventures, from the problem and the steps so far. Stored weights refer to them
by name, so a definition must never change; give a better one a new name. They are the number of steps before it, its
characters, its digits, its numbers and words that are neither in the problem nor in an earlier step, and whether it
announces a plan in English.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from pprmctl.files.overlap import fingerprint
from pprmctl.files.versioned import read_stored
from pprmctl.hashing import digest
from pprmctl.records.fields import Record, problem_id
from pprmctl.records.signals import Values, sigmoid

TEXT_FEATURES = ("position", "length", "digits", "new_numbers", "new_words", "plan")

# A step's own number, and GSM8K's calculator notes.
_MARKUP = re.compile(r"\A\W{0,8}(?:step ?)?\d{1,4} ?[:.)]\s|<<[^<>]{0,200}>>")
# It defines a feature of stored weights, so it must not follow the shared pattern in tasks/numerals.py.
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_WORD = re.compile(r"[^\W\d_]{3,}")
_PLAN = re.compile(r"\b(?:let's|we'll|we (?:need|will|can)|to (?:find|solve|determine))\b")
_Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
_Share = Annotated[float, Field(ge=0, le=1)]
# Keeps the log-odds of 0 and 1 finite, without making any two values equal.
_MARGIN = 0.01
_KEY_DIGITS = 10


def _numbers(text: str) -> set[str]:
    plain = (number.replace(",", "") for number in _NUMBER.findall(text))
    return {number.rstrip("0").rstrip(".") if "." in number else number for number in plain}


def text_features(problem: str, steps: Sequence[str]) -> Iterator[dict[str, float]]:
    """Yields each step's features by name. A count n is given as log(1 + n)."""
    known_numbers, known_words = _numbers(problem), set(_WORD.findall(problem.lower()))
    for position, step in enumerate(steps):
        text = _MARKUP.sub("", step.lower()).strip()
        numbers, words = _numbers(text), set(_WORD.findall(text))
        yield {
            "position": math.log1p(position),
            "length": math.log1p(len(text)),
            "digits": math.log1p(sum(map(str.isdigit, text))),
            "new_numbers": math.log1p(len(numbers - known_numbers)),
            "new_words": math.log1p(len(words - known_words)),
            "plan": float(bool(_PLAN.search(text))),
        }
        known_numbers |= numbers
        known_words |= words


def log_odds(value: float) -> float:
    """Returns the feature that stands for a signal's value: its log-odds, softened at both ends."""
    return math.log((value + _MARGIN) / (1 - value + _MARGIN))


def problem_keys(record: Record) -> list[str]:
    """Returns the hashes by which weights remember a problem: that of its text if it has one, then that of its id."""
    by_text = [("text", fingerprint(record["problem"]))] if record.get("problem") else []
    return [digest(*key)[:_KEY_DIGITS] for key in (*by_text, ("id", str(problem_id(record))))]


def solution_key(record: Record) -> str:
    """Returns the hash by which weights may remember one solution, and not all those of its problem."""
    return digest("solution", record.get("problem"), record.get("steps"))[:_KEY_DIGITS]


class SignalWeight(BaseModel, frozen=True):
    """What one signal adds to a step's log-odds: `weight` times its own, or `missing` where it has no opinion."""

    field: str
    source: str | None = None
    weight: _Weight
    missing: _Weight


class CombinationWeights(BaseModel, frozen=True):
    """The fitted weights that combine signals, and the threshold that suits their result."""

    format: str = "pprmctl combination weights"
    format_version: int = 1
    signals: Annotated[list[SignalWeight], Field(min_length=1)]
    text: dict[Literal[TEXT_FEATURES], _Weight] = {}  # type: ignore[valid-type]
    bias: _Weight
    threshold: _Share = 0.5
    # ProcessBench's F1 at that threshold, cross-validated on the solutions that were fitted on.
    f1: _Share | None = None
    solutions: int = 0
    # The first of `problem_keys` of each problem that was fitted on. The weights that ship list each `solution_key`
    # instead, or they would warn everyone who samples their own solutions of GSM8K.
    problems: list[str] = []

    @cached_property
    def name(self) -> str:
        """What provenance calls these weights."""
        numbers = [(signal.weight, signal.missing) for signal in self.signals]
        return f"weights {digest(numbers, self.text, self.bias)[:8]}"

    @cached_property
    def _fitted(self) -> frozenset[str]:
        return frozenset(self.problems)

    def saw(self, record: Record) -> bool:
        """Says whether the weights were fitted on the record, or on another of its problem."""
        return bool(self._fitted) and not self._fitted.isdisjoint([*problem_keys(record), solution_key(record)])

    def value(self, opinions: Sequence[float | None], features: Mapping[str, float]) -> float | None:
        """Returns the chance that one step is sound, from each signal's opinion of it and from its text features."""
        if not self.text and all(opinion is None for opinion in opinions):
            return None
        total = self.bias + sum(weight * features[name] for name, weight in self.text.items())
        for signal, opinion in zip(self.signals, opinions, strict=True):
            total += signal.missing if opinion is None else signal.weight * log_odds(opinion)
        return sigmoid(total)

    def values(self, solution: Record, opinions: Sequence[Sequence[float | None]]) -> Values:
        """Returns the value of each step of a solution. `opinions` has a row for each step."""
        if not self.text:
            return [self.value(row, {}) for row in opinions]
        features = text_features(solution.get("problem") or "", solution["steps"])
        return [self.value(row, own) for row, own in zip(opinions, features, strict=False)]


def read_combination_weights(path: str | Path | dict[str, Any] | CombinationWeights) -> CombinationWeights:
    """Reads what `pprmctl combine --fit` wrote."""
    return read_stored(path, CombinationWeights, "make one with combine and `fit=True`")
