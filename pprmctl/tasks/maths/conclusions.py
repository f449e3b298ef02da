"""Tells a reply that ends on its answer from one that only ends on a number, as filler and half a solution do."""

import re
from collections import Counter

from pprmctl.tasks.maths.sentences import answer_in_prose, is_bare_answer, sentences
from pprmctl.tasks.maths.stated_answers import CLOSING_SENTENCES, REACH
from pprmctl.tasks.numerals import NUMBER, numbers_in

# A word's first letters stand for all its forms. Chinese has no spaces, so each character is a term.
_TERM = re.compile(r"[\u4e00-\u9fff]|(?<![\\\w'’])(?:[^\W\d_]{3,4}|[b-z]\b)")
_COMMANDS = "find|compute|calculate|determine|evaluate|solve|simplify|express|convert"
_OF_ANY_QUESTION = re.compile(
    r"\b(?:the|and|for|are|was|were|ha(?:s|ve|d)|does|did|can|will|would|that|this|the(?:re|ir|y|m)|she|her|his|your?"
    rf"|with|from|how|wh(?:at|ich|o|en|ere)|many|much|answer|times|plus|minus|divided|{_COMMANDS})\b"
)
_ASKS = re.compile(rf"\b(?:how|what|which|who|{_COMMANDS})\b", re.IGNORECASE)
_INFERS = re.compile(
    r"\W*(?:(?:so|thus|therefore|hence|altogether|in (?:total|all|summary|conclusion)|th(?:is|at) means)\b"
    r"|所以|因此|故|答|(?:it|that|(?:the|our) (?:final )?(?:result|total|sum|product|value|number))(?: is|['’]s) )",
    re.IGNORECASE,
)
# A plan, an instruction, a heading or an item of a list: more is to come.
_GOES_ON = re.compile(
    rf"[-•] |\*+[^*]*(?::\*|\*:)|\W*(?:step \d|first|next|now,? we|let|identify|apply|substitute|{_COMMANDS})\b"
    r"|.*\b(?:we (?:need|will|must|know|can \w+ th)|let['’]s|let us|let me)",
    re.IGNORECASE,
)
# As in "The answer is clear."
_PLACEHOLDER = re.compile(
    r"\W*(?:\\text\w*\W*|\\[lc]?dots\W*|(?:the|my|your|final|answer|here|as|follows|below|above|shown|given|now|very"
    r"|clear|obvious|correct|right|simple|easy|straightforward|unknown|certain(?:ly)?|definitely|ok(?:ay)?|sure|hmm+"
    r"|well|wait|done)\b\W*)*",
    re.IGNORECASE,
)
_SIGN = re.compile(r"[<>=≤≥∞∅]|\\?\{ ?\\?\}")
_TITLE = re.compile(r"\b(Mrs?|Ms|Dr|St)\.")
_TWO_WORDS = re.compile(r"(?<![\\{\w])[^\W\d_]{2,}[ ,]+[^\W\d_]{2,}|[\u4e00-\u9fff]")
_DISPLAYED = re.compile(r"\\\[.*?\\\]|\$\$.*?\$\$", re.DOTALL)
# A chain of equations, or a sum that is worked out. "x = 3" is neither.
_CALCULATION = re.compile(r"(?:=|\d ?(?:[-+*/×÷]|\\times|\\cdot|\\div) ?\$?\d)[^=]{0,200}=(?![^=]*\bis\b)")
_SOLVED = re.compile(r"(?:^|[$(\[,:]) *([a-z]) ?= ?[^=\n]{1,40}\W*\Z", re.MULTILINE)
_RESULT = re.compile(rf"=\W*{NUMBER}")


def is_placeholder(answer: str) -> bool:
    """Says whether what was read as an answer only stands where one would."""
    return bool(_PLACEHOLDER.fullmatch(answer)) and not _SIGN.fullmatch(answer)


def _ending(text: str) -> list[str]:
    """The last sentence with a value, and those after it. Maths on a line of its own goes with its lead-in."""
    closing = sentences(_TITLE.sub(r"\1", text[-REACH:]))
    last = range(len(closing))[::-1][:CLOSING_SENTENCES]
    at = next((at for at in last if answer_in_prose(closing[at], "", stated=False)), len(closing) - 1)
    has_words = _INFERS.match(closing[at]) or _TWO_WORDS.search(_DISPLAYED.sub("", closing[at]))
    start = at if has_words else max(at - 1, 0)
    return [" ".join(closing[start : at + 1]), *closing[at + 1 :]]


def _terms(text: str) -> set[str]:
    return set(_TERM.findall(_OF_ANY_QUESTION.sub(" ", text.lower())))


def _share_of_the_question(conclusion: str, problem: str) -> float:
    asked = sentences(_TITLE.sub(r"\1", problem[-REACH:])) or [""]
    question = _terms(next(filter(_ASKS.search, reversed(asked)), asked[-1]))
    return len(question & _terms(conclusion)) / max(len(question), 1)


def concludes(text: str, problem: str) -> bool:
    """Says whether a reply that ends on a value gives it as what the problem asks for."""
    if "=" not in (last := text.rpartition("\n\n")[2].rstrip(". ")) and is_bare_answer(last, words="\n" not in text):
        return True
    conclusion, *after = _ending(text)
    if text.endswith(":") or any(map(_GOES_ON.match, [conclusion, *after])):
        return False
    if (infers := _INFERS.match(conclusion)) and not _CALCULATION.search(conclusion):
        return True
    if (solved := _SOLVED.search(text[-REACH:])) and "solve" in problem.lower():
        return solved[1] in problem
    if not _terms(problem):  # bare arithmetic is done once all its numbers have been used
        return "=" in conclusion and Counter(numbers_in(problem)) <= Counter(numbers_in(_RESULT.sub(" ", text)))
    restated = set(numbers_in(problem)).difference(numbers_in(" ".join(_RESULT.findall(text))))
    is_restatement = bool(values := set(numbers_in(conclusion))) and values <= restated
    is_inside_an_item = text.rpartition("\n")[2].startswith("  ")
    least = 1 / 3 if infers else 1 / 2
    return not (is_restatement or is_inside_an_item) and _share_of_the_question(conclusion, problem) >= least
