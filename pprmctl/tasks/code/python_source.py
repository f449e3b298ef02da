"""Finds the definitions in a Python program, and where its steps begin.

It reads any text, since a model's code may not parse.
"""

import re
from collections.abc import Iterator

from pprmctl.records.fields import Record
from pprmctl.tasks.splitting import SplitRule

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


def entry_name(record: Record) -> str | None:
    """Returns the function or the class that a problem asks for, if the problem names it."""
    if record.get("prompt_sft") or "class Solution" in str(record.get("starter_code")):
        return "Solution"
    named = re.match(r"\w+", str(record.get("entry_point") or ""))
    return named and named[0]


def _logical_lines(code: str) -> Iterator[tuple[int, str]]:
    """Each statement's position and text, with the lines that its brackets and strings run over."""
    start, depth = 0, 0
    for token in _TOKEN.finditer(code):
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
    for start, line in _logical_lines(code):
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
