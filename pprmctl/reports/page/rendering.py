"""Puts a page together from its template, its style, its script and KaTeX."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from pprmctl import __version__
from pprmctl.reports.page.listing import Listing
from pprmctl.reports.page.sections import Section
from pprmctl.reports.tables import Figure

_FOLDER = Path(__file__).parent


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def render_page(title: str, sections: Sequence[Section], listing: Listing) -> bytes:
    """Returns the page. Its policy lets the browser run our two scripts and nothing else, and fetch nothing."""
    problems, scripts = listing.problems(), []
    if problems:
        katex = metadata.distribution("sphinxcontrib-katex").locate_file("sphinxcontrib/katex.min.js")
        scripts = [path.read_text(encoding="utf-8") for path in (Path(str(katex)), _FOLDER / "page.js")]
    sources = " ".join(map(_allowed, scripts)) or "'none'"
    environment = Environment(loader=FileSystemLoader(_FOLDER), autoescape=True, undefined=StrictUndefined)
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    page = environment.get_template("page.html").render(
        title=title,
        version=__version__,
        sections=sections,
        listing=listing,
        policy=f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {sources}",
        style=Markup((_FOLDER / "page.css").read_text(encoding="utf-8")),
        scripts=list(map(Markup, scripts)),
        # Without a "<", no text in the data can end its element.
        data=Markup(orjson.dumps(problems).decode().replace("<", "\\u003c")),
    )
    return page.encode(errors="replace")
