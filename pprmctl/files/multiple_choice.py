"""Joins a multiple-choice question and its options into one problem."""

import re
from string import ascii_uppercase
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.literals import as_text
from pprmctl.records.fields import Record

_LISTS_OPTIONS = re.compile(r"(?<!\w)A\s?[).:].*(?<!\w)B\s?[).:]", re.DOTALL)


def _texts(options: Any) -> list[str] | None:
    """From a list; from an object by letter; or from ARC's object with the lists `text` and `label`."""
    if isinstance(options, dict):
        is_by_letter = "".join(options).upper() == ascii_uppercase[: len(options)]
        options = list(options.values()) if is_by_letter else options.get("text")
    if not (isinstance(options, list) and 1 < len(options) <= len(ascii_uppercase)):
        return None
    if not all(isinstance(option, str | int | float) for option in options):
        return None
    texts = list(map(str, options))
    marks = [
        re.match(rf"\(?{letter}\s?[).:]\s*", text, re.IGNORECASE)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    return [mark.string[mark.end() :] for mark in marks if mark] if all(marks) else texts


def _answer(answer: Any, index: Any, texts: list[str]) -> Any:
    """A number is an index from 0, unless it is the value of an option."""
    given, place = as_text(answer), as_text(index)
    if place.isdecimal() and int(place) < len(texts) and (answer is None or given.isdecimal()):
        return ascii_uppercase[int(place)]
    if not given.isdecimal() or len(given) > 2 or int(given) >= len(texts):
        return answer
    if given in texts and texts[int(given)] != given:
        raise RecordError(f"the answer {given} could be an option's index or its value; give the option's letter")
    return ascii_uppercase[int(given)]


def with_options(record: Record, options: Any, answer_index: Any) -> Record:
    """Returns the fields that change when a problem's options are listed after it; none if it lists them already."""
    problem, texts = record.get("problem"), _texts(options)
    if texts is None or not isinstance(problem, str) or _LISTS_OPTIONS.search(problem[-4000:]):
        return {}
    listed = "".join(f"\n({letter}) {text}" for letter, text in zip(ascii_uppercase, texts, strict=False))
    if problem.endswith(listed):
        return {}
    answer = _answer(record.get("answer"), answer_index, texts)
    return {"problem": problem + listed} | ({} if answer is None else {"answer": answer})
