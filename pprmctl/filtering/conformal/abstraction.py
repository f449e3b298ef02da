"""Masks the numbers in steps and leaves the pattern of the reasoning (CCPO, A.1)."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from pprmctl.filtering.graph.terms import NUMBER, number_value, without_step_number


def _placeholder(index: int) -> str:
    """A to Z, then AA, AB..."""
    return (_placeholder(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def mask_numbers(steps: Sequence[str]) -> list[str]:
    """Replaces numbers by letters such as `[A]`; equal numbers share one, so a result can be traced across steps."""
    letters: dict[str, str] = {}

    def mask(number: re.Match[str]) -> str:
        return f"[{letters.setdefault(number_value(number[0]), _placeholder(len(letters)))}]"

    return [NUMBER.sub(mask, without_step_number(step)) for step in steps]
