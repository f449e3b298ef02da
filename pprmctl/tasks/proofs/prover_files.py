"""What the two provers' source files have in common: comments, restated theorems and forbidden words."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

# A number ends where a keyword may begin, so numbers are tokens too.
_WORD = re.compile(
    r"0[xX][\da-fA-F_]+|0[bBoO][\d_]+|\d[\d_]*(?:\.\d*)?(?:[eE][-+]?\d+)?|[#\\]?<?[A-Za-z_]\w*", re.ASCII
)


class RefusedProofError(Exception):
    """A proof is rejected without asking the prover. `line` counts the lines of its listing from 0."""

    def __init__(self, reason: str, code: str, position: int) -> None:
        super().__init__(reason)
        self.line = code.count("\n", 0, position)


@dataclass
class ProverFile:
    """A file for the prover, which remembers where in the solution's listing each of its lines came from."""

    lines: list[str] = field(default_factory=list)
    origins: list[int | None] = field(default_factory=list)

    def add(self, text: str, first_line: int | None = None) -> None:
        """Appends text, which is ours unless it has a line number in the listing."""
        added = text.split("\n")
        self.lines += added
        self.origins += (None if first_line is None else first_line + index for index in range(len(added)))

    def origin_of(self, line: int) -> int | None:
        """Returns the listing's line for a line of the file, from 1. One of ours stands for the listing's before it."""
        return next((origin for origin in reversed(self.origins[:line]) if origin is not None), None)

    @property
    def text(self) -> str:
        """The file's content."""
        return "\n".join(self.lines) + "\n"


def blanked(text: str) -> str:
    """Returns spaces in place of a text, with its line breaks."""
    return re.sub(r"[^\n]", " ", text)


def without_comments(code: str, opening: str, closing: str, *, to_line_end: str | None = None) -> str:
    """Blanks a prover's comments, which nest, and leaves every other character in its place."""
    others = r'"(?:\\.|[^"\\])*+"' + (rf"|{re.escape(to_line_end)}[^\n]*" if to_line_end else "")
    outside = re.compile(rf"{re.escape(opening)}|{others}", re.DOTALL)
    inside = re.compile(f"{re.escape(opening)}|{re.escape(closing)}")
    pieces, position = list[str](), 0
    while mark := outside.search(code, position):
        end, depth = mark.end(), int(mark[0] == opening)
        while depth:
            inner = inside.search(code, end)
            end, depth = (inner.end(), depth + (1 if inner[0] == opening else -1)) if inner else (len(code), 0)
        pieces += code[position : mark.start()], mark[0] if mark[0][0] == '"' else blanked(code[mark.start() : end])
        position = end
    return "".join(pieces) + code[position:]


def refuse_words(code: str, words: Collection[str], reason: str) -> None:
    """Raises `RefusedProofError` at the first of these words in code that has no comments."""
    for word in _WORD.finditer(code):
        if word[0] in words or (not word[0].startswith("\\<") and word[0].lstrip("#\\<") in words):
            raise RefusedProofError(f"it uses `{word[0]}`, {reason}", code, word.start())


def end_of_restatement(code: str, start: int, statement: str) -> int:
    """Returns where a statement ends that the code repeats from `start` on. Only white space may differ."""
    position = start
    for character in "".join(statement.split()):
        while code[position : position + 1].isspace():
            position += 1
        if code[position : position + 1] != character:
            raise RefusedProofError("it changes the theorem's statement", code, min(position, len(code.rstrip())))
        position += 1
    return position
