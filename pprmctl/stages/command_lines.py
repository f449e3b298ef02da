"""Writes the command that gives a page's figures again."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from pprmctl.files.settings import InputSettings
from pprmctl.keywords import as_stored, settings_in_use
from pprmctl.settings import Settings, options_of
from pprmctl.stages.stage import ReadingStage

# These are left out of a run's stored settings, since the run may go on with others. But they change its figures.
_ALSO_NEEDED = {*(option.name for option in options_of(InputSettings)), "budget", "base_url", "trust_remote_code"}
_OUTPUTS = ("output", "predictions", "plot", "rejects", "json", "markdown")
_NAMELESS = ("<stdin>", "<records>")


def flags_of(group: Settings) -> Iterator[str]:
    """Yields the flags of a stage or a group that can change its figures, where they are not at their defaults."""
    usual = {"system": group.task.default.system} if isinstance(group, ReadingStage) else {}
    for declared, value in settings_in_use(group):
        is_needed = (declared.affects_result or declared.name in _ALSO_NEEDED) and declared.name not in _OUTPUTS
        if not is_needed or value in (usual.get(declared.name, declared.default), None):
            continue
        on, _, off = declared.flags[-1].partition("/")
        for each in value if declared.repeats else [value]:
            named = str(each if isinstance(each, Path) else as_stored(each))
            named = "URL" if declared.name == "base_url" else named  # a page is shared, and a server may be private
            yield from [on if each else off] if isinstance(each, bool) else [on, named]


def command_line(name: str, flags: Iterable[str], inputs: Iterable[str]) -> str:
    """Returns a command as a shell takes it. INPUT stands for records that came from a pipe or from Python."""
    return shlex.join(["pprmctl", *name.split(), *flags, *("INPUT" if each in _NAMELESS else each for each in inputs)])
