"""Checks one solution's steps without a model."""

from collections.abc import Sequence
from typing import NamedTuple

from pprmctl.consistency.claims.chains import check_chain
from pprmctl.consistency.claims.context import Context
from pprmctl.consistency.claims.statements import read_statements


class StepCheck(NamedTuple):
    """`value` is 1 if the step's claims hold, 0 if one fails, and None if nothing could be checked."""

    value: int | None = None
    failure: str | None = None


def check_steps(problem: str, steps: Sequence[str]) -> list[StepCheck]:
    """A check for each step."""
    context, checks = Context(problem, steps), []
    for step, offset in zip(steps, context.offsets, strict=False):
        verdicts = [verdict for found in read_statements(step) for verdict in check_chain(found, context, offset)]
        failure = next((verdict.reason for verdict in verdicts if not verdict.holds), None)
        checks.append(StepCheck(0, failure) if failure else StepCheck(1 if verdicts else None))
    return checks
