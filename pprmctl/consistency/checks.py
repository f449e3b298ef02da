"""Checks one solution's steps without a model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pprmctl.consistency.claims.arithmetic import Verdict
from pprmctl.consistency.claims.chains import check_chain
from pprmctl.consistency.claims.conflicts import find_conflicts
from pprmctl.consistency.claims.context import Context
from pprmctl.consistency.claims.derivations import check_derivation
from pprmctl.consistency.claims.ledger import Entry, Ledger
from pprmctl.consistency.claims.prose import check_prose
from pprmctl.consistency.claims.rewrites import check_rewrites
from pprmctl.consistency.claims.statements import read_statements


class StepCheck(NamedTuple):
    """`value` is 1 if the step's claims hold, 0 if one fails, and None if nothing could be checked."""

    value: int | None = None
    failure: str | None = None


def _verdicts(problem: str, steps: Sequence[str]) -> Iterator[tuple[int, Verdict]]:
    context = Context(problem, steps)
    entries = [
        Entry(statement, step, offset + statement.start, offset + statement.end)
        for step, (text, offset) in enumerate(zip([problem, *steps], [0, *context.offsets], strict=False), -1)
        for statement in read_statements(text)
    ]
    ledger = Ledger(entries)
    for position, entry in enumerate(entries):
        if entry.step >= 0 and entry.statement.relations:
            found = [
                check_derivation(ledger, position, context),
                *check_chain(entry.statement, context, context.offsets[entry.step]),
                *check_rewrites(ledger, position, context),
            ]
            yield from ((entry.step, verdict) for verdict in found if verdict)
    for step, text in enumerate(steps):
        yield from ((step, verdict) for verdict in check_prose(text, context, context.offsets[step]))
    yield from ((step, Verdict(False, reason)) for step, reason in find_conflicts(ledger, context))


def check_steps(problem: str, steps: Sequence[str]) -> list[StepCheck]:
    """A check for each step."""
    checks = [StepCheck()] * len(steps)
    for step, verdict in _verdicts(problem, steps):
        if checks[step].value != 0:
            checks[step] = StepCheck(1) if verdict.holds else StepCheck(0, verdict.reason)
    return checks
