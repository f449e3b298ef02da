"""Text from users and models stays text on a terminal: no escape sequence, no markup."""

import re
from typing import IO

from rich.console import Console

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With control characters, and those that reverse the direction of writing, spelt out."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text).replace("\r\n", "\n"))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


def console_on(stream: IO[str], colour: bool | None = None) -> Console:
    """Colours a terminal unless NO_COLOR is set; `colour` overrides both."""
    forced = {} if colour is None else {"force_terminal": colour, "no_color": not colour}
    return _Console(file=stream, markup=False, emoji=False, highlight=False, **forced)  # type: ignore[arg-type]
