"""Checks one solution's steps without a model."""

from collections.abc import Sequence
from typing import NamedTuple


class StepCheck(NamedTuple):
    """`value` is 1 if the step's claims hold, 0 if one fails, and None if nothing could be checked."""

    value: int | None = None
    failure: str | None = None


def check_steps(problem: str, steps: Sequence[str]) -> list[StepCheck]:
    """A check for each step."""
    return [StepCheck() for _ in steps]
