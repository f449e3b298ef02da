"""The small versioned JSON files of this package: calibrations and graph weights."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from pprmctl.errors import PprmctlError, first_line

Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(path: str | Path, kind: type[Stored], remedy: str) -> Stored:
    """`kind` has the fields `format` and `format_version`, whose defaults are what this program writes."""
    name, version = (kind.model_fields[field].default for field in ("format", "format_version"))
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise PprmctlError(f"{path}: {error.strerror}; {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise PprmctlError(f"{path} is not one JSON object ({first_line(error)}); {remedy}") from error
    if not isinstance(content, dict) or content.get("format") != name:
        raise PprmctlError(f"{path} is no {name} file; {remedy}")
    if not isinstance(found := content.get("format_version"), int):
        raise PprmctlError(f"{path} is damaged (it has no `format_version`); {remedy}")
    if found > version:
        raise PprmctlError(f"{path} was made by a newer pprmctl; upgrade to use it")
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        fault = error.errors(include_url=False)[0]
        raise PprmctlError(f"{path} is damaged (`{fault['loc'][0]}`: {fault['msg']}); {remedy}") from error


def as_json(stored: BaseModel) -> bytes:
    """One line, like every other output."""
    return stored.model_dump_json().encode() + b"\n"
