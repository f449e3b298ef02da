"""Checks one solution's steps without a model."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from pprmctl.records.counts import Count, count
from pprmctl.signals.checks.claims.arithmetic import Verdict
from pprmctl.signals.checks.claims.bounds import check_bound
from pprmctl.signals.checks.claims.budget import operation_budget
from pprmctl.signals.checks.claims.carried import check_carried
from pprmctl.signals.checks.claims.chains import check_chain
from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.copies import check_copies
from pprmctl.signals.checks.claims.derivations import check_derivation
from pprmctl.signals.checks.claims.functions import check_call
from pprmctl.signals.checks.claims.ledger import Ledger
from pprmctl.signals.checks.claims.named_parts import check_named_parts
from pprmctl.signals.checks.claims.prose import check_prose
from pprmctl.signals.checks.claims.restatements import check_restatements
from pprmctl.signals.checks.claims.rewrites import check_rewrites
from pprmctl.signals.checks.claims.solved import check_solved
from pprmctl.signals.checks.claims.statements import LONGEST_STEP
from pprmctl.signals.checks.claims.substitutions import check_substitution
from pprmctl.signals.checks.recoveries import correcting_step, reaches
from pprmctl.tasks.long_thinking import thinking_steps
from pprmctl.tasks.splitting import is_long_thinking

LONGEST_SOLUTION = 60_000
MOST_OPERATIONS = 2_000_000
_LONGEST_REASON = 200
# A step that is checked alone is read in pieces that end with a line or a sentence, each with a budget of its own.
_PIECE = re.compile(r"(?s).{1,4000}(?:\Z|\n|(?<=[a-z\d$])\. )|.{1,4000}")
_OPERATIONS_PER_PIECE = 100_000
# What follows a claim may take it back.
_LOOKAHEAD = 200
_AGAINST_EARLIER_WORK = (check_substitution, check_call, check_solved, check_bound, check_copies)


class StepCheck(NamedTuple):
    """The check of one step. `value` is 1 if its claims hold, 0 if one fails, and None if it makes none."""

    value: int | None = None
    failure: str | None = None
    # Whether every failure before this step has been corrected or left behind by its end.
    recovers: bool = False


def readable_steps(steps: Sequence[str]) -> list[str]:
    """Returns the leading steps that fit the limit, with an empty one in place of any that is too long."""
    kept = [step if len(step) <= LONGEST_STEP else "" for step in steps]
    return [
        step
        for step, total in zip(kept, accumulate(len(step) + 1 for step in kept), strict=True)
        if total <= LONGEST_SOLUTION
    ]


def _verdicts(context: Context, reached: list[int]) -> Iterator[tuple[int, Verdict]]:
    """Each step's own claims, in order; then the checks that run over the whole solution. `reached` gets each step."""
    ledger, position = Ledger(context), 0
    for step, text in enumerate(context.steps):
        found: list[Verdict | None] = []
        while position < len(ledger.entries) and (entry := ledger.entries[position]).step == step:
            found.append(check_derivation(ledger, position, context))
            found += check_chain(entry, context)
            found += check_rewrites(ledger, position, context)
            found += check_carried(ledger, position, context)
            found += (check(ledger, position, context) for check in _AGAINST_EARLIER_WORK)
            position += 1
        found += check_prose(text, context, context.offsets[step])
        yield from ((step, verdict) for verdict in found if verdict)
        reached.append(step)
    for check_solution in (check_named_parts, check_restatements):
        yield from check_solution(ledger, context)


def _shortened(reason: str) -> str:
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[: half - 5]} ... {reason[-half:]}"


def _merged(check: StepCheck, verdict: Verdict) -> StepCheck:
    if check.value == 0:
        return check
    return StepCheck(1) if verdict.holds else StepCheck(0, _shortened(verdict.reason))


def _pieces(step: str, following: str) -> Iterator[list[str]]:
    """Each piece of a step, with the text after it. A calculation that a cut goes through is left out."""
    whole, was_cut = f"{step}\n\n{following}", False
    for piece in _PIECE.finditer(step):
        is_cut = piece.end() < len(step) and not piece[0].endswith(("\n", ". "))
        words = [word.span() for word in re.finditer("[a-z]{3,} ", piece[0])] if is_cut or was_cut else []
        start = (words[0][0] if words else len(piece[0])) if was_cut else 0
        end = (words[-1][1] if words else 0) if is_cut else len(piece[0])
        yield [piece[0][start:end], whole[piece.end() : piece.end() + _LOOKAHEAD]]
        was_cut = is_cut


def _own_verdicts(context: Context) -> Iterator[Verdict | None]:
    """The checks that need no earlier step: chains of equalities, and arithmetic in words."""
    for entry in Ledger(context).entries:
        yield from check_chain(entry, context) if entry.step == 0 else ()
    yield from check_prose(context.steps[0], context, context.offsets[0])


def _checked_alone(problem: str, steps: Sequence[str], index: int, check: StepCheck) -> StepCheck:
    unfinished = 0
    for texts in _pieces(steps[index], "".join(steps[index + 1 : index + 2])[:_LOOKAHEAD]):
        unfinished += 1
        with operation_budget(_OPERATIONS_PER_PIECE):
            for verdict in filter(None, _own_verdicts(Context(problem, texts))):
                check = _merged(check, verdict)
            unfinished -= bool(texts[0])
    count(Count.UNFINISHED_STEPS, unfinished > 0)
    return check


def _checked_together(problem: str, steps: Sequence[str]) -> list[StepCheck]:
    """A step past the limits on length and work is checked on its own."""
    checks = [StepCheck()] * len(steps)
    reached: list[int] = []
    with operation_budget(MOST_OPERATIONS):
        for step, verdict in _verdicts(Context(problem, readable_steps(steps)), reached):
            checks[step] = _merged(checks[step], verdict)
    for index, step_text in enumerate(steps):
        if index >= len(reached) or len(step_text) > LONGEST_STEP:
            count(Count.STEPS_PAST_LIMIT)
            checks[index] = _checked_alone(problem, steps, index, checks[index])
    return checks


def _with_recoveries(checks: list[StepCheck], steps: Sequence[str], thinking: int, drafts: int) -> list[StepCheck]:
    """Marks where the solution recovers. A failure in its thinking that it recovers from no longer counts."""
    concludes_at = min(drafts, len(steps) - 1)
    # The step by which each failure is over; None if it stands.
    ends: dict[int, int | None] = {}
    for index, check in enumerate(checks):
        if check.value == 0 and (failure := check.failure):
            end = correcting_step(failure, index if index < thinking else index + 1, steps)
            if end is None and index < concludes_at and not reaches(failure, "\n".join(steps[concludes_at:])):
                end = concludes_at
            if end is not None and index < thinking:
                count(Count.WITHDRAWN_FAILURES)
                checks[index] = StepCheck(None, f"withdrawn: {failure}")
            ends[index] = end
    for end in {end for index, end in ends.items() if end is not None and end > index}:
        if all(other is not None and other <= end for index, other in ends.items() if index < end):
            checks[end] = checks[end]._replace(recovers=True)
    return checks


def check_steps(problem: str, steps: Sequence[str], *, physics: bool = False) -> list[StepCheck]:
    """Checks the claims in each step of a solution, and with `physics` their arithmetic with units too.

    Long thinking tries values and methods that contradict each other, so each of its steps is checked on its own,
    and the reply after it as a solution by itself.
    """
    problem, thinking = problem[:LONGEST_STEP], thinking_steps(steps)
    drafts = thinking if thinking and is_long_thinking("\n\n".join(steps)) else 0
    checks = [_checked_alone(problem, steps, index, StepCheck()) for index in range(drafts)]
    checks += _checked_together(problem, steps[drafts:])
    if physics:
        from pprmctl.signals.checks.physics.laws import check_physics

        for index, verdict in check_physics(readable_steps(steps[drafts:])):
            checks[drafts + index] = _merged(checks[drafts + index], verdict)
    return _with_recoveries(checks, steps, thinking, drafts)
