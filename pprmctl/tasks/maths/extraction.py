"""Finds the answer that a solution ends on. It never sees the gold answer, so it cannot go looking for it.

`_RULES` lists the ways to read an answer, in order. A rule returns the answer, or None if it does not apply, or "" if
it applies and shows that there is no answer.
"""

import re
from collections.abc import Callable

from pprmctl.tasks.maths.conclusions import concludes
from pprmctl.tasks.maths.latex import closing_brace
from pprmctl.tasks.maths.sentences import answer_in_prose, is_bare_answer, is_choice, sentences
from pprmctl.tasks.maths.stated_answers import (
    BOX,
    CLOSING_SENTENCES,
    REACH,
    TAGGED,
    find_boxes,
    find_statements,
    last_boxes,
    last_statement,
    states_answer,
)
from pprmctl.tasks.numerals import numbers_in
from pprmctl.tasks.thinking import after_thinking, may_have_marks, own_turn, without_special_tokens, without_thinking

# Replies in JSON. Models rarely escape their LaTeX, so a JSON parser would refuse many.
_OBJECT = re.compile(r"""\{\s*+["']\w""")
_VALUE = r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|\[([^\[\]{}]*+)\]|([-+.\w/]++)(?=\s*[,}]))"""
# In order of preference.
_FIELDS = [
    re.compile(rf"""[{{,]\s*+["'](?:{name})["']\s*+:\s*+{_VALUE}""", re.IGNORECASE | re.DOTALL)
    for name in ("final[ _]?answer", "answer", "(?:final[ _]?)?result", "choice|option", "value")
]
_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|([\\"/])|(n)(?![a-z]))')
_MAY_HOLD_AN_ANSWER = re.compile(r"\d|boxed|answer\W{0,3} ?(?:is|:)", re.IGNORECASE)

# A base model that has answered runs on into a problem of its own making.
_LABEL_WORDS = ("Q", "Problem", "Exercise", "Example", "Instruction", "题", "Human: ", "User: ", "USER: ", "user\n")
_NEW_PROBLEM = re.compile(
    r"\n[#*\[ ]{0,6}(?:(?:Question|Problem|Exercise|Example(?= ?\d)|Instruction|问题|题目)"
    r"(?: ?\d{1,3})?\*{0,2}(?:[:：\]]|(?=\n))"
    r"|Q\d?:)|\. Question:"
)
_NEW_SPEAKER = re.compile(r"[\n.$](?=Human: |User: |USER: |(?<=\n)user\n)")
# A new problem comes soon after the answer to the last.
_NEAR = 300
_IT_IS = re.compile(r"(?:^|\. )(?:so,? )?it is (.{1,60})\Z", re.IGNORECASE | re.MULTILINE)

_Rule = Callable[[str, str, bool], str | None]

_WORD = re.compile(r"\\text\w* ?\{[^{}]*\}|\\[A-Za-z]+|\b(?:and|or)\b|\b([A-Za-z]{2,}) ")


def _last_object(text: str) -> str | None:
    """The last outermost object, unless the text after it may hold an answer of its own."""
    found, position = None, 0
    while (opening := _OBJECT.search(text, position)) and (end := closing_brace(text, opening.start())):
        found, position = text[opening.start() : end + 1], end + 1
    return None if found is None or _MAY_HOLD_AN_ANSWER.search(text, position) else found


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)).encode(errors="replace").decode() if escape[1] else escape[2] or "\n"


def _answer_in_json(text: str) -> str | None:
    """The answer field of the object that ends the text: "" if it is null, and None if there is none."""
    if "{" not in text or ('"' not in text and "':" not in text) or (found := _last_object(text)) is None:
        return None
    for field in _FIELDS:
        if values := field.findall(found):
            quoted, single_quoted, listed, bare = values[-1]
            if bare:
                return "" if bare in ("null", "None") else str(bare)
            return _ESCAPE.sub(_unescaped, quoted or single_quoted or re.sub(r"[\"']", "", listed))
    return None


def _new_problem_at(text: str, problem: str) -> int | None:
    """The index at which a new problem or another speaker begins, or None if there is none."""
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


def _marked_value(content: str, problem: str) -> str:
    """What a tag or a JSON field gives as the answer: its content, unless that is a sentence or holds a box."""
    content = content.strip()
    words = [word for word in _WORD.finditer(content) if word[1]]
    is_sentence = len(words) > 2 or bool(words and words[0].start() == 0 and re.search(r"\d", content))
    if BOX.search(content) or find_statements(content) or is_sentence or "\n\n" in content:
        return _by_rules(content, problem, _RULES[1:], cut_off=False) or ""
    return content


def _tags_as_boxes(text: str, problem: str, *, cut_off: bool) -> str:
    """A tag may lack its end, since that is often the stop text."""

    def boxed(tagged: re.Match[str]) -> str:
        if tagged[2] is None:  # the tag is only mentioned, and opens again further on
            return tagged[1]
        return "\\boxed{" if cut_off and not tagged[2] else f"\\boxed{{{_marked_value(tagged[1], problem)}}}"

    return TAGGED.sub(boxed, text)


def _in_json(text: str, problem: str, cut_off: bool) -> str | None:
    """The answer field of a JSON object that ends the reply."""
    return None if (found := _answer_in_json(text)) is None else _marked_value(found, problem)


def _in_a_box(text: str, problem: str, cut_off: bool) -> str | None:
    """The last box, unless a plain statement after it corrects it or names an option."""
    if not (boxes := find_boxes(text)):
        return None
    if boxes[-1].content is None:
        return ""
    if not (filled := [box for box in boxes if box.content]):
        return _in_a_statement(text, problem, cut_off) or ""
    boxed, stated = last_boxes(text, filled), last_statement(text[filled[-1].end :], cut_off=cut_off)
    if stated and is_choice(stated):
        letter = answer_in_prose(stated, problem, stated=True) or ""
        # The box holds the option's value, which some gold answers give in place of its letter.
        is_value = len(letter) <= len("(A)") and boxed[0].isdigit() and not re.search(r"\d", stated)
        return f"({letter.strip('()')}) {boxed}" if is_value else letter
    return (answer_in_prose(stated, problem, stated=True) or "") if stated and is_bare_answer(stated) else boxed


def _options_in(problem: str) -> dict[str, str]:
    """Two letters within a line, as in "town A. ... town B.", may be no list of options."""
    from pprmctl.tasks.maths.choices import listed_options

    options = listed_options(problem)
    return options if len(options) > 2 or (options and re.search(r"\n\W?B\W", problem)) else {}


def _in_a_statement(text: str, problem: str, cut_off: bool) -> str | None:
    """What follows the last "the answer is", `####` or the like."""
    stated = last_statement(text, cut_off=cut_off)
    if stated and stated[0] in "ABCDEFGHIJOo" and is_choice(stated) and (options := _options_in(problem)):
        from pprmctl.tasks.maths.option_letters import with_letters_alone

        is_one_verdict = re.match(r"\w+ \(?[A-J]\)?\** is ", stated)  # "option C is correct" may follow others
        if is_one_verdict and (letters := _among_the_options(text, problem, cut_off)):
            return letters
        # In "A. nitrogen or C. oxygen", the first full stop ends no sentence.
        whole = last_statement(with_letters_alone(text[-REACH:], options), cut_off=cut_off) or ""
        stated = whole if whole.startswith(f"({stated[-1]})") and len(whole) > len("(A)") else stated
    return (stated and answer_in_prose(stated, problem, stated=True)) or None


def _among_the_options(text: str, problem: str, cut_off: bool) -> str | None:
    """The options that the reply chooses in its own words."""
    if cut_off or not (options := _options_in(problem)):
        return None
    from pprmctl.tasks.maths.option_replies import chosen_letters

    letters = chosen_letters(text, options, problem)
    return ", ".join(letters) if letters and letters.isalpha() else letters


def _in_the_closing_sentences(text: str, problem: str, cut_off: bool) -> str | None:
    """The result that the text ends on. Text that was cut off has no closing sentences."""
    closing = [] if cut_off else sentences(text[-REACH:])[len(text) > REACH :]
    if len(closing) == 1 and is_bare_answer(closing[0], words=True):
        return answer_in_prose(closing[0], problem, stated=True)
    answers = (answer_in_prose(sentence, problem, stated=False) for sentence in closing[::-1][:CLOSING_SENTENCES])
    return next((answer for answer in answers if answer is not None), None)


def _in_a_conclusion(text: str, problem: str, cut_off: bool) -> str | None:
    """The result that the text ends on, if it is what the problem asks for."""
    found = _in_the_closing_sentences(text, problem, cut_off)
    return found if found and concludes(text, problem) else None


def _as_a_bare_value(text: str, problem: str, cut_off: bool) -> str | None:
    """A reply that is nothing but a value, or that ends with "It is" and one."""
    value = found[1] if (found := _IT_IS.search(text[-REACH:])) else text
    is_bare = len(value) < REACH and "=" not in value and is_bare_answer(value.rstrip("."), words=True)
    return _in_the_closing_sentences(text, problem, cut_off) if is_bare else None


_RULES: list[_Rule] = [_in_json, _in_a_box, _in_a_statement, _among_the_options, _in_the_closing_sentences]
_ENDINGS = {"any": _in_the_closing_sentences, "conclusion": _in_a_conclusion, "bare": _as_a_bare_value}


def _by_rules(text: str, problem: str, rules: list[_Rule], *, cut_off: bool) -> str | None:
    for rule in rules:
        if (answer := rule(text, problem, cut_off)) is not None:
            return answer or None
    return None


def extract_answer(
    text: str, problem: str = "", *, cut_off: bool = False, starts_in_thinking: bool = False, ending: str = "any"
) -> str | None:
    """Returns the final answer as it is written, or None.

    It reads only the model's own turn, after its thinking and before any new problem. Text that was `cut_off` needs a
    box or a whole statement. It must also have ended its thinking or its solution, or its answer may be a draft.
    `ending` says which closing sentences may give an answer that is not stated: "any", a "conclusion", or a "bare" one.
    """
    text = text.replace("\x08oxed", "\\boxed")  # JSON reads an unescaped \b as a backspace
    has_marks = starts_in_thinking or may_have_marks(text)
    turn, has_ended = own_turn(text) if has_marks else (text, False)
    reply = (without_thinking(turn, starts_in_thinking=starts_in_thinking) if has_marks else turn).strip()
    if (end := _new_problem_at(reply, problem)) is not None:
        reply, has_ended = reply[:end].strip(), True
    cut_off = cut_off and not has_ended
    if cut_off and after_thinking(turn) is None:
        return None
    if has_marks:
        reply = without_special_tokens(_tags_as_boxes(reply, problem, cut_off=cut_off)).strip()
    return _by_rules(reply, problem, [*_RULES[:-1], _ENDINGS[ending]], cut_off=cut_off)
