"""Traces each number and symbol that a step uses to the earlier step that supplied it, if the problem did not.

Equal numbers are often different quantities. So the steps that could have supplied one compete for it, with each other
and with the problem, by the words and the unit around it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pprmctl.filtering.graph.number_roles import Mention, Quantities

# Only the latest steps with a number compete for it, by their first mentions. That keeps the time linear.
_MOST_RIVALS, _MOST_MENTIONS = 6, 4
# What counts for a supplier, beside the cosine of the words around the two mentions.
_SAME_UNIT, _SUBJECT_NAMED, _NOT_YET_USED, _LAST_RESULT, _NEARNESS = 0.3, 0.5, 0.3, 0.2, 0.1
# How much better the problem's mention of a number must fit, for it to win against a result that nothing has used.
_PROBLEM_MARGIN = 0.15


def _likeness(first: Sequence[Mention], second: Sequence[Mention]) -> float:
    """How much two lists of mentions of one number look like the same quantity."""
    sides = first[:_MOST_MENTIONS], second[:_MOST_MENTIONS]
    words, other_words = ({word for mention in side for word in mention.words} for side in sides)
    units, other_units = ({mention.unit for mention in side} - {None} for side in sides)
    likeness = len(words & other_words) / math.sqrt(len(words) * len(other_words) + 1)
    if units and other_units:
        likeness += _SAME_UNIT if units & other_units else -_SAME_UNIT
    return likeness


class Flow:
    """What each step j takes from each earlier step i, as boolean matrices [j, i].

    `subject_named[j, i]` is the share of i's subject that j's words cover.
    """

    def __init__(self, problem: Quantities, steps: Sequence[Quantities], subject_named: NDArray[np.float64]) -> None:
        self._problem, self._steps, self._subject_named = problem, steps, subject_named
        self._given = {*problem.inputs, *problem.results, *problem.implied_numbers(), "1"}
        shape = len(steps), len(steps)
        # A number that i works out or brings in, or a number of the problem that i states and j calculates with.
        self.number = np.zeros(shape, bool)
        # A result of i that the problem does not give, so that it is no coincidence; or j names i by its number.
        self.new_result = np.zeros(shape, bool)
        # A number of the problem that i only states, and that j is the first to take.
        self.stated = np.zeros(shape, bool)
        # A symbol that i defines; a symbol that was last mentioned in i.
        self.definition, self.symbol = np.zeros(shape, bool), np.zeros(shape, bool)
        self._used: set[tuple[int, str]] = set()
        self._trace_numbers()
        self._trace_symbols()

    def _trace_numbers(self) -> None:
        worked_out_in: defaultdict[str, list[int]] = defaultdict(list)
        stated_in: defaultdict[str, list[int]] = defaultdict(list)
        first_seen_in: dict[str, int] = {}
        for later, step in enumerate(self._steps):
            for value in step.inputs:
                if worked_out_in[value]:
                    self._take_result(later, value, worked_out_in[value][-_MOST_RIVALS:])
                elif value in first_seen_in and value not in self._given:
                    source = self._steps[first_seen_in[value]]
                    self.number[later, first_seen_in[value]] |= value in source.facts or not source.results
                if stated_in[value]:
                    self._take_stated(later, value, stated_in[value][-_MOST_RIVALS:])
                first_seen_in.setdefault(value, later)
            for value in step.results:
                worked_out_in[value].append(later)
            for value in () if step.results else (step.facts - step.operands) & self._given:
                stated_in[value].append(later)
            for cited in step.cited_steps:
                if 0 <= cited < later:
                    self.number[later, cited] = self.new_result[later, cited] = True

    def _take_result(self, later: int, value: str, rivals: list[int]) -> None:
        mentions = self._steps[later].inputs[value]

        def claim(earlier: int) -> float:
            source = self._steps[earlier]
            return (
                _likeness(mentions, source.results[value])
                + _SUBJECT_NAMED * float(self._subject_named[later, earlier])
                + _NOT_YET_USED * ((earlier, value) not in self._used)
                + _LAST_RESULT * (source.last_result == value)
                + _NEARNESS / (later - earlier)
            )

        if len(rivals) > 1:  # 15 + 15 may take one from each of two steps
            operands = sum(mention.role == "operand" for mention in mentions)
            rivals = sorted(rivals, key=claim, reverse=True)[: max(operands, 1)]
        for earlier in rivals:
            if value not in self._given or self._beats_the_problem(earlier, value, mentions):
                self.number[later, earlier] = True
                self.new_result[later, earlier] |= value not in self._given
                self._used.add((earlier, value))

    def _beats_the_problem(self, earlier: int, value: str, mentions: list[Mention]) -> bool:
        source = self._steps[earlier]
        if source.last_result != value or (earlier, value) in self._used:
            return False
        as_given = _likeness(mentions, self._problem.inputs.get(value, []))
        return _likeness(mentions, source.results[value]) + _PROBLEM_MARGIN >= as_given

    def _take_stated(self, later: int, value: str, rivals: list[int]) -> None:
        step = self._steps[later]

        def claim(earlier: int) -> float:
            likeness = _likeness(step.inputs[value], self._steps[earlier].inputs[value])
            return likeness + float(self._subject_named[later, earlier])

        earlier = max(rivals, key=claim) if len(rivals) > 1 else rivals[0]
        facts = self._steps[earlier].facts
        takes_most = 2 * len(step.inputs.keys() & facts) >= len(facts)
        self.number[later, earlier] |= value in step.operands and takes_most
        self.stated[later, earlier] |= (earlier, value) not in self._used
        self._used.add((earlier, value))

    def _trace_symbols(self) -> None:
        defined_in: dict[str, int] = {}
        last_seen_in: dict[str, int] = {}
        for later, step in enumerate(self._steps):
            for symbol in step.symbols.intersection(last_seen_in):
                self.symbol[later, last_seen_in[symbol]] = True
                if symbol in defined_in and symbol not in step.defined:
                    self.definition[later, defined_in[symbol]] = True
            defined_in |= dict.fromkeys(step.defined, later)
            last_seen_in |= dict.fromkeys(step.symbols, later)
