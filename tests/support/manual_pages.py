"""Reads the examples on the manual's pages."""

import re
import shlex
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, language, heading=None):
    """The code of a page, or of its text between `heading` and the next heading."""
    text = page.read_text(encoding="utf-8")
    if heading:
        [text] = (part for part in re.split(r"(?m)^##+ ", text) if part.startswith(f"{heading}\n"))
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def pipelines(text):
    """Each line's pprmctl commands, as their arguments."""
    for line in text.replace("\\\n", " ").splitlines():
        stages = [
            stage.partition("pprmctl ")[2] for stage in line.split(" | ") if "pprmctl " in stage.partition("#")[0]
        ]
        if stages:
            yield [shlex.split(stage, comments=True) for stage in stages]
