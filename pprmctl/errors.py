"""Failures that are the user's to mend. Each message says what went wrong and what to do.

A message names a setting by its Python keyword, as `limit=` or `on_error='skip'`. The command line prints it as a flag.
"""


class PprmctlError(Exception):
    """A run cannot go on."""

    exit_status = 1


class UsageError(PprmctlError):
    """The settings are invalid, or contradict each other."""

    exit_status = 2


class RecordError(PprmctlError):
    """One record cannot be used. The runner adds its file and line to the message, or skips the record."""


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's error message, without its pages of advice."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
