"""Splits a response into steps. Every rule keeps all of the text, apart from white space between steps."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from pprmctl.tasks.thinking import grouped_at_turns, thinking_in, thinking_length

SplitRule = Literal["auto", "blank-lines", "lines", "numbered", "whole"]

_BLANK_LINE = re.compile(r"\n[ \t]*+\n\s*+")
_NUMBERED_LINE = re.compile(r"\n(?=[ \t*#]*+(?:step[ \t]*\d+|\d+[.)]\s))", re.IGNORECASE)
_LINE = re.compile(r"\n")
_BLOCK_EDGE = re.compile(r"```|\$\$|(?<!\\)\\[\[\]]|\\(?:begin|end)\{[A-Za-z*]{1,20}\}")

_NUMBERING = r"(?:#{1,6} )?[*_]{0,2}(?:step[ \t]*\d{1,3}[ \t]*[*_]{0,2}(?:[:.)\n]|[-–—] )|\d{1,3}[.)][*_]{0,2}\s)"
# An indented number belongs to a list inside a step.
_NEW_STEP = re.compile(rf"\n(?:[ \t]*+\n\s*+|(?= ?{_NUMBERING}|(?<!\n\n)#{{1,3}} ))", re.IGNORECASE)
_EMPTY_LINE = re.compile(
    r"[\s*_=~#—–─━-]*"  # a rule
    r"|(?:</?[a-z_:]{2,30}>|<\|\w{1,30}\|>|\[/?THINK\]|◁/?think▷|\s)*"  # thinking marks and other tags
    r"|[*_]{0,2}(?:step[ \t]*\d{1,3}[:.]?|(?:final )?answer|solution|think)[*_]{0,2}",
    re.IGNORECASE,
)
# A title with an equation or a box says something, and `#### 42` is an answer.
_TITLE = re.compile(r"(?!.*(?:=|\\boxed))(?:(?!#### ?\W{0,2}\d\S*$)#{1,6} .*|(\*\*|__)(?:(?!\1).){1,120}\1[:.]?)")
# Two quick tests, which spare most paragraphs and most solutions the patterns above.
_MAY_BE_EMPTY = re.compile(r"[^\w\s]|_|(?i:step|final|answer|solution|think)")
_MAY_JOIN = re.compile(rf"\n(?:(?<=[:：*_ \t]\n)|[ \t]*+(?:{_MAY_BE_EMPTY.pattern}))")
_UNFINISHED_SENTENCE = re.compile(r"(?:\b[A-Za-z]{2,}|,)\Z")
_DISPLAY = ("$$", "\\[", "\\begin", "```")
_LONGEST_EMPTY = 400
# Shorter thinking is split like any other text, and is a few steps at most.
_SHORTEST_TRACE = 1500
_BOUNDARIES = {
    "auto": (_NEW_STEP, _NUMBERED_LINE, _LINE),
    "blank-lines": (_BLANK_LINE, _NUMBERED_LINE, _LINE),
    "lines": (_LINE,),
    "numbered": (_NUMBERED_LINE,),
    "whole": (),
}


def _blocks(text: str) -> list[tuple[int, int]]:
    """The spans of code fences and displayed maths. One that never closes is ordinary text."""
    spans = []
    start, closer = 0, None
    for edge in _BLOCK_EDGE.finditer(text) if "\\" in text or "$$" in text or "```" in text else ():
        mark = edge.group()
        if mark == closer:
            spans.append((start, edge.end()))
            closer = None
        elif closer is None and not mark.startswith(("\\]", "\\end")):
            start, closer = edge.start(), mark.replace("[", "]").replace("begin", "end")
    return spans


def _pieces(text: str, *boundaries: re.Pattern[str]) -> list[str]:
    """Cuts at the first kind of boundary that occurs outside the blocks. The pieces add up to the text."""
    blocks = _blocks(text)
    starts = [start for start, _ in blocks]

    def in_block(position: int) -> bool:
        index = bisect_right(starts, position) - 1
        return index >= 0 and position < blocks[index][1]

    for boundary in boundaries:
        if cuts := [cut.start() for cut in boundary.finditer(text) if not (blocks and in_block(cut.start()))]:
            return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    return [text]


def is_no_step(paragraph: str, following: str = "") -> bool:
    """Says whether a paragraph is no step by itself: a rule, a heading, a thinking mark, or a lead-in to the next."""
    ending = paragraph.rstrip("*_")[-20:]
    if ending.endswith((":", "：")) or (
        following.lstrip().startswith(_DISPLAY) and _UNFINISHED_SENTENCE.search(ending)
    ):
        return True
    if len(paragraph) > _LONGEST_EMPTY or not _MAY_BE_EMPTY.match(paragraph):
        return False
    return all(_EMPTY_LINE.fullmatch(line) or _TITLE.fullmatch(line) for line in map(str.strip, paragraph.split("\n")))


def _joined(pieces: list[str]) -> Iterator[str]:
    """Joins what is no step to the step after it. At the end it joins the one before, unless it may be the answer."""
    step, waiting = "", []
    for piece, following in pairwise([*pieces, ""]):
        waiting.append(piece)
        if not is_no_step(piece.strip(), following):
            yield step
            step, waiting = "".join(waiting), []
    rest = "".join(waiting)
    yield from (step, rest) if any(map(str.isdigit, rest)) else (step + rest,)


def _steps(text: str, rule: SplitRule) -> list[str]:
    pieces = _pieces(text, *_BOUNDARIES[rule])
    may_join = rule == "auto" and (_MAY_BE_EMPTY.match(text) or _MAY_JOIN.search(text + "\n"))
    return [step for piece in (_joined(pieces) if may_join else pieces) if (step := piece.strip())]


def split_thinking(text: str, before: int = 0) -> list[str]:
    """Splits text that begins in thinking: that where it turns, and the reply after it as `auto` does.

    `before` is the length of the thinking that the text continues.
    """
    text = text.replace("\r\n", "\n").strip()
    end = thinking_length(text, starts_in_thinking=True)
    paragraphs = list(_joined(_pieces(text[:end], _BLANK_LINE, _LINE)))
    thoughts = [step for piece in grouped_at_turns(paragraphs, before) if (step := piece.strip())]
    return thoughts + _steps(text[end:].strip(), "auto")


def is_long_thinking(text: str) -> bool:
    """Says whether a response begins with enough thinking to be cut where it turns."""
    return len(text) >= _SHORTEST_TRACE and thinking_in(text) >= _SHORTEST_TRACE


def split_steps(text: str, rule: SplitRule = "auto") -> list[str]:
    """Splits text into steps by a rule, but never inside a code fence or displayed maths.

    `auto` cuts at blank lines, numbered lines and headings, or else at every line, and then joins what is no step to
    the next one; it cuts long thinking where the reasoning turns. `blank-lines` cuts at blank lines, else at numbered
    lines, else at every line.
    """
    text = text.replace("\r\n", "\n").strip()
    return split_thinking(text) if rule == "auto" and is_long_thinking(text) else _steps(text, rule)
