"""Turns the LaTeX in a text into MathML, which browsers set. A formula that would lose anything stays as written."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from math_core import LatexError, LatexToMathML

# The page's script finds the same spans with this pattern, so it must mean the same in JavaScript.
SPANS = "|".join(
    (
        r"```[\s\S]*?(?:```|$)",
        r"\$\$([\s\S]{1,2000}?)\$\$",
        r"\\\[([\s\S]{1,2000}?)\\\]",
        r"(\\begin\{(align\*?|equation\*?)\}[\s\S]{1,2000}?\\end\{\4\})",
        r"\\\(([\s\S]{1,2000}?)\\\)",
        # The dollar signs of prices enclose no formula, as in "$5 and $6", "$5*2=$<<5*2=10>>10" and "$5/$.1".
        r"\$(?<![\\\d]\$)(?!\s)((?:\\\$|[^$\n]){1,400}?)(?<![\s\\])\$(?!\.?\d|<<)",
        r"(\\boxed\{(?:[^{}]|\{[^{}]*\}){1,200}\})",
    )
)
_MOST_CHARACTERS = 32 << 20
# Commands that are common in solutions, and that the converter lacks.
_MACROS = {"dotsb": r"\cdots", "dotsm": r"\cdots"}
# What is markup in LaTeX, and so is not shown: an environment's name and columns, a root's brackets, commands, groups.
_MARKUP = re.compile(
    r"\\begin\{array\}\s*\{[^{}]*\}|\\(?:begin|end)\{[^{}]*\}|\\(?:left|right)\.|\\sqrt\s*\[([^\]]*)\]"
    r"|\\([$%&#])|\\[a-zA-Z]+|\\[\s\S]|[\s{}^_&]"
)
_AS_TYPED = str.maketrans({"\N{MINUS SIGN}": "-", "\N{ASTERISK OPERATOR}": "*", "\N{PRIME}": "'"})
_WORDS_AND_SCRIPTS = re.compile(r"\\(?:text[a-z]*|mbox|begin|end)\s*\{[^{}]*\}|\\[a-zA-Z]+|\\[\s\S]|[_^]\s*\w")
# A formula has no spaces, so "2 1/2" would become 21/2, and "12 red apples" one word.
_NEEDS_ITS_SPACES = re.compile(r"\d\s+\d|[a-z]{2}\s+[A-Za-z\d]|[A-Za-z\d,.]\s+[A-Za-z][a-z]{2}")
# LaTeX hides the braces of a set that is written {1, 2}. They are a command's argument only after a command.
_BARE_SET = re.compile(r"(?:^|[=(,:]|\\(?:in|cup|cap))\s*\{[^{}]+,[^{}]+\}")
_UNFINISHED_SUM_OF_PRICES = re.compile(r"\.?\d.*[-+*/=(]")


def _is_safe_to_convert(latex: str) -> bool:
    """A macro that a text defines can double its argument at each expansion, until memory runs out."""
    return "#" not in re.sub(r"\\.", "", latex)


def _keeps_its_text(latex: str, mathml: str) -> bool:
    if _NEEDS_ITS_SPACES.search(_WORDS_AND_SCRIPTS.sub("#", latex)) or _BARE_SET.search(latex):
        return False
    written = _MARKUP.sub(lambda markup: _MARKUP.sub("", markup[1] or "") or markup[2] or "", latex)
    shown = html.unescape(re.sub(r"<mphantom>.*</mphantom>|<[^>]*>", "", mathml))
    typed, seen = (Counter(unicodedata.normalize("NFKD", each).translate(_AS_TYPED)) for each in (written, shown))
    return typed <= seen


def typeset(texts: Iterable[str]) -> dict[str, str]:
    """Maps each formula in the texts, with its delimiters, to its MathML.

    A formula is left out if it cannot be read, or if its MathML would lack any of its characters but the markup.
    """
    converter = LatexToMathML(macros=_MACROS, max_expansions=50, allow_unreliable_rendering=True, fancy_error=False)
    spans = {span[0]: span.groups() for text in texts for span in re.finditer(SPANS, text)}
    formulas, room = dict[str, str](), _MOST_CHARACTERS
    for written, (dollars, brackets, environment, _, parentheses, dollar, box) in spans.items():
        displayed = dollars or brackets or environment
        # Models mean a percent sign, where LaTeX would begin a comment.
        latex = re.sub(
            r"(\\[\s\S])|%", lambda found: found[1] or r"\%", displayed or parentheses or dollar or box or ""
        )
        if (
            not latex
            or room <= 0
            or not _is_safe_to_convert(latex)
            or _UNFINISHED_SUM_OF_PRICES.fullmatch(dollar or "")
        ):
            continue
        try:
            mathml = converter.convert_with_local_state(latex, displaystyle=bool(displayed))
        except LatexError:
            continue
        if _keeps_its_text(latex, mathml):
            formulas[written] = mathml
            room -= len(mathml)
    return formulas
