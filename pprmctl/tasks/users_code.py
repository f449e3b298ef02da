"""Keeps an exit in the user's code from passing for the end of a command."""

import functools
import signal
from collections.abc import Callable
from typing import Any

from pprmctl.errors import PprmctlError, first_line


class ExitedError(PprmctlError):
    """A method of the user's tried to end the program."""


def is_interruption(error: BaseException) -> bool:
    """Says whether an error stands for Ctrl-C or SIGTERM, which arrive in whatever code is running."""
    return isinstance(error, KeyboardInterrupt) or (
        isinstance(error, SystemExit) and error.code == 128 + signal.SIGTERM
    )


def described(error: BaseException) -> str:
    """Returns an error's class, and the first line of any message."""
    return f"{type(error).__name__}: {first_line(error)}" if str(error).strip() else type(error).__name__


def without_exits(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method so that `sys.exit()` in it, or anything else that is no `Exception`, raises `ExitedError`."""

    @functools.wraps(method)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            if isinstance(error, Exception) or is_interruption(error):
                raise
            raise ExitedError(f"{method.__qualname__} must return, and raised {described(error)}") from error

    return guarded
