"""A command as plain data. It is read from the function's signature, without building a parser, which is slow."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

from typer.models import ArgumentInfo

from pprmctl.cli.commands import function_of, paragraphs_of
from pprmctl.cli.flags import parameters_of

_PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "FILE"}
_LONGEST_CHOICES = 40


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    # None for a switch.
    value: str | None
    help: str
    choices: tuple[str, ...] = ()
    required: bool = False

    @property
    def usage(self) -> str:
        return ", ".join(self.names) + (f" {self.value}" if self.value else "")

    @property
    def summary(self) -> str:
        return self.help.partition(". ")[0].rstrip(".")

    @property
    def takes_path(self) -> bool:
        return any(word in (self.value or "") for word in ("FILE", "FOLDER", "MODEL"))


@dataclass(frozen=True)
class Command:
    name: str
    paragraphs: list[str]
    examples: list[str]
    argument: Flag | None
    groups: dict[str, list[Flag]]

    @property
    def flags(self) -> list[Flag]:
        return [flag for flags in self.groups.values() for flag in flags]

    @property
    def usage(self) -> str:
        required = (f"{flag.names[0]} {flag.value}" for flag in self.flags if flag.required)
        return " ".join(["pprmctl", self.name, *required, "[OPTIONS]", *(self.argument.names if self.argument else ())])


HELP_FLAG = Flag(("-h", "--help"), None, "Print this help.")


def _flag(parameter: inspect.Parameter) -> Flag:
    kind, info = get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        [kind] = (option for option in get_args(kind) if option is not NoneType)
    kind = get_args(kind)[0] if get_origin(kind) is list else kind
    # In an annotation, typer takes the first name for a default.
    names = [name for name in (info.default, *(info.param_decls or ())) if isinstance(name, str)]
    plain = parameter.name.replace("_", "-")
    names = names or [f"--{plain}/--no-{plain}" if kind is bool else f"--{plain}"]
    choices = tuple(get_args(kind)) if get_origin(kind) is Literal else ()
    listed = "|".join(choices) if len("|".join(choices)) <= _LONGEST_CHOICES else "NAME"
    value = None if kind is bool else info.metavar or listed or _PLACEHOLDERS.get(kind, "TEXT")
    text, default = info.help or "", parameter.default
    required = default is inspect.Parameter.empty
    if not (required or default is None or default is False or "Default:" in text):
        text += f" Default: {'on' if default is True else f'{default:g}' if isinstance(default, float) else default}"
        text += "" if text.endswith(".") else "."
    return Flag(tuple(part for name in names for part in name.split("/")), value, text, choices, required)


def describe(name: str) -> Command:
    function, argument = function_of(name), None
    groups: dict[str, list[Flag]] = {}
    for parameter in parameters_of(function):
        info = get_args(parameter.annotation)[1]
        if isinstance(info, ArgumentInfo):
            argument = Flag((info.metavar or parameter.name.upper(),), None, info.help or "")
        else:
            groups.setdefault(info.rich_help_panel or "Options", []).append(_flag(parameter))
    groups = {title: groups[title] for title in sorted(groups, key=lambda title: title != "Options")}
    groups["Messages"].append(HELP_FLAG)
    texts = paragraphs_of(name)
    examples = [text.removeprefix("Example: ") for text in texts if text.startswith("Example: ")]
    return Command(name, [text for text in texts if not text.startswith("Example: ")], examples, argument, groups)
