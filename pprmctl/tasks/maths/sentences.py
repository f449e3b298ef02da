"""Reads an answer out of an English sentence. Expressions are taken whole: 120 is never read as 12, nor -5 as 5."""

import re
from dataclasses import dataclass

from pprmctl.tasks.maths.quantities import MEASURE_WORDS, NUMBER_WORDS, SCALES
from pprmctl.tasks.numerals import NUMBER, numbers_in

# `$5 and $6` is money: maths neither ends in a space nor is followed by a digit.
_DELIMITED = (
    r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)"
    r"|(?<!\\)\$(?:\\\$|[^$\n])*?[^\s$\\(]\$(?!\d)|(?<!\\)\$ (?:(?! [a-z]{2,} )[^$\n])+ \$(?!\d)"
)
_SENTENCE_END = re.compile(rf"{_DELIMITED}|\b[ap]\.m\.|(?P<end>(?:[.?]|(?<!\d)!)\**(?=\s|$)|[\n。])", re.DOTALL)

_NUMBER = rf"{NUMBER}(?:[eE][-+]?\d+)?"
_NAME = r"\\[A-Za-z]+|(?<![A-Za-z])(?:sqrt|pi|sin|cos|tan|log|ln|exp)(?![A-Za-z])|(?<=\d)[a-z]{1,2}(?![A-Za-z])"
# A lone letter is a variable, unless it is "a" or "I" before a word, or follows an apostrophe.
_LETTER = r"(?<![A-Za-z'’])(?:[aAI](?! [A-Za-z$\d])|[b-zB-HJ-Z])(?![A-Za-z'’]|\.m\b)"
_SIGN = r"\\[$%{},!]|(?<=\d):(?=\d)|[-+*/^=<>()\[\]{}|_%$€£¥!−–×÷·±≈≤≥≠°∞∪∈π√∛²³⁰¹⁴-⁹⁻½⅓⅔¼¾]"
_ATOM = rf"(?:{_NUMBER}|{_NAME}|{_LETTER}|{_SIGN})"
_SPAN = re.compile(rf"(?P<delimited>{_DELIMITED})|{_ATOM}(?:(?:,? ?)(?!{_DELIMITED}){_ATOM})*+", re.DOTALL)
_HAS_VALUE = re.compile(r"[\dπ∞½⅓⅔¼¾]|\\[A-Za-z]|[A-Za-z] ?[-+^=<>]")
_SUFFIX = re.compile(
    r"(?: (?:square|cubic|sq))?(?: (?:"
    + "|".join(sorted({*SCALES, *MEASURE_WORDS, "percent", "squared", "cubed", "factorial"}, key=len, reverse=True))
    + r")\b(?:\^\d|[²³])?(?:(?:/| per )[a-z]+)?){1,2}| ?[ap]\.?m\b\.?",
    re.IGNORECASE,
)
_JOINER = re.compile(r"\s*(?:[a-z]+,? )?(?:,|,? ?(?:and|or|to)(?: maybe| perhaps| possibly)?|(?<=\s)/)\s*")
_NEGATION = re.compile(
    r"(?:\bnot|n't|\bnever|(?:less|more|greater|fewer) than|at least|at most)(?: be| equal(?: to)?)? \**$"
)
_NEGATIVE = re.compile(r"\b(?:negative|minus) $", re.IGNORECASE)
_RESULT_LEAD = re.compile(r"(?:\b(?:is|are|was|were|be|equals?(?: to)?|gives|gets?|total of)|:)[ *]*$")
_CHOICE = re.compile(
    r"(?:[Oo]ption |[Cc]hoice )?"
    r"(\([A-Ja-j]\)|[A-J](?=[).:,，、和或]|[;/] ?[A-J]\b| [&和或] |$"
    r"| (?:or|and|because|since|is (?:the )?(?:correct|right|answer))\b))(.*)",
    re.DOTALL,
)
_ANOTHER_CHOICE = (
    r"^,|^\W*(?:(?:or|and|和|或)\W*)?[A-J]\b|(?:[,，、]|\b(?:or|and)\b)(?: [Oo]ption| maybe| perhaps)? ?"
    r"(?:\(?[A-J](?:\)|$)|\([b-j]\))(?! is| are)"
)
_PROPER_FRACTION = re.compile(r"(?:\d+/\d+|\\[dt]?frac(?:\{\d+\}\{\d+\}|\d\d))(?: [a-z]+)?")
_SHORT_TEXT = re.compile(r"[A-Za-z][A-Za-z'’-]*(?: [A-Za-z'’-]+){0,3}(?=$|[,;](?! (?:or|and)\b)| because | since )")
_ASIDE = re.compile(r"<<[^<>]*>>|(?<=\s)\((?=[^()]*\b[a-z]{3,} )(?!or )[^()]*\)|^\W*step \d+|^\d+[.)] ", re.IGNORECASE)
_CONCLUSION = re.compile(r".*\b(?:so|thus|therefore|hence|giving|leaving|making)\b", re.IGNORECASE | re.DOTALL)
_WHAT_IS_COUNTED = re.compile(r".*\b[Hh]ow many (?:more |fewer |total )?([a-z]{3,}?)s?\b", re.DOTALL)
_CLOSING_CHOICE = re.compile(r"(?<!\) or )(?<!\) and )(?<= )\([A-J]\)\**$")
# Arithmetic in words belongs to the value: "3 and a half" is not 3.
_ARITHMETIC_IN_WORDS = {
    r"(?<=\d) times (?=\d)": " × ",
    r"(?<=\d) plus (?=\d)": " + ",
    r"(?<=\d) minus (?=\d)": " - ",
    r"(?<=\d) (?:(?:divided by|out of) (?=\d)|(?:over|in) (?=\d{1,3}$))": "/",
    r"(?<=\d) to the power(?: of)? (?=\d)": "^",
    r"(?<=\d) and a half\b": " 1/2",
    r"\bsquare root of (?=\d)": "√",
    r"\bcube root of (?=\d)": "∛",
    r"\bhalf of (?=\d)": "½ × ",
    r"\btwice (?=\d)": "2 × ",
}


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    text: str


def sentences(text: str) -> list[str]:
    """Splits text into sentences at full stops and line ends, but not inside delimited maths."""
    pieces, start = [], 0
    for match in _SENTENCE_END.finditer(text):
        if match.group("end"):
            pieces.append(text[start : match.start()])
            start = match.end()
    return [piece.strip() for piece in [*pieces, text[start:]] if piece.strip(" *#")]


def _trim(run: str) -> str:
    """Drops the punctuation that a run of maths picked up from the sentence around it."""
    run = run.lstrip(" *=:)]!/").rstrip(" *=:([$-–/")
    opened, closed = run.count("(") + run.count("["), run.count(")") + run.count("]")
    if closed > opened:
        return run.removesuffix(")")
    return run.removeprefix("(") if opened > closed else run


def _spans(sentence: str) -> list[_Span]:
    """Each stretch of maths, with its unit. Neighbours that only "and", "or" or a comma separate are one list."""
    spans: list[_Span] = []
    for match in _SPAN.finditer(sentence):
        start, end = match.span()
        if match.group("delimited"):
            text = re.sub(r"^(?:\$+|\\[(\[])|(?:\$+|\\[)\]])$", "", match.group()).strip()
        else:
            text = _trim(match.group())
        if not text or not (match.group("delimited") or _HAS_VALUE.search(text)) or (spans and start < spans[-1].end):
            continue
        if suffix := _SUFFIX.match(sentence, end):
            text, end = text + suffix.group(), suffix.end()
        if _NEGATIVE.search(sentence, 0, start):
            text = "-" + text
        gap = sentence[spans[-1].end : start] if spans else None
        if gap is not None and (not gap.strip() or _JOINER.fullmatch(gap)):
            previous = spans.pop()
            # "5 and 1/2" may be a list or a mixed number, which only the gold answer tells.
            may_be_mixed = gap == " and " and previous.text.lstrip("-").isdigit() and _PROPER_FRACTION.fullmatch(text)
            start, text = previous.start, previous.text + (gap if may_be_mixed else ", " if gap.strip() else " ") + text
        spans.append(_Span(start, end, text))
    return spans


def _counting_what_is_asked(spans: list[_Span], sentence: str, problem: str) -> list[_Span]:
    """Asked "how many cups", the result in "she needs 11 cups for 66 cookies" is the 11."""
    if not (asked := _WHAT_IS_COUNTED.match(problem)):
        return []
    return [span for span in spans if re.match(rf"{NUMBER} {asked[1]}s?\b", sentence[span.start :])]


def _result_among(spans: list[_Span], sentence: str, problem: str) -> _Span:
    """The span that a closing sentence is about: in "he has 12 left after 3 days", the problem gave the 3."""
    if conclusion := _CONCLUSION.match(sentence):
        spans = [span for span in spans if span.start >= conclusion.end()] or spans
    given = set(numbers_in(problem))
    # In "it takes 2 hours to charge from 60% to 100%", the range is the task and not the result.
    ranges = [span for span in spans if sentence.endswith(" from ", 0, span.start)]
    spans = [span for span in spans if span not in ranges or given.isdisjoint(numbers_in(span.text)[:1])] or spans
    bold = [span for span in spans if "**" in sentence[max(0, span.start - 2) : span.start + 2]]
    worked = [span for span in spans if "=" in span.text]
    led_to = [span for span in spans if _RESULT_LEAD.search(sentence, 0, span.start)]
    new = [span for span in spans if not given.issuperset(numbers_in(span.text))]
    marked = [span for span in new if span in worked or span in led_to]
    counting = _counting_what_is_asked(new or spans, sentence, problem)
    return (bold or marked or counting or new or led_to or spans)[-1]


def is_bare_answer(sentence: str, *, words: bool = False) -> bool:
    """Returns whether the sentence is only a value. With `words`, one word, an option or a yes or no also counts."""
    sentence = sentence.strip(" *")
    spans = _spans(sentence)
    if words and sentence.startswith(("Yes,", "No,")) and "=" not in sentence:
        return True
    if spans:
        return len(spans) == 1 and spans[0].start == 0 and spans[0].end == len(sentence) and "boxed" not in sentence
    return words and bool(sentence.isalpha() or _CHOICE.fullmatch(sentence))


def _undecorated(sentence: str) -> str:
    """Without bold type, and with any option letter that opens it out of its maths and wide brackets."""
    sentence = sentence.replace("**", "").replace("（", "(").replace("）", ")").strip()
    return re.sub(r"^(?:\$|\\\() ?(?:\\\w+\{)?(\(?[A-J]\)?)\}? ?(?:\$|\\\))", r"\1", sentence)


def is_choice(sentence: str) -> bool:
    """Returns whether the sentence opens with the letter of an option."""
    return bool((choice := _CHOICE.match(_undecorated(sentence))) and not choice[1].islower())


def _opening_words(sentence: str) -> str | None:
    """The option letter, name or number word that a stated answer opens with."""
    if choice := _CHOICE.match(sentence):
        return sentence if re.search(_ANOTHER_CHOICE, choice[2]) else choice[1]
    phrase = _SHORT_TEXT.match(sentence)
    if phrase and (len(phrase.group()) > 1 or phrase.group() == sentence):
        return str(NUMBER_WORDS.get(phrase.group().lower(), phrase.group()))
    return None


def answer_in_prose(sentence: str, problem: str, *, stated: bool) -> str | None:
    """Extracts the answer from a sentence; returns None if it has no value, and "" if it only denies one.

    A `stated` sentence follows words such as "the answer is", so its first value counts, and may be a word.
    """
    if sentence.isascii() and sentence.isdigit():
        return sentence
    sentence = _ASIDE.sub("", sentence).strip()
    if stated and (words := _opening_words(_undecorated(sentence))):
        return words
    if (choice := _CLOSING_CHOICE.search(sentence)) and not _NEGATION.search(sentence, 0, choice.start()):
        return choice.group().rstrip("*")
    for spoken, written in _ARITHMETIC_IN_WORDS.items():
        sentence = re.sub(spoken, written, sentence)
    spans = _spans(sentence)
    if not spans:
        return None
    asserted = [span for span in spans if not _NEGATION.search(sentence, 0, span.start)]
    if not asserted:
        return ""
    if stated and re.fullmatch(r"[\s*]*(?:about|approximately|exactly|negative)?\s*", sentence[: asserted[0].start]):
        return asserted[0].text
    return _result_among(asserted, sentence, problem).text
