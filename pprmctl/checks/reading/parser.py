"""Parses the tokens of one expression, by recursive descent with limits on length and depth."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pprmctl.checks.algebra.expression_trees import AbstainError, Call, Node, number, render, walk
from pprmctl.checks.reading.tokens import Token

_MAX_TOKENS = 300
_MAX_DEPTH = 24
_END = Token("break", "", 0)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "⌊": "⌋", "⌈": "⌉", "|": "|"}
_ENDS_FACTOR = frozenset("+-*/)}")
_POSTFIXES = frozenset("^!%°")
_SIGNS = {"-": "negative", "±": "±"}
_ENCLOSING = {"⌊": "floor", "⌈": "ceil", "|": "abs"}
_STARTS_FACTOR = frozenset({"(", "[", "{", "⌊", "⌈", "frac", "binom", "sqrt", "pi", "sum", "prod"})
# Before a bracket, these letters name a function; any other is a factor.
_FUNCTION_NAME = re.compile(r"[fghA-Z]|[A-Za-z]'+|[A-Za-z]+_.*|phi|varphi|sigma|tau")


def _is_whole(node: Node) -> bool:
    return node.kind == "number" and node.text.isdigit()


class _Parser:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = [*tokens, _END, _END, _END, _END]
        self._position = self._depth = self._open_bars = 0
        self.next = self._tokens[0]
        self.ambiguous = self._counts_with_i = False

    def _advance(self, count: int = 1) -> None:
        self._position += count
        self.next = self._tokens[self._position]

    def _take(self, *marks: str) -> str | None:
        token = self.next
        if token.text in marks and token.kind == "mark":
            self._advance()
            return token.text
        return None

    def expression(self) -> Node:
        """Parses a sum of products, with an optional `mod` or `choose` after it."""
        terms = [self._product()]
        if self.next is _END or self.next.text in ")}":
            return terms[0]
        while sign := self._take("+", "-", "±"):
            terms.append(self._product() if sign == "+" else Node(_SIGNS[sign], (self._product(),)))
        node = terms[0] if len(terms) == 1 else Node("+", tuple(terms))
        if joiner := self._take("mod", "choose"):
            return Node("mod" if joiner == "mod" else "binom", (node, self._product()))
        return node

    def _product(self) -> Node:
        factors = [self._signed()]
        if self.next.text not in "*/÷":
            return factors[0]
        while operator := self._take("*", "/", "÷"):
            if operator == "*":
                factors.append(self._signed())
                continue
            stands_apart = operator == "÷" or self._tokens[self._position - 1].spaced or self.next.spaced
            divisor = self._signed()
            self.ambiguous |= divisor.kind == "*" and self._tokens[self._position - 1].text not in ")}"
            if stands_apart and self.next.text == "/" and not self.next.spaced:  # 6 / 1/2
                self._advance()
                divisor = Node("/", (divisor, self._signed()))
            self.ambiguous |= divisor.text == "1" and self.next.text == "/"  # 6 / 1 / 2
            factors = [Node("/", (factors[0] if len(factors) == 1 else Node("*", tuple(factors)), divisor))]
        return factors[0] if len(factors) == 1 else Node("*", tuple(factors))

    def _signed(self) -> Node:
        token, after = self.next, self._tokens[self._position + 1]
        if (after is _END or after.text in _ENDS_FACTOR) and token.kind in ("number", "symbol") and token.text != "i":
            self._position, self.next = self._position + 1, after  # a short cut for half of all factors
            return Node(token.kind, (), token.text)
        sign = self._take("-", "±")
        if sign == "-" and self._take("-"):
            return Node("negative", (Node("negative", (self._juxtaposed(),)),))
        return Node(_SIGNS[sign], (self._juxtaposed(),)) if sign else self._juxtaposed()

    def _starts_factor(self) -> bool:
        token = self.next
        if token.kind == "number":
            return self._tokens[self._position - 1].text in (")", "!", "}") and not token.in_prose
        if token.kind == "mark":
            return token.text in _STARTS_FACTOR or (token.text == "|" and not self._open_bars)
        return token.kind in ("symbol", "function")

    def _juxtaposed(self, *, in_function: bool = False) -> Node:
        factors = [self._power()]
        while self._starts_factor():
            if in_function and (self.next.kind == "function" or factors[-1].kind == "°"):
                break
            self.ambiguous |= in_function and self.next.text in ("(", "sqrt")
            self.ambiguous |= self.next.in_prose and self.next.spaced  # "12 (3 + 9)" may be an aside
            is_fraction = self.next.text == "frac"
            factor = self._power()
            if is_fraction and _is_whole(factors[-1]) and factor.kind == "/" and all(map(_is_whole, factor.parts)):
                factor = Node("mixed", (factors.pop(), factor))
            factors.append(factor)
        return factors[0] if len(factors) == 1 else Node("*", tuple(factors))

    def _power(self) -> Node:
        node = atom = self._atom()
        while self.next.text in _POSTFIXES and (mark := self._take(*_POSTFIXES)):
            if mark == node.kind and node is not atom:
                raise AbstainError  # a double factorial, or a tower without brackets
            node = Node(mark, (node, self._script()) if mark == "^" else (node,))
            if mark == "^" and self.next.text == "(" and _FUNCTION_NAME.fullmatch(node.parts[0].text):
                raise AbstainError  # an inverse or an iterate
        return node

    def _script(self) -> Node:
        return Node("negative", (self._atom(bare=True),)) if self._take("-") else self._atom(bare=True)

    def _argument(self) -> Node:
        """An argument of a LaTeX command, which without braces is one digit: `\\frac12`."""
        token = self.next
        if token.kind == "number" and len(token.text) > 1 and token.text.isdigit():
            self.next = self._tokens[self._position] = replace(token, text=token.text[1:])
            return number(token.text[0])
        return self._atom(bare=True)

    def _atom(self, *, bare: bool = False) -> Node:
        token = self.next
        self._depth += 1
        if token is _END or self._depth > _MAX_DEPTH:
            raise AbstainError
        self._advance()
        if token.kind == "number":
            node = number(token.text) if bare else self._number(token)
        elif token.kind == "symbol":
            node = self._symbol(token.text, bare=bare)
        elif token.kind == "function":
            node = self._function(token.text)
        elif token.kind == "mark":
            node = self._marked(token.text)
        else:
            raise AbstainError
        self._depth -= 1
        return node

    def _number(self, token: Token) -> Node:
        top, bar, bottom = self._tokens[self._position : self._position + 3]
        if top.kind == bottom.kind == "number" and bar.text == "/" and not bar.spaced:
            self._advance(3)
            return Node("mixed", (number(token.text), Node("/", (number(top.text), number(bottom.text)))))
        if self._take("_"):
            return Node("base", (number(token.text), self._atom(bare=True)))
        return number(token.text)

    def _symbol(self, name: str, *, bare: bool) -> Node:
        if not bare and self._take("_"):
            name += "_" + render(self._atom(bare=True))
        is_euler = name == "e" and (self.next.text == "^" or self._tokens[self._position - 2].text == "ln")
        if is_euler or (name == "i" and not self._counts_with_i):
            return Node("constant", (), name)
        if bare or self.next.text != "(":
            return Node("symbol", (), name)
        lone_argument = self._tokens[self._position + 2].text in (")", ",")
        if not (_FUNCTION_NAME.fullmatch(name) or (lone_argument and not self.next.spaced)):
            return Node("symbol", (), name)
        inner = self._atom()
        arguments = inner.parts if inner.kind == "tuple" else (inner,)
        if name in ("C", "P") and len(arguments) == 2 and all(map(_is_whole, arguments)):
            self.ambiguous |= name == "P"
            return Node("binom" if name == "C" else "perm", arguments)
        return Call(name, arguments)

    def _function(self, name: str) -> Node:
        base = (self._argument(),) if name == "log" and self._take("_") else ()
        power = self._script() if self._take("^") else None
        if power == Node("negative", (number(1),)):
            name, power = "arc" + name, None
        if self.next.text in ("(", "["):
            argument = self._atom()
            self.ambiguous |= self.next.text == "^"
        else:
            argument = self._juxtaposed(in_function=True)
            self.ambiguous |= self.next.text == "/" and not argument.symbols and name not in ("log", "ln")
        node = Node(name, (*(argument.parts if argument.kind == "tuple" else (argument,)), *base))
        return node if power is None else Node("^", (node, power))

    def _marked(self, mark: str) -> Node:
        if mark in _CLOSERS:
            return self._enclosed(mark)
        if mark == "pi":
            return Node("constant", (), mark)
        if mark in ("frac", "binom"):
            return Node("/" if mark == "frac" else mark, (self._argument(), self._argument()))
        if mark == "sqrt":
            degree = (self._atom(),) if self.next.text == "[" else ()
            return Node("root" if degree else "sqrt", (self._atom(bare=True), *degree))
        if mark in ("sum", "prod") and self._take("_") and self._take("{"):
            index, equals = self._tokens[self._position : self._position + 2]
            if index.kind == "symbol" and equals.text == "=":
                self._advance(2)
                first = self.expression()
                if self._take("}") and self._take("^"):
                    last, self._counts_with_i = self._script(), self._counts_with_i or index.text == "i"
                    return Node(mark, (Node("symbol", (), index.text), first, last, self._product()))
        raise AbstainError

    def _enclosed(self, opener: str) -> Node:
        bars, self._open_bars = self._open_bars, int(opener == "|")
        items = [self.expression()]
        while opener == "(" and self._take(","):
            items.append(self.expression())
        if not self._take(_CLOSERS[opener]):
            raise AbstainError
        self._open_bars = bars
        if opener in _ENCLOSING:
            return Node(_ENCLOSING[opener], (items[0],))
        if opener == "[" and items[0].kind == "symbol":  # an area, or a floor
            return Node("symbol", (), f"[{items[0].text}]")
        return items[0] if len(items) == 1 else Node("tuple", tuple(items))


def _height(node: Node) -> int:
    heights: dict[int, int] = {}
    for part in reversed(walk(node)):
        heights[id(part)] = 1 + max((heights[id(child)] for child in part.parts), default=0)
    return heights[id(node)]


def parse(tokens: Sequence[Token]) -> tuple[Node, bool]:
    """Parses tokens as one expression, returning (tree, whether it is ambiguous); raises `AbstainError` on failure."""
    if len(tokens) > _MAX_TOKENS:
        raise AbstainError
    if len(tokens) == 1 and tokens[0].kind in ("number", "symbol") and tokens[0].text != "i":
        return Node(tokens[0].kind, (), tokens[0].text), False
    parser = _Parser(tokens)
    node = parser.expression()
    if parser.next is not _END or (node.size > 2 * _MAX_DEPTH and _height(node) > 2 * _MAX_DEPTH):
        raise AbstainError
    return node, parser.ambiguous
