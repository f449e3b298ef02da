"""Prints `make help`: the targets, and what each of the papers' costs under the variables that make was given."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from pprmctl.papers import costs
from pprmctl.papers.launcher import MAKEFILE


def _described(makefile: Path) -> dict[str, str]:
    return dict(re.findall(r"(?m)^## ([\w-]+): (.*)", makefile.read_text(encoding="utf-8")))


def _cost(entry: Path, target: str) -> costs.Cost:
    """The variables of the make that called us reach this one through its environment."""
    command = ["make", "--file", str(entry), "--dry-run", "--always-make", "PPRMCTL=pprmctl", target]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr.strip())
    try:
        return costs.cost_of(done.stdout)
    except ValueError as error:
        sys.exit(f"cannot estimate {target}, since a variable has a bad flag ({error})")


def _short(number: float) -> str:
    """Two significant digits, as in 740M and 7.4B."""
    unit, size = next((pair for pair in (("B", 1e9), ("M", 1e6), ("k", 1e3)) if number >= 0.995 * pair[1]), ("", 1))
    return f"{float(f'{number / size:.2g}'):g}{unit}"


def _assumptions(whole: costs.Cost) -> str:
    shares = {"generating": whole.generating, "training": whole.training, "reading": whole.reading}
    parts = ", ".join(f"{seconds / 3600:,.1f} {name}" for name, seconds in shares.items())
    return (
        f"Hours are on one H100, where a 7B model is taken to generate {costs.GENERATING:,} tokens a second, to train "
        f"on {costs.TRAINING:,} and to read {costs.READING:,}. One of at most {costs.SMALL}B is {costs.SMALL_SPEED} "
        f"times as fast. Those of `papers` are {parts} and {whole.loading / 3600:,.1f} loading. Work on the CPU is not "
        "counted."
    )


def _papers(entry: Path, scale: str, seeds: int, without_seeds: list[str]) -> Iterator[str]:
    on_a_gpu, estimates = scale != "tiny", {}

    def row(name: str, once: list[str], seeded: list[str], about: str) -> str:
        cells = (cell.rjust(7) for pair in (once, seeded) for cell in pair[: 1 + on_a_gpu])
        return f"  {name:<14}{''.join(cells)}  {about}".rstrip()

    def figures(cost: costs.Cost, runs: int) -> list[str]:
        hours = runs * cost.hours
        return [_short(runs * cost.tokens), f"{hours:,.{1 if hours < 10 else 0}f}"]

    yield f"The papers at SCALE={scale} (full, day or tiny). `seeds-TARGET` runs TARGET {seeds} times from the start.\n"
    yield f"{'':16}{'TARGET':>{7 + 7 * on_a_gpu}}{'seeds-':>{7 + 7 * on_a_gpu}}"
    yield row("", ["tokens", "hours"], ["tokens", "hours"], "")
    for name, about in _described(MAKEFILE).items():
        cost = estimates[name] = _cost(entry, name)
        seeded = ["-", "-"] if name in (*without_seeds, "papers") else figures(cost, seeds)
        yield row(name, figures(cost, 1), seeded, about)
    notes = (
        "Each figure is an estimate for a target that starts from nothing. Tokens are those generated, at "
        f"{costs.REPLY_TOKENS} for a solution or a review, or half of a lower --max-tokens. "
    )
    unmade = f"A stand-in that is not made yet counts as {costs.UNKNOWN_RECORDS} records."
    notes += _assumptions(estimates["papers"]) if on_a_gpu else unmade
    yield "\n" + textwrap.fill(notes, 100)


def main() -> None:
    """Lists the project's targets, if make was started on its Makefile, and then the papers'."""
    parser = argparse.ArgumentParser()
    parser.add_argument("entry", type=Path)
    parser.add_argument("--scale", required=True)
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--without-seeds", nargs="*", default=[])
    given = parser.parse_args()
    lines = [*_papers(given.entry, given.scale, given.seeds, given.without_seeds)]
    if given.entry.name != MAKEFILE.name:
        own = (f"  {name:<16}{about}" for name, about in _described(given.entry).items())
        lines = ["The project:\n", *own, "", *lines]
    with contextlib.suppress(BrokenPipeError):  # as under `head`
        os.write(1, "\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
