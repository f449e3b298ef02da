"""The text of -h and --help. It is laid out from what `make manual` stored, so that no stage has to be imported.

Importing a stage and having typer lay out its help takes about 0.6 s, against 0.05 s for this.
"""

import json
import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pprmctl.stages.commands import COMMANDS

HELP_FILE = Path(__file__).with_name("help.json")
INTRODUCTION = (
    "Find the wrong step in a language model's reasoning, and train models to make fewer.",
    "Commands read and write JSON Lines, so they join in pipes. `pprmctl demo` runs them on a small model.",
)
_WIDEST = 120


def _width() -> int:
    return max(min(shutil.get_terminal_size((100, 0)).columns, _WIDEST), 60)


def _paragraph(text: str, first: str = "", indent: int = 0) -> str:
    return textwrap.fill(text, _width(), initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False)


def _listing(title: str, entries: Iterable[tuple[str, str]], indent: int) -> str:
    lines = [f"{title}:"]
    for term, text in entries:
        fits = len(term) + 4 <= indent
        lines += [] if fits else [f"  {term}"]
        lines.append(_paragraph(text, (f"  {term}" if fits else "").ljust(indent), indent))
    return "\n".join(lines)


def _stored() -> dict[str, Any]:
    return dict(json.loads(HELP_FILE.read_bytes()))


def _opening(command: dict[str, Any]) -> list[str]:
    example = "\n  ".join(["Example:", *command["examples"]])
    return [f"Usage: {command['usage']}", _paragraph(command["paragraphs"][0]), example]


def short_help(name: str) -> str:
    """Returns what a command does, an example and its main flags, on one screen."""
    command = _stored()[name]
    main = _listing("Main options", command["main"].items(), min(max(map(len, command["main"])) + 4, 28))
    return "\n\n".join([*_opening(command), main, f"`pprmctl {name} --help` has every flag."])


def command_help(name: str) -> str:
    """Returns all the help of one command, wrapped for the terminal."""
    command = _stored()[name]
    parts = [*_opening(command), *map(_paragraph, command["paragraphs"][1:])]
    return "\n\n".join([*parts, *(_listing(title, terms.items(), 28) for title, terms in command["sections"].items())])


def program_help(group: str = "") -> str:
    """Returns the list of all the commands, or of those under `group`."""
    stored, parts = _stored(), [f"Usage: pprmctl {group} COMMAND [OPTIONS] [FILE]...".replace("  ", " ")]
    parts += map(_paragraph, () if group else INTRODUCTION)
    for title, names in COMMANDS.items():
        if listed := [name for name in names if name.startswith(group)]:
            parts.append(_listing(title, ((name, stored[name]["paragraphs"][0]) for name in listed), 21))
    example = "pprmctl eval processbench -m Qwen/Qwen2.5-Math-PRM-7B"
    closing = (
        "`pprmctl COMMAND -h` gives a command's main flags, and --help all. `pprmctl --version` prints the version."
    )
    return "\n\n".join([*parts, f"Example:\n  {example}", _paragraph(closing)])
