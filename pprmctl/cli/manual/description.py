"""A command as plain data, read from its function and its stage.

The function's docstring is the manual, and its named keywords are the main flags.
"""

import inspect
import re
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Literal, get_args, get_origin

from pprmctl.cli.flags import value_type
from pprmctl.cli.session import ConsoleSettings
from pprmctl.settings import Option, all_options, declarations
from pprmctl.stages.commands import function_of, stage_of

_PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "FILE"}
_LONGEST_CHOICES = 40
MAIN_OPTIONS = "Main options"
# How the parts of a docstring begin that are examples, or that concern only Python.
_NOT_PROSE = ("Example: ", ">>>", "`settings` takes")
# The groups of flags that are seldom needed. They follow a command's other groups, in this order.
_RARELY_USED = (
    "More options",
    "Model",
    "Input and output",
    "Engine",
    "Grading",
    "Sandbox",
    "Estimate",
    "Packing",
    "Q values",
    "Messages",
)


@dataclass(frozen=True)
class Flag:
    """One flag, or a command's argument."""

    names: tuple[str, ...]
    # None for a switch.
    value: str | None
    help: str
    choices: tuple[str, ...] = ()
    required: bool = False
    # What -h says of it.
    brief: str = ""

    @property
    def usage(self) -> str:
        """The flag's names, and the placeholder of its value."""
        return ", ".join(self.names) + (f" {self.value}" if self.value else "")

    @property
    def summary(self) -> str:
        """The first sentence of the help."""
        return self.help.partition(". ")[0].rstrip(".")

    @property
    def takes_path(self) -> bool:
        """Whether a shell should complete the value as a file's name."""
        return any(word in (self.value or "") for word in ("FILE", "FOLDER", "MODEL"))


@dataclass(frozen=True)
class Command:
    """One command. `groups` holds its flags under their headings."""

    name: str
    paragraphs: list[str]
    examples: list[str]
    doctests: list[str]
    argument: Flag | None
    groups: dict[str, list[Flag]]

    @property
    def flags(self) -> list[Flag]:
        """All the flags."""
        return [flag for flags in self.groups.values() for flag in flags]

    @property
    def usage(self) -> str:
        """The synopsis, with the required flags."""
        required = (f"{flag.names[0]} {flag.value}" for flag in self.flags if flag.required)
        return " ".join(["pprmctl", self.name, *required, "[OPTIONS]", *(self.argument.names if self.argument else ())])


HELP_FLAG = Flag(("-h", "--help"), None, "Print the main flags (-h), or all of them (--help).")


def _help_with_default(declared: Option) -> str:
    text, default = declared.help, declared.default
    if default in (MISSING, None, ()) or default is False or "Default:" in text:
        return text
    return f"{text} Default: {'on' if default is True else f'{default:g}' if isinstance(default, float) else default}."


def _brief(text: str) -> str:
    """The first sentence, and the default if that is one word."""
    return text.partition(". ")[0].rstrip(".") + "." + "".join(re.findall(r" Default: \S+\.$", text))


def _flag(declared: Option, meanings: Iterable[Option]) -> Flag:
    kind = value_type(declared)
    choices = tuple(get_args(kind)) if get_origin(kind) is Literal else ()
    listed = "|".join(choices) if len("|".join(choices)) <= _LONGEST_CHOICES else "NAME"
    value = None if kind is bool else declared.metavar or listed or _PLACEHOLDERS.get(kind, "TEXT")
    names = tuple(name for flags in declared.flags for name in flags.split("/"))
    # The choice among alternative groups has only the first one's default.
    meanings = (replace(o, default=None) if choices and o.default != declared.default else o for o in meanings)
    texts = list(dict.fromkeys(map(_help_with_default, meanings)))
    return Flag(names, value, " ".join(texts), choices, declared.default is MISSING, " ".join(map(_brief, texts)))


def describe(name: str) -> Command:
    """Describes a command for its help, its man page and its completions."""
    function, stage = function_of(name), stage_of(name)
    options = [*all_options(stage), *all_options(ConsoleSettings)]
    # A flag that alternative groups declare has a meaning in each.
    meanings = [*declarations(stage), *all_options(ConsoleSettings)]
    flags = {o.name: _flag(o, (each for each in meanings if each.name == o.name)) for o in options}
    main = [o.name for keyword in inspect.signature(function).parameters for o in options if keyword in o.keywords]
    groups = {MAIN_OPTIONS: [flags[each] for each in main]}
    for declared in (each for each in options if each.name not in main):
        groups.setdefault(declared.title, []).append(flags[declared.name])
    groups["Messages"].append(HELP_FLAG)
    for title in (title for title in _RARELY_USED if title in groups):
        groups[title] = groups.pop(title)
    blocks = (inspect.getdoc(function) or "").split("\n\n")
    paragraphs = [" ".join(block.split()) for block in blocks if not block.startswith(_NOT_PROSE)]
    examples = [" ".join(block.split()[1:]) for block in blocks if block.startswith("Example: ")]
    argument = Flag(stage.argument[:1], None, stage.argument[1]) if stage.argument else None
    return Command(name, paragraphs, examples, [block for block in blocks if block.startswith(">>>")], argument, groups)
