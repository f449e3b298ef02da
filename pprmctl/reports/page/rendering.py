"""Puts a page together from its template, its style and its script."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pprmctl import __version__
from pprmctl.reports.local_paths import LocalPaths
from pprmctl.reports.page.listing import RecordListing
from pprmctl.reports.page.sections import Section
from pprmctl.reports.page.typesetting import SPANS, typeset
from pprmctl.reports.tables import Figure

_FOLDER = Path(__file__).parent
# The parts of the page's script, which share one scope. Each uses only those before it.
_SCRIPTS = ("data", "address", "text", "agent_turns", "corrections", "steps", "pictures", "cards", "list", "keys")


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _as_data(value: object) -> str:
    """Without a "<", no text in the JSON can end its element."""
    return orjson.dumps(value).decode().replace("<", "\\u003c")


def render_page(title: str, sections: Sequence[Section], listing: RecordListing) -> bytes:
    """Returns the page. Its policy lets the browser run our script and nothing else, and fetch nothing."""
    parts = ((_FOLDER / "script" / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    script = "\n".join(('"use strict";', *parts))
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
        data=_as_data(listing.data(paths.shortened)),
        formulas=_as_data({"spans": SPANS, "mathml": typeset(listing.prose())}),
    )
    return page.encode(errors="replace")
