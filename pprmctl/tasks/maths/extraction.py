"""Finds the answer that a solution ends on. It never sees the gold answer, so it cannot go looking for it."""

import re

from pprmctl.tasks.maths.latex import closing_brace
from pprmctl.tasks.maths.sentences import answer_in_prose, is_bare_answer, sentences
from pprmctl.tasks.splitting import without_thinking

_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*+")
_UNBRACED_CONTENT = re.compile(r"[^\s$]+")
_STATEMENT = re.compile(
    r"\banswers?\b(?: to [^.\n]{1,60}?)?\**\s{0,3}(?:(?:is|are|(?:would|will|should|must) be)\b\**:?|[:=])"
    r"|^[#* ]{1,8}(?:final )?answer[* ]*+$"
    r"|(?<!#)####(?!#)(?=[ \t]*+[-−$\\(\[.\d])(?![ \t]*+\d++[.)] +[^\s\d])"  # not a Markdown heading
    r"|(?-i:^A:)(?=[^\n]*+\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_LIST_GAP = re.compile(r",|;|\b(?:and|or)\b|\n\(?\w\) [\s$\\(]*$")
_NEW_THOUGHT = re.compile(
    r"[.!?]\s|\b(?:so|thus|hence|therefore|then|finally|giv\w+|get|wait|no|not|but|actually|instead|sorry|rather"
    r"|correct\w*|mean|answer|total)\b",
    re.IGNORECASE,
)
_VARIABLE_BEFORE = re.compile(r"(?<![\w\\^+\-*/])([A-Za-z](?:_\{?\w\}?)?) ?= ?$")
_LONGEST_GAP = 80
# Prose is read only this far from the end, or from a statement of the answer: it bounds the work on runaway text.
_REACH = 2000
_CLOSING_SENTENCES = 3


def _boxes(text: str) -> list[tuple[int, int, str | None]]:
    """Start, end and content of each outermost box; the content is None if the box never closes."""
    found: list[tuple[int, int, str | None]] = []
    position = 0
    while box := _BOX.search(text, position):
        position = box.end()
        if text.startswith("{", position):
            end = closing_brace(text, position)
            if end is None:
                return [*found, (box.start(), len(text), None)]
            found.append((box.start(), end + 1, text[position + 1 : end].strip()))
            position = end + 1
        elif bare := _UNBRACED_CONTENT.match(text, position):
            found.append((box.start(), bare.end(), bare.group().rstrip(".,")))
        else:
            found.append((box.start(), position, None))
    return found


def _boxed_answer(text: str, boxes: list[tuple[int, int, str]]) -> str:
    """The last box, with those just before it if they make a list: "2 and 3" names both, and "4 or 5" hedges."""
    listed = [boxes[-1]]
    for box in reversed(boxes[:-1]):
        gap = text[box[1] : listed[-1][0]]
        if len(gap) > _LONGEST_GAP or _NEW_THOUGHT.search(gap):
            break
        if not _LIST_GAP.search(gap) and gap.strip(" $\\()"):
            break
        listed.append(box)
    if len({content for _, _, content in listed}) == 1:
        return boxes[-1][2]
    parts = []
    for start, _, content in reversed(listed):
        variable = _VARIABLE_BEFORE.search(text[max(0, start - 12) : start])
        parts.append(f"{variable.group(1)}={content}" if variable else content)
    return ", ".join(parts)


def _statements(text: str) -> list[re.Match[str]]:
    """The pattern is slow, so it starts at the first line with a mark that a statement needs."""
    lower = text.lower()
    marks = [place for place in (lower.find("answer"), text.find("####"), text.find("A:")) if place >= 0]
    start = text.rfind("\n", 0, min(marks, default=len(text))) + 1
    return list(_STATEMENT.finditer(text, start if len(lower) == len(text) else 0))


def _last_statement(text: str) -> tuple[str, bool] | None:
    """The sentence after the last "the answer is" or its kin, and whether the text goes on after that sentence."""
    for statement in reversed(_statements(text)[-_CLOSING_SENTENCES:]):
        rest = text[statement.end() : statement.end() + _REACH]
        if following := sentences(rest.lstrip(" *:\n\t")):
            return following[0], len(following) > 1 or rest.rstrip(" ").endswith((".", "\n"))
    return None


def states_answer(text: str) -> bool:
    """Says whether the text names a final answer in so many words, or in a box."""
    return bool(_BOX.search(text) or _STATEMENT.search(text))


def extract_answer(text: str, problem: str = "", *, cut_off: bool = False) -> str | None:
    """Returns the final answer as it is written, or None.

    The last box wins, unless a plain statement of the answer corrects it; then such a statement; then the result in
    the closing sentences. Text that was `cut_off` has no closing sentences, so it needs a box or a whole statement.
    """
    text = without_thinking(text).strip()
    boxes = _boxes(text)
    if boxes and boxes[-1][2] is None:
        return None
    filled = [(start, end, content) for start, end, content in boxes if content]
    statement = _last_statement(text[filled[-1][1] :] if filled else text)
    stated = statement[0] if statement and (statement[1] or not cut_off) else None
    if filled:
        if stated and is_bare_answer(stated):
            return answer_in_prose(stated, problem, stated=True)
        return _boxed_answer(text, filled)
    if stated and (answer := answer_in_prose(stated, problem, stated=True)):
        return answer
    if boxes or cut_off:
        return None
    closing = sentences(text[-_REACH:])[len(text) > _REACH :]
    if len(closing) == 1 and is_bare_answer(closing[0], words=True):
        return answer_in_prose(closing[0], problem, stated=True)
    for sentence in reversed(closing[-_CLOSING_SENTENCES:]):
        if (answer := answer_in_prose(sentence, problem, stated=False)) is not None:
            return answer or None
    return None
