"""Splits a response into steps, and tells its thinking from the rest."""

import re
from bisect import bisect_right

_BLANK_LINE = re.compile(r"\n[ \t]*+\n\s*+")
_NUMBERED_LINE = re.compile(r"\n(?=[ \t*#]*+(?:step[ \t]*\d+|\d+[.)]\s))", re.IGNORECASE)
_LINE = re.compile(r"\n")
_BLOCK_EDGE = re.compile(r"```|\$\$|(?<!\\)\\[\[\]]|\\(?:begin|end)\{[A-Za-z*]{1,20}\}")


def _blocks(text: str) -> list[tuple[int, int]]:
    """The spans of code fences and displayed maths. One that never closes is ordinary text."""
    spans = []
    start, closer = 0, None
    for edge in _BLOCK_EDGE.finditer(text):
        mark = edge.group()
        if mark == closer:
            spans.append((start, edge.end()))
            closer = None
        elif closer is None and not mark.startswith(("\\]", "\\end")):
            start, closer = edge.start(), mark.replace("[", "]").replace("begin", "end")
    return spans


def split_steps(text: str) -> list[str]:
    """Splits on blank lines, else on numbered lines, else on single lines, but never inside code or displayed maths."""
    text = text.replace("\r\n", "\n").strip()
    blocks = _blocks(text)
    starts = [start for start, _ in blocks]

    def in_block(position: int) -> bool:
        index = bisect_right(starts, position) - 1
        return index >= 0 and position < blocks[index][1]

    for boundary in (_BLANK_LINE, _NUMBERED_LINE, _LINE):
        if cuts := [cut.start() for cut in boundary.finditer(text) if not in_block(cut.start())]:
            pieces = (text[start:end].strip() for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
            return [piece for piece in pieces if piece]
    return [text] if text else []


def without_thinking(text: str) -> str:
    """Returns what a response says after its thinking. Thinking that never ends is left out too."""
    return text.rpartition("</think>")[2].partition("<think>")[0]
