"""Prints an evaluation: a table for a terminal, one JSON object for a program."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType

from pprmctl.cli.flags import ResultSettings
from pprmctl.cli.session import Session
from pprmctl.display.text import console_on
from pprmctl.records.settings import OutputSettings
from pprmctl.records.writing import Task


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """The session closes the stream."""


def terminal(session: Session, colour: bool | None = None) -> Console:
    return console_on(_Borrowed(session.stdout, "utf-8", write_through=True), colour)


def print_result(
    session: Session,
    result: dict[str, Any],
    table: Callable[[dict[str, Any]], RenderableType],
    settings: ResultSettings,
) -> None:
    session.progress.close()
    on_terminal = session.stdout.isatty() and not settings.json
    if on_terminal:
        terminal(session).print(table(result))
    if settings.output or not on_terminal:
        with contextlib.closing(session.sink(OutputSettings(settings.output, restart=True), {})) as sink:
            sink.write(Task(0, []), [{**result, "counts": dict(sorted((+session.tally).items()))}])
            sink.complete()
