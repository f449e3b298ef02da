"""Builds a stage from a caller's flat keywords, refuses those that cannot affect the run, and lists those that can."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

from pprmctl.errors import UsageError
from pprmctl.masking import masked_json
from pprmctl.settings import Option, Settings, all_options, declarations, groups_of, is_group, name_of, options_of

Declared = TypeVar("Declared")


def from_keywords(declared: type[Declared], keywords: Mapping[str, Any]) -> Declared:
    """Builds a stage or a group from a caller's flat keywords, and refuses those that cannot affect the run."""
    built = build(declared, given := given_settings(declared, keywords))
    refuse_unused(built, given)
    return built


def given_settings(declared: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that a caller gave, by their names. None, or an empty list, stands for one not given."""
    options = all_options(declared)
    names = {keyword: o.name for o in options for keyword in o.keywords}
    for keyword in keywords.keys() - names.keys():
        hint = "".join(f"; did you mean `{close}=`?" for close in get_close_matches(keyword, names, 1))
        raise TypeError(f"there is no keyword `{keyword}=`{hint}")
    given = {names[keyword]: value for keyword, value in keywords.items() if value is not None}
    for option in options:
        if option.default is MISSING and option.name not in given:
            raise TypeError(f"the keyword `{option.name}=` is required")
        if option.default == () and isinstance(value := given.get(option.name), list | tuple) and not value:
            del given[option.name]
    return given


def build(declared: type[Declared], values: Mapping[str, Any]) -> Declared:
    """Builds a stage or a group, and the groups inside it, from those of the values that they declare."""
    own = {o.name: values[o.name] for o in options_of(declared) if o.name in values}
    chosen = {name: _chosen_group(kinds, values) for name, kinds in groups_of(declared).items()}
    return declared(**own, **{name: kind and build(kind, values) for name, kind in chosen.items()})


def _chosen_group(kinds: tuple[Any, ...], values: Mapping[str, Any]) -> Any:
    if NoneType in kinds:
        return kinds[0] if all(o.name in values for o in all_options(kinds[0]) if o.default is MISSING) else None
    if len(kinds) == 1:
        return kinds[0]
    name, choices = _choices(kinds)
    if name in values and values[name] not in list(choices):
        raise UsageError(f"`{name}=` must be one of {', '.join(choices)}, not {values[name]!r:.60}")
    return choices[values[name]] if name in values else kinds[0]


def _choices(kinds: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    """The setting that picks one of several alternative groups, and the group that each of its values picks."""
    literals = [{o.name: get_args(o.type) for o in options_of(kind) if get_origin(o.type) is Literal} for kind in kinds]
    name = next(name for name in literals[0] if len({each.get(name) for each in literals} - {None}) == len(kinds))
    return name, {value: kind for kind, each in zip(kinds, literals, strict=True) for value in each[name]}


@dataclass(frozen=True)
class _Use:
    option: Option
    value: Any
    # What it would take for the setting to matter; None if it does.
    lacks: str | None


def _uses(group: Any, unused_around: Mapping[Any, str], lacks: str | None = None) -> Iterator[_Use]:
    unused = {**dict(group.unused()), **unused_around}
    lacks = lacks or next((need for kind, need in unused.items() if is_group(kind) and isinstance(group, kind)), None)
    for option in options_of(type(group)):
        yield _Use(option, getattr(group, option.name), lacks or unused.get(option.name))
    for name, kinds in groups_of(type(group)).items():
        if (inner := getattr(group, name)) is None:
            required = next(o for o in all_options(kinds[0]) if o.default is MISSING)
            for option in all_options(kinds[0]):
                yield _Use(option, None, lacks or (None if option == required else f"`{required.name}=`"))
            continue
        yield from _uses(inner, unused, lacks)
        if len(kinds) > 1 and NoneType not in kinds:
            picker, choices = _choices(kinds)
            for option in (option for kind in kinds if not isinstance(inner, kind) for option in all_options(kind)):
                takers = [value for value, kind in choices.items() if option.name in _names(kind)]
                yield _Use(option, None, f"`{picker}=` {' or '.join(takers)}")


@cache
def _names(declared: Any) -> frozenset[str]:
    return frozenset(option.name for option in declarations(declared))


def settings_in_use(group: Any) -> list[tuple[Option, Any]]:
    """Lists the settings that can affect a run, with their values."""
    found: dict[str, tuple[Option, Any]] = {}
    for use in (use for use in _uses(group, {}) if not use.lacks):
        found.setdefault(use.option.name, (use.option, use.value))
    return list(found.values())


def refuse_unused(group: Any, given: Mapping[str, Any]) -> None:
    """Refuses a setting that was given and cannot affect the run. A switch that is left off does not count."""
    uses = list(_uses(group, {}))
    in_use = {use.option.name for use in uses if not use.lacks}
    for use in uses:
        name = use.option.name
        if name in given and name not in in_use and not (given[name] is False and use.option.default is False):
            spelt = f"{name}={given[name]}" if isinstance(given[name], bool) else f"{name}="
            raise UsageError(f"`{spelt}` has no effect without {use.lacks}; leave it out")


def as_stored(value: Any) -> Any:
    """Returns a setting's value as JSON holds it, without any secret."""
    if isinstance(value, Path):  # a file that is a setting counts by its content too
        return f"{value} (checksum {zlib.crc32(value.read_bytes()):08x})" if value.is_file() else str(value)
    if isinstance(value, tuple):
        return list(map(as_stored, value))
    return value if value is None or isinstance(value, int | float | dict) else masked_json(name_of(value))


def by_flag(*groups: Settings, only_result: bool = True) -> dict[str, Any]:
    """Returns the settings that can affect the result as a run stores them: JSON values, under their long flags."""
    in_use = (each for group in groups for each in settings_in_use(group))
    return {option.long_flag: as_stored(value) for option, value in in_use if option.affects_result or not only_result}
