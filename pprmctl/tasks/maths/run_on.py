"""Finds where a model that has answered runs on into a problem of its own making, as base models do."""

import re

from pprmctl.tasks.maths.statements import states_answer
from pprmctl.tasks.numerals import numbers_in

_LABEL_WORDS = ("Q", "Problem", "Exercise", "Example", "Instruction", "题", "Human: ", "User: ", "USER: ", "user\n")
_NEW_PROBLEM = re.compile(
    r"\n[#*\[ ]{0,6}(?:(?:Question|Problem|Exercise|Example(?= ?\d)|Instruction|问题|题目)"
    r"(?: ?\d{1,3})?\*{0,2}(?:[:：\]]|(?=\n))"
    r"|Q\d?:)|\. Question:"
)
_NEW_SPEAKER = re.compile(r"[\n.$](?=Human: |User: |USER: |(?<=\n)user\n)")
# A new problem comes soon after the answer to the last.
_NEAR = 300


def new_problem_at(text: str, problem: str) -> int | None:
    """Returns the index at which a new problem or another speaker begins, or None if there is none."""
    if not any(map(text.__contains__, _LABEL_WORDS)):
        return None
    end = speaker.end() if (speaker := _NEW_SPEAKER.search(text)) else None
    text = text[:end]
    labels = list(_NEW_PROBLEM.finditer("\n" + text))[:3]
    for label in labels:
        before, question = text[: label.start()], text[label.end() - 1 :].lstrip(" *\n")
        if states_answer(before[-_NEAR:]) or (
            before.rstrip().endswith(".") and _has_new_numbers(question, before, problem)
        ):
            return label.start() if _asks_anew(question) else end
        # A label before any answer may restate the problem. If not, the solution is a list of smaller questions.
        if not (problem.strip() and question.startswith(problem.strip()[:40])):
            break
    return end


def _has_new_numbers(question: str, before: str, problem: str) -> bool:
    """Whether a solution with numbers is followed by a question with others, which cannot be about this problem."""
    asked, worked, given = (set(numbers_in(text)) for text in (question.partition("\n")[0], before, problem))
    return bool(problem and worked and asked - worked - given)


def _asks_anew(question: str) -> bool:
    """Whether the text after a label is no doubt about the answer before it, such as "Is that right?"."""
    return not re.match(r"[\s*]*(?:is|was|did|does|are|am|have|but|wait)\b[^.\d\n]{0,60}\?", question, re.IGNORECASE)
