"""Expression trees, and how they read in a reason for people."""

from collections.abc import Mapping


class AbstainError(Exception):
    """The text cannot be read, or its value cannot be found within the limits. The answer is to abstain."""


_NO_SYMBOLS: frozenset[str] = frozenset()


class Node:
    """An immutable node of an expression tree; `symbols` are its free variables and `size` its number of nodes.

    `kind` is number, symbol, constant, an operator's sign or a function's name. Only the first three have `text`.
    """

    __slots__ = ("kind", "parts", "size", "symbols", "text")

    def __init__(self, kind: str, parts: tuple["Node", ...] = (), text: str = "") -> None:
        self.kind, self.parts, self.text = kind, parts, text
        found = frozenset((text,)) if kind == "symbol" else _NO_SYMBOLS
        self.size: int = 1
        for part in parts:
            self.size += part.size
            if part.symbols:
                found = found | part.symbols if found else part.symbols
        self.symbols: frozenset[str] = found - parts[0].symbols if kind in ("sum", "prod") else found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and (self.kind, self.text, self.parts) == (other.kind, other.text, other.parts)

    def __hash__(self) -> int:
        return hash((self.kind, self.text, self.parts))


class Call(Node):
    """A named function applied to arguments, such as `f(2)`. In algebra it counts as one variable."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, arguments: tuple[Node, ...]) -> None:
        super().__init__("symbol", (), f"{function}({', '.join(map(render, arguments))})")
        self.function, self.arguments = function, arguments


def number(text: object) -> Node:
    """Returns a leaf node for a number."""
    return Node("number", (), str(text))


def walk(node: Node) -> list[Node]:
    """Returns the node and all its descendants, breadth first."""
    found = [node]
    for part in found:
        found += part.parts
    return found


def substituted(node: Node, values: Mapping[str, Node]) -> Node:
    """Returns the expression with each variable in `values` replaced by its expression."""
    if node.symbols.isdisjoint(values):
        return node
    if node.kind == "symbol":
        return values[node.text]
    return Node(node.kind, tuple(substituted(part, values) for part in node.parts))


def replaced(node: Node, old: Node, new: Node) -> Node:
    """Returns the expression with `new` in place of each occurrence of the part `old`."""
    if node.size <= old.size:
        return new if node == old else node
    return Node(node.kind, tuple(replaced(part, old, new) for part in node.parts), node.text)


def kinds(*nodes: Node) -> set[str]:
    """Returns the kinds of all nodes in the given trees."""
    return {part.kind for node in nodes for part in walk(node)}


def literal(node: Node) -> str | None:
    """Returns the digits of a lone number, ignoring a minus, percent or degree sign; None for anything else."""
    while node.kind in ("negative", "%", "°"):
        node = node.parts[0]
    return node.text if node.kind == "number" else None


_PRECEDENCE = {"+": 1, "mod": 1, "negative": 2, "mixed": 2, "*": 3, "/": 3, "^": 4}


def _operand(node: Node, precedence: int) -> str:
    return f"({render(node)})" if _PRECEDENCE.get(node.kind, 9) < precedence else render(node)


def render(node: Node) -> str:
    """Formats an expression as plain text, such as `7 x 8` or `(a + 1)^2`."""
    parts = node.parts
    match node.kind:
        case "number" | "symbol" | "constant":
            return node.text
        case "+":
            terms = (
                f" - {_operand(part.parts[0], 3)}" if part.kind == "negative" else f" + {_operand(part, 2)}"
                for part in parts[1:]
            )
            return render(parts[0]) + "".join(terms).replace("+ ±", "± ")
        case "±":
            return "±" + _operand(parts[0], 3)
        case "negative":
            return "-" + _operand(parts[0], 3)
        case "*":
            factors = [_operand(parts[0], 2), *(_operand(part, 3) for part in parts[1:])]
            return ("*" if node.symbols else " x ").join(factors)
        case "/" | "^":
            return _operand(parts[0], 3 if node.kind == "/" else 5) + node.kind + _operand(parts[1], 5)
        case "mod":
            return f"{_operand(parts[0], 3)} mod {_operand(parts[1], 5)}"
        case "mixed":
            return " ".join(map(render, parts))
        case "!" | "%" | "°":
            return _operand(parts[0], 5) + node.kind
    return f"{'' if node.kind == 'tuple' else node.kind}({', '.join(map(render, parts))})"
