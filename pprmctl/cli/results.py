"""Prints an evaluation: a table for a terminal, one JSON object for a program."""

import io
from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType

from pprmctl.cli.session import Session
from pprmctl.display.text import console_on
from pprmctl.records.writing import encode


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """The session closes the stream."""


def terminal(session: Session, colour: bool | None = None) -> Console:
    return console_on(_Borrowed(session.stdout, "utf-8", write_through=True), colour)


def print_result(
    session: Session, result: dict[str, Any], table: Callable[[dict[str, Any]], RenderableType], *, as_json: bool
) -> None:
    session.progress.close()
    if as_json or not session.stdout.isatty():
        session.stdout.write(encode([{**result, "counts": dict(sorted((+session.tally).items()))}]))
    else:
        terminal(session).print(table(result))
