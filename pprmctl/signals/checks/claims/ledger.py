"""The equations of a solution in their order, and what the earlier ones say about a later one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pprmctl.signals.checks.claims.context import Context
from pprmctl.signals.checks.claims.equations import Equation, Point, agree, random_point
from pprmctl.signals.checks.claims.expressions import AbstainError, Node
from pprmctl.signals.checks.claims.polynomials import Span
from pprmctl.signals.checks.claims.statements import Statement, read_statements

_LOOKBACK = 24
_MAX_BRANCHES = 8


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
        statement = self.statement
        return bool(statement.relations) and statement.modulus is None and set(statement.relations) <= {"=", "≈"}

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
        return (
            (first.node.text, last.node)
            if is_plain and first.node and first.node.kind == "symbol" and last.node
            else None
        )

    @cached_property
    def facts(self) -> list[Equation]:
        """Its equations that constrain their variables, which leaves out identities and congruences."""
        if self.statement.modulus:
            return []
        found = [*self.links, self.overall] if len(self.links) > 1 else self.links
        return [equation for equation in found if equation and not equation.is_identity]


def _solutions(facts: Sequence[Equation], names: frozenset[str]) -> Iterator[Point]:
    """Points that meet as many of the facts as solving one at a time can, the first facts first."""
    stack: list[Point] = [{}]
    branches = 1
    while stack:
        point = stack.pop()
        if names <= point.keys():
            yield point
            continue
        for fact in facts:
            unknown = fact.symbols - point.keys()
            if len(unknown) == 1 and (found := fact.solve(name := min(unknown), point)):
                found = found[: max(1, _MAX_BRANCHES - branches)]
                stack += [{**point, name: root} for root in found]
                branches += len(found) - 1
                break
        else:
            defined = {fact.definition[0] for fact in facts if fact.definition}
            free = min(names - point.keys(), key=lambda name: (name in defined, name))
            stack.append(point | random_point(frozenset([free]), 0))


def _entries(text: str, step: int, offset: int) -> list[Entry]:
    return [Entry(found, step, offset + found.start, offset + found.end) for found in read_statements(text)]


class Ledger:
    """All statements of a solution in order, for checking one against those around it."""

    def __init__(self, context: Context) -> None:
        self._problem = context.problem
        self.entries = [
            entry for step, text in enumerate(context.steps) for entry in _entries(text, step, context.offsets[step])
        ]

    @cached_property
    def assigned(self) -> set[str]:
        """The variables that are given a value anywhere."""
        return {entry.assignment[0] for entry in self.entries if entry.assignment}

    @cached_property
    def given(self) -> list[Equation]:
        """The equations that the problem states, up to a fixed number."""
        return [fact for entry in _entries(self._problem, -1, 0)[:_LOOKBACK] for fact in entry.facts][:_LOOKBACK]

    def facts_before(self, position: int) -> list[Equation]:
        """Returns the recent equations before `position`, latest first, followed by those of the problem."""
        recent = self.entries[max(0, position - _LOOKBACK) : position]
        facts = [fact for entry in reversed(recent) for fact in reversed(entry.facts)][: 2 * _LOOKBACK]
        return list(dict.fromkeys(facts + self.given))

    def explains(self, position: int, equation: Equation, source: Equation | None = None) -> bool:
        """Returns whether the equation follows from an earlier one, from a linear combination, or by substitution.

        `source` is the equation that the text derives it from.
        """
        facts = self.facts_before(position)
        if any(fact.symbols == equation.symbols and fact != source and agree(fact, equation) for fact in facts):
            return True
        try:
            span = Span(fact.polynomial for fact in facts if fact.polynomial)
            if equation.polynomial and not span.reduce(equation.polynomial):
                return True
        except (AbstainError, ArithmeticError):
            return True
        first = [source] if source else []
        related = [fact for fact in facts if fact.symbols & equation.symbols and fact != source][:8]
        for chosen in (first + facts[:12], *([fact, *first] for fact in related)):
            names = equation.symbols.union(*(fact.symbols for fact in chosen))
            if len(names) <= 10 and any(
                equation.holds_near(point, min(equation.symbols), 1e-5) for point in _solutions(chosen, names)
            ):
                return True
        return False

    def is_taken_up(self, position: int, equation: Equation) -> bool:
        """Returns whether later statements solve the equation, which makes it a condition and not an identity."""
        later = (fact for entry in self.entries[position + 1 : position + 7] for fact in entry.facts[:3])
        return any(fact.symbols <= equation.symbols and agree(equation, fact) for fact in later)
