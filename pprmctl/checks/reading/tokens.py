"""Turns a step's mix of prose, LaTeX and plain-text mathematics into one list of tokens."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from pprmctl.checks.reading.regions import Region, formula_regions
from pprmctl.tasks.numerals import INTEGER, plain_number

# `mark` is any other notation that the parser knows; `unknown` spoils the expression that it is in.
Kind = Literal["number", "symbol", "word", "function", "mark", "relation", "break", "unknown"]


@dataclass(slots=True)
class Token:
    """A token at offset `start`; `spaced` means after white space, and `in_prose` outside maths delimiters."""

    kind: Kind
    text: str
    start: int
    spaced: bool = False
    in_prose: bool = False


_FUNCTIONS = frozenset(
    {"sin", "cos", "tan", "cot", "sec", "csc", "arcsin", "arccos", "arctan", "log", "ln", "exp", "gcd", "lcm"}
)
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|varphi|psi|omega|zeta|ell|Delta"
_SPELLINGS: dict[Kind, dict[str, str]] = {
    "mark": {
        "*": r"* \times \cdot × · ⋅ ∗ \*",
        "/": "/ ⁄",
        "÷": r"\div ÷",
        "-": "- − –",
        "%": r"% \%",
        "°": r"° \degree",
        "|": r"| \vert \lvert \rvert",
        "frac": r"\frac \dfrac \tfrac \cfrac",
        "binom": r"\binom \dbinom \tbinom",
        "sqrt": r"\sqrt √ sqrt",
        "pi": r"\pi π pi",
        "mod": r"\mod \bmod mod modulo",
        "±": r"\pm ±",
        "⌊": r"\lfloor ⌊",
        "⌋": r"\rfloor ⌋",
        "⌈": r"\lceil ⌈",
        "⌉": r"\rceil ⌉",
        "…": r"\dots \ldots \cdots \dotsb ... …",
        **{name: "\\" + name for name in ("pmod", "choose", "sum", "prod")},
        **{mark: mark for mark in "+^_!()[]{},"},
    },
    "relation": {
        "=": "= equals",
        "≈": r"\approx ≈",
        "≡": r"\equiv ≡",
        "<": r"< \lt",
        ">": r"> \gt",
        "≤": r"\le \leq \leqslant ≤ <=",
        "≥": r"\ge \geq \geqslant ≥ >=",
        "≠": r"\ne \neq ≠ =/=",
    },
    "break": {
        "⇒": r"\implies \Rightarrow \Longrightarrow \iff \Leftrightarrow \therefore ⇒ ⟹ => -> → \rightarrow",
        "•": "•",
        ";": r"; ? \quad \qquad \checkmark \begin{cases} \end{cases}",
    },
    "function": {name: f"{name} \\{name} {name.upper()}" for name in _FUNCTIONS} | {"max": r"\max", "min": r"\min"},
}
_MEANINGS = {
    spelling: (kind, text)
    for kind, entries in _SPELLINGS.items()
    for text, spellings in entries.items()
    for spelling in spellings.split()
}
_WORDLIKE = frozenset({"x", "X", "a", "A", "I", "of"})
_POWERS = dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789", strict=True))
_SHORT_UNITS = re.compile(r"[ckm]m|[km]g|ml|mL|lbs?|oz|ft|in|hrs?|mph|min|sec|mi|yd")

_TOKEN = (
    r"(?P<plain>[(){}+_/]|=(?![/>]))|(?P<digits>[0-9]++(?![.,)\\{]))"  # the commonest, first
    r"|(?P<letter>[a-ln-z](?![A-Za-z'’]))|(?P<segment>[A-Z](?: [A-Z]){1,2}(?![A-Za-z'’]))"
    r"|(?P<marked>(?<![\w'])[A-Za-z]'{1,2}(?![A-Za-z'])|(?<!\w)[A-Z][0-9](?!\w|\.[0-9]))"
    r"|(?P<blank>[ \t\r~&\u00a0]+|\\[,;:! ]"
    r"|\\(?:left|right|[bB]igg?[lr]?|displaystyle|boxed|mathbf|limits)(?![A-Za-z])|\\tag\{\w{1,3}\})"
    r"|(?P<row>\\\\(?:\[[0-9a-z.]{1,6}\])?|\\(?:begin|end)\{(?:align|eqnarray|equation|gather|split)[a-z*]{0,3}\})"
    r"|(?P<line>\n)|(?P<column>\\begin\{[pb]matrix\}(?:[^&\\]|\\(?!end|begin)){1,200}+\\end\{[pb]matrix\})"
    rf"|(?P<number>(?:(?a:{INTEGER})|(?<![A-Za-z.)])(?=\.[0-9]))"
    r"(?:\.[0-9]*\\(?:overline|bar)\{[0-9]+\}|\.[0-9]+(?:\.\.\.|…|\\[lc]?dots)?)?)"
    r"|(?P<letters>[A-Za-z]+(?:['’][a-z]{1,2}\b|(?<=[a-z]{2})-[a-z]{2,})?)"
    r"|\\(?:text(?:bf|it|rm)?|mathrm|mbox|operatorname)\s?\{(?P<text>[^{}]{0,200})\}"
    rf"|(?P<name>\\(?:{_GREEK})(?![A-Za-z])|[α-ορ-ω]|(?:m ?)?(?:\\angle|∠) ?(?:[A-Z]{{1,3}}|[0-9]))"
    r"|(?P<degree>\^ ?(?:\\circ|\{ ?\\circ ?\}))|(?P<money>\\?\$|[€£])|(?P<power>[⁰¹²³⁴⁵⁶⁷⁸⁹]+)"
    r"|\\(?:begin|end)\{cases\}|\\[A-Za-z]+|\\.|\.\.\.|=/=|[<>]=|[=-]>|\*\*|."
)
_BULLET = r"(?P<bullet>(?:^|\n)[ \t]{0,16}(?:[-*•]|[0-9]{1,2}[.)])(?= )|(?<=[:.] )[-•](?= ))"
_IN_MATH, _IN_PROSE = (re.compile(f" ?(?:{pattern})", re.DOTALL) for pattern in (_TOKEN, f"{_BULLET}|{_TOKEN}"))


def _letters(letters: str, *, in_prose: bool, after_digit: bool) -> list[tuple[Kind, str]]:
    if len(letters) == 1:
        return [("symbol", letters)]
    if after_digit and letters in ("st", "nd", "rd", "th", "am", "pm"):
        return [("unknown", letters)]
    if letters.isupper() and len(letters) <= 4:
        return [("symbol", letters)]
    if not in_prose and letters in "abcdefg wxyz pqrst":
        return [("symbol", letter) for letter in letters]
    if len(letters) > 3 or (in_prose and (not after_digit or _SHORT_UNITS.fullmatch(letters))):
        return [("word", letters.lower())]
    return [("symbol", letter) for letter in letters]


def _meaning(match: re.Match[str], start: int, *, in_prose: bool) -> list[tuple[Kind, str]]:
    text, group = match.string[start : match.end()], match.lastgroup
    if group == "text":
        text = match[group].strip()
        if known := _MEANINGS.get(text):
            return [known]
    match group:
        case "number":
            return [("number", plain_number(text))]
        case "letters":
            return _letters(text, in_prose=in_prose, after_digit=match.string[start - 1 : start].isdigit())
        case "text" if re.search(r"[0-9]", text) and not re.search(r"[A-Za-z]{2}.*[0-9]", text):
            return [("unknown", text)]
        case "text":
            words: list[tuple[Kind, str]] = [("word", word) for word in re.findall(r"[\w'%]+", text.lower())]
            return [*words, ("break", ":")] if text.endswith((":", ",")) else words
        case "marked":
            return [("symbol", text)]
        case "name" | "segment":
            return [("symbol", text.replace(" ", "").replace("\\angle", "∠").removeprefix("m").lstrip("\\"))]
        case "degree":
            return [("mark", "°")]
        case "money":
            return [("mark", "$")]
        case "power":
            return [("mark", "^"), ("number", "".join(map(_POWERS.__getitem__, text)))]
        case "row":
            return [("break", "\n")]
        case "line":
            return [("break", "\n")] if in_prose else []
    following = match.string[match.end() : match.end() + 1]
    if text == "**":
        is_power = following.isdigit() and match.string[start - 1 : start].isalnum()
        return [("mark", "^")] if is_power else []
    if text == "." or (text == ":" and in_prose and not following.isdigit()):
        return [("break", text)]
    return [("break", ";")] if text in ('"', "#", "`") else [("unknown", text)]


def _is_operator(token: Token) -> bool:
    return token.kind == "relation" or (token.kind == "mark" and token.text in "+-*/÷")


def _joined(tokens: list[Token]) -> list[Token]:
    """Without the breaks that a formula runs across: a line that starts with `=`, or `$3$ + $4$`."""
    kept: list[Token] = []
    for token in tokens:
        if not kept or (kept[-1].kind != "break" and token.kind != "break"):
            kept.append(token)
            continue
        if token.kind == "relation" or (token.kind == "mark" and token.text in "+*"):
            while kept and kept[-1].kind == "break" and kept[-1].text in ("\n", "$"):
                kept.pop()
        elif token.in_prose and _is_operator(token) and (kept[-1].kind, kept[-1].text) == ("break", "$"):
            kept.pop()
            if token.text == "-" and any(earlier.kind == "relation" for earlier in kept[-4:]):
                token = replace(token, kind="break", text="•")  # a list on one line
        elif token.kind == "break" and token.text in ("\n", "$") and _is_operator(kept[-1]):
            continue
        kept.append(token)
    return kept


def _read_letters_in_prose(tokens: list[Token]) -> None:
    """Finds the products in `3 x 4` and `5% of 20`, and tells the words `a` and `I` from variables."""
    for index in [index for index, token in enumerate(tokens[:-1]) if token.text in _WORDLIKE]:
        token, after = tokens[index], tokens[index + 1]
        if token.kind != "symbol" and token.text != "of":
            continue
        before = tokens[index - 1] if index else Token("break", "", 0)
        is_amount = after.kind == "number" or (after.kind, after.text) == ("mark", "$")
        if token.text == "of" and before.text == "%" and is_amount:
            tokens[index] = replace(token, kind="mark", text="*")
        if token.text in "xX" and (before.kind in ("number", "word") or before.text in (")", "%")):
            starts_value = is_amount or (after.text == "(" and after.spaced)
            if starts_value and token.spaced == after.spaced:
                tokens[index] = replace(token, kind="mark", text="*")
        elif token.in_prose and token.text in "aAI" and after.kind in ("word", "number") and not _is_operator(before):
            tokens[index] = replace(token, kind="word", text=token.text.lower())


def _column(text: str, start: int, end: int) -> list[Token]:
    """A column vector, read as the tuple `(a, b, c)`."""
    inner: list[Token] = []
    _add_tokens(inner, text, Region(start + len("\\begin{pmatrix}"), end - len("\\end{pmatrix}"), "display"))
    entries = [replace(token, kind="mark", text=",") if token.kind == "break" else token for token in inner[1:-1]]
    return [Token("mark", "(", start), *entries, Token("mark", ")", end - 1)]


def _add_tokens(tokens: list[Token], text: str, region: Region) -> None:
    in_prose, spaced = region.mode == "prose", True
    edge = "$" if region.mode == "inline" else "\n"
    if not in_prose:
        tokens.append(Token("break", edge, region.start))
    for match in (_IN_PROSE if in_prose else _IN_MATH).finditer(text, region.start, region.end):
        group, (start, end) = match.lastgroup, match.span()
        if group == "blank":
            spaced = True
            continue
        if text[start] == " ":
            spaced, start = True, start + 1
        if group == "column":
            tokens += _column(text, start, end)
        elif group == "plain":
            tokens.append(Token(*_MEANINGS[text[start]], start, spaced, in_prose))
        elif group in ("digits", "letter"):
            tokens.append(Token("number" if group == "digits" else "symbol", text[start:end], start, spaced, in_prose))
        else:
            known = _MEANINGS.get("•" if group == "bullet" else text[start:end])
            for kind, meaning in (known,) if known else _meaning(match, start, in_prose=in_prose):
                tokens.append(Token(kind, meaning, start, spaced, in_prose))
        spaced = group == "line"
    if not in_prose:
        tokens.append(Token("break", edge, region.end))


def tokenise(text: str) -> list[Token]:
    """Returns the tokens of those parts of the text that contain a relation, such as = or <."""
    tokens: list[Token] = []
    for run in formula_regions(text):
        for region in run:
            _add_tokens(tokens, text, region)
        tokens.append(Token("break", ";", run[-1].end))
    _read_letters_in_prose(tokens)
    return _joined(tokens)
