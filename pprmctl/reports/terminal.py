"""Text from users and models stays text on a terminal: no escape sequence, no markup."""

import io
import re
from typing import IO

from rich.console import Console

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spells out control characters, and those that reverse the direction of writing."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text).replace("\r\n", "\n"))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """The stream's owner closes it."""


def console_on(stream: IO[bytes], colour: bool | None = None) -> Console:
    """Returns a console that writes to the stream, in colour if that is a terminal. `colour` overrides NO_COLOR too."""
    forced = {} if colour is None else {"force_terminal": colour, "no_color": not colour}
    text = _Borrowed(stream, "utf-8", write_through=True)
    return _Console(file=text, force_jupyter=False, markup=False, emoji=False, highlight=False, **forced)  # type: ignore[arg-type]
