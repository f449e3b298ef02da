"""Finds the definitions in a Python program, the names that it needs, and where its steps begin.

It reads any text, since a model's code may not parse.
"""

import ast
import builtins
import re
import threading
import warnings
from collections.abc import Iterator
from functools import lru_cache
from textwrap import dedent
from types import CodeType

from pprmctl.tasks.splitting import SplitRule

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
# What Python raises for text that is no program, or that nests too deeply.
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)

# Neither Python 3.11's parser nor its filter of warnings may be used by two threads at once.
_PARSING = threading.Lock()
_TOKEN = re.compile(
    r"""(?s)\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)|'''(?:\\.|[^\\])*?(?:'''|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|\#[^\n]*|\\\n|[(\[{)\]}\n]"""
)
# A line that does nothing yet, and so belongs to the step after it.
_PREPARES = re.compile(r"""[#@]|(?:import|from|class|(?:async )?def)\s|[rR]?(?:\"\"\"|''')|if __name__""")
_DEFINES = re.compile(r"(?:class|(?:async )?def)\s|if __name__")
_GOES_ON = re.compile(r"(?:else|elif|except|finally)\b")
_DEFINITION = r"^[ \t]*(?:(?:async[ \t]+)?def|class)[ \t]+"


def defines(code: str, name: str | None = None) -> bool:
    """Says whether code has a function or a class of this name, or of any."""
    named = "" if name is None else rf"{re.escape(name)}\b"
    return re.search(_DEFINITION + named, code, re.MULTILINE) is not None


def syntax_tree(code: str, file: str = "<code>") -> ast.Module:
    """Parses code without a warning about its style."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(code, file)


def compiled(tree: ast.Module, file: str = "<code>") -> CodeType:
    """Compiles a tree without a warning about its style."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return compile(tree, file, "exec", dont_inherit=True, optimize=0)


@lru_cache(256)
def parsed(code: str) -> ast.Module | None:
    """Returns a tree that must not be changed, or None if the code does not parse. A bare `return` does."""
    try:
        return syntax_tree(code)
    except UNREADABLE:
        return None


def does_something(code: str) -> bool | None:
    """Says whether a program, or a function's body, is more than a stub; or returns None if it does not parse."""
    if (tree := parsed(dedent(code)) or parsed(f"def f():\n    {code.lstrip()}")) is None:
        return None
    working = ast.Call | ast.Assign | ast.AugAssign | ast.Return | ast.Yield | ast.Delete
    raised = {node.exc for node in ast.walk(tree) if isinstance(node, ast.Raise)}
    return any(isinstance(node, working) and node not in raised for node in ast.walk(tree))


def compiles(code: str) -> bool:
    """Says whether code is a whole program."""
    try:
        return (tree := parsed(code)) is not None and bool(compiled(tree))
    except UNREADABLE:
        return False


def nodes_of(statement: ast.AST) -> list[ast.AST]:
    """Returns a statement's nodes, without its constants. Tests may have a million, so the others are kept on it."""
    if "nodes" not in vars(statement):
        nodes = vars(statement)["nodes"] = [statement]
        for node in nodes:
            children = node.elts if type(node) in (ast.List, ast.Tuple) else ast.iter_child_nodes(node)
            nodes += [child for child in children if type(child) not in (ast.Constant, ast.Load)]
    return list(vars(statement)["nodes"])


def bound_names(*statements: ast.AST) -> set[str]:
    """Returns the names that statements define, import or assign to in their own scope."""
    names, waiting = set(), list(statements)
    while waiting:
        match node := waiting.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.alias() | ast.ExceptHandler() | ast.MatchAs() if node.name:
                names.add(getattr(node, "asname", None) or node.name.partition(".")[0])
                waiting += ast.iter_child_nodes(node)
            case ast.Name(ctx=ast.Store()):
                names.add(node.id)
            case ast.stmt() | ast.Tuple(ctx=ast.Store()) | ast.List(ctx=ast.Store()) | ast.Starred() | ast.withitem():
                waiting += ast.iter_child_nodes(node)
            case ast.ExceptHandler():
                waiting += node.body
    return names


def global_names(statement: ast.AST) -> set[str]:
    """Returns the names that a statement reads, less those that are local anywhere in a definition."""
    read, local, declared = set[str](), set[str](), set[str]()
    methods = statement.body if isinstance(statement, ast.ClassDef) else []
    for node in nodes_of(statement):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else local).add(node.id)
        elif isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Global):
            declared.update(node.names)
        elif isinstance(node, (*DEFINITIONS, ast.alias, ast.ExceptHandler)) and node not in (statement, *methods):
            local |= bound_names(node)
    own = local if isinstance(statement, DEFINITIONS) else local - bound_names(statement)
    return (read - own) | declared


def missing_names(*statements: ast.AST) -> set[str]:
    """Returns the names that statements read, and that neither they nor Python define."""
    return set().union(*map(global_names, statements)) - bound_names(*statements) - vars(builtins).keys()


def words_in(statement: ast.AST) -> set[str]:
    """Returns the names and the attributes that a statement has."""
    named = (node for node in nodes_of(statement) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in named}


def called_names(statement: ast.AST) -> set[str]:
    """Returns the plain names that a statement calls."""
    calls = (node.func for node in nodes_of(statement) if isinstance(node, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def logical_lines(code: str, start: int = 0) -> Iterator[tuple[int, str]]:
    """Yields each statement's position and text, with the lines that its brackets and strings run over."""
    depth = 0
    for token in _TOKEN.finditer(code, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token[0] == "\n" and not depth:
            yield start, code[start : token.start()]
            start = token.end()
    yield start, code[start:]


def statement_starts(code: str, rule: SplitRule = "auto") -> Iterator[int]:
    """Yields the positions of the statements that begin a step.

    By `auto`, a step is a statement of a function or of the module, so a loop is one step unless it has blank lines.
    Imports, headers, docstrings and comments go with the statement after them.
    """
    # The indentation of each open block, and whether it is a definition.
    blocks: list[tuple[int, bool]] = []
    after_blank = waiting = False
    for start, line in logical_lines(code):
        if not (text := line.lstrip()):
            after_blank = True
            continue
        indent = len(line) - len(text)
        enclosing = [block for block in blocks if block[0] < indent]
        is_outer = all(is_definition for _, is_definition in enclosing)
        if rule == "auto":
            begins = (is_outer or after_blank) and not waiting and not _GOES_ON.match(text)
        else:
            begins = after_blank or rule == "lines"
        if begins:
            yield start
        opens_block = text.partition("#")[0].rstrip().endswith(":")
        if not text.startswith("#"):
            blocks = [*enclosing, *([(indent, bool(_DEFINES.match(text)))] if opens_block else [])]
        after_blank, waiting = False, opens_block or bool(_PREPARES.match(text))
