"""Puts a page together from its template, its style and its script. LaTeX becomes MathML, which browsers set."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from math_core import LatexError, LatexToMathML

from pprmctl import __version__
from pprmctl.reports.local_paths import LocalPaths
from pprmctl.reports.page.listing import RecordListing
from pprmctl.reports.page.sections import Section
from pprmctl.reports.tables import Figure

# The page's script finds the same spans with this pattern, so it must mean the same in JavaScript.
_SPANS = "|".join(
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
_FOLDER = Path(__file__).parent


def _has_macro_parameter(latex: str) -> bool:
    """A macro that a text defines can double its argument at each expansion, until memory runs out."""
    return "#" in re.sub(r"\\.", "", latex)


def typeset(texts: Iterable[str]) -> dict[str, str]:
    """Maps each formula in the texts, with its delimiters, to its MathML. One that cannot be read is left out."""
    converter = LatexToMathML(macros=_MACROS, max_expansions=50, allow_unreliable_rendering=True, fancy_error=False)
    formulas, room = dict[str, str](), _MOST_CHARACTERS
    for span in (span for text in texts for span in re.finditer(_SPANS, text)):
        dollars, brackets, environment, _, parentheses, dollar, box = span.groups()
        displayed = dollars or brackets or environment
        latex = displayed or parentheses or dollar or box
        if latex and span[0] not in formulas and room > 0 and not _has_macro_parameter(latex):
            with contextlib.suppress(LatexError):
                formulas[span[0]] = converter.convert_with_local_state(latex, displaystyle=bool(displayed))
                room -= len(formulas[span[0]])
    return formulas


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _as_data(value: object) -> str:
    """Without a "<", no text in the JSON can end its element."""
    return orjson.dumps(value).decode().replace("<", "\\u003c")


def render_page(title: str, sections: Sequence[Section], listing: RecordListing) -> bytes:
    """Returns the page. Its policy lets the browser run our script and nothing else, and fetch nothing."""
    script = (_FOLDER / "page.js").read_text(encoding="utf-8")
    source = _allowed(script) if listing.shown else "'none'"
    paths = LocalPaths()
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        # The script, the style and the records are marked as safe, which gives them another type.
        finalize=lambda value: paths.shortened(value) if type(value) is str else value,
    )
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    page = environment.get_template("page.html").render(
        title=title,
        version=__version__,
        sections=sections,
        listing=listing,
        policy=f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {source}",
        style=(_FOLDER / "page.css").read_text(encoding="utf-8"),
        script=script,
        data=_as_data([{**each, "source": paths.shortened(each["source"])} for each in listing.problems()]),
        formulas=_as_data({"spans": _SPANS, "mathml": typeset(listing.prose())}),
    )
    return page.encode(errors="replace")
