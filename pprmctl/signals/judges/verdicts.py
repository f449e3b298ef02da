"""Reads the first wrong step out of a judge's reply. A reply that leaves any doubt has no verdict."""

import re
from typing import NamedTuple

from pprmctl.signals.settings import JudgeStyle
from pprmctl.tasks.thinking import own_turn, without_thinking

_ANALYSIS = re.compile(r"<analysis[_ ]?(\d{1,6})>|^[#* ]{0,8}analysis[_ ](?:of paragraph )?(\d{1,6})\b", re.I | re.M)
_CONCLUSION = re.compile(
    r"<conclusion>([^<]{0,300})"
    r"|^[#* ]{0,8}(?:final )?(?:conclusion|verdict|judge?ment)[* ]{0,3}[:\n]\s*+([^<\n]{0,300})",
    re.IGNORECASE | re.MULTILINE,
)
# What a review says of a paragraph or a solution. Where two patterns start together, the earlier one counts.
_OPINION = re.compile(
    r"\b(?:(?P<denied>(?:no|without|free of|not (?:contain|find|see|make|have))(?: an?| any)?(?: \w+){0,2}? "
    r"(?:errors?|mistakes?|flaws?)(?: or \w+)?|(?:not|nothing(?: is)?) (?:incorrect|wrong)|error-free)"
    r"|(?P<bad>(?:(?:not|never)(?: (?:\w+ly|quite|all))?|partially|partly) (?:correct|right|valid)(?:ly)?"
    r"|incorrect(?:ly)?|wrong(?:ly)?|mistakes?|errors?|erroneous(?:ly)?|flawed|miscalculat\w+)"
    r"|(?P<good>correct|right)(?= *(?:[.,;!*}<\n]|$| and\b)))\b",
    re.IGNORECASE,
)
_UNSURE = re.compile(r"\b(?:or|whether|if|unsure|unclear|uncertain|cannot|can't|maybe|may|might|mostly)\b|[?/]", re.I)
_NAMED = re.compile(
    r"(?:(?:in|at|:)[ *]*(?:paragraph|step)[ _](\d{1,6})\b|(?:paragraph|step)[ _](\d{1,6}) (?:is|has|contains))", re.I
)
# MR-GSM8K's layout. A judge may echo the blank form after its own, which says nothing.
_FIRST_ERROR = re.compile(r"^[#* ]{0,8}first error(?: step)?[* ]{0,3}:[* ]*(?:step )?(\d{1,6})[*. ]*$", re.I | re.M)
_BLANK_FORM = re.compile(r"^.{0,40}: \[insert .*$", re.IGNORECASE | re.MULTILINE)
_STEP_VERDICT = re.compile(r"<verdict[_ ]?(\d{1,6})>\W{0,8}(correct|wrong|incorrect|recovers)\W{0,8}</verdict", re.I)
_BOX = re.compile(r"\\boxed\s*+\{((?:[^{}]|\{[^{}]{0,40}\}){0,40})\}")
_AROUND_A_NUMBER = re.compile(r"\\(?:text|math)\w*|\\[ ,;!]|paragraph_?|step|index|[{}$*\s#<>]|\.$", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?]\s")
# What the words before a box make of it: a verdict, the problem's answer, or something that is only mentioned.
_OF_A_VERDICT = re.compile(r"\b(?:index|verdict|first|earliest)\b|\b(?:paragraph|step)\W*$", re.IGNORECASE)
_OF_AN_ANSWER = re.compile(r"\b(?:answer|result|value|total)\b|=\W*$", re.IGNORECASE)
_QUOTING = re.compile(r"\b(?:says?|claims?|states?|writes?|wrote|gives?|ends?|concludes?|quot\w+|its|\w+'s)\b", re.I)
_SUPPOSING = re.compile(r"\b(?:if|unless|otherwise|would|had)\b", re.IGNORECASE)


class _Box(NamedTuple):
    # None unless it holds one whole number.
    number: int | None
    # The rest of its sentence.
    before: str
    after: str

    @property
    def is_supposed(self) -> bool:
        return bool(_SUPPOSING.search(f"{self.before} {self.after}"))


def _opinions(text: str) -> list[bool]:
    """True for each phrase that finds something right, and False for each that finds it wrong."""
    return [not found["bad"] for found in _OPINION.finditer(text.replace("n't", " not"))]


def _concludes_correct(conclusion: str) -> bool | None:
    sentence = re.split(r"(?<=[a-z*])\. |\n", conclusion.strip())[0]
    opinions = set(_opinions(sentence))
    is_sure = not _UNSURE.search(re.sub(r"(?i)\bno (\w+ ){1,2}or\b", "", sentence))
    return opinions.pop() if len(opinions) == 1 and is_sure else None


def _first_faulted(analyses: list[tuple[int, str]], conclusion: str) -> int:
    """The paragraph that the conclusion names; else the first whose analysis ends on a fault; else the last."""
    if len(named := {int(one or other) for one, other in _NAMED.findall(conclusion)}) == 1:
        return named.pop()
    faulted = (number for number, text in analyses if _opinions(text)[-1:] == [False])
    return min(faulted, default=max((number for number, _ in analyses), default=0))


def _contradict(conclusions: list[re.Match[str]]) -> bool:
    """The last may then be a quotation. A heading may also pass one paragraph, before a later one is found wrong."""
    *earlier, last = (_concludes_correct(found[1] or found[2] or "") for found in conclusions)
    others = (found for found, correct in zip(conclusions, earlier, strict=False) if correct not in (None, last))
    return any(last or found[1] for found in others)


def _review_verdict(reply: str, steps: int) -> int | None:
    if not (conclusions := list(_CONCLUSION.finditer(reply := _BLANK_FORM.sub("", reply)))) or _contradict(conclusions):
        return None
    end, conclusion = conclusions[-1].start(), conclusions[-1][1] or conclusions[-1][2] or ""
    if stated := set(map(int, _FIRST_ERROR.findall(reply))):
        is_clear = _concludes_correct(conclusion) is False and len(stated) == 1 and 1 <= min(stated) <= steps
        return min(stated) - 1 if is_clear else None
    marks = list(_ANALYSIS.finditer(reply, 0, end))
    ends = [mark.start() for mark in marks[1:]] + [end]
    texts = (reply[mark.end() : stop].partition("</analysis")[0] for mark, stop in zip(marks, ends, strict=False))
    analyses = [(int(mark[1] or mark[2]), text) for mark, text in zip(marks, texts, strict=True)]
    last = max((number for number, _ in analyses), default=0)
    if (correct := _concludes_correct(conclusion)) is None or last > steps:
        return None
    if correct:
        return -1 if last == steps else None  # paragraphs that it never looked at are not thereby right
    return first - 1 if 1 <= (first := _first_faulted(analyses, conclusion)) <= steps else None


def _boxes(text: str) -> list[_Box]:
    pieces, boxes = _BOX.split(text), []
    for before, content, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
        digits = re.sub("[−–]", "-", _AROUND_A_NUMBER.sub("", content))
        number = int(digits) if re.fullmatch(r"-?[0-9]+", digits) and not re.search(r"\d\D+\d", content) else None
        boxes.append(_Box(number, _SENTENCE_END.split(before[-120:])[-1], re.split(r"[.!?\n]", after[:120])[0]))
    return boxes


def _index_verdict(reply: str, steps: int, shown: str) -> int | None:
    """The last box, unless that may be a quotation or the problem's answer, and come after the real verdict."""
    possible, quotable = range(-1, steps), {box.number for box in _boxes(shown)}
    *earlier, last = _boxes(reply) or [_Box(None, "", "")]
    if last.number not in possible:
        return None
    is_aside = bool(_QUOTING.search(last.before[-40:]) or re.search(r"\w", last.after))
    if not (rivals := [box for box in earlier if box.number in possible and box.number != last.number]):
        is_quoted = is_aside and last.number in quotable and all(box.number != last.number for box in earlier)
        return None if is_quoted else last.number

    def is_no_verdict(box: _Box) -> bool:
        is_answer = box.number in quotable or (box.number != -1 and _OF_AN_ANSWER.search(box.before))
        return bool(is_answer and not _OF_A_VERDICT.search(box.before)) or (box.number == -1 and box.is_supposed)

    is_clear = not (is_aside or last.is_supposed or last.number in quotable) and all(map(is_no_verdict, rivals))
    return last.number if is_clear else None


def read_verdict(
    reply: str, style: JudgeStyle, steps: int, *, starts_in_thinking: bool = False, shown: str = ""
) -> int | None:
    """Returns the first wrong step that a reply names, or -1; None if it does not say. Thinking does not count.

    `shown` is the text of the problem and the solution, which the reply may quote.
    """
    said = without_thinking(own_turn(reply)[0], starts_in_thinking=starts_in_thinking)
    return _review_verdict(said, steps) if style == "review" else _index_verdict(said, steps, shown)


def read_step_verdicts(reply: str, steps: int, *, starts_in_thinking: bool = False) -> list[str] | None:
    """Returns correct, wrong or recovers for each step; None unless the reply has one verdict on each, and no more."""
    said = without_thinking(own_turn(reply)[0], starts_in_thinking=starts_in_thinking)
    found = sorted({(int(n), word.lower().replace("incorrect", "wrong")) for n, word in _STEP_VERDICT.findall(said)})
    return [word for _, word in found] if [number for number, _ in found] == list(range(1, steps + 1)) else None
