"""Preference pairs from one problem's solutions (the PPRM paper's Eq. 1 and Assumption 1).

A pair is a good state and a bad one at the same depth. Siblings come first, since they differ in one step only. Among
equals, Monte Carlo values go by Q_chosen x Q_reject, and other signals (a judge, labels) at random, with the bad side
cut after its first wrong step.

Every graded solution gives its last step a value for free, so most of a tree's possible pairs are there. Under
`spread`, the step positions take turns, and none may hold much more than its share. With Monte Carlo values, the last
steps of all solutions count as one position, whatever their lengths. The limit on a share applies only to the values of
the papers' searches; if too few positions have pairs to meet it, each gives one.
"""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from statistics import median

from pprmctl.hashing import derive_seed, digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, problem_fields, problem_id
from pprmctl.records.observations import path_fields, path_of
from pprmctl.records.signals import Signal
from pprmctl.records.tree import Opinion, State, StepTree, merge_states
from pprmctl.signals.settings import PairSettings, QSettings

# 0.3 - 0.1 must count as a gap of 0.2.
_ROUNDING = 1e-9
# A position may hold a fifth of a problem's pairs, or in short solutions one and a half times its even share.
_SHARE, _EVEN_SHARES = 1 / 5, 1.5
# The position of the last step of a solution of any length.
_LAST = -1

# A good state and a bad one.
_Pair = tuple[State, State]
# The good and the bad states that may be paired with each other.
_Sides = tuple[list[State], list[State]]
# Whether a pair's sides are siblings, and its weight among such pairs.
_Priority = Callable[[_Pair], tuple[bool, float]]

# Up to this many pairs of one depth, all are candidates.
_ALL_UP_TO = 4096
# Past that, pairs that are chosen by chance are drawn from this many times as many as are wanted.
_SURPLUS = 16


class _Shortlist:
    """Lists the candidates among good and bad states, of which at most `wanted` will be taken.

    Their number grows only in step with that of the states. `weights` gives a good and a bad state's factors, where
    the pairs with the largest product are taken; without it they are taken by chance.
    """

    def __init__(self, wanted: int, weights: tuple[Callable[[State], float], ...] | None, seed: int) -> None:
        self._wanted, self._weights, self._generator = wanted, weights, random.Random(seed)

    def _is_short(self, good: list[State], bad: list[State]) -> bool:
        return len(good) * len(bad) <= max(_ALL_UP_TO, _SURPLUS * self._wanted)

    def _of(self, good: list[State], bad: list[State]) -> Iterable[_Pair]:
        if self._is_short(good, bad):
            return product(good, bad)
        if self._weights is None:
            drawn = self._generator.sample(range(len(good) * len(bad)), _SURPLUS * self._wanted)
            return [(good[index // len(bad)], bad[index % len(bad)]) for index in sorted(drawn)]
        good, bad = (sorted(side, key=key, reverse=True) for side, key in zip((good, bad), self._weights, strict=True))
        # The pair of the i-th and the j-th best has i x j pairs that are at least as good as itself.
        ranked = enumerate(good[: self._wanted], 1)
        return [(chosen, rejected) for rank, chosen in ranked for rejected in bad[: self._wanted // rank]]

    def pairs(self, good: list[State], bad: list[State]) -> Iterator[_Pair]:
        """Yields the candidates, among which are the best siblings."""
        if self._is_short(good, bad):
            yield from product(good, bad)
            return
        families: dict[int, tuple[list[State], list[State]]] = defaultdict(lambda: ([], []))
        for side, states in enumerate((good, bad)):
            for state in states:
                families[state.parent][side].append(state)
        yield from dict.fromkeys(pair for sides in (*families.values(), (good, bad)) for pair in self._of(*sides))


def q_chosen(value: float, length: float, alpha: float, beta: float, unit_length: float) -> float:
    """Returns the Q value of a good state (PPRM, Eq. 1), which rises with its value and falls with its length.

    The paper omits `unit_length`, without which the second factor swamps the first.
    """
    return float(alpha ** (1 - value) * beta ** (length / unit_length))


def q_rejected(value: float, length: float, alpha: float, beta: float, unit_length: float) -> float:
    """Returns the Q value of a bad state (PPRM, Eq. 1), which falls with both its value and its length."""
    return q_chosen(1 - value, length, alpha, beta, unit_length)


def _sides_by_depth(solutions: list[Record], signal: Signal) -> Iterable[_Sides]:
    by_depth: dict[int, _Sides] = defaultdict(lambda: ([], []))
    after_error = 0
    for state in StepTree(solutions, signal).states():
        # A value is about the whole prefix, but a verdict is about one step, and says little after an error.
        if signal.monte_carlo or state.number >= after_error:
            is_bad = not signal.is_good(state.value)
            by_depth[state.depth][is_bad].append(state)
            after_error = state.last_below + 1 if is_bad else 0
    return by_depth.values()


def _outcome(record: Record, signal: Signal) -> float | None:
    """A whole solution's value: where it ended for Monte Carlo values, and its worst step for other signals."""
    if signal.monte_carlo:
        return signal.soft_values(record)[-1] if record["steps"] else None
    values = signal.values(record)
    worst = min((value for value in values if value is not None), default=None)
    return None if signal.first_missed(values) >= 0 and (worst is None or signal.is_good(worst)) else worst


def _whole_solutions(solutions: list[Record], signal: Signal) -> Iterable[_Sides]:
    states = merge_states((path_of(record), _outcome(record, signal), record) for record in solutions).values()
    good = [state for state in states if signal.is_good(state.value)]
    return [(good, [state for state in states if not signal.is_good(state.value)])]


def _agreed(sides: Iterable[_Sides], others: Iterable[_Sides]) -> Iterator[_Sides]:
    """Keeps the states that a second signal puts on the same side. They are told apart by a hash of their steps."""
    known = {(side, hash(state.steps)) for each in others for side, states in enumerate(each) for state in states}
    for good, bad in sides:
        yield [s for s in good if (0, hash(s.steps)) in known], [s for s in bad if (1, hash(s.steps)) in known]


def _within_reach(good: list[State], bad: list[State], min_gap: float) -> _Sides:
    """Leaves out the states that are not far enough from any state of the other side."""
    highest, lowest = max((s.value for s in good), default=0), min((s.value for s in bad), default=0)
    least = min_gap - _ROUNDING
    return [s for s in good if s.value - lowest >= least], [s for s in bad if highest - s.value >= least]


def _quota(sizes: list[int], share: float, max_pairs: int) -> int:
    """The most pairs that each position may give, so that none has over `share` of them; 0 if even 1 is too many."""
    levels = range(1, min(max(sizes, default=0), math.ceil(share * max_pairs)) + 1)
    return max((n for n in levels if n <= share * sum(min(size, n) for size in sizes) + _ROUNDING), default=0)


def _spread(
    pairs: Iterable[_Pair], priority: _Priority, solutions: list[Record], signal: Signal, max_pairs: int, seed: int
) -> list[_Pair]:
    """Takes the best pair of each position, then the second best of each, and so on; siblings before all others."""
    ends = {path_of(record) for record in solutions} if signal.monte_carlo else set()
    best: dict[int, list[tuple[tuple[bool, float], int, _Pair]]] = defaultdict(list)
    for index, pair in enumerate(pairs):  # heaps, since there may be millions of pairs
        heap = best[_LAST if ends and pair[1].ends_a_solution else pair[1].depth]
        (heapq.heappush if len(heap) < max_pairs else heapq.heappushpop)(heap, (priority(pair), -index, pair))
    sizes, quota = [len(heap) for heap in best.values()], max_pairs
    # Other pairs lie where the errors really are, and unsearched solutions have only their last steps.
    by_values = (signal.values(record) for record in solutions if signal.verdict(record) is None)
    if signal.monte_carlo and any(value is not None for values in by_values for value in values[:-1]):
        quota = _quota(sizes, max(_SHARE, _EVEN_SHARES / median(len(steps) for steps in ends if steps)), max_pairs)
    if not quota and len(best) > 1 and not any(siblings for (siblings, _), _, _ in best.get(_LAST, ())):
        best.pop(_LAST, None)  # with so few positions, the last is kept only for an error that is really there
    turns = [
        ((not siblings, turn, derive_seed(seed, position)), pair)
        for position, heap in best.items()
        for turn, ((siblings, _), _, pair) in enumerate(heapq.nlargest(quota or 1, heap))
    ]
    count(Count.CROWDED_PAIRS, min(sum(sizes), max_pairs) - min(len(turns), max_pairs))
    return [pair for _, pair in heapq.nsmallest(max_pairs, turns, lambda turn: turn[0])]


def _pair_of_endings(located: list[Record], signal: Signal, min_gap: float, seed: int) -> _Pair | None:
    """A sound solution and a faulty one with as many steps, both whole."""
    ends: list[Opinion] = [
        (path_of(record), signal.values(record)[-1] if signal.verdict(record) == -1 else 0, record)
        for record in located
        if record["steps"]
    ]
    by_depth: dict[int, _Sides] = defaultdict(lambda: ([], []))
    for state in merge_states(ends).values():
        by_depth[state.depth][not signal.is_good(state.value)].append(state)
    reached = (_within_reach(good, bad, min_gap) for good, bad in by_depth.values())
    if not (options := [(good, bad) for good, bad in reached if good and bad]):
        return None
    generator = random.Random(seed)
    good, bad = generator.choice(options)
    return max(good, key=lambda state: state.value), min(bad, key=lambda state: (state.value, generator.random()))


def select_pairs(solutions: list[Record], signal: Signal, settings: PairSettings, q: QSettings) -> list[Record]:
    """Makes preference pairs from one problem's solutions. They are the same whatever the solutions' order."""
    seed = derive_seed(settings.seed, str(problem_id(solutions[0])))
    generator = random.Random(seed)
    find = _sides_by_depth if settings.level == "step" else _whole_solutions
    # Beside solutions whose errors were located, one that was not searched would only crowd the last step.
    located = [record for record in solutions if settings.level == "step" and signal.verdict(record) is not None]
    sides = find(located or solutions, signal)
    if settings.agree:
        sides = _agreed(sides, find(solutions, Signal.of(solutions[0], settings.agree, settings.agree_threshold)))
    weights = (
        lambda good: q_chosen(good.value, good.length, q.q_alpha, q.q_beta, q.q_length),
        lambda bad: q_rejected(bad.value, bad.length, q.q_alpha, q.q_beta, q.q_length),
    )
    shortlist = _Shortlist(settings.max_pairs, weights if signal.monte_carlo and not settings.sample else None, seed)
    candidates = (pair for good, bad in sides for pair in shortlist.pairs(*_within_reach(good, bad, settings.min_gap)))

    def priority(pair: _Pair) -> tuple[bool, float]:
        chosen, rejected = pair
        siblings = settings.level == "step" and chosen.parent == rejected.parent
        if not signal.monte_carlo:
            return siblings, generator.random()
        weight = weights[0](chosen) * weights[1](rejected)
        # The largest of weight / Exp(1) are a draw without replacement in proportion to the weights.
        return siblings, weight / generator.expovariate(1) if settings.sample else weight

    wide_enough = (pair for pair in candidates if pair[0].value - pair[1].value >= settings.min_gap - _ROUNDING)
    if settings.spread and settings.level == "step":
        taken = _spread(wide_enough, priority, solutions, signal, settings.max_pairs, seed)
        # Errors are seldom at the last step, and a model that is shown no sound ending flags those at random.
        may_add = 0 < len(taken) < settings.max_pairs and not settings.agree
        lacks_ending = not any(chosen.ends_a_solution for chosen, _ in taken)
        if may_add and lacks_ending and (endings := _pair_of_endings(located, signal, settings.min_gap, seed)):
            taken.append(endings)
    else:
        taken = heapq.nlargest(settings.max_pairs, wide_enough, priority)
    shared = problem_fields(*solutions)
    return [
        {
            "id": f"{shared['problem_id']}/{digest(chosen.steps, rejected.steps)}",
            **shared,
            **path_fields(chosen.steps, "chosen"),
            **path_fields(rejected.steps, "rejected"),
            "chosen_value": chosen.value,
            "rejected_value": rejected.value,
        }
        for chosen, rejected in taken
    ]
