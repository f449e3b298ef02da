"""Checks one solution's steps without a model: which rules run, and within what limits.

A failure must be trustworthy, so each rule abstains wherever the text could be right on another reading:

- calculations: on units, scales, percentages, clock times, other bases, an operation that the problem defines,
  matrices, limits, integrals, and sums with an ellipsis;
- lines in solving: on cases, second roots, trial values, several unknowns in a congruence, and what the writer denies;
- rewrites: on an equation that may be a condition, or that uses a relation given earlier;
- values: on rounded solutions, inverse functions, recurrences, piecewise definitions, and values of another case;
- bounds: on constraints that are given in words.

Outside a model's thinking, a check depends on later steps in only three ways. A claim that ends its step does not fail
if the next step opens by denying it. An equation is no failed rewrite if one of the next six statements solves it. And
a mention of a base, a modulus, matrices or complex numbers applies to every step.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from pprmctl.checks.algebra.work_limit import operation_budget
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import History
from pprmctl.checks.reading.math_statements import LONGEST_STEP
from pprmctl.checks.recoveries import correcting_step, reaches
from pprmctl.checks.rules.arithmetic import Verdict, overall_verdict
from pprmctl.checks.rules.calculations import check_calculations
from pprmctl.checks.rules.carried_values import check_carried_values
from pprmctl.checks.rules.congruences import check_next_congruence
from pprmctl.checks.rules.derived_equations import check_copied_equation, check_next_equation
from pprmctl.checks.rules.function_values import check_function_value
from pprmctl.checks.rules.inequalities import check_credited_bound, check_next_inequality
from pprmctl.checks.rules.named_parts import check_named_parts
from pprmctl.checks.rules.rewrites import check_restatements, check_rewrites
from pprmctl.checks.rules.stated_solutions import check_stated_solution
from pprmctl.checks.rules.substitutions import check_substitution
from pprmctl.checks.rules.worded_claims import check_worded_claims
from pprmctl.checks.rules.worked_values import check_worked_value
from pprmctl.records.counts import Count, count
from pprmctl.tasks.splitting import is_long_thinking
from pprmctl.tasks.thinking import thinking_steps

# The rules, each with a claim that it refutes. A rule abstains when in doubt, and a step reports its first failure.
# `physics.check_physics` is added for that task. `python -m tests.bench.verifying rules` counts each rule's finds.
STATEMENT_RULES = (
    check_worked_value,  # Total = 12 + 30. Total = 44.
    check_next_equation,  # 4x + 2 = 22, so x = 6
    check_next_congruence,  # 3x ≡ 4 (mod 7), so x ≡ 5 (mod 7)
    check_next_inequality,  # -2x + 1 < 7 ⇒ x < -3
    check_calculations,  # 7 * 8 = 54
    check_rewrites,  # Expanding, (x + 3)^2 = x^2 + 3x + 9
    check_carried_values,  # For n = 3, n^2 + n = 15
    check_substitution,  # 2x + y = 7 and x - y = 2. Adding the equations, we get 3x = 5
    check_function_value,  # Let f(x) = x^2 + 1. Then f(3) = 7
    check_stated_solution,  # x^2 - 5x + 6 = 0. The roots are x = 2 and x = 4
    check_credited_bound,  # By AM-GM, a^2 + b^2 ≥ a + b
    check_copied_equation,  # "The given equation is x^2 + 3x + 10 = 0", where the problem has - 10
)
STEP_RULES = (
    check_worded_claims,  # Note that 51 is prime
)
SOLUTION_RULES = (
    check_named_parts,  # "This is A + B, where A = (2 - 7) and B = (4 - 6)", in the problem (2 - 7) * (4 - 6)
    check_restatements,  # We have 2(x + 3) - x. Simplifying, we get x + 5
)

LONGEST_SOLUTION = 60_000
MOST_OPERATIONS = 2_000_000
_LONGEST_REASON = 200
# A step that is checked alone is read in pieces that end with a line or a sentence, each with a budget of its own.
_PIECE = re.compile(r"(?s).{1,4000}(?:\Z|\n|(?<=[a-z\d$])\. )|.{1,4000}")
_OPERATIONS_PER_PIECE = 100_000
# What follows a claim may take it back.
_LOOKAHEAD = 200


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


def _shortened(reason: str) -> str:
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[: half - 5]} ... {reason[-half:]}"


def _merged(check: StepCheck, verdict: Verdict | None) -> StepCheck:
    if verdict is None or check.value == 0:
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
    """Applies to the first step the rules that need no earlier one."""
    history = History(context)
    yield from (check_calculations(history, position, context) for position in history.positions_in(0))
    yield from check_worded_claims(0, context)


def _checked_alone(problem: str, steps: Sequence[str], index: int, check: StepCheck) -> StepCheck:
    unfinished = 0
    for texts in _pieces(steps[index], "".join(steps[index + 1 : index + 2])[:_LOOKAHEAD]):
        unfinished += 1
        with operation_budget(_OPERATIONS_PER_PIECE):
            for verdict in _own_verdicts(Context(problem, texts)):
                check = _merged(check, verdict)
            unfinished -= bool(texts[0])
    count(Count.UNFINISHED_STEPS, unfinished > 0)
    return check


def _step_verdicts(history: History, step: int, context: Context) -> Iterator[Verdict | None]:
    for position in history.positions_in(step):
        yield from (rule(history, position, context) for rule in STATEMENT_RULES)
    for rule in STEP_RULES:
        yield from rule(step, context)


def _checked_together(problem: str, steps: Sequence[str]) -> list[StepCheck]:
    """Applies every rule. A step past the limits on length and work is checked on its own."""
    checks, finished = [StepCheck()] * len(steps), 0
    with operation_budget(MOST_OPERATIONS):
        context = Context(problem, readable_steps(steps))
        history = History(context)
        for step in range(len(context.steps)):
            checks[step] = _merged(checks[step], overall_verdict(_step_verdicts(history, step, context)))
            finished += 1
        for rule in SOLUTION_RULES:
            for step, verdict in rule(history, context):
                checks[step] = _merged(checks[step], verdict)
    for step, text in enumerate(steps):
        if step >= finished or len(text) > LONGEST_STEP:
            count(Count.STEPS_PAST_LIMIT)
            checks[step] = _checked_alone(problem, steps, step, checks[step])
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
        from pprmctl.checks.physics import check_physics

        for index, verdict in check_physics(readable_steps(steps[drafts:])):
            checks[drafts + index] = _merged(checks[drafts + index], verdict)
    return _with_recoveries(checks, steps, thinking, drafts)
