"""Multiple choice: an option may be named by its letter or by its value."""

import re
from functools import lru_cache

from pprmctl.tasks.maths.equivalence import read_choice
from pprmctl.tasks.maths.latex import normalise
from pprmctl.tasks.maths.quantities import in_the_asked_scale

_MARK = re.compile(
    r"(?:\\(?:text|math)\w{0,2}\s?\{\s?)?(?<![\w\\^'])(?<!\w\()"
    r"[(（]?([A-Ja-j])\s?(?:[)）]|[.:．](?!\d)|(?<=\n.)\.)(?:\s?\})?"
)
_PADDING = re.compile(r"^(?:[\s*:]|\\[ ,;])+|(?:[\s*,;]|\\q?quad|\\\\|\\[ ,;])+$")
# Letters and nothing else, as in "AC" or "(A) and (C)".
_SEVERAL = re.compile(r"(?:(?:\W|and|text|和)*+[A-J]){2,10}\W*")
_ASKS_FOR_AN_ORDER = r"(?i)\b(?:(?<!in )order|in order(?! to)|arrange|rank|sort)\b|排序|顺序"
_LONGEST_CHOICE, _LONGEST_OPTION, _OPEN_LISTS = 200, 1000, 20


def _last_list(problem: str) -> list[re.Match[str]]:
    """The marks of the last list. One that is inside an option, such as its parts (a) and (b), is none."""

    def rank(run: list[re.Match[str]]) -> tuple[int, bool, bool, int]:
        starts_a_line = problem[run[0].start() - 1 : run[0].start()] == "\n"
        return problem.rfind("\n", 0, run[-1].end()), run[0][1].isupper(), starts_a_line, run[0].start()

    # Options that begin their lines, as those of an `options` column do, may hold any text.
    for marks in (re.finditer(r"\n\(([A-J])\) ", problem), _MARK.finditer(problem)):
        runs: list[list[re.Match[str]]] = []
        for mark in marks:
            for run in runs[-_OPEN_LISTS:]:
                if ord(mark[1]) == ord(run[-1][1]) + 1:
                    run.append(mark)
            if mark[1] in "Aa":
                runs.append([mark])
        listed = max((run for run in runs if len(run) > 1), key=rank, default=[])
        if listed and not _goes_on(listed, problem):
            break
    return listed


def _goes_on(listed: list[re.Match[str]], problem: str) -> bool:
    """Whether the line of the last option has the next one too."""
    last = listed[-1]
    return last[1] < "J" and f" ({chr(ord(last[1]) + 1)}) " in problem[last.end() :].partition("\n")[0]


@lru_cache(256)
def listed_options(problem: str) -> dict[str, str]:
    """Returns the options that a problem lists, by their capital letters. A list starts at A, and has at least two."""
    listed = _last_list(problem)
    ends = [mark.start() for mark in listed[1:]] + [len(problem)]
    texts = (problem[mark.end() : end].strip().partition("\n")[0] for mark, end in zip(listed, ends, strict=False))
    values = (_PADDING.sub("", text[:_LONGEST_OPTION].replace("$", "")) or text[:1] for text in texts)
    return {mark[1].upper(): value for mark, value in zip(listed, values, strict=True) if value}


@lru_cache(4096)
def letter_of(answer: str) -> str | None:
    """Returns the capital letter by which an answer names an option, if it does."""
    choice = read_choice(normalise(answer)) if len(answer) <= _LONGEST_CHOICE and not answer[:1].isdigit() else None
    return choice[0] if choice else None


@lru_cache(256)
def gold_letters(gold: str, problem: str) -> str | None:
    """Returns the right options' letters in order, such as "AC". None if the gold answer names none, or ranks them."""
    from pprmctl.tasks.maths.option_letters import named_letters

    letters = named_letters(gold, listed_options(problem))
    is_no_set = letters and len(letters) > 1 and (" or " in letters or re.search(_ASKS_FOR_AN_ORDER, problem))
    return None if is_no_set else letters


def in_the_same_terms(gold: str, answer: str, problem: str) -> tuple[str, str]:
    """Returns the gold answer and the answer: both as the letters of options, or else both as values."""
    if gold[:1].isdigit() and answer[:1].isdigit():
        return gold, in_the_asked_scale(answer, problem) if gold[-1].isdigit() else answer
    gold_letter, letter = letter_of(gold), letter_of(answer)
    if (gold_letter or _SEVERAL.fullmatch(gold)) and (options := listed_options(problem)):
        from pprmctl.tasks.maths.option_letters import named_letters

        if (wanted := gold_letters(gold, problem)) and (named := named_letters(answer, options)):
            return rf"\text{{{wanted}}}", rf"\text{{{named}}}"
        if not wanted and _SEVERAL.fullmatch(gold) and _SEVERAL.fullmatch(answer):  # a ranking is no product
            return rf"\text{{{re.sub('[^A-J]', '', gold)}}}", rf"\text{{{re.sub('[^A-J]', '', answer)}}}"
    if gold_letter and not letter and not re.fullmatch("[a-j]", answer):
        return listed_options(problem).get(gold_letter, gold), answer
    if letter and not gold_letter:
        return gold, listed_options(problem).get(letter, answer)
    return gold, answer
