"""The equations of a solution in their order, and what the earlier ones say about a later one."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

from pprmctl.checks.algebra.equations import Equation, agree
from pprmctl.checks.algebra.expression_trees import Node
from pprmctl.checks.algebra.systems import follows
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.math_statements import Statement, read_statements

_LOOKBACK = 24
_MAX_ASIDES = 3


@dataclass
class Entry:
    """A statement and its place. `step` is -1 in the problem; `start` and `end` are offsets into the context."""

    statement: Statement
    step: int
    start: int
    end: int

    @cached_property
    def is_equality(self) -> bool:
        """Whether all its relations are = or ≈, with no modulus."""
        return self.statement.modulus is None and set(self.statement.relations) <= {"=", "≈"}

    @cached_property
    def links(self) -> list[Equation | None]:
        """One equation for each relation; None where that is no equality or has no variables."""
        sides = self.statement.sides
        return [
            Equation(left.node, right.node)
            if relation in "=≈" and left.node and right.node and (left.symbols or right.symbols)
            else None
            for (left, right), relation in zip(pairwise(sides), self.statement.relations, strict=True)
        ]

    @cached_property
    def overall(self) -> Equation | None:
        """The equation between the first and the last side, if this is an equality with variables."""
        first, last = self.statement.sides[0], self.statement.sides[-1]
        if not self.is_equality or not first.node or not last.node or not (first.symbols or last.symbols):
            return None
        return self.links[0] if len(self.links) == 1 else Equation(first.node, last.node)

    @cached_property
    def assignment(self) -> tuple[str, Node] | None:
        """The pair (variable, value) if the statement has the form `x = ... = 5`, else None."""
        first, last = self.statement.sides[0], self.statement.sides[-1]
        is_plain = self.is_equality and not (first.units or last.doubtful or last.symbols)
        if is_plain and first.node and first.node.kind == "symbol" and last.node:
            return first.node.text, last.node
        return None

    @cached_property
    def is_aside(self) -> bool:
        """Whether it is a calculation or an identity, and so says nothing about any variable."""
        is_readable = self.is_equality and all(side.node for side in self.statement.sides)
        return is_readable and all(link is None or link.is_identity for link in self.links)

    @cached_property
    def facts(self) -> list[Equation]:
        """Its equations that constrain their variables, which leaves out identities and congruences."""
        if self.statement.modulus:
            return []
        found = [*self.links, self.overall] if len(self.links) > 1 else self.links
        return [equation for equation in found if equation and not equation.is_identity]


def _entries(text: str, step: int, offset: int) -> list[Entry]:
    return [Entry(found, step, offset + found.start, offset + found.end) for found in read_statements(text)]


class History:
    """All statements of a solution in order, for checking one against those around it."""

    def __init__(self, context: Context) -> None:
        self._problem = context.problem
        self.entries = [
            entry for step, text in enumerate(context.steps) for entry in _entries(text, step, context.offsets[step])
        ]

    def positions_in(self, step: int) -> range:
        """Returns the positions of one step's statements."""
        return range(*(bisect_left(self.entries, bound, key=attrgetter("step")) for bound in (step, step + 1)))

    def source_of(self, position: int) -> int:
        """Returns the position of the last earlier statement that is no aside, such as `2^2 = 4` or an identity."""
        for earlier in range(position - 1, max(position - _MAX_ASIDES - 2, -1), -1):
            if not self.entries[earlier].is_aside:
                return earlier
        return position - 1

    def position_at(self, offset: int) -> int:
        """Returns how many statements begin before an offset."""
        return bisect_left(self.entries, offset, key=attrgetter("start"))

    @cached_property
    def assigned(self) -> set[str]:
        """The variables that are given a value anywhere."""
        return {entry.assignment[0] for entry in self.entries if entry.assignment}

    @cached_property
    def of_problem(self) -> list[Entry]:
        """The statements of the problem, up to a fixed number."""
        return _entries(self._problem, -1, 0)[:_LOOKBACK]

    @cached_property
    def has_unread_condition(self) -> bool:
        """Whether the problem has an equation that cannot be parsed."""
        return any(not side.node for entry in self.of_problem if entry.is_equality for side in entry.statement.sides)

    def before(self, position: int) -> list[Entry]:
        """Returns the recent statements before `position`, latest first, followed by those of the problem."""
        return [*reversed(self.entries[max(0, position - _LOOKBACK) : position]), *reversed(self.of_problem)]

    @cached_property
    def given(self) -> list[Equation]:
        """The equations that the problem states, up to a fixed number."""
        return [fact for entry in self.of_problem for fact in entry.facts][:_LOOKBACK]

    def facts_before(self, position: int) -> list[Equation]:
        """Returns the recent equations before `position`, latest first, followed by those of the problem."""
        recent = self.entries[max(0, position - _LOOKBACK) : position]
        facts = [fact for entry in reversed(recent) for fact in reversed(entry.facts)][: 2 * _LOOKBACK]
        return list(dict.fromkeys(facts + self.given))

    def explains(self, position: int, equation: Equation, source: Equation | None = None) -> bool:
        """Returns whether the equation follows from an earlier one, from a linear combination, or by substitution.

        `source` is the equation that the text derives it from.
        """
        return follows(equation, self.facts_before(position), self.given, source)

    def is_taken_up(self, position: int, equation: Equation) -> bool:
        """Returns whether later statements solve the equation, which makes it a condition and not an identity."""
        later = (fact for entry in self.entries[position + 1 : position + 7] for fact in entry.facts[:3])
        return any(fact.symbols <= equation.symbols and agree(equation, fact) for fact in later)
