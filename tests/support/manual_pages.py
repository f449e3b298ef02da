"""Reads the examples on the manual's pages."""

import re
import shlex
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pipelines(text):
    """Each line's pprmctl commands, as their arguments."""
    for line in text.replace("\\\n", " ").splitlines():
        stages = [
            stage.partition("pprmctl ")[2] for stage in line.split(" | ") if "pprmctl " in stage.partition("#")[0]
        ]
        if stages:
            yield [shlex.split(stage, comments=True) for stage in stages]
