"""The text of --help."""

import shutil
import textwrap
from collections.abc import Iterable

from pprmctl.cli.commands import COMMANDS, INTRODUCTION, paragraphs_of

_WIDEST = 120


def _width() -> int:
    return max(min(shutil.get_terminal_size((100, 0)).columns, _WIDEST), 60)


def _paragraph(text: str, first: str = "", indent: int = 0) -> str:
    return textwrap.fill(text, _width(), initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False)


def _listing(title: str, entries: Iterable[tuple[str, str]], indent: int) -> str:
    lines = [f"{title}:"]
    for term, text in entries:
        fits = len(term) + 4 <= indent
        lines += [f"  {term}"] * (not fits) + [_paragraph(text, f"  {term * fits}".ljust(indent), indent)]
    return "\n".join(lines)


def command_help(name: str) -> str:
    from pprmctl.cli.manual.description import describe

    command = describe(name)
    parts = [f"Usage: {command.usage}", *map(_paragraph, command.paragraphs)]
    parts.append("\n  ".join(["Example:", *command.examples]))
    if command.argument:
        parts.append(_listing("Input", [(command.argument.usage, command.argument.help)], 28))
    parts += (_listing(title, ((f.usage, f.help) for f in flags), 28) for title, flags in command.groups.items())
    return "\n\n".join(parts)


def program_help(group: str = "") -> str:
    """Lists all the commands, or those under `group`."""
    parts = [f"Usage: pprmctl {group} COMMAND [OPTIONS] [FILE]...".replace("  ", " ")]
    parts += map(_paragraph, () if group else INTRODUCTION)
    for title, names in COMMANDS.items():
        if listed := [name for name in names if name.startswith(group)]:
            parts.append(_listing(title, ((name, paragraphs_of(name)[0]) for name in listed), 21))
    example = "pprmctl eval processbench -m Qwen/Qwen2.5-Math-PRM-7B"
    closing = "`pprmctl COMMAND --help` lists a command's flags, and `pprmctl --version` prints the version."
    return "\n\n".join([*parts, f"Example:\n  {example}", _paragraph(closing)])
