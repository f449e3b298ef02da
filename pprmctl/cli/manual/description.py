"""A command as plain data, read from its stage's declaration."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

from pprmctl.cli.flags import value_type
from pprmctl.cli.session import ConsoleSettings
from pprmctl.settings import Option, all_options
from pprmctl.stages.commands import stage_of

_PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "FILE"}
_LONGEST_CHOICES = 40
MAIN_OPTIONS = "Main options"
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


HELP_FLAG = Flag(("-h", "--help"), None, "Print this help.")


def _flag(declared: Option) -> Flag:
    kind, text, default = value_type(declared), declared.help, declared.default
    choices = tuple(get_args(kind)) if get_origin(kind) is Literal else ()
    listed = "|".join(choices) if len("|".join(choices)) <= _LONGEST_CHOICES else "NAME"
    value = None if kind is bool else declared.metavar or listed or _PLACEHOLDERS.get(kind, "TEXT")
    if not (default in (MISSING, None, ()) or default is False or "Default:" in text):
        text += f" Default: {'on' if default is True else f'{default:g}' if isinstance(default, float) else default}."
    return Flag(
        tuple(name for flags in declared.flags for name in flags.split("/")), value, text, choices, default is MISSING
    )


def describe(name: str) -> Command:
    """Describes a command for its help, its man page and its completions."""
    stage = stage_of(name)
    options = {declared.long_flag: declared for declared in (*all_options(stage), *all_options(ConsoleSettings))}
    groups = {MAIN_OPTIONS: [_flag(options.pop(flag)) for flag in stage.main_flags]}
    for declared in options.values():
        groups.setdefault(declared.title, []).append(_flag(declared))
    groups["Messages"].append(HELP_FLAG)
    for title in (title for title in _RARELY_USED if title in groups):
        groups[title] = groups.pop(title)
    paragraphs, examples, _ = stage.manual()
    argument = Flag(stage.argument[:1], None, stage.argument[1]) if stage.argument else None
    return Command(name, paragraphs, examples, argument, groups)
