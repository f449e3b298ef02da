"""Puts out an evaluation: tables for a terminal or as Markdown, and one JSON object for a program."""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rich.console import Console

from pprmctl.cli.flags import ResultSettings
from pprmctl.cli.session import Session
from pprmctl.errors import UsageError
from pprmctl.evaluation.paired_tests import Evaluation, side_by_side
from pprmctl.files.atomic import whole_file
from pprmctl.pipeline.sinks import encode
from pprmctl.reports.tables import Report, as_markdown, for_terminal
from pprmctl.reports.terminal import console_on

Reports = Callable[[dict[str, Any]], list[Report]]


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """The session closes the stream."""


def terminal(session: Session, colour: bool | None = None) -> Console:
    return console_on(_Borrowed(session.stdout, "utf-8", write_through=True), colour)


def print_result(session: Session, result: dict[str, Any], reports: Reports, settings: ResultSettings) -> None:
    session.progress.close()
    markdown = settings.markdown or (settings.output is not None and settings.output.suffix == ".md")
    on_terminal = session.stdout.isatty() and not (settings.json or settings.markdown)
    if on_terminal:
        for index, report in enumerate(reports(result)):
            terminal(session).print(*[""] * bool(index), for_terminal(report))
    if settings.output or not on_terminal:
        counted = {**result, "counts": dict(sorted((+session.tally).items()))}
        with session.whole_output(settings.output) as stream:
            stream.write("\n".join(map(as_markdown, reports(result))).encode() if markdown else encode([counted]))


def print_runs(
    session: Session, runs: dict[str, Evaluation], reports: Reports, settings: ResultSettings, predictions: Path | None
) -> None:
    """The table comes last, so that a closed pipe costs no file."""
    if predictions:
        with whole_file(predictions) as file:
            for name, run in runs.items():
                file.write(encode({"run": name, **item} if len(runs) > 1 else item for item in run.predictions))
    print_result(session, side_by_side(runs), reports, settings)


def file_groups(files: list[str] | None, *, compare: bool) -> dict[str, list[str] | None]:
    """All the files as one input without a name; or with `compare`, each under its own."""
    if not compare:
        return {"": files}
    if not files:
        raise UsageError("--compare makes a run of each FILE; name some")
    stems = [Path(file).name.removesuffix(".gz").rsplit(".", 1)[0] for file in files]
    names = stems if len(set(stems)) == len(stems) else distinct(files)
    return {name: [file] for name, file in zip(names, files, strict=True)}


def distinct(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered


def run_name(file: str, source: str, sources: int) -> str:
    return f"{file} {source}".strip() if sources > 1 or not file else file
