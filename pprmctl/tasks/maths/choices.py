"""Multiple choice: an option may be named by its letter or by its value."""

import re
from functools import lru_cache

from pprmctl.tasks.maths.equivalence import read_choice
from pprmctl.tasks.maths.latex import normalise

_MARK = re.compile(
    r"(?:\\(?:text|math)\w{0,2}\s?\{\s?)?(?<![\w\\^'])[(（]?([A-Ja-j])\s?(?:[)）]|[.:．](?!\d)|(?<=\n.)\.)(?:\s?\})?"
)
_PADDING = re.compile(r"^(?:[\s*:]|\\[ ,;])+|(?:[\s*,;]|\\q?quad|\\\\|\\[ ,;])+$")
_LONGEST_CHOICE = 200


@lru_cache(256)
def listed_options(problem: str) -> dict[str, str]:
    """Returns the options that a problem lists, by their capital letters. A list starts at A, and has at least two."""
    listed: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for mark in _MARK.finditer(problem):
        if mark[1] in "Aa":
            run = [mark]
        elif run and ord(mark[1]) == ord(run[-1][1]) + 1:
            run = listed = [*run, mark]
    ends = [mark.start() for mark in listed[1:]] + [len(problem)]
    texts = (problem[mark.end() : end].strip().partition("\n")[0] for mark, end in zip(listed, ends, strict=False))
    values = (_PADDING.sub("", text[:_LONGEST_CHOICE].replace("$", "")) for text in texts)
    return {mark[1].upper(): value for mark, value in zip(listed, values, strict=True) if value}


@lru_cache(4096)
def letter_of(answer: str) -> str | None:
    """Returns the capital letter by which an answer names an option, if it does."""
    choice = read_choice(normalise(answer)) if len(answer) <= _LONGEST_CHOICE and not answer[:1].isdigit() else None
    return choice[0] if choice else None


def in_the_same_terms(gold: str, answer: str, problem: str) -> tuple[str, str]:
    """Returns the gold answer and the answer. If only one names an option by its letter, it gets the option's value."""
    if gold[:1].isdigit() and answer[:1].isdigit():
        return gold, answer
    gold_letter, letter = letter_of(gold), letter_of(answer)
    if gold_letter and not letter and not re.fullmatch("[a-j]", answer):
        return listed_options(problem).get(gold_letter, gold), answer
    if letter and not gold_letter:
        return gold, listed_options(problem).get(letter, answer)
    return gold, answer
