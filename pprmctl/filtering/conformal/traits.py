"""The description of a set of solutions that a calibration stores: a histogram of each of a few traits.

Stored calibrations refer to the traits by name, so a definition must never change; give a better one a new name.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pprmctl.filtering.conformal.truth import ends_wrong, known_errors
from pprmctl.records.fields import Record
from pprmctl.records.signals import Values

# How many solutions have each value of a trait.
Histogram = dict[float, int]

_NOT_DIGITS = re.compile(r"[^0-9]+")


class Trait(NamedTuple):
    """How to say that a solution's trait is at most some value, and how far two values may lie apart and be alike."""

    phrase: str
    slack: float = 0
    ratio: float = 1


KNOWN_WRONG = "known_wrong"
TRAITS = {
    KNOWN_WRONG: Trait("are not known to be wrong"),
    "share_kept": Trait("keep at most {:.0%} of their steps", 0.02),
    "first_risk": Trait("have a first step with a risk of at most {:g}", 0.01),
    "lowest_risk": Trait("have a step with a risk of at most {:g}", 0.01),
    "highest_risk": Trait("have no step with a risk above {:g}", 0.01),
    "mean_risk": Trait("have a mean risk of at most {:g}", 0.01),
    "steps": Trait("have at most {:g} steps", 0, 1.1),
    "step_length": Trait("have at most {:g} characters a step", 10, 1.1),
    "step_digits": Trait("have at most {:g} digits a step", 2, 1.1),
    "problem_length": Trait("have a problem of at most {:g} characters", 10, 1.1),
}


class Outcome(NamedTuple):
    """One filtered solution's traits, and whether it is known to keep an unsound step; None if nothing could tell."""

    traits: dict[str, float]
    missed: bool | None


@dataclass(frozen=True, slots=True)
class Facts:
    """What a record shows apart from its signal: the size of its text, and what is known to be wrong with it."""

    step_length: float | None
    step_digits: float | None
    problem_length: int | None
    errors: tuple[int, ...] | None
    ends_wrong: bool | None

    @classmethod
    def of(cls, record: Record, truth: str | None) -> "Facts":
        """Reads them from a solution. Whatever it lacks is None."""
        steps, problem = record.get("steps"), record.get("problem")
        text = "".join(steps or ())
        return cls(
            len(text) / len(steps) if steps else None,
            len(_NOT_DIGITS.sub("", text)) / len(steps) if steps else None,
            len(problem) if problem else None,
            known_errors(record, truth),
            ends_wrong(record),
        )

    def outcome(self, values: Values, kept: Sequence[int]) -> Outcome:
        """Describes the solution, given its signal and the steps that the filter keeps."""
        risks = [1 - (value or 0) for value in values] or [1]
        traits = {
            KNOWN_WRONG: bool(self.errors or self.ends_wrong),
            "share_kept": len(kept) / len(risks),
            "first_risk": risks[0],
            "lowest_risk": min(risks),
            "highest_risk": max(risks),
            "mean_risk": fmean(risks),
            "steps": len(values),
            "step_length": self.step_length,
            "step_digits": self.step_digits,
            "problem_length": self.problem_length,
        }
        keeps_error = not set(self.errors or ()).isdisjoint(kept)
        missed = keeps_error or bool(self.ends_wrong and len(kept) == len(risks))
        return Outcome(
            {name: value for name, value in traits.items() if value is not None},
            None if self.errors is None and self.ends_wrong is None else missed,
        )


def histograms(outcomes: Iterable[Outcome]) -> dict[str, Histogram]:
    """Counts the values of each trait, to two significant digits, so that any number of solutions takes a few kB."""
    found: dict[str, Counter[float]] = defaultdict(Counter)
    for outcome in outcomes:
        for name, value in outcome.traits.items():
            found[name][float(f"{round(value, 3):.2g}")] += 1
    return {name: dict(sorted(found[name].items())) for name in TRAITS if name in found}
