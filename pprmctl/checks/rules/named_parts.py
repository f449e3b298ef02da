"""Checks the working of a problem that is one arithmetic expression, whose brackets may be named A, B, C."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, islice, pairwise, product, takewhile

from pprmctl.checks.algebra.expression_trees import Node, kinds, literal, render, walk
from pprmctl.checks.algebra.numeric_values import Value, describe, value_of
from pprmctl.checks.reading.context import Context
from pprmctl.checks.reading.history import Entry, History
from pprmctl.checks.reading.math_statements import read_expression
from pprmctl.checks.reading.sides import Side
from pprmctl.checks.rules.arithmetic import HOLDS, Verdict
from pprmctl.tasks.numerals import with_plain_numbers

_PROBLEM = re.compile(
    r"(?:Q(?:uestion)?: ?)?(?:(?:what is|find|compute|calculate|evaluate|simplify|solve|work out)"
    r"(?: (?:the|this|following|value|of|result|arithmetic|expression))*:?)?[\s$]*+(?:\\[(\[])?"
    r"((?:[-+*×0-9() ]|\\(?:times|cdot|left|right)){5,600}+)(?:\\[)\]])?[\s$=?.]*+(?:A(?:nswer)?:)?",
    re.IGNORECASE,
)
_NAME = re.compile(r"[A-Z]_?[0-9]{0,2}")
# As in: this can be written as "A - B", where ...
_OUTLINE = re.compile(
    r"(?:\b(?P<name>[A-Z][0-9]?) (?:can be \w+ )?)?\b(?:as|form|into|is|becomes):? [\"'`$]?(?:\\\( ?)?"
    r"(?P<outline>(?:[-+*×() 0-9]|\b[A-Z]_?[0-9]?\b|\\times|\\cdot){3,200}+)"
    r"(?:\"|(?:\\\))?['`$]?[,.]?\s{0,9}(?i:where|with)\b)"
)
_DEFINES = re.compile(r"\b(?:where|with|let|define)\s", re.IGNORECASE)
_WHOLE = re.compile(r"\b(?:whole|original|entire) (?:equation|expression) (?:is|becomes):?$")
_FINAL = re.compile(r"\bfinal (?:equation|expression) (?:is|becomes):?$")
_ANSWER = re.compile(
    r"(?:answer is:?|answer:|\\boxed\{|####)[ $*(]{0,9}(-?[0-9]{1,40}+)(?![.,]?[0-9]|\)? ?[-+*/=^(\\])",
    re.IGNORECASE,
)
_KINDS = {"number", "symbol", "+", "*", "negative"}
_MAX_READINGS = 32
_MAX_TERMS = 8


def _values_of_parts(expression: Node) -> set[Value]:
    """The value, with either sign, of each bracket and of each run of terms or factors."""
    parts = walk(expression)
    for node in [node for node in parts if 2 < len(node.parts) <= _MAX_TERMS]:
        parts += [Node(node.kind, node.parts[a:b]) for a, b in combinations(range(len(node.parts) + 1), 2)]
    values = {value for value in map(value_of, parts) if value is not None}
    return values | {-value for value in values}


def _is_readable(side: Side) -> bool:
    return bool(side.node and all(map(_NAME.fullmatch, side.symbols)) and kinds(side.node) <= _KINDS)


class _Working:
    """What the steps so far have said of each name."""

    def __init__(self, expression: Node, value: Value, context: Context) -> None:
        self._expression, self._true_value, self._context = expression, value, context
        # Every value that a name was given is kept: names are reused, and a slip should fail only its own step.
        self._values: dict[str, list[Value]] = {}
        # Links that are not checked yet, because a name in them may be defined later.
        self._links: list[tuple[Node, Node]] = []
        self._outline: Node | None = None
        self._result: Value | None = None
        self._has_failed = False

    @cached_property
    def _parts(self) -> set[Value]:
        return _values_of_parts(self._expression)

    def _is_part(self, node: Node) -> bool:
        return node in walk(self._expression) or value_of(node) in self._parts

    def _readings(self, node: Node) -> list[Value]:
        """The values that an expression may have, the latest definitions first."""
        if not node.symbols:
            return [] if (value := value_of(node)) is None else [value]
        names = sorted(node.symbols)
        choices = islice(product(*(self._values.get(name, ()) for name in names)), _MAX_READINGS)
        found = (value_of(node, dict(zip(names, choice, strict=True))) for choice in choices)
        return [value for value in found if value is not None]

    def _note(self, name: str, node: Node) -> None:
        for value in self._readings(node)[:1]:
            self._values[name] = list(dict.fromkeys([value, *self._values.get(name, ())]))[:_MAX_READINGS]

    def _compare(self, left: Node, right: Node) -> Verdict | None:
        firsts, seconds = self._readings(left), self._readings(right)
        if not firsts or not seconds:
            return None
        if any(value in seconds for value in firsts):
            return HOLDS
        if literal(left) and literal(right):
            return Verdict(False, f"{render(left)} is not {render(right)}")
        names = sorted((left.symbols if left.parts else frozenset()) | right.symbols)
        known = " and ".join(f"{name} = {describe(self._values[name][0])}" for name in names)
        subject = "the problem's expression" if left is self._expression else render(left)
        claim = f"not {render(right)}" if literal(right) else f"but {render(right)} is {describe(seconds[0])}"
        reason = f"{subject} is {describe(firsts[0])}, {claim}"
        return Verdict(False, f"with {known}, {reason}" if names else reason)

    def _read_outline(self, text: str) -> None:
        match = _OUTLINE.search(text)
        outline = read_expression(match["outline"]) if match else None
        if not match or not outline or not outline.symbols or not outline.parts:
            return
        if match["name"]:
            self._links.append((Node("symbol", (), match["name"]), outline))
        elif not self._values and not self._outline:
            self._outline = outline
            self._links.append((self._expression, outline))

    def _is_the_whole(self, head: Node, lead: str) -> bool:
        """Whether a chain starts from what is meant to be the problem's whole expression."""
        if self._has_failed or not head.parts:
            return False
        if not self._outline or (head.symbols and head.symbols != self._outline.symbols):
            return False
        is_last = len(self._values) == len(self._outline.symbols)
        return bool(_WHOLE.search(lead)) or (is_last and bool(head.symbols or _FINAL.search(lead)))

    def _read_chain(self, entry: Entry, nodes: list[Node]) -> Iterator[Verdict]:
        """Notes what a chain defines, and queues its links."""
        head, lead, sides = nodes[0], self._context.lead(entry.start), entry.statement.sides
        is_redefined = _DEFINES.search(lead) and not lead.endswith(".")
        if head.kind == "symbol" and (head.text not in self._values or is_redefined):
            nodes = nodes[1:]
            self._note(head.text, nodes[0])
            is_copied = sides[1].is_bracketed and nodes[0].parts and not nodes[0].symbols
            if is_copied and not self._has_failed and not self._is_part(nodes[0]):
                yield Verdict(False, f"{head.text} = {render(nodes[0])} is no part of the problem's expression")
        elif self._is_the_whole(head, lead):
            self._links.append((self._expression, head))
        if head.symbols or sides[0].is_bracketed:  # a chain of bare numbers may run on
            self._links += pairwise(nodes)

    def _check_answer(self, text: str, *, is_worked_out_here: bool) -> Iterator[Verdict]:
        for digits in _ANSWER.findall(with_plain_numbers(text))[-1:]:
            answer = int(digits)
            if answer == self._true_value:
                continue  # it repeats a result, and a step passes only for work that it shows
            if self._result is not None and answer != self._result:
                yield Verdict(False, f"the answer {answer} is not the last result, {describe(self._result)}")
            elif not self._has_failed and (is_worked_out_here or self._result is None):
                yield Verdict(False, f"the problem's expression is {describe(self._true_value)}, not {answer}")

    def check_step(self, text: str, entries: list[Entry]) -> list[Verdict]:
        """Returns the verdicts on the next step."""
        self._read_outline(text)
        found: list[Verdict] = []
        chains = []
        for entry in entries:
            nodes = [side.node for side in takewhile(_is_readable, entry.statement.sides) if side.node]
            if entry.is_equality and len(nodes) > 1:
                found += self._read_chain(entry, nodes)
                chains.append(nodes)
        for head, definition, *_ in reversed(chains):  # as in: A = C - D, where C = ...
            if head.kind == "symbol" and head.text not in self._values:
                self._note(head.text, definition)
        compared = [(link, self._compare(*link)) for link in self._links]
        self._links = [link for link, verdict in compared if verdict is None][-_MAX_READINGS:]
        found += [verdict for _, verdict in compared if verdict]
        for head, *_, end in chains:
            if head.kind == "symbol":
                self._note(head.text, end)
            if literal(end):
                self._result = value_of(end)
        self._has_failed |= not all(verdict.holds for verdict in found)
        return found + list(self._check_answer(text, is_worked_out_here=bool(chains)))


def check_named_parts(history: History, context: Context) -> Iterator[tuple[int, Verdict]]:
    """Yields (step, verdict) on the parts, their values and the answer, if the problem is an integer expression."""
    match = _PROBLEM.fullmatch(context.problem.strip())
    expression = read_expression(match[1]) if match else None
    if expression and expression.parts and (value := value_of(expression)) is not None:
        working = _Working(expression, value, context)
        for step, text in enumerate(context.steps):
            entries = [history.entries[position] for position in history.positions_in(step)]
            yield from ((step, verdict) for verdict in working.check_step(text, entries))
