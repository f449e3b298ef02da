"""Checks the version of what pprmctl stores, and reads its small JSON files: calibrations and graph weights."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pprmctl.errors import PprmctlError, first_line
from pprmctl.records import limits

Stored = TypeVar("Stored", bound=BaseModel)


def check_version(name: object, content: object, key: str, known: int, remedy: str) -> None:
    """Refuses stored content that has no format version under `key`, or a newer one than this release knows."""
    if not isinstance(content, dict) or not isinstance(found := content.get(key), int):
        raise PprmctlError(f"{name} is damaged (it has no `{key}`); {remedy}")
    if found > known:
        raise PprmctlError(f"{name} cannot be read, since a newer pprmctl wrote it; upgrade to use it")


def _content(path: Path, remedy: str) -> bytes:
    with path.open("rb") as file:
        content = file.read(limits.STORED_FILE_BYTES + 1)
    if len(content) > limits.STORED_FILE_BYTES:
        raise PprmctlError(f"{path} is larger than the limit of {limits.STORED_FILE_BYTES:,} bytes; {remedy}")
    return content


def read_stored(source: str | Path | dict[str, Any] | Stored, kind: type[Stored], remedy: str) -> Stored:
    """Reads and validates a stored file, or its content as a dictionary.

    `kind` has the fields `format` and `format_version`, whose defaults are what this release writes.
    """
    name, version = (kind.model_fields[field].default for field in ("format", "format_version"))
    if isinstance(source, BaseModel):
        source = source.model_dump()
    path = "the dictionary" if isinstance(source, dict) else source
    try:
        content = source if isinstance(source, dict) else json.loads(_content(Path(source), remedy))
    except OSError as error:
        raise PprmctlError(f"{path}: {error.strerror}; {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise PprmctlError(f"{path} is not one JSON object ({first_line(error)}); {remedy}") from error
    if not isinstance(content, dict) or content.get("format") != name:
        raise PprmctlError(f"{path} is no {name} file; {remedy}")
    check_version(path, content, "format_version", version, remedy)
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        fault = error.errors(include_url=False)[0]
        raise PprmctlError(f"{path} is damaged (`{fault['loc'][0]}`: {fault['msg']}); {remedy}") from error
