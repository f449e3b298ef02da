"""The part that each number and symbol plays in a step: worked out, operated on, stated, or only aimed at.

`terms.py` reads less, for other signals. The patterns of both define what stored weights weigh, and must not change.
"""

import re
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from pprmctl.filtering.graph.terms import NUMBER, number_value, without_step_number, word_stems

Role = Literal["result", "operand", "fact", "goal"]

_SMALL_NUMBERS = (
    "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen "
    "nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
# "One" is left out, since it is mostly a pronoun or an article.
_IN_WORDS = dict(zip(_SMALL_NUMBERS.split(), range(2, 20), strict=True))
_IN_WORDS |= dict(zip(_TENS.split(), range(20, 100, 10), strict=True)) | {"hundred": 100, "thousand": 1000}
# A word with the first letter of one of those.
_NUMBER_WORD = re.compile(r"[EFHNSTefhnst](?<![A-Za-z].)[A-Za-z]{2,}")
# The numbers that a solution writes for these words of its problem.
_IMPLIED = {
    "twice": "2",
    "double": "2",
    "half": "2 0.5",
    "thrice": "3",
    "triple": "3",
    "third": "3",
    "quarter": "4 0.25",
    "fourth": "4",
    "fifth": "5",
    "week": "7",
    "dozen": "12",
    "year": "12",
    "hour": "60",
}
_IMPLYING_WORD = re.compile(rf"\b({'|'.join(_IMPLIED)})[sd]?\b")

_TEXT_COMMAND = re.compile(r"\\(?:text|textbf|mathrm)\{([^{}]{0,200})\}")
# Digits that are no quantity: calculator notes, references, list markers, subscripts, powers and ordinals.
# Here and below, a pattern opens with its possible first characters where that makes the search faster.
_NO_QUANTITY = re.compile(
    r"(?=[<SsEe_^\d]|^)"
    r"(?:<<[^<>]{0,200}>>|\b(?:[Ss]teps?|[Ee]quations?) ?\(?\d{1,2}\)?(?![\d.]{0,9} ?[-+*/=a-z] ?[\d=+])"
    r"|^[ \t]{0,8}\d{1,2}[.)](?= )|_\{?\d{1,4}\}?|\^\{?\d\}?|\b\d{1,4}(?:st|nd|rd|th)\b)",
    re.MULTILINE,
)
_STEP_REFERENCE = re.compile(r"[Ss](?<!\w.)teps? (\d{1,3})(?:(?:,| and) (\d{1,3}))?\b")
# A line that opens with an equals sign goes on with the line above.
_SENTENCE_BREAK = re.compile(r"\n(?!\s{0,40}=)|(?<=[.?!;]) {1,4}(?=[A-Z])")

_OPERATOR = r"(?:[-+*/×÷^·−]|\bx(?= )|\\(?:times|cdot|div))"
_OPERATION = re.compile(rf"{_OPERATOR}|\\d?frac|\\sqrt|\\binom|% of|!|\d\(")
_SIGNS = re.compile(rf"(?=[^\w\s]|x)(?:{_OPERATOR}|[=%])")
_NO_OPERATOR = re.compile(r"^\s*[-*]+ |\*\*|(?<=[a-z])-(?=[a-z])")
_OPERATOR_AFTER = re.compile(rf"(?:\\?%|[a-z]\b)? *(?:[A-Za-z]+ +){{0,2}}\)?{_OPERATOR} *[\d$(\\]")
_OPERATOR_BEFORE = re.compile(rf"[^\s*-] *{_OPERATOR}[\s$(\\]*$|(?<!boxed)\{{$")
_EQUALS_BEFORE = re.compile(
    r"(?:(?P<sign>=|≈|\\approx)|\b(?:equals|is|get|gives(?: us)?))(?:[\s$€£*(-]|\\[$(\[]|\\boxed\{)*$"
)
_ENDS_IN_SYMBOL = re.compile(r"(?<![A-Za-z])[A-Za-z]\s*$")
_UNIT_AFTER = re.compile(r" ?(?P<percent>\\?%|percent)|[ -]{0,3}(?P<word>[A-Za-z]{3,20})")

_SYMBOL = re.compile(r"[A-Za-z](?<![A-Za-z\\].)(?<![A-Za-z]['’].)(?![A-Za-z]|['’][a-z])")
_LETTER_IN_PROSE = re.compile(r"\b(?:[aAI](?= [a-z]{2}| \$?\d)|[ieap]\.[egm]\.)| (?<=[\d%a-z)].)x (?=[$(]?\d)")
# These four read lower case, which is several times faster than ignoring case.
_DEFINITION = re.compile(r"\b(?:let\b(?!['’]s| us)|denote|assume|represent|call\b|say\b|suppose|define)")
_GOAL = re.compile(
    r"^\W{0,9}(?:(?:first|second|third|next|now|then|finally),? )?(?:to )?"
    r"(?:calculate|determine|find|identify|compute|convert|figure|understand|solve)\b"
    r"|\b(?:need to|want to|have to|asked|let['’]s (?!say|assume|denote|call)|let us"
    r"|we(?:['’]ll| will| can(?: now)?) (?:calc|find|determ|use|start|set|solve|break|add|sub|mult|div))"
)
_OPERATION_IN_WORDS = re.compile(
    r"\b(?:add|subtract|multipl|divid|sum\b|formula|equation|proportion|substitut|convert|round|solv)"
)
_REWRITING = re.compile(
    r"both sides|like terms|simplif|substitut|isolate|solve for|solving|plug|\bround|rewrite|expand|factor"
    r"|this (?:means|gives|equation)"
)

# In characters: how far from a number to look for its sign, for the operation that gave it, and for words about it.
_SIGN_REACH, _OPERATION_REACH, _WORD_REACH = 20, 150, 35
# How much of a step's start says what it is about, in characters.
_OPENING = 160
# How many of a step's signs make up its form.
_MOST_SIGNS = 40


@lru_cache(256)
def _stems(text: str) -> frozenset[str]:
    return frozenset(word_stems(text))


class Mention(NamedTuple):
    """One occurrence of a number."""

    value: str
    role: Role
    before: str
    after: str

    @property
    def words(self) -> frozenset[str]:
        """The stems of the words around it."""
        return _stems(f"{self.before} {self.after}")

    @property
    def unit(self) -> str | None:
        """A percent sign, a currency sign, or the stem of the next word."""
        after = _UNIT_AFTER.match(self.after)
        if after and after["percent"]:
            return "%"
        if self.before.endswith(("$", "€", "£")):
            return "$"
        return next(iter(word_stems(after["word"])), None) if after else None


def _is_result(sentence: str, start: int, last: Mention | None) -> bool:
    """Whether the number at `start` is the value of an operation, or of a symbol."""
    equals = _EQUALS_BEFORE.search(sentence, max(0, start - _SIGN_REACH), start)
    if not equals:
        return False
    # Words such as "is" also state facts, so their operation must come just before them.
    reach = _OPERATION_REACH if equals["sign"] else _SIGN_REACH
    left = _NO_OPERATOR.sub("", sentence[max(0, equals.start() - reach) : equals.start()])
    if _OPERATION.search(left) and NUMBER.search(left):
        return True
    return bool(equals["sign"] and (_ENDS_IN_SYMBOL.search(left[-5:]) or (last and last.role == "operand")))


def _mentions(sentences: list[str]) -> list[Mention]:
    found: list[Mention] = []
    for sentence in sentences:
        numbers = list(NUMBER.finditer(sentence))
        goal = _GOAL.search(sentence.lower()) if numbers and "=" not in sentence else None
        for number in numbers:
            start, end = number.span()
            before, after = sentence[max(0, start - _WORD_REACH) : start], sentence[end : end + _WORD_REACH]
            role: Role
            if _OPERATOR_AFTER.match(after):
                role = "operand"
            elif _is_result(sentence, start, found[-1] if found else None):
                role = "result"
            elif _OPERATOR_BEFORE.search(before, len(before) - _SIGN_REACH):
                role = "operand"
            else:
                role = "goal" if goal and goal.start() < start else "fact"
            found.append(Mention(number_value(number[0]), role, before, after))
    return found


def _plain(text: str) -> str:
    """With every quantity in digits, and no other digits."""
    text = _NO_QUANTITY.sub(" ", _TEXT_COMMAND.sub(r" \1 ", text))
    return _NUMBER_WORD.sub(lambda word: str(_IN_WORDS.get(word[0].lower(), word[0])), text)


def _symbols(text: str) -> set[str]:
    return set(_SYMBOL.findall(_LETTER_IN_PROSE.sub(" ", text)))


class Quantities:
    """The numbers and symbols of one step, or of a problem, by the part that they play in it."""

    def __init__(self, step: str) -> None:
        self._written = without_step_number(step).strip()
        self._text = _plain(self._written)
        self._lower = self._text.lower()
        self._sentences = [each for each in _SENTENCE_BREAK.split(self._text) if each.strip()] or [""]
        self.mentions = _mentions(self._sentences)
        # The mentions of each number that the step works out, and of each that it has before working it out.
        self.results: dict[str, list[Mention]] = {}
        self.inputs: dict[str, list[Mention]] = {}
        for mention in self.mentions:
            if mention.role == "result" or (mention.value in self.results and mention.value not in self.inputs):
                self.results.setdefault(mention.value, []).append(mention)
            elif mention.value not in self.results:
                self.inputs.setdefault(mention.value, []).append(mention)
        self.operands = {mention.value for mention in self.mentions if mention.role == "operand"}
        self.facts = {mention.value for mention in self.mentions if mention.role == "fact"}
        self.last_result = next((each.value for each in reversed(self.mentions) if each.role == "result"), None)

    @cached_property
    def symbols(self) -> set[str]:
        """The letters that stand for a quantity."""
        return _symbols(self._text)

    @cached_property
    def defined(self) -> set[str]:
        """The symbols that it gives a meaning, as "Let x be the price" does."""
        sentences = self._sentences if self.symbols else ()
        return {symbol for each in sentences if _DEFINITION.search(each.lower()) for symbol in _symbols(each)}

    @cached_property
    def subject(self) -> set[str]:
        """The word stems of its first sentence, which tends to name what it finds."""
        return set(word_stems(self._sentences[0][:_OPENING]))

    @property
    def cited_steps(self) -> set[int]:
        """The indices of the steps that it names, as "from Step 2" names index 1."""
        return {int(number) - 1 for numbers in _STEP_REFERENCE.findall(self._written) for number in numbers if number}

    @property
    def is_plan(self) -> bool:
        """Whether it only says what is to be done."""
        states = self.operands or self.facts or self.defined
        return self.is_prose and not states and bool(_GOAL.search(self._sentences[0].lower()))

    @property
    def is_prose(self) -> bool:
        """Whether it has neither a result nor an equation."""
        return not self.results and "=" not in self._text

    @property
    def names_operation(self) -> bool:
        """Whether it speaks of adding, dividing, converting or the like."""
        return bool(_OPERATION_IN_WORDS.search(self._lower))

    @property
    def ends_in_colon(self) -> bool:
        """Whether it introduces what comes next."""
        return self._text.rstrip(" *").endswith(":")

    @property
    def form(self) -> str:
        """Its operators and equals signs, in order."""
        return "".join(_SIGNS.findall(self._text)[:_MOST_SIGNS])

    @property
    def rewrites(self) -> bool:
        """Whether it speaks of simplifying, substituting or solving."""
        return bool(_REWRITING.search(self._lower[:_OPENING]))

    def implied_numbers(self) -> set[str]:
        """Returns the numbers that its words stand for, such as 2 for "twice" and 0.15 for "15%"."""
        implied = {value for word in _IMPLYING_WORD.findall(self._lower) for value in _IMPLIED[word].split()}
        for mention in self.mentions:
            if mention.unit == "%":
                whole, _, fraction = mention.value.partition(".")
                whole = whole.zfill(3)
                implied |= {"100", number_value(f"{whole[:-2]}.{whole[-2:]}{fraction}")}
        return implied
