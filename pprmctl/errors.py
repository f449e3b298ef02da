"""Failures that are the user's to mend. Each message says what went wrong and what to do."""


class PprmctlError(Exception):
    """A run cannot go on."""

    exit_status = 1


class UsageError(PprmctlError):
    """The flags or settings make no sense."""

    exit_status = 2


class RecordError(PprmctlError):
    """One record cannot be used. Whoever knows its file and line adds them, or skips it."""


def first_line(error: BaseException) -> str:
    """A library's message without its pages of advice."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
