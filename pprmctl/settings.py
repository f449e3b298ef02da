"""Each setting is declared once, as a dataclass field, and becomes both a Python keyword and a command's flag."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from pprmctl.errors import UsageError

Declared = TypeVar("Declared")
Group = TypeVar("Group", bound="Settings")

_URL_LOGIN = re.compile(r"(?<=://)[^\s/]+@")
_PLAINER_WORDS = {
    "Input should": "must",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    "greater than": "above",
    "less than": "below",
}


@dataclass(frozen=True)
class Option:
    """One setting's declaration. `options_of` fills in the last four attributes from its dataclass field."""

    help: str
    given_flags: tuple[str, ...]
    metavar: str | None
    bounds: dict[str, Any]
    affects_result: bool
    # The type of object that Python may pass in place of a name, as it is written in the function's signature.
    accepts: str | None
    command_only: bool
    # The value that gives release 0.1.0's behaviour, if the default has changed since; else MISSING.
    released: Any
    name: str = ""
    type: Any = None
    default: Any = None
    title: str = ""

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags as typer takes them, with the long one last."""
        return self.given_flags or ("--" + self.name.replace("_", "-"),)

    @property
    def long_flag(self) -> str:
        """The flag by which stored runs record the setting."""
        return self.flags[-1].partition("/")[0]

    @property
    def keywords(self) -> tuple[str, ...]:
        """The setting's name, and its flag as a keyword where that differs: `k` and `rollouts`; `field` and `as_`."""
        spelt = self.long_flag.lstrip("-").replace("-", "_")
        return tuple(dict.fromkeys((self.name, "as_" if spelt == "as" else spelt)))

    @property
    def repeats(self) -> bool:
        """Whether the flag may be given several times."""
        return get_origin(self.type) is tuple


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
    accepts: str | None = None,
    command_only: bool = False,
    released: Any = MISSING,
) -> Any:
    """Declares a setting as a dataclass field. One that does not affect the result may change when a run resumes.

    Where the default changes a released behaviour, `released` is the value, other than None, that keeps it.
    """
    bounds = {"ge": at_least, "gt": above, "le": at_most, "lt": below}
    declared = Option(help, flags, metavar, bounds, affects_result, accepts, command_only, released)
    return field(default=default, metadata={"option": declared})


class Declaration:
    """The base of dataclasses that declare settings. Their values are checked as an instance is made."""

    # The heading under which `--help` lists them.
    title: ClassVar[str] = "More options"

    def __post_init__(self) -> None:
        declared: Any = type(self)
        given = {o.name: _as_flag_would_give(o, getattr(self, o.name)) for o in options_of(declared)}
        try:
            vars(self).update(_validator(declared).validate_python(given))
        except ValidationError as error:
            fault = error.errors(include_url=False)[0]
            rule = re.sub("|".join(_PLAINER_WORDS), lambda match: _PLAINER_WORDS[match[0]], fault["msg"])
            raise UsageError(f"`{fault['loc'][0]}=` {rule}, not {fault['input']!r:.60}") from None


@dataclass(frozen=True)
class Settings(Declaration):
    """A group of related settings, which several stages may share."""


def options_of(declared: Any) -> list[Option]:
    """Lists the settings that a group or a stage declares itself, the required ones first."""
    return list(_own_options(declared))


@cache
def _own_options(declared: Any) -> tuple[Option, ...]:
    return tuple(
        replace(item.metadata["option"], name=item.name, type=item.type, default=item.default, title=declared.title)
        for item in sorted(fields(declared), key=lambda item: item.default is not MISSING)
        if "option" in item.metadata
    )


def groups_of(declared: Any) -> dict[str, type[Settings]]:
    """Maps each field of a stage that holds a group of settings to its class. Inherited groups come last."""
    types = {item.name: item.type for item in fields(declared)}
    names = (name for base in declared.__mro__ for name in vars(base).get("__annotations__", ()) if name in types)
    kinds = ((name, kind) for name in names for kind in (types[name], *get_args(types[name])))
    return {name: kind for name, kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)}


def all_options(declared: Any) -> list[Option]:
    """Lists a stage's own settings and those of its groups. A group that may be None has no required setting."""
    found, types = options_of(declared), {item.name: item.type for item in fields(declared)}
    for name, group in groups_of(declared).items():
        optional = types[name] is not group
        found += (replace(o, default=None) if optional and o.default is MISSING else o for o in options_of(group))
    first = {o.name: o for o in reversed(found)}  # two groups may share a setting
    return [o for o in found if first[o.name] is o]


def from_keywords(declared: type[Declared], keywords: Mapping[str, Any]) -> Declared:
    """Builds a stage and its groups from flat keywords. None stands for a setting that was not given."""
    options = all_options(declared)
    names = {keyword: o.name for o in options for keyword in o.keywords}
    for keyword in keywords.keys() - names.keys():
        hint = "".join(f"; did you mean `{close}=`?" for close in get_close_matches(keyword, names, 1))
        raise TypeError(f"there is no keyword `{keyword}=`{hint}")
    given = {names[keyword]: value for keyword, value in keywords.items() if value is not None}
    for missing in (o.name for o in options if o.default is MISSING and o.name not in given):
        raise TypeError(f"the keyword `{missing}=` is required")
    return _built(declared, given)


def _built(declared: type[Declared], keywords: Mapping[str, Any]) -> Declared:
    given = {o.name: keywords[o.name] for o in options_of(declared) if o.name in keywords}
    types = {item.name: item.type for item in fields(declared)}  # type: ignore[arg-type]
    for name, group in groups_of(declared).items():
        required = (o.name for o in options_of(group) if o.default is MISSING)
        left_out = types[name] is not group and any(each not in keywords for each in required)
        given[name] = None if left_out else _built(group, keywords)
    return declared(**given)


def with_values(group: Group, values: Mapping[str, Any]) -> Group:
    """Returns a group of settings with those of `values` that it declares."""
    return replace(group, **{o.name: values[o.name] for o in options_of(type(group)) if o.name in values})


@cache
def _validator(declared: Any) -> TypeAdapter[Any]:
    types = {o.name: Annotated[o.type, Field(**o.bounds)] for o in options_of(declared)}
    return TypeAdapter(with_config(allow_inf_nan=False)(TypedDict("Options", types)))  # type: ignore[operator]


def _as_flag_would_give(declared: Option, value: Any) -> Any:
    if declared.repeats:
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in values)
    if declared.metavar == "JSON" and isinstance(value, dict):
        return json.dumps(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def json_object(text: str | None, keyword: str, example: str) -> dict[str, Any]:
    """Parses a setting that holds a JSON object, such as more arguments for a library."""
    try:
        return TypeAdapter(dict[str, Any]).validate_json(text or "{}")
    except ValidationError:
        raise UsageError(f"`{keyword}=` must be a JSON object, such as {example}") from None


def name_of(model: Any) -> str:
    """Returns the name of a model or a task, which may be given as a name, a path or a loaded object."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    loaded_from = getattr(getattr(model, "tokenizer", model), "name_or_path", None)
    return str(getattr(model, "name", None) or loaded_from or type(model).__name__)


def same_model(first: str, second: str) -> bool:
    """Says whether two names mean one model, as `prm`, `prm/` and `./prm` do."""
    return first == second or (bool(first and second) and os.path.realpath(first) == os.path.realpath(second))


def without_logins(text: str) -> str:
    """Hides the user and password of any URL in the text."""
    return _URL_LOGIN.sub("***@", text)


def _as_json(value: Any) -> Any:
    if isinstance(value, Path):  # a file that is a setting counts by its content too
        return f"{value} (checksum {zlib.crc32(value.read_bytes()):08x})" if value.is_file() else str(value)
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return value if value is None or isinstance(value, int | float | dict) else without_logins(name_of(value))


def by_flag(*groups: Declaration, only_result: bool = True) -> dict[str, Any]:
    """Returns settings as a run records them: JSON values, under a group's flags or under a stage's own names."""
    return {
        (o.long_flag if isinstance(group, Settings) else o.name): _as_json(getattr(group, o.name))
        for group in groups
        for o in options_of(type(group))
        if o.affects_result or not only_result
    }


def known_options(base: type[Declaration] = Declaration) -> Iterator[Option]:
    """Yields the settings of every group and stage that has been imported."""
    for declared in base.__subclasses__():
        yield from options_of(declared)
        yield from known_options(declared)


def _has_changed(name: str, before: dict[str, Any], now: dict[str, Any]) -> bool:
    value = now.get(name)
    if name not in before:  # a later release's new setting is no change while it behaves as before
        named = (o for o in known_options() if name in (o.long_flag, o.name))
        defaults = [_as_json(o.default if o.released is MISSING else o.released) for o in named]
        return value is not None and value not in (defaults or [False, "", []])
    if name.endswith("model") and isinstance(value, str) and isinstance(before[name], str):
        return not same_model(before[name], value)
    return bool(before[name] != value)


def describe_changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Describes how two runs' recorded settings differ. The text is empty if they do not."""
    changed = (name for name in {**before, **now} if _has_changed(name, before, now))
    named = {name: f"`{name.lstrip('-').replace('-', '_')}=`" if name[0] == "-" else name for name in changed}
    return "; ".join(f"{named[name]} was {before.get(name)!r} and is now {now.get(name)!r}" for name in named)
