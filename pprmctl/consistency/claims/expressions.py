"""Expression trees, and how they read in a reason for people."""

from collections.abc import Iterator
from typing import NamedTuple


class UnsureError(Exception):
    """The text cannot be read, or its value cannot be found within the limits. The answer is to abstain."""


class Node(NamedTuple):
    """`kind` is number, symbol, constant, an operator's sign or a function's name. Only the first three have `text`."""

    kind: str
    parts: tuple["Node", ...] = ()
    text: str = ""


def number(text: object) -> Node:
    return Node("number", (), str(text))


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(reversed(node.parts))


def symbols(node: Node) -> frozenset[str]:
    """The free variables."""
    if node.kind == "symbol":
        return frozenset([node.text])
    found = frozenset[str]().union(*map(symbols, node.parts))
    return found - {node.parts[0].text} if node.kind in ("sum", "prod") else found


def kinds(*nodes: Node) -> set[str]:
    return {part.kind for node in nodes for part in walk(node)}


def literal(node: Node) -> str | None:
    """The digits of a lone number, whatever its sign or unit."""
    while node.kind in ("negative", "%", "°"):
        node = node.parts[0]
    return node.text if node.kind == "number" else None


_BINDING = {"+": 1, "mod": 1, "negative": 2, "mixed": 2, "*": 3, "/": 3, "^": 4}


def _operand(node: Node, binding: int) -> str:
    return f"({render(node)})" if _BINDING.get(node.kind, 9) < binding else render(node)


def render(node: Node) -> str:
    """Plain text, such as `7 x 8` or `(a + 1)^2`."""
    parts = node.parts
    match node.kind:
        case "number" | "symbol" | "constant":
            return node.text
        case "+":
            terms = (
                f" - {_operand(part.parts[0], 3)}" if part.kind == "negative" else f" + {_operand(part, 2)}"
                for part in parts[1:]
            )
            return render(parts[0]) + "".join(terms)
        case "negative":
            return "-" + _operand(parts[0], 3)
        case "*":
            return ("*" if symbols(node) else " x ").join(_operand(part, 3) for part in parts)
        case "/" | "^":
            return _operand(parts[0], 3 if node.kind == "/" else 5) + node.kind + _operand(parts[1], 5)
        case "mod":
            return f"{_operand(parts[0], 3)} mod {_operand(parts[1], 5)}"
        case "mixed":
            return " ".join(map(render, parts))
        case "!" | "%" | "°":
            return _operand(parts[0], 5) + node.kind
    return f"{'' if node.kind == 'tuple' else node.kind}({', '.join(map(render, parts))})"
