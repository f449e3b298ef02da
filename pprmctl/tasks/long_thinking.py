"""Cuts a long chain of thought where the reasoning turns."""

import re
from collections.abc import Iterator, Sequence

from pprmctl.tasks.thinking import thinking_length

_TURN = re.compile(
    r"\W{0,8}(?:wait|but|hmm|alternatively|however|actually|hold on|okay|ok|alright|now|next|maybe|perhaps|another"
    r"|let me|let's|just to|first|second|third|finally|case|so,? (?:now|let|the answer))\b"
    r"|\W{0,8}(?:等等|但是|不过|或者|嗯|现在|接下来)",
    re.IGNORECASE,
)
# Written solutions hardly ever begin a paragraph so.
_REFLECTION = re.compile(r"\n\n(?:But wait|Wait|Hmm+|Hold on|Alternatively, (?:maybe|perhaps))\b")
_LEAST_REFLECTIONS = 3
_SHORTEST_STEP, _SHARE_OF_THE_TEXT_BEFORE = 400, 1 / 16
# A step that is this many times the shortest ends at the next paragraph, turn or not.
_PATIENCE = 2.5


def thinking_in(text: str) -> int:
    """Returns how many of a response's first characters are thinking.

    A trace that was cut off may have no mark at all, if the prompt opened it. Its way of writing shows what it is.
    """
    return thinking_length(text) or (len(text) if len(_REFLECTION.findall(text)) >= _LEAST_REFLECTIONS else 0)


def thinking_steps(steps: Sequence[str]) -> int:
    """Returns how many of a solution's first steps begin inside its thinking."""
    left, number = thinking_in("\n\n".join(steps)), 0
    while left > 0:
        left, number = left - len(steps[number]) - 2, number + 1
    return number


def grouped_at_turns(pieces: Sequence[str], before: int = 0) -> Iterator[str]:
    """Joins the paragraphs of some thinking into steps. `before` is the length of the thinking that they continue.

    A step ends before a paragraph that doubts, checks or starts afresh, once it is long enough. "Long enough" grows
    with the text before it, so a trace ten times as long has about 30 steps more. A cut depends only on the text up to
    it, so the start of a trace is cut as the whole trace is.
    """
    step = ""
    for piece in pieces:
        least = max(_SHORTEST_STEP, before * _SHARE_OF_THE_TEXT_BEFORE)
        if len(step) >= least and (_TURN.match(piece.lstrip()) or len(step) >= _PATIENCE * least):
            yield step
            step, before = "", before + len(step)
        step += piece
    yield step
