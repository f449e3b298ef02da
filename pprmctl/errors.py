"""Failures that are the user's to mend. Each message says what went wrong and what to do.

A message names a setting by its Python keyword, as `limit=` or `on_error='skip'`. The command line prints it as a flag.
"""

from importlib import import_module
from types import ModuleType

from pprmctl.masking import masked


class PprmctlError(Exception):
    """The base of every error that the user can mend, such as bad input or a missing model."""

    exit_status = 1

    def __str__(self) -> str:
        return masked(super().__str__())


class UsageError(PprmctlError):
    """The settings are invalid, or contradict each other."""

    exit_status = 2


class RecordError(PprmctlError):
    """One record cannot be used. The runner adds its file and line to the message, or skips the record."""


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's error message, without its pages of advice."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports a module that one of pprmctl's extras brings, or says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        install = f"pip install '.[{extra}]'"
        raise PprmctlError(f"this needs {purpose} ({first_line(error)}); run {install} in pprmctl's folder") from error
