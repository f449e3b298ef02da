"""Preference pairs from one problem's solutions (the PPRM paper's Eq. 1 and Assumption 1).

A pair is a good state and a bad one at the same depth. Siblings come first, since they differ in one step only. Among
equals, Monte Carlo values go by Q_chosen x Q_reject, and other signals (a judge, labels) at random, with the bad side
cut after its first wrong step.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from pprmctl.hashing import derive_seed, digest
from pprmctl.records.fields import Record, problem_fields, problem_id
from pprmctl.records.signals import Signal
from pprmctl.records.tree import State, merge_states, rated_states
from pprmctl.signals.settings import PairSettings, QSettings

# 0.3 - 0.1 must count as a gap of 0.2.
_ROUNDING = 1e-9


def _step_candidates(solutions: list[Record], signal: Signal) -> Iterator[tuple[State, State]]:
    states = rated_states(solutions, signal)
    by_depth: dict[int, tuple[list[State], list[State]]] = defaultdict(lambda: ([], []))
    error = None  # the states are sorted, so all that follow from an error come right after it
    for steps, state in states.items():
        # A value is about the whole prefix, but a verdict is about one step, and says little after an error.
        if signal.monte_carlo or error is None or steps[: len(error)] != error:
            is_bad = not signal.is_good(state.value)
            by_depth[len(steps)][is_bad].append(state)
            error = steps if is_bad else None
    for good_states, bad_states in by_depth.values():
        yield from product(good_states, bad_states)


def _outcome(record: Record, signal: Signal) -> float | None:
    """A whole solution's value: where it ended for Monte Carlo values, and its worst step for other signals."""
    values = signal.values(record)
    if signal.monte_carlo:
        return values[-1] if values else None
    worst = min((value for value in values if value is not None), default=None)
    return None if worst is None or (signal.is_good(worst) and values[-1] is None) else worst


def _trajectory_candidates(solutions: list[Record], signal: Signal) -> Iterator[tuple[State, State]]:
    states = merge_states((tuple(record["steps"]), _outcome(record, signal), record) for record in solutions).values()
    good = [state for state in states if signal.is_good(state.value)]
    return product(good, [state for state in states if not signal.is_good(state.value)])


def select_pairs(solutions: list[Record], signal: Signal, settings: PairSettings, q: QSettings) -> list[Record]:
    """Makes preference pairs from one problem's solutions. They are the same whatever the solutions' order."""
    generator = random.Random(derive_seed(settings.seed, str(problem_id(solutions[0]))))
    find = _step_candidates if settings.level == "step" else _trajectory_candidates
    candidates = find(solutions, signal)
    if settings.agree:
        second = Signal.of(solutions[0], settings.agree, settings.agree_threshold)
        agreed = {(chosen.steps, rejected.steps) for chosen, rejected in find(solutions, second)}
        candidates = (pair for pair in candidates if (pair[0].steps, pair[1].steps) in agreed)

    def priority(pair: tuple[State, State]) -> tuple[bool, float]:
        chosen, rejected = pair
        siblings = settings.level == "step" and chosen.steps[:-1] == rejected.steps[:-1]
        if not signal.monte_carlo:
            return siblings, generator.random()
        weight = q.chosen(chosen.value, chosen.length) * q.rejected(rejected.value, rejected.length)
        # The largest of weight / Exp(1) are a draw without replacement in proportion to the weights.
        return siblings, weight / generator.expovariate(1) if settings.sample else weight

    wide_enough = (pair for pair in candidates if pair[0].value - pair[1].value >= settings.min_gap - _ROUNDING)
    shared = problem_fields(*solutions)
    return [
        {
            "id": f"{shared['problem_id']}/{digest(chosen.steps, rejected.steps)}",
            **shared,
            "chosen": list(chosen.steps),
            "rejected": list(rejected.steps),
            "chosen_value": chosen.value,
            "rejected_value": rejected.value,
        }
        for chosen, rejected in heapq.nlargest(settings.max_pairs, wide_enough, priority)
    ]
