"""Each setting is declared once, as a dataclass field. The library checks its range, and the command line makes a
flag of it."""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from pprmctl.errors import UsageError

_URL_LOGIN = re.compile(r"(?<=://)[^\s/]+@")


@dataclass(frozen=True)
class Option:
    """What a field says about itself beyond its type and default."""

    help: str
    flags: tuple[str, ...]
    metavar: str | None
    at_least: float | None
    above: float | None
    at_most: float | None
    below: float | None
    affects_result: bool

    def names(self, field_name: str) -> tuple[str, ...]:
        return self.flags or ("--" + field_name.replace("_", "-"),)

    def complaint(self, value: float) -> str | None:
        """How `value` falls outside the range, if it does."""
        if not math.isfinite(value):
            return "a finite number"
        if self.at_least is not None and value < self.at_least:
            return f"at least {self.at_least:g}"
        if self.above is not None and value <= self.above:
            return f"above {self.above:g}"
        if self.at_most is not None and value > self.at_most:
            return f"at most {self.at_most:g}"
        if self.below is not None and value >= self.below:
            return f"below {self.below:g}"
        return None


def option(
    help: str,
    *flags: str,
    default: Any = MISSING,
    metavar: str | None = None,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    affects_result: bool = True,
) -> Any:
    """A field of a `Settings` class. One that does not affect the result may change when a run resumes."""
    described = Option(help, flags, metavar, at_least, above, at_most, below, affects_result)
    return field(default=default, metadata={"option": described})


@dataclass(frozen=True)
class Settings:
    """A group of related settings, shown in `--help` under `title`."""

    title: ClassVar[str] = "Options"

    def __post_init__(self) -> None:
        for item in fields(self):
            value, described = getattr(self, item.name), item.metadata["option"]
            if isinstance(value, int | float) and (complaint := described.complaint(value)):
                raise UsageError(f"{described.names(item.name)[-1]} must be {complaint}, not {value}")


def _flag(item: Field[Any]) -> str:
    described: Option = item.metadata["option"]
    return described.names(item.name)[-1].partition("/")[0]


def by_flag(*groups: Settings, only_result: bool = True) -> dict[str, Any]:
    """The groups' values under their flags' names, as JSON values."""
    return {
        _flag(item): _as_json(getattr(group, item.name))
        for group in groups
        for item in fields(group)
        if item.metadata["option"].affects_result or not only_result
    }


def without_logins(text: str) -> str:
    """With the user and password of any URL hidden."""
    return _URL_LOGIN.sub("***@", text)


def _as_json(value: Any) -> Any:
    """A file that is a setting counts by its content too."""
    if isinstance(value, Path):
        return f"{value} (checksum {zlib.crc32(value.read_bytes()):08x})" if value.is_file() else str(value)
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return without_logins(value) if isinstance(value, str) else value


def _defaults(flag: str, group: type[Settings] = Settings) -> Iterator[Any]:
    """Those declared for the flag, in any group."""
    yield from (_as_json(item.default) for item in fields(group) if _flag(item) == flag)
    for subgroup in group.__subclasses__():
        yield from _defaults(flag, subgroup)


def _is_unset(flag: str, value: Any) -> bool:
    """A flag that belongs to no group is taken to be off by default."""
    return value is None or value in (list(_defaults(flag)) or [False, "", []])


def describe_changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    """What differs between two runs' settings; empty if nothing does.

    A flag that the earlier run did not know is no change while it is at its default.
    """
    names = [
        name
        for name in {**before, **now}
        if (before[name] != now.get(name) if name in before else not _is_unset(name, now[name]))
    ]
    return "; ".join(f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in names)
