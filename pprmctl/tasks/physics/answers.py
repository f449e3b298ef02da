"""Compares answers as physical quantities."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pprmctl.records.fields import Record
from pprmctl.tasks.grades import PendingVerdict
from pprmctl.tasks.maths.choices import in_the_same_terms, listed_options
from pprmctl.tasks.maths.grader import MathsGrader
from pprmctl.tasks.physics.expressions import Reading, Token, UnreadableError, measure, tokens_of
from pprmctl.tasks.physics.notation import plain_physics
from pprmctl.tasks.physics.units import PhysicalUnit
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task

USUAL_TOLERANCE = 0.01
_LONGEST = 200
_DIRECTION = re.compile(
    r"[ ,(]+(?:to(?:wards?)? the )?(?:up|down|left|right|north|south|east|west|(?:counter|anti)?-?clockwise)"
    r"(?:wards?)?\)?$",
    re.IGNORECASE,
)
# A gold answer such as "2 m" may be exact, so its rounding counts only from two digits on.
_ROUNDED = re.compile(r"0*\.?0*[1-9]\.?\d")


@dataclass(frozen=True)
class PhysicalQuantity:
    """An answer's size in SI units, the number that it was written with, and its unit if it has one."""

    size: float
    number: float
    dimensions: Any
    unit: PhysicalUnit | None
    # Half a unit in its last digit, in SI units; 0 if it may be exact.
    rounding: float
    direction: str


def _has_a_likely_unit(token: Token) -> bool:
    """Pint knows "2a" as two years and "3 R" as three gas constants. In an answer they are products."""
    rare = {"a", "b", "d", "k", "R", "t", "r", "G", "P", "D", "M", "B", "E", "q", "p", "f"}
    return token.unit is None or not rare.intersection(token.unit.symbols)


@lru_cache(4096)
def read_physical_quantity(answer: str) -> PhysicalQuantity | None:
    """Reads one number with or without a unit, as in "v = 3.0 x 10^8 m/s". Returns None for anything else."""
    if len(answer) > _LONGEST:
        return None
    text = re.sub(r"^(?:about|approximately|roughly)\s+", "", plain_physics(answer).rstrip(". "))
    if re.search(r"\d.*(?:[,;]|\band\b|\bor\b).*[=≈]", text):  # several values
        return None
    text = re.split("[=≈]", text)[-1].strip()
    direction = _DIRECTION.search(text)
    tokens = list(tokens_of(text[: direction.start()] if direction else text, is_answer=True))
    units = [token.unit for token in tokens if token.unit]
    if len(units) > 1 or not all(_has_a_likely_unit(token) for token in tokens):
        return None
    if units and not tokens[-1].unit:
        return None
    unit = units[0] if units else None
    bare = [Token(each.kind, each.text, 0, 0, each.value) for each in tokens if each.kind != "unit"]
    try:
        number = measure(bare, Reading("factor")).size
    except UnreadableError:
        return None
    factor, offset = (unit.factor, unit.offset) if unit else (1.0, 0.0)
    numbers = [token for token in tokens if token.kind == "number"]
    is_rounded = len(numbers) == 1 and abs(number) == numbers[0].value and _ROUNDED.match(numbers[0].text)
    rounding = numbers[0].rounding * factor if is_rounded else 0.0
    named = re.sub(r"\W|wards?|^\W*to(?:wards?)? the", "", direction[0].lower()) if direction else ""
    return PhysicalQuantity(number * factor + offset, number, unit.dimensions if unit else None, unit, rounding, named)


def _in_the_unit_of(gold: PhysicalQuantity, given: PhysicalQuantity, problem: str) -> float | None:
    """The answer as a number of the gold's unit. None if it is another kind of quantity."""
    if gold.unit is None:
        return given.size if given.unit and given.unit.symbols == ("%",) and abs(gold.number) < 1 else given.number
    if given.unit is None:
        asked = (
            token for found in re.finditer(r"\bin (?:units of )?(?=(.{1,30}))", problem) for token in _units(found[1])
        )
        is_asked = any(
            math.isclose(unit.factor, gold.unit.factor) and unit.dimensions == gold.dimensions for unit in asked
        )
        if gold.unit.symbols == ("%",) and abs(given.number) <= 1:
            return given.number * 100
        return given.number if is_asked or not gold.dimensions else None
    if given.dimensions != gold.dimensions:
        return None
    # A hertz is a turn a second, and SI takes a radian for 1.
    turns = [any(symbol.endswith(("Hz", "ertz")) for symbol in unit.symbols) for unit in (given.unit, gold.unit)]
    scale = math.tau ** ((turns[0] and gold.unit.has_angle) - (turns[1] and given.unit.has_angle))
    return (given.size * scale - gold.unit.offset) / gold.unit.factor


def _units(text: str) -> list[PhysicalUnit]:
    first = next(tokens_of(f"1 {plain_physics(text)}"))
    return [first.unit] if first.unit else []


def same_quantity(gold: str, answer: str, tolerance: float | None = None, problem: str = "") -> bool | None:
    """Says whether an answer is the gold quantity, within a relative tolerance. None if either is no quantity.

    Without a tolerance, it may be 1% off or round to the gold number. A number without a unit counts only where the
    problem asks for the gold's unit.
    """
    if (wanted := read_physical_quantity(gold)) is None or (given := read_physical_quantity(answer)) is None:
        return None
    if plain_physics(answer).replace(" ", "") == plain_physics(gold):  # 2mg may be a weight, and not a mass
        return True
    if wanted.direction and given.direction and wanted.direction != given.direction:
        return False
    if (number := _in_the_unit_of(wanted, given, problem)) is None:
        return False
    allowed = (USUAL_TOLERANCE if tolerance is None else tolerance) * abs(wanted.number)
    rounding = wanted.rounding / (wanted.unit.factor if wanted.unit else 1) if tolerance is None else 0
    # Converting leaves noise in the last bits, and 0 °C has no relative error.
    return abs(number - wanted.number) <= max(allowed, rounding) + 1e-9 * (abs(wanted.number) or abs(wanted.size))


def with_its_unit(answer: str, text: str) -> str:
    """Adds the unit that follows a bare answer in the text, as in "\\boxed{5.6} kW"."""
    found = read_physical_quantity(answer)
    if found is None or found.unit or (position := text.rfind(answer)) < 0:
        return answer
    after = text[position + len(answer) :][:_LONGEST].lstrip("}").partition("\n")[0]
    after = plain_physics(f"1{after}" if after[:1].isalpha() else f"1 {after}")
    first = next(tokens_of(after, is_answer=bool(re.match(r"1 ?[a-zA-Z]\b(?![ '])", after))))
    return f"{answer} {first.text[1:].strip()}" if first.unit and not re.match(r"1 A [a-z]", after) else answer


class PhysicsGrader(MathsGrader):
    """Compares quantities within a tolerance, and any other answers as maths."""

    def __init__(self, task: Task, settings: GraderSettings) -> None:
        super().__init__(task, settings)
        self._tolerance = settings.tolerance

    def compare(self, first: str, second: str, problem: str = "") -> PendingVerdict:
        if (same := same_quantity(first, second, self._tolerance, problem)) is None:
            return self._grader.compare(first, second, problem)
        return PendingVerdict("match" if same else "mismatch")

    def fingerprints(self, answers: list[str]) -> Iterator[list[str]]:
        found = zip(map(read_physical_quantity, answers), super().fingerprints(answers), strict=True)
        return (["a quantity"] if quantity else prints for quantity, prints in found)

    def start(self, solution: Record, answer: str | None) -> PendingVerdict:
        if not self.task.can_grade(solution):
            return PendingVerdict("no_gold")
        if answer is None:
            return PendingVerdict("no_answer")
        gold, problem = str(solution[self.task.gold_field or "answer"]), solution.get("problem") or ""
        # Options may lie within the tolerance of each other, and a value that is one of them names that one.
        options = listed_options(problem)
        exact = [letter for letter, text in options.items() if same_quantity(text, answer, tolerance=0.0)]
        if gold.strip("() ") in options and len(exact) == 1:
            return PendingVerdict("match" if exact == [gold.strip("() ")] else "mismatch")
        return self.compare(*in_the_same_terms(gold, answer, problem), problem)
