"""Finds the LaTeX formulas in a page's texts, and converts them to MathML, which browsers set themselves."""

import contextlib
import re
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
        # A dollar sign opens a formula only if it is not a price's, as in "$5 and $6".
        r"\$(?<![\\\d]\$)(?!\s)((?:\\\$|[^$\n]){1,400}?)(?<![\s\\])\$(?!\d)",
        r"(\\boxed\{(?:[^{}]|\{[^{}]*\}){1,200}\})",
    )
)
_MOST_CHARACTERS = 32 << 20
# Commands that are common in solutions, and that the converter lacks.
_MACROS = {"dotsb": r"\cdots", "dotsm": r"\cdots"}


def _has_macro_parameter(latex: str) -> bool:
    """A macro that a text defines can double its argument at each expansion, until memory runs out."""
    return "#" in re.sub(r"\\.", "", latex)


def typeset(texts: Iterable[str]) -> dict[str, str]:
    """Maps each formula in the texts, with its delimiters, to its MathML. One that cannot be read is left out."""
    converter = LatexToMathML(macros=_MACROS, max_expansions=50, allow_unreliable_rendering=True, fancy_error=False)
    formulas, room = dict[str, str](), _MOST_CHARACTERS
    for span in (span for text in texts for span in re.finditer(SPANS, text)):
        dollars, brackets, environment, _, parentheses, dollar, box = span.groups()
        displayed = dollars or brackets or environment
        latex = displayed or parentheses or dollar or box
        if latex and span[0] not in formulas and room > 0 and not _has_macro_parameter(latex):
            with contextlib.suppress(LatexError):
                formulas[span[0]] = converter.convert_with_local_state(latex, displaystyle=bool(displayed))
                room -= len(formulas[span[0]])
    return formulas
